defmodule NxShard.Passes.Demand do
  @moduledoc false
  # An op that several branches share stands before them all, and so would run even when none of
  # them is taken. That is harmless unless it calls the host. This finds the ops that must wait
  # until something needs them: such calls, and whatever shared ops use their results.

  alias NxShard.IR.{Graph, Op}

  @doc "Returns the results of the ops that must wait."
  @spec deferred(Graph.t()) :: MapSet.t(Op.value())
  def deferred(graph) do
    if Graph.callees(graph) == %{} do
      MapSet.new()
    else
      {_needed, optional} = certain(graph.body, [])
      optional = MapSet.new(optional)

      graph
      |> Graph.ops()
      |> Enum.filter(&(&1.results in optional))
      |> Enum.reduce(MapSet.new(), &defer/2)
    end
  end

  @spec calls_host?(Op.t()) :: boolean()
  def calls_host?(op), do: Enum.any?(Graph.ops(alone(op)), &(&1.name in [:call, :tap]))

  defp alone(op), do: %{params: [], ops: [op], results: []}

  defp defer(op, deferred) do
    uses = Graph.uses(alone(op))

    if calls_host?(op) or Enum.any?(uses, &(&1 in deferred)),
      do: Enum.into(op.results, deferred),
      else: deferred
  end

  # Returns the values that every pass through the region needs, and lists the other ops' results.
  defp certain(region, optional) do
    List.foldr(region.ops, {MapSet.new(region.results), optional}, fn op, {needed, optional} ->
      {inner, optional} = Enum.map_reduce(op.regions, optional, &certain/2)

      if Enum.any?(op.results, &(&1 in needed)),
        do: {op.args |> Enum.into(needed) |> MapSet.union(in_any_case(op.name, inner)), optional},
        else: {needed, [op.results | optional]}
    end)
  end

  defp in_any_case(:if, [yes, no]), do: MapSet.intersection(yes, no)
  defp in_any_case(_op, inner), do: Enum.reduce(inner, MapSet.new(), &MapSet.union/2)
end
