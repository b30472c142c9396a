defmodule NxShard.Soak.SchedulersTest do
  use ExUnit.Case

  import NxShard.NxFeatures
  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  alias NxShard.Runtime.NIF

  @rounds 40

  defp calls do
    {small, medium} = {square(60), square(700)}
    many = Tuple.duplicate(square(130), 300)

    <<_odd, misaligned::binary>> = :binary.copy(<<0>>, 32_000_001)
    <<_bits::3, shifted::binary-size(31_999_996), _rest::bitstring>> = misaligned
    nibbles = Nx.from_binary(misaligned, :u4, backend: NxShard.Backend)

    each =
      &(&1 |> Tuple.to_list() |> Enum.with_index(fn x, i -> Nx.add(x, i) end) |> List.to_tuple())

    [
      brief: fn -> Nx.tanh(small) end,
      product: fn -> Nx.dot(medium, medium) end,
      lapack: fn -> Nx.LinAlg.determinant(small) end,
      freeing: fn -> Nx.backend_deallocate(square(17_000)) end,
      reading: fn ->
        medium |> Nx.to_binary() |> Nx.from_binary(:f32, backend: NxShard.Backend)
      end,
      aligning: fn -> Nx.from_binary(misaligned, :f32, backend: NxShard.Backend) end,
      shifting: fn -> Nx.from_binary(shifted, :f32, backend: NxShard.Backend) end,
      packing: fn -> Nx.to_binary(nibbles) end,
      swapping: fn -> NxShard.Array.reorder(misaligned, {:f, 32}, :big) end,
      many_results: fn -> NxShard.jit_apply(each, [many]) end,
      many_devices: fn -> NxShard.jit_apply(&count_to/1, [Nx.s64(1)], on(0..255)) end,
      callback: fn ->
        NxShard.jit_apply(&spy(Nx.exp(&1), :seen), [medium], hooks: %{seen: fn _ -> :ok end})
      end
    ]
  end

  # Every core is busy with a device throughout.
  setup do
    calls = calls()
    for {_name, call} <- calls, do: call.()
    cores = on(0..(min(System.schedulers_online(), 256) - 1))

    await_running(
      start_supervised!(
        {Task,
         fn -> NxShard.jit_apply(&Nx.sum(Nx.exp(Nx.broadcast(&1, {2 ** 44}))), [1.0], cores) end}
      )
    )

    %{calls: calls}
  end

  defp repeat(call, after_each) do
    for _round <- 1..@rounds do
      Process.sleep(5)
      call.()
      after_each.()
    end
  end

  defp drain do
    receive do
      message -> [message | drain()]
    after
      0 -> []
    end
  end

  # Wall time includes the system's giving the core to another thread, which happens now and then.
  # A NIF that is slow or that blocks shows in most of its calls.
  test "the system monitor seldom sees a long schedule", %{calls: calls} do
    :erlang.system_monitor(self(), long_schedule: 1)
    on_exit(fn -> :erlang.system_monitor(:undefined) end)
    test = self()

    long = fn call ->
      {pid, monitor} =
        spawn_monitor(fn -> repeat(call, fn -> Process.sleep(1) && send(test, :round) end) end)

      assert_receive {:DOWN, ^monitor, :process, ^pid, :normal}, 300_000

      drain()
      |> Enum.filter(&(&1 == :round or match?({:monitor, ^pid, :long_schedule, _info}, &1)))
      |> Enum.chunk_by(&(&1 == :round))
      |> Enum.count(&(hd(&1) != :round))
    end

    # The VM does not interrupt a multiplication, so this shows that the count can fail.
    number = :binary.decode_unsigned(:rand.bytes(150_000))
    assert long.(fn -> Process.put(:square, number * number) end) > @rounds / 2

    counts = for {name, call} <- calls, do: {name, long.(call)}
    report("calls of #{@rounds} with a long schedule", counts)
    assert Enum.max(Keyword.values(counts)) < @rounds / 4
  end

  test "no NIF call takes a millisecond of its scheduler's CPU time", %{calls: calls} do
    :erlang.trace(:all, true, [:cpu_timestamp])
    :erlang.trace_pattern({NIF, :_, :_}, [{:_, [], [{:return_trace}]}])

    on_exit(fn ->
      :erlang.trace_pattern({NIF, :_, :_}, false)
      :erlang.trace(:all, false, [:cpu_timestamp])
    end)

    worst =
      for {name, call} <- calls do
        {pid, monitor} = spawn_monitor(fn -> receive do: (:go -> repeat(call, fn -> :ok end)) end)
        :erlang.trace(pid, true, [:call, :arity, :running, :timestamp])
        send(pid, :go)
        assert_receive {:DOWN, ^monitor, :process, ^pid, :normal}, 300_000
        delivered = :erlang.trace_delivered(:all)
        assert_receive {:trace_delivered, :all, ^delivered}, 60_000

        # What follows a call is its return, or its leaving for a dirty scheduler.
        times =
          for [{:trace_ts, _, :call, {NIF, _, _}, start}, next] <- Enum.chunk_every(drain(), 2, 1),
              do: :timer.now_diff(elem(next, tuple_size(next) - 1), start)

        {name, Enum.max(times)}
      end

    report("most microseconds in a NIF", worst)
    assert Enum.max(Keyword.values(worst)) < 1000
  end
end
