defmodule NxShard.Passes.Optimize.Layout.Pairwise do
  @moduledoc false
  # Terms that are computed from broadcasts and reduced at once, as for the distances between all
  # pairs of points, never lie in memory. So their short rows become columns at no cost.

  alias NxShard.IR.{Graph, Op}

  @row_lengths 13..64
  @fewest_columns 64
  @fewest_repeats 8

  @doc "The order of dimensions for each such value."
  @spec orders(Graph.t()) :: %{Op.value() => [non_neg_integer()]}
  def orders(graph) do
    ops = Graph.ops(graph)

    case Enum.filter(ops, &reduces_short_rows?(&1, graph)) do
      [] ->
        %{}

      reductions ->
        uses = Map.new(Graph.users(graph), fn {value, users} -> {value, length(users)} end)
        known = %{graph: graph, makers: Graph.makers(ops), uses: uses}

        for %Op{args: [x], attrs: %{axes: [last]}} <- reductions,
            value <- terms([x], %{}, [], known),
            into: %{},
            do: {value, Enum.to_list(0..(last - 2)//1) ++ [last, last - 1]}
    end
  end

  defp reduces_short_rows?(%Op{name: :reduce, args: [x], attrs: %{axes: [axis]}}, graph) do
    shape = Graph.shape(graph, x)

    axis > 0 and axis == tuple_size(shape) - 1 and elem(shape, axis) in @row_lengths and
      elem(shape, axis - 1) >= @fewest_columns
  end

  defp reduces_short_rows?(_op, _graph), do: false

  # The maps and broadcasts that lead to a reduction, or none if anything else does, or uses one of
  # them. A value is passed only once all its uses are met, so no two reductions walk the same one.
  defp terms([], unmet, found, _known), do: if(unmet == %{}, do: found, else: [])

  defp terms([value | rest], unmet, found, known) do
    {uses, unmet} = Map.pop(unmet, value, known.uses[value])
    maker = known.makers[value]

    cond do
      not free?(maker, known.graph) -> []
      uses > 1 -> terms(rest, Map.put(unmet, value, uses - 1), found, known)
      true -> terms(operands(maker, known.graph) ++ rest, unmet, [value | found], known)
    end
  end

  defp operands(%Op{name: :map, args: args}, graph),
    do: Enum.reject(args, &(Graph.shape(graph, &1) == {}))

  defp operands(_broadcast, _graph), do: []

  defp free?(%Op{name: :view, args: [source], results: [value]}, graph),
    do: Graph.size(graph, source) * @fewest_repeats <= Graph.size(graph, value)

  defp free?(op, _graph), do: match?(%Op{name: :map}, op)
end
