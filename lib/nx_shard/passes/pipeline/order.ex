defmodule NxShard.Passes.Pipeline.Order do
  @moduledoc false
  # Sorts a pipeline's ops by their slot in time: twice the number of their microbatch, plus the
  # crossings on the way to them. For a gradient, that is the schedule called 1F1B. Stage `s` of `p`
  # runs `p - s` forward passes and then one backward pass before each further one, so it never holds
  # the activations of more microbatches than that.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Regions}
  alias NxShard.Passes.Pipeline.Homes

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    hosts = Regions.contents(graph, &if(is(&1, :host), do: [:host], else: []))
    context = %{captures: Regions.captures(graph), hosts: hosts, homes: Homes.find(graph)}
    Graph.update_ops(graph, &sort(&1, context))
  end

  defp sort(ops, context) do
    {timed, _ready} = Enum.map_reduce(ops, %{}, &earliest(&1, &2, context))
    {timed, _wanted} = timed |> Enum.reverse() |> Enum.map_reduce(%{}, &latest(&1, &2, context))
    timed |> Enum.reverse() |> List.keysort(0) |> Enum.map(&elem(&1, 1))
  end

  # Calls to the host keep their order, as if each read and wrote one value.
  defp effects(op, context),
    do:
      if(is(op, :host) or :host in Map.get(context.hosts, hd(op.results), []),
        do: [:host],
        else: []
      )

  defp reads(op, context),
    do:
      op.args ++
        effects(op, context) ++ Enum.to_list(Map.get(context.captures, hd(op.results), []))

  defp earliest(op, ready, context) do
    slot =
      Enum.max(for(value <- reads(op, context), slot = ready[value], do: slot), fn -> nil end)

    {slot, delay} =
      cond do
        Homes.crossing(op, context.homes) -> {slot || 0, 1}
        number = op.attrs[:microbatch] -> {(slot || 0) + 2 * number, 0}
        true -> {slot, 0}
      end

    {{slot, op},
     Enum.into(op.results ++ effects(op, context), ready, &{&1, slot && slot + delay})}
  end

  # An op that belongs to no microbatch, such as the decay of a moment, waits for its first user.
  defp latest({slot, op}, wanted, context) do
    slot =
      slot ||
        Enum.min(
          for value <- op.results ++ effects(op, context), do: Map.get(wanted, value, :last)
        )

    {{slot, op},
     Enum.reduce(
       reads(op, context),
       wanted,
       &Map.update(&2, &1, slot, fn other -> min(other, slot) end)
     )}
  end
end
