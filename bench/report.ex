defmodule Bench.Report do
  @moduledoc "Prints the results as Markdown, a row as soon as it is measured."

  import Bench.Format

  alias Bench.{Growth, Peaks, Peer, Runner}

  @columns [
    {"Workload", 18},
    {"NxShard", 14},
    {"XLA", 14},
    {"PyTorch", 14},
    {"vs XLA", 7},
    {"vs best", 7},
    {"Compile", 7},
    {"XLA's", 7},
    {"Flops", 10},
    {"Bytes", 7},
    {"Of peak", 11}
  ]

  @spec machine([port()]) :: :ok
  def machine(peers) do
    info = NxShard.Runtime.info()

    IO.write("""
    - #{cpu()}, #{System.schedulers_online()} cores, #{:erlang.system_info(:system_architecture)}
    - NxShard #{Application.spec(:nx_shard, :vsn)} (#{info.isa}), Nx #{Application.spec(:nx, :vsn)}, \
    Elixir #{System.version()}, OTP #{System.otp_release()}
    - #{info.blas}
    """)

    if peers != [], do: IO.puts("- " <> Enum.map_join(peers, ", ", &Peer.ask(&1, "version")))
    :ok
  end

  @spec peaks(Peaks.t()) :: :ok
  def peaks(peaks) do
    IO.puts(
      "- Peaks: FMA #{scaled(peaks.flops, "flop/s")}; memory #{scaled(peaks.read, "B/s")} " <>
        "reading, #{scaled(peaks.copy, "B/s")} copying (reads and writes)"
    )
  end

  @spec header(Runner.config()) :: :ok
  def header(config) do
    IO.puts("""

    Times are in ms: the median of #{config.rounds} rounds' medians, ± half their range.
    An ordinary program has up to #{config.ordinary_rounds} rounds.
    A ratio is the peer's time over NxShard's, so above 1 NxShard is faster.
    NxShard's compile time includes tracing; XLA's does not.
    The last column is NxShard's share of the peak that bounds those flops and bytes.
    """)

    titles(@columns)
  end

  @spec row(String.t(), Runner.result(), Peaks.t() | nil) :: :ok
  def row(label, %{ms: ms, compile_ms: compile_ms} = result, peaks) do
    ours =
      case result.status do
        :ok -> timing(ms.ours)
        {:wrong, _why} -> "WRONG"
        {:unsupported, _why} -> "unsupported"
      end

    ratios = [ratio(Runner.speedup(result, [:xla])), ratio(Runner.speedup(result))]
    compiles = [number(compile_ms[:ours]), number(compile_ms[:xla])]

    print(
      [label, ours, timing(ms[:xla]), timing(ms[:torch])] ++
        ratios ++ compiles ++ work(result, peaks)
    )
  end

  defp work(%{status: :ok, cost: %{} = cost, ms: ms}, peaks) do
    {bound, share} = Peaks.share(peaks, cost, Runner.median(ms.ours))
    [scaled(cost.flops, "flop"), scaled(cost.bytes, "B"), "#{round(100 * share)}% #{bound}"]
  end

  defp work(_result, _peaks), do: ~w(- - -)

  @spec growth([Growth.point()]) :: :ok
  def growth(points) do
    IO.puts("""

    | Layers, with gradients | Compile | Of which Nx's tracing | A layer | Reductions a layer |
    | --: | --: | --: | --: | --: |\
    """)

    Enum.each(points, fn %{layers: layers, ms: ms, tracing_ms: tracing_ms} = point ->
      IO.puts(
        "| #{layers} | #{number(ms)} | #{number(tracing_ms)} | #{number(ms / layers)} | " <>
          "#{div(point.reductions, layers)} |"
      )
    end)
  end

  @doc "Prints what the table lacks: one device against two, or why a workload did not run."
  @spec note(String.t(), Runner.result()) :: :ok
  def note(label, %{status: {kind, why}}), do: IO.puts("- #{label} is #{kind}: #{why}")

  def note(label, %{variants: variants, tokens: {prompt, new}, ms: ms}) do
    rates =
      for {name, times} <- [{"NxShard", ms.ours} | Enum.sort(variants)],
          do: "#{name} #{number(1000 * new / Runner.median(times))}"

    IO.puts(
      "- #{label}, tokens a second over #{new} after a prompt of #{prompt}: #{Enum.join(rates, ", ")}"
    )
  end

  def note(label, %{ms: %{one: one, two: two}}) do
    speedup = ratio(Runner.median(one) / Runner.median(two))
    IO.puts("- #{label}: #{timing(one)} against #{timing(two)}, #{speedup}")
  end

  def note(label, %{ms: %{auto: auto} = ms}) do
    by_hand = Map.delete(ms, :auto)
    best = by_hand |> Map.values() |> Enum.map(&Runner.median/1) |> Enum.min()
    others = Enum.map_join(by_hand, ", ", fn {key, times} -> "#{key} #{timing(times)}" end)

    IO.puts(
      "- #{label}: automatic #{timing(auto)}, #{ratio(Runner.median(auto) / best)} the best of #{others}"
    )
  end

  def note(_label, _result), do: :ok

  @doc "Starts a table. Each column has a title and a width."
  @spec titles([{String.t(), pos_integer()}]) :: :ok
  def titles(columns) do
    print(for({title, _width} <- columns, do: title), columns)
    print(for({_title, width} <- columns, do: String.duplicate("-", width)), columns)
  end

  @spec print([String.t()], [{String.t(), pos_integer()}]) :: :ok
  def print(cells, columns \\ @columns) do
    padded = Enum.zip_with(cells, columns, &String.pad_trailing(&1, elem(&2, 1)))
    IO.puts("| #{Enum.join(padded, " | ")} |")
  end

  defp cpu do
    if :os.type() == {:unix, :darwin} do
      "sysctl" |> System.cmd(~w(-n machdep.cpu.brand_string)) |> elem(0) |> String.trim()
    else
      with {:ok, text} <- File.read("/proc/cpuinfo"),
           [_line, name] <- Regex.run(~r/model name\s*: (.*)/, text) do
        name
      else
        _ -> "Unknown CPU"
      end
    end
  end
end
