Code.require_file("../../scripts/hosts/hosts.ex", __DIR__)

defmodule NxShard.Soak.NetworkTest do
  # Host 1 calls, and the mesh is on hosts 2 to 4. All talk over TLS.
  use ExUnit.Case

  alias NxShard.{NetworkJobs, NodeError, Nodes, TimeoutError}

  @moduletag :soak
  @moduletag timeout: 600_000

  if :soak in ExUnit.configuration()[:include] do
    if obstacle = Hosts.obstacle() do
      IO.puts("The tests of networks are skipped: #{obstacle}")
      @moduletag skip: obstacle
    end
  end

  @links for a <- 1..4, b <- 1..4, a < b, do: {a, b}
  @for_ever -1

  setup context do
    ticks = ~w(-kernel net_ticktime #{context[:ticktime] || 120} -logger level critical)
    hosts = Hosts.start(4, tls: true, args: ticks)
    nodes = tl(hosts.nodes)
    expected = job(hosts, :train, [nodes, 3])
    assert <<_digest::128>> = expected
    %{hosts: hosts, nodes: nodes, expected: expected}
  end

  defp job(hosts, name, args), do: Hosts.call(hosts, 1, NetworkJobs, name, args)

  defp links(hosts, pairs, opts),
    do: Enum.max(for {a, b} <- pairs, do: Hosts.link(hosts, a, b, opts))

  defp around(host), do: Enum.filter(@links, &(host in Tuple.to_list(&1)))

  # Only a run that goes round its loop makes host 2 receive this much.
  defp in_mid_run(%{hosts: hosts, nodes: nodes}, fault) do
    received = fn -> elem(elem(Hosts.call(hosts, 2, :erlang, :statistics, [:io]), 0), 1) end
    before = received.()
    run = Task.async(fn -> job(hosts, :train, [nodes, @for_ever]) end)
    Nodes.eventually(fn -> received.() > before + 20_000_000 end, 6000)
    fault.()
    Task.await(run, :infinity)
  end

  defp assert_clean(hosts) do
    for host <- 1..4 do
      left = fn -> Hosts.call(hosts, host, NetworkJobs, :leftovers, []) end

      Nodes.eventually(
        fn -> match?(%{processes: 0, shards: 0, bytes: b} when b < 10_000, left.()) end,
        3000
      )
    end
  end

  defp assert_recovers(%{hosts: hosts, nodes: nodes, expected: expected}) do
    links(hosts, @links, [])

    for {a, b} <- @links, other = Enum.at(hosts.nodes, b - 1) do
      Nodes.eventually(fn -> Hosts.call(hosts, a, Node, :ping, [other]) == :pong end)
    end

    assert job(hosts, :train, [nodes, 3]) == expected
    assert_clean(hosts)
  end

  test "delay and loss change no bit", %{hosts: hosts, nodes: nodes} = context do
    assert {:ok, info} = Hosts.call(hosts, 1, :net_kernel, :node_info, [hd(nodes)])
    assert elem(info[:address], 3) == :tls

    for faults <- [[delay: 20], [delay: 2, loss: 0.03]] do
      links(hosts, @links, faults)
      assert job(hosts, :train, [nodes, 3]) == context.expected
    end

    assert links(hosts, @links, []) > 0
    assert_clean(hosts)
  end

  test "placing and reading take no second copy", %{hosts: hosts, nodes: nodes} do
    for dim <- [0, 1] do
      {bytes, placing, reading} = job(hosts, :growth, [nodes, dim])
      [caller | holders] = placing
      assert caller < 0.2 * bytes
      for holder <- holders, do: assert(holder < 1.3 * bytes / 3)

      [caller | holders] = reading
      assert caller < 1.2 * bytes
      for holder <- holders, do: assert(holder < 0.3 * bytes / 3)
    end

    assert_clean(hosts)
  end

  test "a run outlasts a short partition", %{hosts: hosts, nodes: nodes} = context do
    links(hosts, [{2, 3}], loss: 1)
    run = Task.async(fn -> job(hosts, :train, [nodes, 3]) end)
    Nodes.eventually(fn -> links(hosts, [{2, 3}], loss: 1) > 5 end, 6000)
    assert Task.yield(run, 1000) == nil
    links(hosts, [{2, 3}], [])
    assert Task.await(run, :infinity) == context.expected
    assert_clean(hosts)
  end

  @tag ticktime: 8
  test "a host that is cut off in mid-run is named", %{hosts: hosts, nodes: nodes} = context do
    error = in_mid_run(context, fn -> links(hosts, around(4), loss: 1) end)
    assert error == %NodeError{node: List.last(nodes), reason: :down}
    assert_clean(hosts)
    assert <<_digest::128>> = job(hosts, :train, [Enum.take(nodes, 2), 3])
    assert_recovers(context)
  end

  @tag ticktime: 8
  test "so is one of two that lose only each other", %{hosts: hosts, nodes: nodes} = context do
    error = in_mid_run(context, fn -> links(hosts, [{2, 3}], loss: 1) end)
    assert %NodeError{reason: :down} = error
    assert error.node in Enum.take(nodes, 2)
    assert_clean(hosts)
    assert_recovers(context)
  end

  @tag ticktime: 8
  test "hosts that lose the caller stop, and drop its shards", %{hosts: hosts} = context do
    assert job(hosts, :keep, [context.nodes]) == :ok

    assert %NodeError{reason: :down} =
             in_mid_run(context, fn -> links(hosts, around(1), loss: 1) end)

    for host <- 2..4 do
      Nodes.eventually(
        fn -> Hosts.call(hosts, host, NetworkJobs, :leftovers, []).shards == 0 end,
        3000
      )
    end

    assert %NodeError{} = job(hosts, :read_kept, [])
    job(hosts, :drop_kept, [])
    assert_recovers(context)
  end

  test "placing and reading time out across a partition",
       %{hosts: hosts, nodes: nodes} = context do
    assert job(hosts, :keep, [nodes]) == :ok
    assert <<_digest::128>> = digest = job(hosts, :read_kept, [])
    links(hosts, around(3), loss: 1)
    assert job(hosts, :read_kept, [[timeout: 500]]) == %TimeoutError{timeout: 500}
    assert job(hosts, :keep, [nodes, [timeout: 500]]) == %TimeoutError{timeout: 500}
    links(hosts, @links, [])
    assert job(hosts, :read_kept, []) == digest
    job(hosts, :drop_kept, [])
    assert_recovers(context)
  end
end
