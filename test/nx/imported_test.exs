defmodule NxShard.ImportedTest do
  use ExUnit.Case, async: true

  import NxShard.MLIRText

  alias Nx.Defn.Mesh
  alias NxShard.{Array, Exports, JaxCase, MLIR}

  defp tensors(folder) when is_binary(folder), do: tensors(JaxCase.arrays(folder, "in"))

  defp tensors(arrays) do
    for %{type: type} = array <- arrays do
      array.data
      |> Nx.from_binary(if(type == :bool, do: :u8, else: type))
      |> Nx.reshape(array.shape)
    end
  end

  test "jit_apply takes a program, and gives a list of tensors" do
    for name <- ~w(elementwise_integer shard_map_psum), opts <- [[], [shardings: :strip]] do
      folder = "test/fixtures/corpus/cases/#{name}"
      program = MLIR.parse!(JaxCase.text(folder))

      results =
        program
        |> NxShard.jit_apply(tensors(folder), opts)
        |> Enum.zip_with(
          program.outputs,
          &%Array{type: elem(&2, 0), shape: &1.shape, data: Nx.to_binary(&1)}
        )

      JaxCase.assert_results(folder, results)
    end
  end

  test "results stay on the mesh, and explain and profile work" do
    folder = "test/fixtures/corpus/cases/matmul_m"
    {program, [a, b] = args} = {MLIR.parse!(JaxCase.text(folder)), tensors(folder)}
    mesh = Mesh.new([rows: 4], device_ids: [7, 5, 6, 4])

    assert [own] = NxShard.jit_apply(program, args)
    assert NxShard.sharding(Nx.negate(own)).dims == [["x"], []]

    assert [moved] =
             NxShard.jit_apply(program, [NxShard.shard(a, mesh, %{1 => :rows}), b], mesh: mesh)

    assert NxShard.sharding(moved) == %NxShard.Sharding{mesh: mesh, dims: [[:rows], []]}
    assert Nx.to_binary(moved) == Nx.to_binary(own)

    assert NxShard.explain(program, Enum.map(args, &Nx.to_template/1)).collectives == []
    assert %NxShard.Profile{} = NxShard.profile(program, args)

    assert_raise ArgumentError, ~r/argument 1 .* \{32, 24\}/, fn ->
      NxShard.jit_apply(program, [b, a])
    end
  end

  test "an export takes tensors of any size that fits" do
    for name <- ~w(sharded large_constant dropped platforms_symbolic) do
      program = Exports.parse!(name)

      for {inputs, expected} <- Exports.calls(name), args = tensors(inputs) do
        program
        |> NxShard.jit_apply(args)
        |> Enum.map(&%Array{type: &1.type, shape: &1.shape, data: Nx.to_binary(&1)})
        |> Exports.assert_results(expected)

        plan = NxShard.explain(program, Enum.map(args, &Nx.to_template/1))
        assert length(plan.inputs) == length(args)
        assert %NxShard.Profile{} = NxShard.profile(program, args)
      end
    end

    assert_raise ArgumentError, ~r/Division had remainder 1/, fn ->
      NxShard.jit_apply(Exports.parse!("doubled"), [Nx.iota({3, 3}, type: :f32), Nx.f32([1])])
    end
  end

  test "a symbolic size that comes to 0 is refused, since Nx has no empty tensors" do
    body = """
    %z = stablehlo.constant dense<0.0> : tensor<f32>
    %r = stablehlo.pad %a, %z, low = [-1], high = [0], interior = [0] : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
    """

    program = MLIR.parse!(program("%a: tensor<?xf32>", body, "tensor<?xf32>"))
    assert [rest] = NxShard.jit_apply(program, [Nx.f32([1, 2])])
    assert Nx.to_list(rest) == [2.0]

    assert_raise ArgumentError, ~r/empty tensor/, fn ->
      NxShard.jit_apply(program, [Nx.f32([1])])
    end
  end

  test "a number takes its argument's type, and any u8 but 0 is true" do
    body =
      "%c = stablehlo.convert %p : (tensor<i1>) -> tensor<f64>\n%r = stablehlo.add %a, %c : tensor<f64>"

    program = MLIR.parse!(program("%a: tensor<f64>, %p: tensor<i1>", body, "tensor<f64>"))
    assert [sum] = NxShard.jit_apply(program, [0.1, Nx.u8(2)])
    assert Nx.to_number(sum) == 1.1
  end

  test "a timeout stops an endless program" do
    body = """
    %r = stablehlo.while(%i = %a) : tensor<i32>
    cond { %c = stablehlo.constant dense<true> : tensor<i1> stablehlo.return %c : tensor<i1> }
    do { %n = stablehlo.add %i, %a : tensor<i32> stablehlo.return %n : tensor<i32> }
    """

    program = MLIR.parse!(program("%a: tensor<i32>", body, "tensor<i32>"))
    assert_raise NxShard.TimeoutError, fn -> NxShard.jit_apply(program, [1], timeout: 10) end
  end
end
