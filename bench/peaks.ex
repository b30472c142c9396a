defmodule Bench.Peaks do
  @moduledoc "The machine's arithmetic and memory peaks, from `peaks.c`, and a run's share of them."

  @typedoc "Per second. `copy` counts the bytes read and those written."
  @type t :: %{flops: pos_integer(), read: pos_integer(), copy: pos_integer()}

  @source Path.join(__DIR__, "peaks.c")
  @headers Path.expand("../c_src", __DIR__)

  @doc "Builds the probe in `folder`, and runs it on every core."
  @spec measure(Path.t()) :: t()
  def measure(folder) do
    probe = Path.join(folder, "peaks")
    [cc | cc_flags] = String.split(System.get_env("CC", "cc"))
    x86? = to_string(:erlang.system_info(:system_architecture)) =~ ~r/x86_64|amd64/
    native = if x86?, do: "-march=native", else: "-mcpu=native"
    flags = ~w(-O2 -ffp-contract=fast -pthread #{native})
    run!(cc, cc_flags ++ flags ++ ["-I", @headers, @source, "-o", probe])

    # A shared host has slow spells, which last longer than one probe.
    rates =
      for _try <- 1..5 do
        probe
        |> run!(["#{System.schedulers_online()}"])
        |> String.split()
        |> Enum.map(&String.to_integer/1)
      end

    Map.new(Enum.zip([:flops, :read, :copy], Enum.zip_with(rates, &Enum.max/1)))
  end

  defp run!(command, args) do
    case System.cmd(command, args) do
      {output, 0} -> output
      {_output, status} -> Mix.raise("#{command} exited with #{status}")
    end
  end

  @doc "The peak that would take longer over `cost`, and that time as a share of `ms`."
  @spec share(t(), Bench.Costs.t(), float()) :: {String.t(), float()}
  def share(peaks, cost, ms) do
    bounds = [
      {"FMA", cost.flops / peaks.flops},
      {"memory", cost.bytes / max(peaks.read, peaks.copy)}
    ]

    {bound, seconds} = Enum.max_by(bounds, &elem(&1, 1))
    {bound, 1000 * seconds / ms}
  end
end
