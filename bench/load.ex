defmodule Bench.Load do
  @moduledoc "How calls behave in a busy application: many at once, and beside the VM's timers."

  import Bench.Format

  alias Bench.Runner

  @calls 60
  @ticks 2000

  @doc "Returns the lines of the report."
  @spec measure() :: [String.t()]
  def measure do
    [layers, small, huge] = [layers(), product(300), product(4000)]
    Enum.each([layers, layers, small, huge], & &1.())
    crowd(layers) ++ [beside(small, huge) | timers(huge)]
  end

  defp waves(shape), do: NxShard.jit_apply(fn -> Nx.sin(Nx.iota(shape, type: :f32)) end, [])

  # Two layers with a wide intermediate that a sum over the batch keeps whole.
  defp layers do
    args = [waves({8192, 64}), waves({64, 2048})]

    fun = fn x, w ->
      hidden = Nx.tanh(Nx.dot(x, w))
      hidden |> Nx.subtract(Nx.mean(hidden, axes: [0])) |> Nx.dot([1], w, [1]) |> Nx.sum()
    end

    fn -> NxShard.jit_apply(fun, args) end
  end

  defp product(size) do
    x = waves({size, size})
    fn -> NxShard.jit_apply(&Nx.sum(Nx.dot(&1, Nx.exp(&1))), [x]) end
  end

  defp ms(fun), do: elem(:timer.tc(fun), 0) / 1000

  defp crowd(call) do
    {in_a_row, one_peak} = with_peak(fn -> ms(fn -> for _ <- 1..@calls, do: call.() end) end)

    {answers, peak} =
      with_peak(fn ->
        start = System.monotonic_time(:microsecond)
        answer = fn -> call.() && (System.monotonic_time(:microsecond) - start) / 1000 end
        1..@calls |> Enum.map(fn _ -> Task.async(answer) end) |> Task.await_many(:infinity)
      end)

    {first, last} = Enum.min_max(answers)

    [
      "- #{@calls} calls of #{number(in_a_row / @calls)} ms at once: the first answer after #{number(first)} ms, " <>
        "the median after #{number(Runner.median(answers))} ms, and all in #{ratio(last / in_a_row)} of their time in a row",
      "- Their peak memory is #{scaled(peak, "B")}, and one call's #{scaled(one_peak, "B")}"
    ]
  end

  # The runtime's own peak never falls, so this samples.
  defp with_peak(fun) do
    before = NxShard.memory().live
    task = Task.async(fun)
    watch(task, before, before)
  end

  defp watch(task, before, peak) do
    case Task.yield(task, 2) do
      {:ok, result} -> {result, peak - before}
      nil -> watch(task, before, max(peak, NxShard.memory().live))
    end
  end

  defp during(long, fun) do
    caller = spawn(fn -> long |> Stream.repeatedly() |> Stream.run() end)
    Process.sleep(50)
    tap(fun.(), fn _result -> Process.exit(caller, :kill) && Process.sleep(100) end)
  end

  defp beside(short, long) do
    time = fn -> Runner.median(for _ <- 1..100, do: Process.sleep(5) && ms(short)) end
    alone = time.()

    "- A call of #{number(alone)} ms takes #{ratio(during(long, time) / alone)} as long beside a long one"
  end

  defp timers(long) do
    gaps = fn -> for _ <- 1..@ticks, do: ms(fn -> Process.sleep(1) end) end

    for {condition, gaps} <- [
          {"with no products", gaps.()},
          {"during large products", during(long, gaps)}
        ] do
      sorted = Enum.sort(gaps, :desc)

      "- The gap of a 1 ms timer #{condition}: the worst of #{@ticks} is #{number(hd(sorted))} ms, " <>
        "the 99th percentile #{number(Enum.at(sorted, div(@ticks, 100)))} ms, " <>
        "and the median #{number(Runner.median(gaps))} ms"
    end
  end
end
