defmodule NxShard.Soak.ChaosTest do
  use ExUnit.Case

  import NxShard.NxFeatures
  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  @seconds 30

  defp random_call do
    ids = Enum.take_random(0..7, Enum.random(1..4))
    n = Enum.random([3, 40, 200])
    x = Nx.f32(Enum.random(1..9))
    run = &Nx.to_number(NxShard.jit_apply(&1, [&2], &3 ++ on(ids)))

    case :rand.uniform(5) do
      1 ->
        assert run.(&count_to/1, Nx.s64(n), []) == n

      2 ->
        product = fn x ->
          a = x |> Nx.broadcast({n, n}) |> NxShard.constrain(%{1 => :x})
          a |> Nx.dot(a) |> Nx.reduce_min()
        end

        assert run.(product, x, []) == n * Nx.to_number(x) ** 2

      3 ->
        nested = fn _x -> assert run.(&count_to/1, Nx.s64(2), []) == 2 end
        hooked = &Nx.negate(spy(&1, :inside))
        assert run.(hooked, x, hooks: %{inside: nested}) == -Nx.to_number(x)

      4 ->
        scaled = &Nx.LinAlg.determinant(Nx.multiply(Nx.eye(4), &1))
        assert run.(scaled, x, []) == Nx.to_number(x) ** 4

      5 ->
        {fun, arg} = Enum.random([{&count_to/1, Nx.s64(-1)}, {&endless_step/1, x}])
        assert_raise NxShard.TimeoutError, fn -> run.(fun, arg, timeout: :rand.uniform(20)) end
    end
  end

  defp worker(answers) do
    spawn_monitor(fn ->
      for _ <- Stream.cycle([:ok]), reduce: :ok do
        :ok ->
          random_call()
          :counters.add(answers, 1, 1)
      end
    end)
  end

  defp kill({pid, monitor}) do
    Process.exit(pid, :kill)
    assert_receive {:DOWN, ^monitor, :process, ^pid, reason}, 60_000
    assert reason == :killed
  end

  test "64 processes on overlapping meshes, killed at random, get right answers" do
    live = settle()
    answers = :counters.new(1, [])
    deadline = System.monotonic_time(:second) + @seconds

    {workers, kills} =
      Stream.repeatedly(fn -> Process.sleep(:rand.uniform(5)) end)
      |> Stream.take_while(fn _ -> System.monotonic_time(:second) < deadline end)
      |> Enum.reduce({for(_ <- 1..64, do: worker(answers)), 0}, fn _, {workers, kills} ->
        [victim | rest] = Enum.shuffle(workers)
        kill(victim)
        {[worker(answers) | rest], kills + 1}
      end)

    Enum.each(workers, &kill/1)
    report("chaos", %{kills: kills, answers: :counters.get(answers, 1)})
    assert :counters.get(answers, 1) > 1000

    # A run that was left behind would keep a device busy.
    assert Nx.to_number(NxShard.jit_apply(&count_to/1, [Nx.s64(5)], on(0..7))) == 5
    Process.sleep(500)
    devices = NxShard.devices()
    Process.sleep(500)
    assert NxShard.devices() == devices and live_mib() <= live + 1
  end
end
