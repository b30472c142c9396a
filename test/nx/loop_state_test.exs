defmodule NxShard.LoopStateTest do
  # A step that is called again with its own results compiles once.
  use NxShard.Case

  @compile {:no_warn_undefined, Axon.Loop}

  @doc false
  def report(_event, _measurements, metadata, test),
    do: send(test, {:compiled, metadata.function})

  setup do
    id = make_ref()
    :telemetry.attach(id, [:nx_shard, :compile, :stop], &__MODULE__.report/4, self())
    on_exit(fn -> :telemetry.detach(id) end)
    seed(1)
    mesh = Mesh.new(x: 2)

    %{
      mesh: mesh,
      b: NxShard.shard(random({4}), mesh, :replicated),
      w: NxShard.shard(random({4, 3}), mesh, %{0 => :x})
    }
  end

  defp compilations do
    receive do
      {:compiled, {NxShard.Backend, _op, _arity}} -> compilations()
      {:compiled, _function} -> 1 + compilations()
    after
      0 -> 0
    end
  end

  defp iterate(step, state, opts \\ []),
    do: Enum.reduce(1..4, state, fn _, state -> NxShard.jit_apply(step, [state], opts) end)

  test "an update keeps the sharding of what it updates", %{b: b, w: w} do
    {next_b, next_w} =
      iterate(fn {b, w} -> {Nx.subtract(b, Nx.sum(w, axes: [1])), Nx.add(w, 1)} end, {b, w})

    assert compilations() == 1

    assert {NxShard.sharding(next_b), NxShard.sharding(next_w)} ==
             {NxShard.sharding(b), NxShard.sharding(w)}
  end

  test "so do a weight and its moments, in any order", %{b: b, w: w} do
    step = fn %{b: b, moment: moment, w: w} ->
      moment = Nx.add(Nx.multiply(moment, 0.9), Nx.sum(w, axes: [1]))
      %{b: Nx.subtract(b, moment), moment: moment, w: w}
    end

    moment = NxShard.shard(random({4}), NxShard.sharding(b).mesh, %{0 => :x})
    state = iterate(step, %{b: b, moment: moment, w: w})
    assert compilations() == 1
    assert {NxShard.sharding(state.b).dims, NxShard.sharding(state.moment).dims} == {[[]], [[:x]]}
  end

  test "state that was never placed, or that is no update, compiles once too", %{
    mesh: mesh,
    w: w,
    b: b
  } do
    iterate(fn {b, w} -> {Nx.subtract(b, Nx.sum(w, axes: [1])), w} end, {random({4}), w},
      mesh: mesh
    )

    assert compilations() == 1
    iterate(fn {b, w} -> {Nx.multiply(Nx.sum(w, axes: [1]), Nx.sum(b)), w} end, {b, w})
    assert compilations() == 1
  end

  test ":output_shardings still decides", %{b: b, w: w} do
    step = &Nx.subtract(&1, Nx.sum(&2, axes: [1]))
    result = NxShard.jit_apply(step, [b, w], output_shardings: %{0 => :x})
    assert NxShard.sharding(result).dims == [[:x]]
  end

  @tag :axon
  test "in an Axon.Loop", %{mesh: mesh, b: b, w: w} do
    step = fn w, %{b: b} -> %{b: Nx.subtract(b, Nx.sum(w, axes: [1]))} end
    count = &(send(self(), {:step, &1.iteration, compilations()}) && {:continue, &1})

    result =
      step
      |> Axon.Loop.loop(fn _batch, state -> state end)
      |> Axon.Loop.handle_event(:iteration_completed, count)
      |> Axon.Loop.run(List.duplicate(w, 4), %{b: b}, compiler: NxShard, mesh: mesh)

    for later <- 1..3, do: assert_received({:step, ^later, 0})
    assert NxShard.sharding(Map.get(result, :step_state, result).b).dims == [[]]
  end
end
