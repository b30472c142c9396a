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
        known = %{graph: graph, makers: Graph.makers(ops), users: Graph.users(graph)}

        for %Op{args: [x], attrs: %{axes: [last]}} <- reductions,
            value <- terms(x, known),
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

  # The maps and broadcasts that lead to `x`, or none if anything else does, or uses one of them.
  defp terms(x, %{makers: makers, graph: graph} = known) do
    operands = fn
      %Op{name: :map, args: args} -> Enum.reject(args, &(Graph.shape(graph, &1) == {}))
      _leaf -> []
    end

    values = Graph.reach([x], &operands.(makers[&1]))
    inside = Enum.frequencies([x | Enum.flat_map(values, &operands.(makers[&1]))])
    closed? = Enum.all?(values, &(length(known.users[&1]) == inside[&1]))
    if closed? and Enum.all?(values, &free?(makers[&1], graph)), do: values, else: []
  end

  defp free?(%Op{name: :view, args: [source], results: [value]}, graph),
    do: Graph.size(graph, source) * @fewest_repeats <= Graph.size(graph, value)

  defp free?(op, _graph), do: match?(%Op{name: :map}, op)
end
