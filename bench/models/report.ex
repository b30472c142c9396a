defmodule Bench.Models.Report do
  @moduledoc "Prints the models' times as Markdown, a row as soon as it is measured."

  import Bench.Format

  alias Bench.{Models, Report, Runner}

  @peers [:onnx, :torch, :llama]
  @columns [
    {"Model", 22},
    {"NxShard", 12},
    {"ONNX Runtime", 19},
    {"PyTorch", 12},
    {"llama.cpp", 18},
    {"vs best", 7}
  ]

  @spec header(Models.config()) :: :ok
  def header(config) do
    IO.puts("""

    Times are in ms on #{config.threads} threads: the median of #{config.rounds} rounds' medians, \
    ± half their range, and a peer's fastest variant.
    The ratio is the fastest peer's time over NxShard's, so above 1 NxShard is faster.
    """)

    Report.titles(@columns)
  end

  @spec row(Models.finding()) :: :ok
  def row({_kind, label, %{ms: %{ours: ours} = ms} = result}) do
    theirs = for key <- @peers, do: String.trim("#{timing(ms[key])} #{result.best[key]}")
    ours = if result.status == :ok, do: timing(ours), else: "WRONG"
    Report.print([label, ours] ++ theirs ++ [ratio(Runner.speedup(result))], @columns)
  end

  def row(_figure), do: :ok

  @doc "Says why a result is wrong."
  @spec note(Models.finding()) :: :ok
  def note({_kind, _label, %{status: :ok}}), do: :ok
  def note({_kind, label, result}), do: Report.note(label, result)
end
