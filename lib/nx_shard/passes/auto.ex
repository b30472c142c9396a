defmodule NxShard.Passes.Auto do
  @moduledoc false
  # Puts the mesh axes that no annotation mentions to work. Each large op that does not use them yet
  # has its outermost parallel loop split, and propagation carries that on.

  alias NxShard.IR.{Graph, Rule, Rules}
  alias NxShard.Passes.Propagate
  alias NxShard.Sharding.{Layout, Spec}

  # Iterations from which an op repays waking more devices. A product's are far cheaper.
  @large 32_768
  @large_product 1_048_576

  # These compute nothing, so they follow their neighbours.
  @idle [:constant, :iota, :view, :reshape, :constrain, :tap, :while, :if]

  @doc "Whether the graph has any op that is worth splitting."
  @spec worthwhile?(Graph.t()) :: boolean()
  def worthwhile?(graph) do
    Enum.any?(
      Graph.ops(graph),
      &(Rules.has_rule?(&1) and large?(&1.name, Rules.for_op(&1, graph)))
    )
  end

  @spec run(Propagate.t()) :: Propagate.t()
  def run(state) do
    mentioned = state.annotations |> Map.values() |> Enum.flat_map(&Enum.concat(Spec.close(&1)))
    free = Layout.effective(Enum.to_list(0..(tuple_size(state.mesh) - 1)//1), state.mesh)

    case Enum.reject(free, &(&1 in mentioned)) do
      [] ->
        state

      free ->
        state.edges
        |> Enum.sort_by(fn {{_class, position}, _edge} -> position end)
        |> Enum.reduce(state, fn {_key, edge}, state -> split(state, edge, free) end)
    end
  end

  defp large?(op, rule) do
    rule.volume >= if(op == :dot, do: @large_product, else: @large)
  end

  defp split(state, edge, free) do
    with true <-
           edge.op not in @idle and splittable(edge.rule) != %{} and large?(edge.op, edge.rule),
         assignment = Rule.assign(Propagate.wishes(state, edge)),
         false <- assignment |> Map.values() |> Enum.concat() |> Enum.any?(&(&1 in free)) do
      factor = outermost(edge.rule, assignment, free, state.mesh)
      Propagate.impose(state, edge, Map.update(assignment, factor, free, &(&1 ++ free)))
    else
      _ -> state
    end
  end

  defp splittable(rule), do: Map.drop(rule.sizes, rule.whole)

  # Passes over loops that would leave devices idle, and takes a reduction only if it must.
  defp outermost(rule, assignment, free, mesh) do
    {factor, _size} =
      Enum.min_by(splittable(rule), fn {factor, size} ->
        axes = Map.get(assignment, factor, []) ++ free
        busy = size / (Layout.piece(size, axes, mesh) * Layout.parts(axes, mesh))
        {-min(busy, 0.8), is_map_key(rule.reductions, factor), factor}
      end)

    factor
  end
end
