defmodule NxShard.Nodes.FaultsTest do
  use NxShard.Case

  alias NxShard.{Models, NodeError, Nodes}

  @moduletag :capture_log
  @rows %{0 => :x}

  defn forever(x) do
    x = spy(x, :started)
    while(x, Nx.sum(x) >= 0, do: Nx.abs(Nx.reverse(x)))
  end

  defn apart(x), do: NxShard.Collective.psum(while(x, Nx.sum(x) >= 0, do: Nx.abs(x)), :x)

  defp over(nodes),
    do: [mesh: Mesh.new([x: length(nodes)], nodes: nodes), input_shardings: [@rows]]

  defp sum_on(nodes), do: Nx.to_number(NxShard.jit_apply(&Nx.sum/1, [Nx.iota({6})], over(nodes)))
  defp large, do: NxShard.jit_apply(fn -> Nx.broadcast(1.0, {3, 2 ** 18}) end, [])

  defp assert_free(nodes) do
    for node <- nodes do
      Nodes.eventually(fn -> Nodes.live(node) < 100_000 and Nodes.stored(node) == 0 end)

      Nodes.eventually(fn ->
        Nodes.busy_us(node) == tap(Nodes.busy_us(node), fn _ -> Process.sleep(50) end)
      end)
    end

    assert sum_on(nodes) == 15
  end

  test "a node that is down, lacks NxShard or has another version is named" do
    [good, old] = Nodes.start(2)
    [bare] = Nodes.start(1, paths: [])
    down = :"nx_shard-1@127.0.0.1"
    spec = Keyword.put(Application.spec(:nx_shard), :vsn, ~c"0.0.1")
    :ok = :erpc.call(old, :application, :load, [{:application, :nx_shard, spec}])

    for {node, reason} <- [
          {down, "is down"},
          {bare, "does not have NxShard"},
          {old, "has NxShard 0.0.1"}
        ],
        call <- [&sum_on/1, &NxShard.shard(Nx.iota({2}), over(&1)[:mesh], @rows)] do
      error = assert_raise NodeError, fn -> call.([good, node]) end
      assert error.node == node
      assert Exception.message(error) =~ "#{inspect(node)} #{reason}"
    end

    assert_free([good])
  end

  test "a node that dies in mid-run is named, and the others go on" do
    [a, doomed, b] = nodes = Nodes.start(3)
    kept = NxShard.shard(Nx.iota({4}), over([a, b])[:mesh], @rows)
    lost = NxShard.shard(Nx.iota({3}), over(nodes)[:mesh], @rows)
    os_pid = :erpc.call(doomed, System, :pid, [])
    Process.flag(:trap_exit, true)
    hooks = %{started: fn _ -> System.cmd("sh", ["-c", "kill -9 #{os_pid}"]) end}

    error =
      assert_raise NodeError, fn ->
        NxShard.jit_apply(&forever/1, [large()], [hooks: hooks] ++ over(nodes))
      end

    assert {error.node, error.reason} == {doomed, :down}
    assert %{node: ^doomed} = assert_raise(NodeError, fn -> Nx.to_list(lost) end)
    assert Nx.to_list(kept) == [0, 1, 2, 3]
    Enum.each([kept, lost], &Nx.backend_deallocate/1)
    assert_free([a, b])
  end

  test "a killed caller, a timeout or a refusal on one node ends the run on all" do
    nodes = Nodes.start(3)
    test = self()
    hooks = %{started: fn _ -> send(test, :started) end}

    caller =
      spawn(fn -> NxShard.jit_apply(&forever/1, [large()], [hooks: hooks] ++ over(nodes)) end)

    assert_receive :started, 60_000
    Process.exit(caller, :kill)
    assert_free(nodes)

    manual = NxShard.shard_map(&apart/1, over(nodes)[:mesh], [@rows], :replicated)

    assert_raise NxShard.TimeoutError, fn ->
      NxShard.jit_apply(manual, [large()], timeout: 500)
    end

    assert_free(nodes)

    :erpc.call(List.last(nodes), Application, :put_env, [:nx_shard, :memory_limit, 100_000])

    assert_raise NxShard.MemoryLimitError, ~r/#{List.last(nodes)}/, fn ->
      NxShard.jit_apply(&Nx.sum/1, [large()], over(nodes))
    end

    assert_free(nodes)
  end

  test "a timeout is raised while a node is stalled" do
    [_a, stalled] = nodes = Nodes.start(2)
    os_pid = :erpc.call(stalled, System, :pid, [])
    mesh = over(nodes)[:mesh]
    placed = NxShard.shard(Nx.iota({4}), mesh, @rows)
    System.cmd("sh", ["-c", "kill -STOP #{os_pid}"])

    try do
      assert_raise NxShard.TimeoutError, fn ->
        NxShard.jit_apply(&Nx.sum/1, [large()], [timeout: 200] ++ over(nodes))
      end

      for call <- [
            &NxShard.shard(large(), mesh, @rows, &1),
            &NxShard.shard(placed, Mesh.new(x: 1), @rows, &1),
            &NxShard.shard_from(placed, mesh, @rows, Models.counting_shard(self()), &1)
          ] do
        assert_raise NxShard.TimeoutError, fn -> call.(timeout: 50) end
        assert_raise ArgumentError, ~r/expected :timeout/, fn -> call.(timeout: -1) end
      end

      Application.put_env(:nx_shard, :timeout, 50)
      assert_raise NxShard.TimeoutError, fn -> Nx.to_binary(placed) end
    after
      Application.delete_env(:nx_shard, :timeout)
      System.cmd("sh", ["-c", "kill -CONT #{os_pid}"])
    end

    assert Nx.to_list(placed) == [0, 1, 2, 3]
    Nx.backend_deallocate(placed)
    assert_free(nodes)
  end

  test "shards go when the node that holds their tensor does" do
    [holder, a, b] = Nodes.start(3)
    mesh = over([a, b])[:mesh]
    {:ok, _started} = :erpc.call(holder, Application, :ensure_all_started, [:nx_shard])
    :erpc.call(holder, Models, :keep_sharded, [mesh, @rows])
    assert Enum.map([a, b], &Nodes.stored/1) == [1, 1]
    Process.flag(:trap_exit, true)
    :erpc.cast(holder, System, :halt, [])
    assert_free([a, b])
  end

  test "a node that was restarted has lost its shards, and compiles again" do
    [a, b] = nodes = Nodes.start(2)
    x = NxShard.shard(Nx.iota({6}), over(nodes)[:mesh], @rows)
    assert sum_on(nodes) == 15
    :ok = :erpc.call(b, Application, :stop, [:nx_shard])
    assert %{node: ^b, reason: :lost_shards} = assert_raise(NodeError, fn -> Nx.sum(x) end)
    assert sum_on([a, b]) == 15
  end
end
