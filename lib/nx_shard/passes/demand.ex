defmodule NxShard.Passes.Demand do
  @moduledoc false
  # An op that several branches share stands before them all, and so would run even when none of
  # them is taken. That shows if it calls the host, or loops, perhaps for ever. This finds the ops
  # that must wait until something needs them: those, and the shared ops that use their results.
  #
  # A waiting op is written out at each site that may need it. Along a chain of branches the sites
  # multiply, so an op with too many runs at once after all.

  alias NxShard.IR.{Graph, Op}

  @most_sites 16

  @doc "Returns the results of the ops that must wait."
  @spec deferred(Graph.t()) :: MapSet.t(Op.value())
  def deferred(graph) do
    ops = Graph.ops(graph)

    if Enum.any?(ops, &(&1.name == :if)) and Enum.any?(ops, &observable?/1) do
      optional = walk(graph, fn _op, _sites -> true end)

      candidates =
        ops |> Enum.filter(&(hd(&1.results) in optional)) |> Enum.reduce(MapSet.new(), &taint/2)

      walk(graph, &(hd(&1.results) in candidates and MapSet.size(&2) <= @most_sites))
    else
      MapSet.new()
    end
  end

  @doc "Whether running the op needlessly, or twice, could show."
  @spec observable?(Op.t()) :: boolean()
  def observable?(op), do: Enum.any?(Graph.ops(alone(op)), &(&1.name in [:call, :tap, :while]))

  defp alone(op), do: %{params: [], ops: [op], results: []}

  defp taint(op, tainted) do
    if observable?(op) or Enum.any?(Graph.uses(alone(op)), &(&1 in tainted)),
      do: Enum.into(op.results, tainted),
      else: tainted
  end

  # Returns the results of the ops that are not needed for certain, and that `waits?` lets wait.
  defp walk(graph, waits?) do
    state = %{waits?: waits?, waiting: MapSet.new(), sites: %{}}
    elem(region(graph.body, [[]], state), 1).waiting
  end

  # Returns the values that every pass through the region needs. A site is a path of regions.
  defp region(region, here, state) do
    start = {MapSet.new(region.results), used_at(state, region.results, here)}

    List.foldr(region.ops, start, fn op, {needed, state} ->
      sites = op.results |> Enum.flat_map(&Map.get(state.sites, &1, [])) |> MapSet.new()

      if Enum.any?(op.results, &(&1 in needed)) or not state.waits?.(op, sites) do
        {inner, state} = visit(op, here, state)
        {op.args |> Enum.into(needed) |> MapSet.union(in_any_case(op, inner)), state}
      else
        {_inner, state} = visit(op, Enum.take(sites, @most_sites + 1), state)
        {needed, %{state | waiting: Enum.into(op.results, state.waiting)}}
      end
    end)
  end

  defp visit(op, sites, state) do
    op.regions
    |> Enum.with_index()
    |> Enum.map_reduce(used_at(state, op.args, sites), fn {inner, index}, state ->
      region(inner, Enum.map(sites, &[{hd(op.results), index} | &1]), state)
    end)
  end

  defp used_at(state, values, sites) do
    %{
      state
      | sites:
          Enum.reduce(
            values,
            state.sites,
            &Map.update(&2, &1, sites, fn known -> sites ++ known end)
          )
    }
  end

  # Nx evaluates all that a loop uses before it starts.
  defp in_any_case(%Op{name: :if}, [yes, no]), do: MapSet.intersection(yes, no)
  defp in_any_case(op, _inner), do: MapSet.new(Enum.flat_map(op.regions, &Graph.uses/1))
end
