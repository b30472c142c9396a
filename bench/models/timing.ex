defmodule Bench.Models.Timing do
  @moduledoc "Times NxShard and each variant of the peers in turns."

  alias Bench.{Models, Peer, Runner}

  @typedoc "A contender, the name of its variant, and what returns its time for one turn, in ms."
  @type timer :: {{atom(), String.t()}, (-> float())}

  @doc "`ms` has each contender's fastest variant, and `best` that variant's name."
  @spec compare([timer()], term(), Models.config()) :: map()
  def compare(timers, status, config) do
    fastest =
      for {key, variants} <-
            timers |> Runner.alternate(config.rounds) |> Enum.group_by(&elem(elem(&1, 0), 0)),
          {{_key, name}, times} = Enum.min_by(variants, &Runner.median(elem(&1, 1))),
          do: {key, name, times}

    %{
      status: status,
      ms: Map.new(fastest, fn {key, _name, times} -> {key, times} end),
      best: Map.new(fastest, fn {key, name, _times} -> {key, name} end)
    }
  end

  @doc "`measure` returns a time in ms. As `turn` in `pretrained.py`, the first only warms up, unless it fills the turn."
  @spec ours(atom(), (-> float()), Models.config()) :: timer()
  def ours(key \\ :ours, measure, config) do
    turn = fn ->
      deadline = System.monotonic_time(:microsecond) + round(1.0e6 * config.seconds)
      first = measure.()
      Runner.median(with [] <- sample(measure, deadline), do: [first])
    end

    # A process of its own, whose heap holds only this workload.
    {{key, ""}, fn -> turn |> Task.async() |> Task.await(:infinity) end}
  end

  defp sample(measure, deadline) do
    if System.monotonic_time(:microsecond) < deadline,
      do: [measure.() | sample(measure, deadline)],
      else: []
  end

  @spec peer(atom(), [String.t()], Models.config()) :: [timer()]
  def peer(key, variants, config) do
    for variant <- variants do
      command = String.trim("time #{variant}") <> " #{config.seconds}"
      {{key, variant}, fn -> config.peers[key] |> Peer.ask(command) |> String.to_float() end}
    end
  end

  @spec elapsed_ms((-> term())) :: float()
  def elapsed_ms(run), do: elem(:timer.tc(run), 0) / 1000
end
