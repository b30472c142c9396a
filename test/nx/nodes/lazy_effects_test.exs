defmodule NxShard.Nodes.LazyEffectsTest do
  # What branches share runs once, and only if it is needed, on one node as on several.
  use NxShard.Case

  import NxShard.Collective

  alias NxShard.Nodes

  @rows %{0 => :x}

  setup_all do
    [a, b | _] = nodes = Nodes.start(4)
    %{meshes: [Mesh.new(x: 4) | for(on <- [[a, b], nodes], do: Mesh.new([x: 4], nodes: on))]}
  end

  defp seen do
    receive do
      {:seen, value} -> [value | seen()]
    after
      0 -> []
    end
  end

  defp assert_as_evaluator(fun, meshes) do
    hooks = %{seen: &send(self(), {:seen, Nx.to_flat_list(&1)})}

    for first <- 0..2, second <- 0..1, args = [Nx.f32([1, 2, 3]), first, second] do
      expected = Nx.Defn.jit_apply(fun, args, hooks: hooks)
      calls = seen()

      for mesh <- meshes do
        opts = [mesh: mesh, input_shardings: [@rows, nil, nil], hooks: hooks]
        assert_close(NxShard.jit_apply(fun, args, opts), expected)
        assert Enum.sort(seen()) == Enum.sort(calls)
      end
    end
  end

  defn chained(x, first, second) do
    grown = while(x, Nx.sum(x) < 100, do: spy(x * 2, :seen))
    shifted = spy(Nx.reverse(grown) / Nx.sum(grown), :seen)
    inner = if first == 2, do: shifted, else: if(second, do: grown, else: x)
    {inner, if(first, do: if(second, do: shifted + grown, else: x), else: -x)}
  end

  test "effects that depend on each other, in nested branches", %{meshes: meshes} do
    assert_as_evaluator(&chained/3, meshes)
  end

  defn captured(x, first, second) do
    shown = spy(x + 1, :seen)

    looped =
      if first do
        {y, _shown, _left} =
          while({y = x, shown, left = first - 1}, left > 0, do: {y + shown, shown, left - 1})

        y
      else
        x
      end

    {looped, if(second, do: shown, else: x)}
  end

  test "what a loop uses runs before it, even if it never iterates", %{meshes: meshes} do
    assert_as_evaluator(&captured/3, meshes)
  end

  # The loop would never end for 0.
  defn own_loop(x) do
    grown = while(x, Nx.sum(x) < 100, do: x * 2)
    if(x[0] > 2, do: grown, else: x) + if(x[0] > 0, do: grown, else: x)
  end

  defn common_loop(x) do
    {grown, _i} = while({x, i = 0}, i < 2, do: {x + psum(x, :x), i + 1})
    if(x[0] > 2, do: grown, else: x) + if(x[0] > 0, do: grown, else: x)
  end

  test "devices that part ways each run a loop only if they need it", %{meshes: meshes} do
    for mesh <- meshes do
      manual = NxShard.shard_map(&own_loop/1, mesh, [@rows], @rows)
      assert Nx.to_list(manual.(Nx.tensor([0, 1, 3, 0]))) == [0, 129, 384, 0]
    end
  end

  test "but all take part in a loop with a collective", %{meshes: meshes} do
    for mesh <- meshes do
      manual = NxShard.shard_map(&common_loop/1, mesh, [@rows], @rows)
      assert Nx.to_list(manual.(Nx.tensor([0, 1, 3, 0]))) == [0, 26, 54, 0]
    end
  end

  test "and in one before the manual region", %{meshes: meshes} do
    for mesh <- meshes do
      pick = NxShard.shard_map(&picked/2, mesh, [@rows, @rows], @rows)
      fun = &pick.(&1, doubled(&1))
      x = NxShard.shard(Nx.tensor([0, 1, 3, 0]), mesh, @rows)
      assert Nx.to_list(NxShard.jit_apply(fun, [x])) == [0, 32, 96, 0]
    end
  end

  defn doubled(x), do: while(x, Nx.sum(x) < 100, do: x * 2)
  defn picked(x, y), do: if(x[0] > 0, do: y, else: x)
end
