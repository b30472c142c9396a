defmodule NxShard.ShardJitTest do
  use NxShard.Case, async: true

  @pair %Nx.Mesh{name: "pair", shape: {2}}
  @square %Nx.Mesh{name: "square", shape: {2, 2}}

  defp run(fun, mesh, specs, args, opts \\ []) do
    args = for list <- args, do: Enum.map(list, &Nx.tensor/1)
    values(NxShard.shard_jit(fun, mesh, [input_shardings: specs] ++ opts).(args))
  end

  defp values(nil), do: nil
  defp values(list) when is_list(list), do: Enum.map(list, &values/1)
  defp values({a, b}), do: {values(a), values(b)}
  defp values(%Nx.Tensor{shape: {}} = scalar), do: Nx.to_number(scalar)
  defp values(tensor), do: Nx.to_list(tensor)

  test "each result has its own inferred sharding" do
    fun = &{Nx.add(&1, &2), Nx.negate(&2)}
    args = [[[[1]], [[10]]], [[[2]], [[10]]], [[[3]], [[20]]], [[[4]], [[20]]]]

    assert run(fun, @square, [%{0 => [0], 1 => [1]}, %{0 => [0]}], args) ==
             [{[[11]], [[-10]]}, {[[12]], [[-10]]}, {[[23]], [[-20]]}, {[[24]], [[-20]]}]
  end

  test "several axes on one dimension go major to minor" do
    args = for row <- 0..3, do: [[[row, 0]]]
    fun = &Nx.transpose(Nx.add(&1, Nx.iota(Nx.shape(&1), axis: 0)))

    assert run(fun, @square, [%{-2 => [1, 0]}], args) ==
             [[[0], [0]], [[3], [2]], [[3], [1]], [[6], [3]]]
  end

  test "a result that does not divide is whole in that dimension" do
    args = [[[[1, 2]]], [[[3, 4]]], [[[5, 6]]], [[[7, 8]]]]

    specs = [%{0 => 0, 1 => 1}]

    assert run(&Nx.window_sum(&1, {2, 2}), @square, specs, args) ==
             List.duplicate([[14, 18, 22]], 4)

    assert run(&Nx.pad(&1, 0, [{0, 0, 0}, {0, 1, 0}]), @square, specs, args) ==
             [[[1, 2, 3, 4, 0]], [[1, 2, 3, 4, 0]], [[5, 6, 7, 8, 0]], [[5, 6, 7, 8, 0]]]
  end

  test "uneven arguments give uneven results" do
    assert run(&Nx.negate/1, @pair, [%{0 => 0}], [[[1, 2]], [[3]]]) == [[-1, -2], [-3]]
  end

  test ":output_shardings is followed exactly" do
    fun = &{Nx.negate(&1), Nx.sum(&1, keep_axes: true)}
    opts = [output_shardings: {:replicated, %{0 => 0}}]

    assert run(fun, @pair, [%{0 => 0}], [[[1]], [[2]]], opts) == [
             {[-1, -2], [3]},
             {[-1, -2], nil}
           ]
  end

  test "Nx.Defn.shard_jit takes containers, numbers, options and its own results" do
    mesh = Mesh.new([data: 2], device_ids: [5, 3])

    step = fn state, rate, opts ->
      %{state | x: state.x |> Nx.multiply(rate) |> Nx.add(opts[:b])}
    end

    specs = [%{x: %{row: :data}}, :replicated]
    fun = Nx.Defn.shard_jit(step, mesh, compiler: NxShard, input_shardings: specs)
    states = for x <- [[1, 2], [3, 4]], do: %{x: Nx.tensor(x, names: [:row]), kept: {7, 8}}
    once = fn states -> fun.(Enum.map(states, &[&1, 2, [b: 1]])) end
    states = once.(once.(states))

    assert for(state <- states, do: values({state.x, state.kept})) ==
             [{[7, 11], {7, 8}}, {[15, 19], {7, 8}}]

    assert Enum.flat_map(states, &NxShard.sharding(&1.x).mesh.device_ids) == [5, 3]
  end

  test "vectorized axes are split by name" do
    rows = &[Nx.vectorize(Nx.tensor(&1), :row)]
    fun = NxShard.shard_jit(&Nx.sum/1, @pair, input_shardings: [%{row: 0}])
    [_first, second] = fun.([rows.([[1, 2], [3, 4]]), rows.([[5, 6]])])
    assert_close(second, Nx.vectorize(Nx.tensor([11]), :row))
  end

  test "a function may have no arguments" do
    assert run(fn -> Nx.iota({2}) end, @pair, [], [[], []]) == [[0, 1], [0, 1]]
  end

  test "a hook fires once, with the whole tensor" do
    hooks = %{spy: &send(self(), Nx.to_list(&1))}
    run(&spy(&1, :spy), @pair, [%{0 => 0}], [[[1]], [[2]]], hooks: hooks)
    assert Process.info(self(), :messages) == {:messages, [[1, 2]]}
  end

  describe "replicas that differ" do
    @args [[[1]], [[2]], [[3]], [[4]]]

    test "are each used by their own device, as in EXLA's tests" do
      assert run(&Nx.add(&1, &1), @square, [%{0 => [0]}], @args) == [[2], [4], [6], [8]]
      assert run(&Nx.sum/1, @square, [%{0 => [0]}], @args) == [4, 6, 4, 6]
      assert run(&Nx.add/2, @pair, [%{0 => 0}, %{}], [[[1], 10], [[2], 20]]) == [[11], [22]]
    end

    test "are refused where a collective joins them" do
      assert_raise ArgumentError, ~r/argument 2 .* devices 0 and 1 are replicas .* differ/, fn ->
        run(&Nx.sum(Nx.add(&1, &2)), @pair, [%{0 => 0}, %{}], [[[1], 10], [[2], 20]])
      end
    end
  end

  test "says what is wrong with the arguments" do
    {x, spec} = {Nx.iota({2}), [%{0 => 0}]}

    for {specs, args, message} <- [
          {nil, [[x], [x]], ~r/input_shardings are required/},
          {[], [[x], [x]], ~r/a list of 1 spec/},
          {[%{0 => 1}], [[x], [x]], ~r/the mesh has no axis 1/},
          {spec, [], ~r/a list of 2 argument list\(s\), one for each device of the mesh, got 0/},
          {spec, [[x], [x], [x]], ~r/a list of 2 argument list\(s\), .* got 3/},
          {spec, [x, x], ~r/a list of 2 argument list\(s\), .* got \[#Nx.Tensor/},
          {spec, [[x], [x, x]], ~r/device 0's has 1 tensor\(s\) and device 1's has 2/},
          {spec, [[x], [Nx.as_type(x, :f32)]], ~r/argument 1 of shard_jit: .* device 1 has f32/},
          {spec, [[x], [Nx.iota({4})]], ~r/device 0 holds \{3\}, but it was given \{2\}/},
          {[:replicated], [[{x, x}], [{x, Nx.iota({3})}]], ~r/tensor 2 of argument 1/}
        ] do
      assert_raise ArgumentError, message, fn ->
        NxShard.shard_jit(& &1, @pair, input_shardings: specs).(args)
      end
    end

    assert_raise ArgumentError, ~r/a list of 2 argument list\(s\), .* got 1/, fn ->
      Nx.Defn.shard_jit(& &1, @pair, compiler: NxShard, input_shardings: spec).([[x]])
    end
  end
end
