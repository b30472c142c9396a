defmodule Bench.Report do
  @moduledoc "Prints the results as Markdown, a row as soon as it is measured."

  alias Bench.{Peer, Runner}

  @columns [
    {"Workload", 13},
    {"NxShard", 14},
    {"XLA", 14},
    {"PyTorch", 14},
    {"vs XLA", 7},
    {"vs best", 7},
    {"Compile", 7},
    {"XLA's", 7}
  ]

  @spec header(Runner.config()) :: :ok
  def header(config) do
    info = NxShard.Runtime.info()

    IO.puts("""
    - #{cpu()}, #{System.schedulers_online()} cores, #{:erlang.system_info(:system_architecture)}
    - NxShard #{Application.spec(:nx_shard, :vsn)} (#{info.isa}), Nx #{Application.spec(:nx, :vsn)}, \
    Elixir #{System.version()}, OTP #{System.otp_release()}
    - #{info.blas}, kernel #{info.blas_kernel}
    - #{Peer.ask(config.xla[1], "version")}, #{Peer.ask(config.torch, "version")}

    Times are in ms: the median of #{config.rounds} rounds' medians, ± half their range.
    A ratio is the peer's time over NxShard's, so above 1 NxShard is faster.
    NxShard's compile time includes tracing; XLA's does not.
    """)

    print(for {title, _width} <- @columns, do: title)
    print(for {_title, width} <- @columns, do: String.duplicate("-", width))
  end

  @spec row(String.t(), Runner.result()) :: :ok
  def row(label, %{ms: ms, compile_ms: compile_ms} = result) do
    ours =
      case result.status do
        :ok -> timing(ms.ours)
        {:wrong, _why} -> "WRONG"
        {:unsupported, _why} -> "unsupported"
      end

    ratios = [ratio(speedup(result, [:xla])), ratio(speedup(result, [:xla, :torch]))]
    compiles = [number(compile_ms[:ours]), number(compile_ms[:xla])]
    print([label, ours, timing(ms[:xla]), timing(ms[:torch])] ++ ratios ++ compiles)
  end

  @doc "Prints the geometric mean of the speed-ups over the faster peer."
  @spec mean(String.t(), [Runner.result()]) :: :ok
  def mean(title, results) do
    case for(%{status: :ok} = result <- results, do: :math.log(speedup(result, [:xla, :torch]))) do
      [] ->
        :ok

      logs ->
        mean = ratio(:math.exp(Enum.sum(logs) / length(logs)))
        IO.puts("- #{title}: #{mean} (geometric mean; #{length(logs)} of #{length(results)} ran)")
    end
  end

  @doc "Prints what the table lacks: one device against two, or why a workload did not run."
  @spec note(String.t(), Runner.result()) :: :ok
  def note(label, %{status: {kind, why}}), do: IO.puts("- #{label} is #{kind}: #{why}")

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

  defp speedup(%{status: :ok, ms: ms}, peers) do
    best = for({key, times} <- ms, key in peers, do: Runner.median(times)) |> Enum.min()
    best / Runner.median(ms.ours)
  end

  defp speedup(_result, _peers), do: nil

  defp timing(nil), do: "-"

  defp timing(times) do
    median = Runner.median(times)
    {low, high} = Enum.min_max(times)
    "#{number(median)} ±#{round(50 * (high - low) / median)}%"
  end

  defp ratio(nil), do: "-"
  defp ratio(value), do: :erlang.float_to_binary(value, decimals: 2) <> "x"

  # Three significant digits, or every digit before the point.
  defp number(nil), do: "-"
  defp number(ms), do: :erlang.float_to_binary(ms, decimals: max(2 - floor(:math.log10(ms)), 0))

  defp print(cells) do
    padded = Enum.zip_with(cells, @columns, &String.pad_trailing(&1, elem(&2, 1)))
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
