defmodule NxShard.Nodes.ProgramsTest do
  use NxShard.Case

  import NxShard.Collective

  alias NxShard.{AttentionForms, Models, Nodes}

  @rows %{0 => :x}

  setup_all do: %{nodes: Nodes.start(4)}
  setup do: seed(1) && :ok

  defp crossing(fun, args, opts),
    do: for(c <- NxShard.explain(fun, args, opts).collectives, do: {c.kind, c.crossing_bytes})

  test "a mesh lies over its nodes in row-major order", %{nodes: [a, b | _]} do
    mesh = Mesh.new([model: 2, data: 4], nodes: [a, b])
    assert Mesh.submesh(mesh, model: 1).nodes == [b]
    assert Mesh.submesh(mesh, data: 3).nodes == [a, b]
    assert Mesh.new([x: 2], nodes: [node()]) == Mesh.new(x: 2)

    assert [%{nodes: [^a]}, %{nodes: [^b]}] =
             Enum.map(NxShard.__partitions_options__(mesh: mesh), & &1[:mesh])

    assert_raise ArgumentError, ~r/cannot be shared equally/, fn ->
      Mesh.new([x: 3], nodes: [a, b])
    end
  end

  test "lookups and sums of updates are right however they are split", %{nodes: nodes} do
    for {_name, fun, args} <- NxShard.Lookups.all(),
        do: assert_agrees_sharded(fun, args, nodes: nodes, count: 2)
  end

  test "attention is right however it is split", %{nodes: nodes} do
    fun = AttentionForms.attention(&AttentionForms.as_bumblebee/2)

    for queries <- [1, 5] do
      vectors = for length <- [queries, 7, 7], do: random({2, length, 3, 4})
      assert_agrees_sharded(fun, vectors ++ [Nx.greater(random({2, 7}), -0.5)], nodes: nodes)
    end
  end

  test "keys that are split among nodes stay there", %{nodes: [a, b | _]} do
    vectors = for length <- [2, 200, 200], do: random({2, length, 3, 8})
    args = vectors ++ [Nx.greater_equal(Nx.iota({2, 200}, axis: 1), Nx.tensor([[199], [0]]))]
    specs = [:replicated, %{1 => :x}, %{1 => :x}, %{1 => :x}]
    opts = [mesh: Mesh.new([x: 2], nodes: [a, b]), input_shardings: specs]

    for form <- [:bumblebee, :padding_after, :band] do
      fun = AttentionForms.attention(AttentionForms.linear()[form])
      assert Enum.sum(Keyword.values(crossing(fun, args, opts))) < Nx.byte_size(hd(args)) * 4
      assert_agrees(fun, args, opts)
    end
  end

  test "a result of length 1 is split along the axis of a partial sum", %{nodes: [a, b | _]} do
    sum = &(&1 |> Nx.sum(axes: [0], keep_axes: true) |> Nx.sum(axes: [1]))

    opts = [
      mesh: Mesh.new([x: 2], nodes: [a, b]),
      input_shardings: [@rows],
      output_shardings: @rows
    ]

    assert_agrees(sum, [Nx.iota({4, 3})], opts)
  end

  test "the caller's node may be one of them, and a node's devices need not form a box", %{
    nodes: [a, b | _]
  } do
    specs = [%{0 => :data}, %{1 => :model}, %{0 => :model}]
    args = [random({5, 3}), random({3, 7}), random({7, 2})]

    assert_agrees(&Models.mlp/3, args,
      mesh: Mesh.new([data: 2, model: 3], nodes: [a, node(), b]),
      input_shardings: specs
    )
  end

  test "a plan tells the bytes that cross nodes from those that do not", %{
    nodes: [a, b | _] = nodes
  } do
    args = [random({8, 6}), random({6, 10}), random({10, 4})]
    specs = [input_shardings: [%{0 => :data}, %{1 => :model}, %{0 => :model}]]
    on = &([mesh: Mesh.new(&1, nodes: &2)] ++ specs)
    assert crossing(&Models.mlp/3, args, on.([data: 2, model: 2], [a, b])) == [all_reduce: 0]

    assert crossing(&Models.mlp/3, args, on.([model: 2, data: 2], [a, b])) == [
             all_reduce: 8 * 4 * 4
           ]

    assert crossing(&Models.mlp/3, args, on.([model: 4, data: 1], nodes)) == [
             all_reduce: div(2 * 3 * 8 * 4 * 4, 4)
           ]

    assert to_string(NxShard.explain(&Models.mlp/3, args, on.([model: 2, data: 2], [a, b]))) =~
             "128 B from a node to others"
  end

  test "a halo and a ring send only what a neighbour needs", %{nodes: nodes} do
    mesh = Mesh.new([x: 4], nodes: nodes)
    stencil = &Nx.window_sum(&1, {3, 1})
    opts = [mesh: mesh, input_shardings: [@rows]]
    assert_agrees(stencil, [random({40, 5})], opts)
    assert crossing(stencil, [random({40, 5})], opts) == [collective_permute: 2 * 5 * 4]

    ring =
      NxShard.shard_map(&ppermute(&1, :x, [{0, 1}, {1, 2}, {2, 3}, {3, 0}]), mesh, [@rows], @rows)

    assert Nx.to_list(ring.(Nx.iota({8}))) == [6, 7, 0, 1, 2, 3, 4, 5]
    assert crossing(ring, [Nx.iota({8})], []) == [collective_permute: 2 * 4]
  end

  test "the automatic mode keeps a reduction off the network", %{nodes: [a, b | _]} do
    args = Enum.map([{128, 1024}, {1024, 128}], &Nx.template(&1, :f32))

    assert [%{kind: :all_reduce}] =
             NxShard.explain(&Nx.dot/2, args, mesh: Mesh.new(x: 2)).collectives

    assert NxShard.explain(&Nx.dot/2, args, mesh: Mesh.new([x: 2], nodes: [a, b])).collectives ==
             []
  end

  test "a gradient is reduced within the bound on traffic, with the same bits each time", %{
    nodes: nodes
  } do
    mesh = Mesh.new([x: 8], nodes: nodes)
    x = NxShard.shard(NxShard.jit_apply(fn -> Nx.sin(Nx.iota({16, 600})) end, []), mesh, @rows)
    gram = NxShard.jit(&Nx.dot(&1, [0], &1, [0]), output_shardings: :replicated)
    first = gram.(x)
    before = Nodes.sent(hd(nodes), nodes)
    second = gram.(x)

    assert_in_delta (Nodes.sent(hd(nodes), nodes) - before) / (2 * 3 / 4 * Nx.byte_size(first)),
                    1,
                    0.02

    assert Nx.to_binary(first) == Nx.to_binary(second)
    assert_close(first, gram.(NxShard.shard(x, Mesh.new(x: 1), @rows)))
  end

  test "small gradients travel together", %{nodes: [a, b | _]} do
    step = fn x, params ->
      Nx.Defn.grad(params, fn {w1, w2} -> Nx.sum(Models.mlp(x, w1, w2)) end)
    end

    args = [random({6, 3}), {random({3, 4}), random({4, 2})}]

    opts = [
      mesh: Mesh.new([x: 2], nodes: [a, b]),
      input_shardings: [@rows, :replicated],
      output_shardings: :replicated
    ]

    assert_agrees(step, args, opts)
    plan = NxShard.explain(step, args, opts)
    assert length(plan.collectives) == 2
    assert length(Regex.scan(~r/^call/m, plan.kernels)) == 1
  end

  defn halve_until_small(x) do
    while x, Nx.reduce_max(x) > 1 do
      x = spy(x / 2, :seen)
      Nx.runtime_call(x, x, &reverse/2)
    end
  end

  def reverse(x, _opts), do: Nx.reverse(x)

  test "loops keep in step, and callbacks fire once, in the caller, with whole tensors", %{
    nodes: nodes
  } do
    hooks = %{seen: &send(self(), {:seen, Nx.to_list(&1)})}
    opts = [mesh: Mesh.new([x: 4], nodes: nodes), input_shardings: [@rows]]
    x = Nx.tensor([4.0, 2, 1])

    assert Nx.to_list(NxShard.jit_apply(&halve_until_small/1, [x], [hooks: hooks] ++ opts)) == [
             1,
             0.5,
             0.25
           ]

    assert Process.info(self(), :messages) ==
             {:messages, [seen: [2.0, 1.0, 0.5], seen: [0.25, 0.5, 1.0]]}

    assert_raise RuntimeError, "no", fn ->
      NxShard.jit_apply(
        &halve_until_small/1,
        [x],
        [hooks: %{seen: fn _ -> raise "no" end}] ++ opts
      )
    end
  end

  defn guarded(x) do
    total = Nx.sum(x)
    grown = spy(while(x, Nx.sum(x) < 100, do: x * 2), :seen)
    {if(total > 0, do: grown, else: x), if(total > 1, do: grown + 1, else: x)}
  end

  test "what several branches share runs only if one is taken, and then once", %{nodes: nodes} do
    opts = [
      mesh: Mesh.new([x: 4], nodes: nodes),
      input_shardings: [@rows],
      hooks: %{seen: fn _ -> send(self(), :seen) end}
    ]

    for {value, expected, seen} <- [
          {0, [0, 0], []},
          {0.25, [32, 0.25], [:seen]},
          {2, [32, 33], [:seen]}
        ] do
      results = NxShard.jit_apply(&guarded/1, [Nx.f32(List.duplicate(value, 4))], opts)
      assert Enum.map(Tuple.to_list(results), &Nx.to_number(&1[3])) == expected
      assert Process.info(self(), :messages) == {:messages, seen}
      for message <- seen, do: assert_received(^message)
    end
  end

  defn doublings(x) do
    {_x, count} = while({x = x[0], count = 0}, x < 100, do: {2 * x, count + 1})
    Nx.new_axis(count, 0) + psum(count, :x)
  end

  test "devices of a manual region go their own ways", %{nodes: [a, b | _] = nodes} do
    for nodes <- [[a, b], nodes] do
      manual = NxShard.shard_map(&doublings/1, Mesh.new([x: 4], nodes: nodes), [@rows], @rows)
      assert Nx.to_list(manual.(Nx.tensor([100, 50, 25, 1]))) == [10, 11, 12, 17]
    end
  end

  test "plans and profiles have the inputs' names", %{nodes: [a, b | _]} do
    loss = &Nx.sum(Models.mlp(&1, &2.up.w, &2.down.w))
    step = fn x, params -> Nx.Defn.grad(params, &loss.(x, &1)) end
    args = [random({6, 3}), %{up: %{w: random({3, 4})}, down: %{w: random({4, 2})}}]
    mesh = Mesh.new([x: 2], nodes: [a, b])
    opts = [mesh: mesh, input_shardings: [@rows, :replicated], output_shardings: :replicated]
    plan = NxShard.explain(step, args, opts)

    assert [%{name: "for up.w", crossing_bytes: 48}, %{name: "for down.w", crossing_bytes: 32}] =
             plan.summary.collectives

    assert NxShard.Plan.summary(plan) =~ ~r/48 B +48 B +1 +all_reduce\/x +for up.w/

    for costs <- [plan.summary.costs, NxShard.profile(step, args, opts).costs],
        do: assert(Enum.any?(costs, &(&1.name == "up.w")))
  end

  test "a profile has every device", %{nodes: [a, b | _]} do
    profile =
      NxShard.profile(&Nx.sum/1, [random({8})],
        mesh: Mesh.new([x: 4], nodes: [a, b]),
        input_shardings: [@rows]
      )

    assert Enum.map(profile.devices, & &1.id) == [0, 1, 2, 3]
    assert Enum.any?(profile.kernels, &(&1.kernel =~ "reduce"))
  end
end
