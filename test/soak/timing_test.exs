defmodule NxShard.Soak.TimingTest do
  # These measure wall time, so they need a quiet machine.
  use ExUnit.Case

  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  defp waves(shape, type),
    do: shape |> Nx.iota(type: :f32) |> Nx.sin() |> Nx.multiply(999) |> Nx.as_type(type)

  defp made(shape, type), do: NxShard.jit_apply(fn -> waves(shape, type) end, [])
  defp repeated(x, shape), do: Nx.broadcast(x, shape)

  # Each would take a second or more, and most of that in one step.
  defp long_runs do
    [
      while: {&count_to/1, fn -> Nx.s64(-1) end},
      fused: {&endless_step/1, fn -> 1.0 end},
      product: {&Nx.dot(&1, &1), fn -> made({10_000, 10_000}, :f32) end},
      complex_product: {&Nx.dot(&1, &1), fn -> made({4000, 4000}, :c128) end},
      integer_product: {&Nx.dot(&1, Nx.transpose(&1)), fn -> made({4000, 4000}, :s64) end},
      convolution: {&Nx.conv(&1, &1, padding: :same), fn -> made({1, 1, 1000, 1000}, :f32) end},
      copy:
        {&(&1 |> Nx.transpose() |> repeated({30, 8192, 8192})), fn -> made({8192, 8192}, :s8) end},
      sort: {&Nx.sort/1, fn -> made({50_000_000}, :f64) end},
      fft: {&Nx.fft/1, fn -> made({10_000_019}, :f32) end}
    ]
  end

  # Sleeping would measure the VM's timers.
  defp spin_until_ended(runs), do: ended(0..1) >= runs or spin_until_ended(runs)

  defp ms_taken(fun), do: div(elem(:timer.tc(fun), 0), 1000)

  test "a run stops within 100 ms of its caller's death or its timeout" do
    times =
      for {name, {fun, make}} <- long_runs(), wait <- [20, 170, 400] do
        x = make.()
        compiled = &NxShard.compile(fun, [Nx.to_template(x)], &1 ++ on(0..1))
        {plain, timed, before} = {compiled.([]), compiled.(timeout: wait), ended(0..1)}

        caller = spawn(fn -> plain.(x) end)
        await_running(caller)
        Process.sleep(wait)
        assert Process.alive?(caller), "#{name} was over too soon"

        killed =
          ms_taken(fn ->
            Process.exit(caller, :kill) && spin_until_ended(before + 2)
          end)

        timed_out =
          ms_taken(fn ->
            assert_raise NxShard.TimeoutError, fn -> timed.(x) end
            spin_until_ended(before + 4)
          end)

        {name, max(killed, timed_out - wait)}
      end

    worst = times |> Enum.sort() |> Map.new()
    report("ms to stop", worst)
    assert Enum.max(Map.values(worst)) < 100
  end

  test "LAPACK's caller is released within 100 ms" do
    eigenvalues = NxShard.compile(eigenvalues(3000), [], [timeout: 500] ++ on([0]))
    before = ended([0])
    late = ms_taken(fn -> assert_raise NxShard.TimeoutError, eigenvalues end) - 500
    report("ms to release LAPACK's caller", late)
    assert late < 100 and ended([0]) == before
    assert Nx.to_number(NxShard.jit_apply(&count_to/1, [Nx.s64(1)], on([0]))) == 1
  end

  test "a short run gets through a huge matmul within 100 ms" do
    short = NxShard.jit(&Nx.reduce_max(Nx.exp(&1), axes: [1]), on(0..1))
    {small, huge} = {square(500), square(12_000)}
    short.(small)
    caller = spawn(fn -> NxShard.jit_apply(&Nx.dot(&1, &1), [huge], on(0..1)) end)
    await_running(caller)

    # After this has interrupted it, the huge product is owed time, but not by short runs.
    NxShard.jit_apply(&Nx.dot(&1, &1), [square(3500)], on(0..1))
    worst = Enum.max(for _ <- 1..30, do: ms_taken(fn -> short.(small) end))
    assert Process.alive?(caller)
    before = ended(0..1)
    Process.exit(caller, :kill)
    eventually(fn -> ended(0..1) == before + 2 end)
    report("ms for a short run", worst)
    assert worst < 100
  end

  test "an idle runtime uses no CPU" do
    NxShard.jit_apply(&Nx.dot(&1, &1), [square(1000)], on(0..7))
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    Process.sleep(100)
    eventually(fn -> NxShard.memory().pooled == 0 end)
    Process.sleep(200)

    usage = fn ->
      threads =
        for task <- Path.wildcard("/proc/self/task/*"),
            String.starts_with?(File.read!("#{task}/comm"), "nx_shard"),
            do: File.read!("#{task}/schedstat")

      servers = [NxShard.Runtime.Cache, NxShard.Runtime.MemoryMonitor]
      {threads, Enum.map(servers, &Process.info(Process.whereis(&1), :reductions))}
    end

    {threads, _servers} = before = usage.()
    Process.sleep(4000)
    assert length(threads) >= 9 and usage.() == before
  end
end
