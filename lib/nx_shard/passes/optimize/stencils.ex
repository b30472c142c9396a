defmodule NxShard.Passes.Optimize.Stencils do
  @moduledoc false
  # A difference of neighbours that is only read through two shifts, as for a second derivative, is
  # computed for each. That costs an operation, and saves a loop and its array.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild, Uses}
  alias NxShard.Passes.Optimize.Simplify

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)
    views = for %Op{name: :view, args: [x], results: [value]} <- ops, into: %{}, do: {value, x}

    differences =
      for %Op{name: :map, attrs: %{function: function}, args: [a, b]} = op <- ops,
          function in [:add, :subtract] and is_map_key(views, a) and views[a] == views[b],
          do: op

    case choose(differences, views, graph) do
      chosen when chosen == %{} -> graph
      chosen -> graph |> Rebuild.rewrite(&recompute(&1, &2, chosen, graph)) |> Simplify.run()
    end
  end

  defp choose([], _views, _graph), do: %{}

  # Every other one of a chain stays, or the work would double with each.
  defp choose(differences, views, graph) do
    uses = Uses.count(graph)
    readers = Enum.group_by(views, &elem(&1, 1), &Graph.size(graph, elem(&1, 0)))

    for %Op{args: [a, _b], results: [value]} = op <- differences,
        [first, second] <- [readers[value]],
        Uses.of(uses, value) == 2 and max(first, second) <= Graph.size(graph, value),
        reduce: %{} do
      chosen -> if is_map_key(chosen, views[a]), do: chosen, else: Map.put(chosen, value, op)
    end
  end

  defp recompute(%Op{name: :view, args: [x], results: [value]} = op, nodes, chosen, graph)
       when is_map_key(chosen, x) do
    shifted = &Expr.view(&1, Graph.shape(graph, value), op.attrs)
    [Expr.map(chosen[x].attrs.function, Enum.map(Rebuild.args(chosen[x], nodes), shifted))]
  end

  defp recompute(_op, _nodes, _chosen, _graph), do: nil
end
