defmodule NxShard.IR.Regions do
  @moduledoc false
  # What lies within each loop and branch, at any depth, by the op's first result. One walk serves
  # them all, since a walk for each would be quadratic in their nesting.

  alias NxShard.IR.{Graph, Op}

  @doc "The values from outside that the op's regions use."
  @spec captures(Graph.t()) :: %{Op.value() => MapSet.t(Op.value())}
  def captures(graph) do
    summarise(graph, fn region, inner ->
      used = MapSet.new(region.results ++ Enum.flat_map(region.ops, & &1.args))
      defined = region.params ++ Enum.flat_map(region.ops, & &1.results)
      Enum.reduce(defined, MapSet.union(inner, used), &MapSet.delete(&2, &1))
    end)
  end

  @doc "All that `describe` lists for the ops in the op's regions."
  @spec contents(Graph.t(), (Op.t() -> [trait])) :: %{Op.value() => MapSet.t(trait)}
        when trait: term()
  def contents(graph, describe),
    do: summarise(graph, &(&1.ops |> Enum.flat_map(describe) |> Enum.into(&2)))

  # `summary` gets a region, and the union of the summaries of the regions in it.
  defp summarise(graph, summary) do
    for %Op{regions: [_ | _]} = op <- Enum.reverse(Graph.ops(graph)), reduce: %{} do
      known ->
        summaries =
          for region <- op.regions do
            inner = for %Op{regions: [_ | _], results: [key | _]} <- region.ops, do: known[key]
            summary.(region, union(inner))
          end

        Map.put(known, hd(op.results), union(summaries))
    end
  end

  defp union(sets), do: Enum.reduce(sets, MapSet.new(), &MapSet.union/2)
end
