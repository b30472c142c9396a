defmodule NxShard.Passes.Optimize.Reductions do
  @moduledoc false
  # A reduction of short runs, and of outer dimensions too, as in a group norm, goes in two stages.
  # The first runs down whole rows in vectors, and leaves few runs to be reduced across their lanes.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}
  alias NxShard.Passes.Optimize.Simplify

  @longest_run 64
  @fewest_rows 16
  @fewest_elements 16_384

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    if Enum.any?(Graph.ops(graph), &outer_axes(&1, graph)),
      do: graph |> Rebuild.rewrite(&in_stages(&1, &2, graph)) |> Simplify.run(),
      else: graph
  end

  defp in_stages(op, nodes, graph) do
    if outer = outer_axes(op, graph) do
      %Op{args: [x], attrs: %{kind: kind, axes: axes}} = op
      inner = for axis <- axes -- outer, do: axis - length(outer)
      [Expr.reduce(kind, Expr.reduce(kind, nodes[x], outer), inner)]
    end
  end

  # A product of floats keeps its order, since a part of it may overflow.
  defp outer_axes(%Op{name: :reduce, args: [x], attrs: %{kind: kind, axes: axes}}, graph)
       when kind != :product do
    shape = Graph.shape(graph, x)
    size = fn dims -> dims |> Enum.map(&elem(shape, &1)) |> Enum.product() end

    {run, others} =
      Enum.split_while((tuple_size(shape) - 1)..0//-1, &(&1 in axes or elem(shape, &1) == 1))

    outer = Enum.filter(axes, &(&1 in others))

    if size.(run) in 2..@longest_run and size.(outer) >= @fewest_rows and
         Tuple.product(shape) >= @fewest_elements and (hd(others) - 1) in outer,
       do: outer
  end

  defp outer_axes(_op, _graph), do: nil
end
