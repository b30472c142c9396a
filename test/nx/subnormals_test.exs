defmodule NxShard.SubnormalsTest do
  use ExUnit.Case

  alias Nx.Defn.Mesh
  alias NxShard.AttentionForms

  @tiny 2.0 ** -140

  defp tiny(shape), do: Nx.broadcast(Nx.tensor(@tiny), shape)
  defp values(tensor), do: tensor |> Nx.to_flat_list() |> Enum.uniq()
  defp subnormal?(tensor), do: Enum.any?(values(tensor), &(&1 != 0 and abs(&1) < 2.0 ** -126))

  test "flush_subnormals holds for one call, wherever it runs" do
    nodes = [
      mesh: Mesh.new([rows: 2], nodes: NxShard.Nodes.start(2)),
      input_shardings: [%{0 => :rows}]
    ]

    for {size, opts} <- [{4, []}, {200_000, []}, {64, nodes}], flush? <- [true, false] do
      twice = NxShard.jit(&Nx.add(&1, &1), [flush_subnormals: flush?] ++ opts)
      assert values(twice.(tiny({size}))) == [if(flush?, do: 0.0, else: 2 * @tiny)]

      # A small run executes on this scheduler's own thread.
      assert :erlang.binary_to_float("5.0e-324") * size > 0
    end
  end

  test "an imported program takes it too" do
    program =
      NxShard.MLIR.parse!("""
      func.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %0 = stablehlo.add %x, %x : tensor<4xf32>
        return %0 : tensor<4xf32>
      }
      """)

    for flush? <- [true, false] do
      [result] = NxShard.jit_apply(program, [tiny({4})], flush_subnormals: flush?)
      assert subnormal?(result) != flush?
    end
  end

  test "what makes the operands of an inner product keeps them" do
    entropy = &Nx.dot(&1, Nx.log(&1))
    squares = fn x -> x |> Nx.multiply(x) |> then(&{&1, Nx.dot(&1, x)}) end

    for shape <- [{100}, {3000}] do
      assert_in_delta hd(values(NxShard.jit_apply(entropy, [tiny(shape)]))), 0, 1.0e-30
      assert subnormal?(elem(NxShard.jit_apply(squares, [Nx.broadcast(1.0e-20, shape)]), 0))
    end

    logs = NxShard.jit_apply(&Nx.dot(Nx.log(&1), &2), [tiny({100, 30}), Nx.broadcast(1.0, {30})])
    assert_in_delta hd(values(logs)), 30 * :math.log(@tiny), 0.01
  end

  test "it must be a boolean" do
    assert_raise ArgumentError, "expected :flush_subnormals to be a boolean, got: 1", fn ->
      NxShard.jit_apply(&Nx.exp/1, [1.0], flush_subnormals: 1)
    end
  end

  test "a softmax, its gradient and attention make no subnormals" do
    x = Nx.divide(Nx.iota({8, 512}, axis: 1), -4)
    gradient = &Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.multiply(AttentionForms.softmax(x), &1)) end)
    split = [mesh: Mesh.new(columns: 2), input_shardings: [%{1 => :columns}]]

    for fun <- [&AttentionForms.softmax/1, &AttentionForms.softmax_as_axon/1, gradient],
        opts <- [[], split] do
      refute subnormal?(NxShard.jit_apply(fun, [x], opts))
    end

    assert subnormal?(NxShard.jit_apply(&Nx.exp/1, [x]))

    attend = &Nx.dot(AttentionForms.softmax(Nx.dot(&1, [1], &1, [1])), &2)
    args = [Nx.broadcast(0.5, {64, 16}), tiny({64, 16})]
    assert NxShard.explain(attend, args).program =~ "attention"
    assert values(NxShard.jit_apply(attend, args)) == [0.0]
  end
end
