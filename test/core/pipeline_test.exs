defmodule NxShard.PipelineTest do
  # From IR nodes to results, without Nx.
  use ExUnit.Case, async: true

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Expr, Graph, Linearize, Printer}
  alias NxShard.Passes.Compiler
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Passes.Sharding.Reshard
  alias NxShard.Runtime
  alias NxShard.Runtime.{Buffer, Executable, NIF}

  @s32 {:s, 32}

  defp graph(shapes, fun) do
    params = Enum.map(shapes, &Expr.parameter(@s32, &1))
    params |> Linearize.run(apply(fun, params)) |> Simplify.run()
  end

  defp buffer(numbers),
    do: Buffer.from_binary(for(n <- numbers, into: <<>>, do: <<n::native-32>>), @s32)

  defp run(graph, mesh, inputs) do
    devices = Enum.to_list(0..(Tuple.product(mesh) - 1))

    for result <-
          Executable.run(Executable.new(graph, mesh), Enum.map(inputs, &buffer/1), devices) do
      for <<n::signed-native-32 <- Runtime.unwrap!(NIF.to_binary(result))>>, do: n
    end
  end

  defp pspecs(rank) do
    for axes <- [[0, 1], [1, 0]], first <- 0..rank, second <- 0..rank, uniq: true do
      for dim <- 0..(rank - 1), do: for({axis, ^dim} <- Enum.zip(axes, [first, second]), do: axis)
    end
  end

  test "a matmul is right for every sharding of its operands and result" do
    graph = graph([{3, 5}, {5, 2}], &[Expr.dot(&1, [0, 2], &2, [2, 1], {3, 2})])

    for a <- pspecs(2), b <- pspecs(2), c <- pspecs(2) do
      partitioned = Compiler.partition(graph, Mesh.new({2, 3}), [a, b], [c])
      assert run(partitioned, {2, 3}, [0..14, 0..9]) == [[60, 70, 160, 195, 260, 320]]
      assert Graph.pspec(partitioned, hd(partitioned.body.results)) == c
    end
  end

  test "a loop runs on uneven shards, and prints" do
    graph =
      graph([{5}], fn x ->
        small? = fn [x] -> Expr.map(:less, [Expr.reduce(:sum, x, [0]), Expr.scalar(50, @s32)]) end
        Expr.while([x], small?, fn [x] -> [Expr.map(:add, [x, x])] end)
      end)

    partitioned = Compiler.partition(graph, Mesh.new({4}), [[[0]]], [nil])
    assert run(partitioned, {4}, [0..4]) == [[0, 8, 16, 24, 32]]

    rows = Printer.rows(partitioned, [:x], fn _op -> nil end)

    assert Enum.map_join(rows, fn [op, type, ""] ->
             if(type == "", do: "#{op}\n", else: "#{op} : #{type}\n")
           end) == """
           %0 = input : s32[5/x]
           %1 = while %0 : s32[5/x]
             (%2) ->
               %3 = reduce %2 axes=[0] kind=:sum : s32[] partial sum/x
               %4 = all_reduce/x %3 : s32[]
               %5 = constant 50 : s32[]
               %6 = less %4, %5 : u8[]
               yield %6
             (%2) ->
               %7 = add %2, %2 : s32[5/x]
               yield %7
           return %1
           """
  end

  test "a transpose folds into the matmul that only it uses" do
    graph =
      graph([{2, 3}, {3, 1}], &[Expr.transpose(Expr.dot(&1, [0, 2], &2, [2, 1], {2, 1}), [1, 0])])

    assert [%{name: :dot, attrs: %{labels: [[1, 2], [2, 0]]}}] = Graph.ops(graph)
  end

  test "splitting further is local only when the pieces nest" do
    kinds =
      &for(
        {kind, _axes, _pspec} <- Reshard.steps({&1}, {[[0]], nil}, [[0, 1]], {2, 2}),
        do: kind
      )

    assert kinds.(8) == [:local_slice]
    assert kinds.(10) == [:all_to_all]
  end

  test "any reshard takes at most one collective, whose result is the new shard" do
    for shape <- [{6, 12}, {5, 7}], from <- pspecs(2), to <- pspecs(2) do
      steps = Reshard.steps(shape, {from, nil}, to, {2, 3})

      results = for {kind, _axes, pspec} <- steps, kind != :local_slice, do: pspec
      assert results == [] or results == [to]
    end
  end

  test "the runtime refuses what does not fit the program" do
    executable =
      [{2}]
      |> graph(&[Expr.map(:abs, [&1])])
      |> Compiler.partition(Mesh.new({2}), [nil], [nil])
      |> Executable.new({2})

    for {inputs, devices, message} <- [
          {[], [0, 1], "expected 1 inputs, got 0"},
          {[buffer([1])], [0, 1], "expected input 0 to have 8 bytes, got 4"},
          {[buffer([1, 2])], [0], "expected 2 device ids, got 1"},
          {[buffer([1, 2])], [3, 3], "device id 3 is repeated or not below 256"},
          {[make_ref()], [0, 1],
           ~r/^the tensor has been deallocated, donated or sent from another node/}
        ] do
      assert_raise ArgumentError, message, fn -> Executable.run(executable, inputs, devices) end
    end
  end

  test "a refused program's error quotes the line" do
    graph =
      [{2}] |> graph(&[Expr.map(:exp, [&1])]) |> Compiler.partition(Mesh.new({1}), [nil], [nil])

    message =
      "NxShard cannot run this program: exp is not defined on s32, in `%1 = map exp %0 : s32[2]`"

    assert_raise ArgumentError, message, fn -> Executable.new(graph, {1}) end
  end
end
