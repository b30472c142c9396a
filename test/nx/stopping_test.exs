defmodule NxShard.StoppingTest do
  use ExUnit.Case

  @moduletag :capture_log

  import Nx.Defn
  import NxShard.NxFeatures
  import NxShard.Runs

  alias NxShard.TimeoutError

  defp endless_runs do
    [{&count_to/1, [Nx.s64(-1)]}, {&endless_step/1, [1.0]}]
  end

  defn chatter(x) do
    while x, Nx.u8(1) do
      spy(x + 1, :round)
    end
  end

  test "a timeout raises, frees the devices and leaves no message or monitor" do
    for {fun, args} <- [{&chatter/1, [0]} | endless_runs()] do
      before = ended(10..11)
      opts = [timeout: 30, hooks: %{round: & &1}] ++ on(10..11)

      assert_raise TimeoutError, "NxShard stopped the run at its :timeout of 30 ms", fn ->
        NxShard.jit_apply(fun, args, opts)
      end

      eventually(fn -> ended(10..11) == before + 2 end)
      refute_receive _late, 20

      eventually(fn ->
        not Enum.any?(elem(Process.info(self(), :monitored_by), 1), &is_reference/1)
      end)
    end
  end

  test "a run that ends just as its timeout passes leaves no message" do
    # The timeout homes in on the run's own time.
    {outcomes, _timeout} =
      Enum.map_reduce(1..150, 0, fn _round, timeout ->
        try do
          count = NxShard.jit_apply(&count_to/1, [Nx.s64(20_000)], [timeout: timeout] ++ on([10]))
          assert Nx.to_number(count) == 20_000
          {:done, max(timeout - 1, 0)}
        rescue
          TimeoutError -> {:late, timeout + 1}
        end
      end)

    assert :done in outcomes and :late in outcomes
    refute_receive _late, 50
  end

  test "a timeout that passes during a callback is raised when that returns" do
    opts = [timeout: 20, hooks: %{round: fn _x -> Process.sleep(100) end}]
    assert_raise TimeoutError, fn -> NxShard.jit_apply(&chatter/1, [0], opts) end
    refute_receive _late, 20
  end

  test "the setting is the default, also for eager ops and profiles, and an option overrides it" do
    x = square(1500)
    put_setting(:timeout, 0)
    assert_raise TimeoutError, fn -> Nx.dot(x, x) end
    assert_raise TimeoutError, fn -> NxShard.profile(&endless_step/1, [1.0]) end
    sum = NxShard.jit_apply(&Nx.reduce_max(Nx.dot(&1, &1)), [x], timeout: :infinity)
    assert Nx.to_number(sum) == 375.0
  end

  test "a timeout is checked, even for a run that is too brief to need it" do
    for bad <- [-1, 1.5, "5", 2 ** 32] do
      assert_raise ArgumentError, ~r/^expected :timeout to be a number of milliseconds/, fn ->
        NxShard.jit_apply(&Nx.exp/1, [1], timeout: bad)
      end
    end
  end

  test "a run ends when its caller dies, and gives its memory back" do
    live = settle()

    for {fun, args} <- endless_runs() do
      before = ended(10..11)
      with_ballast = fn x -> {fun.(x), Nx.iota({8, 1024, 1024})} end
      caller = spawn(fn -> NxShard.jit_apply(with_ballast, args, on(10..11)) end)
      await_running(caller)
      assert live_mib() >= live + 32
      Process.exit(caller, :kill)
      eventually(fn -> ended(10..11) == before + 2 and live_mib() == live end)
    end
  end

  test "a caller is released while LAPACK still has the device" do
    before = ended([12])
    opts = [timeout: 200] ++ on([12])
    assert_raise TimeoutError, fn -> NxShard.jit_apply(eigenvalues(2000), [], opts) end
    assert ended([12]) == before
    assert Nx.to_number(NxShard.jit_apply(&count_to/1, [Nx.s64(3)], on([12]))) == 3
    refute_receive _late, 20
  end

  test "short runs finish beside endless ones, and waiting for a slow device is no error" do
    callers =
      for {fun, args} <- endless_runs() do
        tap(spawn_link(fn -> NxShard.jit_apply(fun, args, on(10..11)) end), &await_running/1)
      end

    for ids <- [[10], [11, 10], [11, 13, 14]] do
      assert Nx.to_number(NxShard.jit_apply(&count_to/1, [Nx.s64(20)], on(ids))) == 20
      largest = NxShard.jit_apply(&Nx.reduce_max(Nx.dot(&1, &1)), [square(600)], on(ids))
      assert Nx.to_number(largest) == 150.0
    end

    # The next test may count the runs that end on these devices.
    before = ended(10..11)
    for caller <- callers, do: Process.unlink(caller) && Process.exit(caller, :kill)
    eventually(fn -> ended(10..11) == before + 2 * length(callers) end)
  end
end
