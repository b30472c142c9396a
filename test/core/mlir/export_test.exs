defmodule NxShard.MLIR.ExportTest do
  # Symbolic sizes, platforms, dropped arguments and large constants.
  use ExUnit.Case, async: true

  import NxShard.MLIRText

  alias Nx.Defn.Mesh
  alias NxShard.{Array, Exports, JaxCase, MLIR}
  alias NxShard.Runtime.NIF

  for name <- ~w(doubled moves reductions products factorisations control sharded large_constant
                 platforms platforms_symbolic dropped) do
    if name in ~w(factorisations platforms), do: @tag(:openblas)

    test "#{name} gives JAX's results at each size, from each version and form" do
      assert [_, _ | _] = paths = Exports.paths(unquote(name))
      assert [_ | _] = calls = Exports.calls(unquote(name))

      for path <- paths, program = MLIR.parse!(File.read!(path)), {inputs, expected} <- calls do
        for opts <- [[], [shardings: :strip], [shardings: :strip, mesh: Mesh.new(cores: 3)]],
            do: Exports.assert_results(MLIR.run(program, inputs, opts), expected)
      end
    end
  end

  defp zeros(shapes) do
    for shape <- shapes,
        do: %Array{type: {:f, 32}, shape: shape, data: <<0::size(32 * Tuple.product(shape))>>}
  end

  defp prepare(program, shapes, around \\ & &1.()),
    do: MLIR.Compiler.prepare(program, Enum.map(shapes, &{{:f, 32}, &1}), [], around)

  test "a plan names the arguments by their paths" do
    plan = MLIR.explain(MLIR.parse!(File.read!("test/fixtures/exports/containers.export")))
    layers = for index <- 0..2, key <- ~w(b w), do: "layers[#{index}].#{key}"
    assert plan.input_names == layers ++ ["argument 2", "scale"]
    assert %{count: 3} = Enum.find(plan.summary.costs, &(&1.name == "layers[{0..2}].w"))
  end

  describe "symbolic sizes" do
    test "have their names in an export, and none in a module" do
      export = Exports.parse!("doubled")
      assert export.inputs == [{{:f, 32}, {"2*b", 3}}, {{:f, 32}, {"b"}}]
      assert export.outputs == [{{:f, 32}, {"b"}}]

      module = MLIR.parse!(Exports.module(File.read!(Exports.path("doubled"))))
      assert module.inputs == [{{:f, 32}, {"?", 3}}, {{:f, 32}, {"?"}}]
      assert [%{shape: {5}}] = MLIR.run(module, zeros([{10, 3}, {5}]))
    end

    test "that break a constraint get the export's own message" do
      for suffix <- ~w(export mlir),
          program = Exports.parse!("doubled", suffix),
          {shapes, message} <- [
            {[{5, 3}, {2}], ~r/\AInput shapes do not match .* Division had remainder 1 when/},
            {[{0, 3}, {0}], ~r/Expected value >= 1 for dimension variable 'b'.* 'b' = 0 from/},
            {[{4, 3}, {3}], ~r/args\[1\].shape\[0\] \(= 3\) and the specification 'b' \(= 2\)/},
            {[{40, 3}, {20}], ~r/constraint b <= 16. Expected .* but found -4/},
            {[{4, 2}, {2}], ~r/argument 1 .* shape \{"(2\*b|\?)", 3\}, got .* \{4, 2\}. Reshape/},
            {[{4, 3}, {2, 1}], ~r/argument 2 .* \{2, 1\}. Reshape/}
          ],
          do: assert_raise(ArgumentError, message, fn -> MLIR.run(program, zeros(shapes)) end)
    end

    test "are compiled once for each set of shapes" do
      program = Exports.parse!("doubled")

      for b <- [1, 2, 1, 2, 1],
          do: prepare(program, [{2 * b, 3}, {b}], &(send(self(), {:compiled, b}) && &1.()))

      assert Process.info(self(), :messages) == {:messages, [compiled: 1, compiled: 2]}
    end

    test "need shapes to be explained" do
      program = Exports.parse!("sharded")
      [small, large] = for b <- [1, 3], do: MLIR.explain(program, shapes: [{8 * b, 4}, {4, 8}])
      assert Enum.map(small.inputs, & &1.dims) == [[["x"], []], [[], ["y"]]]
      assert [_ | _] = small.collectives

      assert Enum.map(large.collectives, & &1.bytes) ==
               Enum.map(small.collectives, &(3 * &1.bytes))

      for opts <- [[], [shapes: [{8, 4}]], [shapes: [[8, 4], [4, 8]]]] do
        assert_raise ArgumentError, ~r/expected :shapes .* \(tensor<8\*bx4xf32>, /, fn ->
          MLIR.explain(program, opts)
        end
      end
    end

    test "are computed with the overflow of their type" do
      body = """
      %n = stablehlo.get_dimension_size %a, dim = 0 : (tensor<?xf32>) -> tensor<i32>
      %byte = stablehlo.convert %n : (tensor<i32>) -> tensor<i8>
      %size = stablehlo.abs %byte : tensor<i8>
      %shape = stablehlo.broadcast_in_dim %size, dims = [] : (tensor<i8>) -> tensor<1xi8>
      %r = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi8>) -> tensor<?xi32>
      """

      program = MLIR.parse!(program("%a: tensor<?xf32>", body, "tensor<?xi32>"))
      assert JaxCase.numbers(hd(MLIR.run(program, zeros([{253}])))) == [0, 1, 2]

      assert_raise ArgumentError, ~r/^line 7, column 6: .* the size -128/, fn ->
        MLIR.run(program, zeros([{128}]))
      end
    end

    test "cannot depend on data" do
      body = "%r = stablehlo.dynamic_iota %a, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>"

      assert_raise ArgumentError,
                   ~r/^line 3, .*dynamic_iota does not follow from the shapes/,
                   fn ->
                     MLIR.parse!(program("%a: tensor<1xi32>", body, "tensor<?xi32>"))
                   end
    end
  end

  test "an export lists the arguments that it dropped, and checks them" do
    program = Exports.parse!("dropped")

    assert program.inputs ==
             [{{:s, 32}, {2}}, {{:f, 32}, {8, 4}}, {:bool, {3}}, {{:f, 32}, {4}}, {{:f, 16}, {}}]

    assert Enum.at(MLIR.explain(program).inputs, 1).dims == [["x"], []]
    [{[_first | rest], _results}] = Exports.calls("dropped")

    assert_raise ArgumentError, ~r/argument 1 of the program must be s32/, fn ->
      MLIR.run(program, zeros([{2}]) ++ rest)
    end
  end

  test "a large constant stays in the file, and all compilations share it" do
    file = File.read!(Exports.path("large_constant"))
    program = MLIR.parse!(file)
    %{graph: graph} = MLIR.Program.specialize(program, [{{:f, 32}, {2, 128}}])

    holders =
      for %{attrs: %{data: data}} when byte_size(data) == 65_536 <- NxShard.IR.Graph.ops(graph),
          uniq: true,
          do: :binary.referenced_byte_size(data)

    assert holders == [byte_size(file)]

    [first, second] = for rows <- [2, 4], do: prepare(program, [{rows, 128}])
    assert [_ | _] = addresses = Enum.map(first.constants, &NIF.address/1)
    assert Enum.map(second.constants, &NIF.address/1) == addresses
    assert NIF.held_bytes(first.executable.program) < 65_536
  end

  test "the cache neither holds nor counts a large constant" do
    program = Exports.parse!("large_constant")
    prepare(program, [{2, 128}], &tap(&1.(), fn cached -> send(self(), cached) end))
    assert_received %{constants: [_ | _]} = cached
    assert NxShard.Runtime.Footprint.bytes(cached) < 65_536
  end

  test "a large constant is read in place at any address" do
    file = File.read!(Exports.path("large_constant"))
    [{arguments, _results} | _] = Exports.calls("large_constant")
    expected = MLIR.run(MLIR.parse!(file), arguments)

    for skew <- 1..3 do
      padded = IO.iodata_to_binary([<<0::size(skew * 8)>>, file])
      program = MLIR.parse!(binary_part(padded, skew, byte_size(file)))
      assert MLIR.run(program, arguments) == expected

      {:ok, whole} = NIF.from_binary(padded, 1)
      [constant] = prepare(program, [{2 * skew, 128}]).constants
      [{:ok, start}, {:ok, address}] = Enum.map([whole, constant], &NIF.address/1)
      assert (address - start) in 0..byte_size(file)
    end
  end
end
