defmodule NxShard.SubmeshTest do
  use NxShard.Case

  defp stage(number),
    do: Mesh.submesh(Mesh.new([stage: 2, data: 2], device_ids: [41, 40, 43, 42]), stage: number)

  defp on_stage(tensor, number), do: NxShard.shard(tensor, stage(number), %{0 => :data})
  defp runs, do: Map.new(NxShard.devices(), &{&1.id, &1.runs})

  def forward(_event, _measurements, _metadata, test), do: send(test, :compiled)

  defn rounds(x) do
    while x, _ <- 1..3 do
      spy(x + Nx.sum(x), :meet)
    end
  end

  test "disjoint meshes are inside their runs at the same time" do
    {test, x} = {self(), Nx.iota({5})}

    meet = fn _ ->
      send(test, {:waiting, self()})
      receive do: (:go -> :ok)
    end

    tasks =
      for number <- 0..1 do
        Task.async(NxShard, :jit_apply, [&rounds/1, [on_stage(x, number)], [hooks: %{meet: meet}]])
      end

    # Neither may leave a round before both have reached its end.
    for _round <- 1..3 do
      for %{pid: pid} <- tasks, do: assert_receive({:waiting, ^pid}, 60_000)
      for %{pid: pid} <- tasks, do: send(pid, :go)
    end

    for {result, number} <- Enum.with_index(Task.await_many(tasks, 60_000)) do
      assert_close(result, Nx.add(x, 430))
      assert NxShard.sharding(result).mesh == stage(number)
    end
  end

  test "one compilation serves every submesh of a shape, each on its own devices" do
    :telemetry.attach(__MODULE__, [:nx_shard, :compile, :stop], &__MODULE__.forward/4, self())
    on_exit(fn -> :telemetry.detach(__MODULE__) end)
    fun = &Nx.sum(Nx.multiply(&1, 3))

    for number <- 0..1 do
      before = runs()
      assert Nx.to_number(NxShard.jit_apply(fun, [on_stage(Nx.iota({5}), number)])) == 30
      used = for {id, count} <- runs(), count != before[id], do: id
      assert Enum.sort(used) == Enum.sort(stage(number).device_ids)
    end

    assert_received :compiled
    refute_received :compiled
  end

  test "tensors move between meshes" do
    first = Nx.add(on_stage(Nx.iota({5}), 0), 1)

    for second <- [
          Nx.multiply(on_stage(first, 1), 2),
          NxShard.jit_apply(&Nx.multiply(&1, 2), [first], mesh: stage(1))
        ] do
      assert for(shard <- NxShard.shards(second), do: {shard.device_id, Nx.to_list(shard.tensor)}) ==
               [{43, [2, 4, 6]}, {42, [8, 10]}]
    end

    assert NxShard.sharding(first).mesh == stage(0)
    assert_raise ArgumentError, ~r/different meshes/, fn -> Nx.add(first, on_stage(first, 1)) end
  end

  test "a submesh may be one device, with no axes" do
    x = NxShard.shard(Nx.iota({3}), Mesh.submesh(stage(1), data: 1), :replicated)
    assert [%{device_id: 42, tensor: sum}] = NxShard.shards(Nx.sum(x))
    assert Nx.to_number(sum) == 3
  end
end
