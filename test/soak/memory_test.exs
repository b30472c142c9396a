defmodule NxShard.Soak.MemoryTest do
  use ExUnit.Case

  import NxShard.NxFeatures
  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  setup do
    %{live: settle()}
  end

  defp resident_mib do
    [_, kib] = Regex.run(~r/VmRSS:\s+(\d+)/, File.read!("/proc/self/status"))
    div(String.to_integer(kib), 1024)
  end

  # The second half may not go much above the second quarter. In the first, caches fill, and the VM
  # gives back the heaps of earlier tests.
  defp assert_flat(name, rounds, state, fun) do
    {samples, _state} =
      Enum.flat_map_reduce(1..rounds, state, fn round, state ->
        state = fun.(round, state)

        {if(rem(round, div(rounds, 100)) == 0, do: [{resident_mib(), live_mib()}], else: []),
         state}
      end)

    {resident, live} = Enum.unzip(samples)
    [first, second] = for part <- [25..49, 50..99], do: Enum.max(Enum.slice(resident, part))
    report("MiB over #{name}", %{resident: {first, second}, live: Enum.max(live)})
    assert second <= first + max(div(first, 10), 50)
    Enum.max(live)
  end

  test "100,000 mixed calls", %{live: live} do
    {small, medium, bytes} = {square(4), square(200), :binary.copy(<<1>>, 100_000)}
    hook = &spy(Nx.exp(&1), :seen)

    calls = {
      fn -> Nx.add(small, 1) end,
      fn -> Nx.to_binary(Nx.exp(medium)) end,
      fn -> NxShard.jit_apply(&Nx.dot(&1, &1), [medium], on(0..2)) end,
      fn -> NxShard.jit_apply(&count_to/1, [Nx.s64(3)], on(1..2)) end,
      fn -> NxShard.jit_apply(hook, [medium], hooks: %{seen: &Nx.sum/1}) end,
      fn -> Nx.sum(Nx.from_binary(:binary.copy(bytes), :u8, backend: NxShard.Backend)) end,
      fn -> Nx.LinAlg.determinant(small) end,
      fn -> NxShard.shards(NxShard.shard(medium, on(0..1)[:mesh], %{1 => :x})) end,
      fn ->
        catch_error(NxShard.jit_apply(&count_to/1, [Nx.s64(-1)], [timeout: 0] ++ on([3])))
      end,
      fn ->
        catch_throw(NxShard.jit_apply(hook, [medium], hooks: %{seen: fn _ -> throw(:up) end}))
      end
    }

    assert assert_flat("mixed calls", 100_000, nil, fn round, _ ->
             elem(calls, rem(round, 10)).()
           end) < live + 100
  end

  test "16 MiB results in a process with a large heap", %{live: live} do
    heap = Enum.to_list(1..10_000_000)
    x = square(2048)

    assert assert_flat("dropped results", 1000, x, fn _round, _last -> Nx.negate(x) end) <
             live + 200

    # These live long enough to reach the old generation.
    keep = fn _round, recent -> [Nx.negate(hd(recent)) | Enum.take(recent, 4)] end
    assert assert_flat("kept results", 300, [x], keep) < live + 400
    assert length(heap) == 10_000_000
  end

  test "16 MiB results sent to a process with a large heap", %{live: live} do
    receiver = start_supervised!({Agent, fn -> Enum.to_list(1..10_000_000) end})
    x = square(2048)

    pass_on = fn _round, _ ->
      Task.await(
        Task.async(fn ->
          y = Nx.negate(x)
          Agent.get(receiver, fn _ -> Nx.size(y) end, :infinity)
        end),
        :infinity
      )
    end

    assert assert_flat("received results", 1000, nil, pass_on) < live + 1024
  end

  test "10,000 distinct shapes", %{live: live} do
    sum = fn size, _ ->
      assert Nx.to_number(Nx.sum(Nx.iota({size}, backend: NxShard.Backend))) ==
               div(size * (size - 1), 2)
    end

    assert assert_flat("distinct shapes", 10_000, nil, sum) < live + 100
  end

  test "the pool goes back to the system when idle", %{live: live} do
    resident = resident_mib()
    tensors = for _ <- 1..8, do: square(4096)
    assert live_mib() == live + 512 and resident_mib() > resident + 450
    Enum.each(tensors, &Nx.backend_deallocate/1)
    assert live_mib() == live and NxShard.memory().pooled >= 512 * 1024 * 1024
    eventually(fn -> NxShard.memory().pooled == 0 and resident_mib() < resident + 50 end)
  end
end
