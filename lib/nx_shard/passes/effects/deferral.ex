defmodule NxShard.Passes.Effects.Deferral do
  @moduledoc false
  # An op that several branches share stands before them all, and so would run even when none of
  # them is taken. That shows if it calls the host, or loops, perhaps for ever. This finds the ops
  # that must wait until something needs them: those, and the shared ops that use their results.
  #
  # A waiting op is written out at each site that may need it. Along a chain of branches the sites
  # multiply, so an op with too many runs at once after all. So does one that takes all devices, if
  # only some may reach a site.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Regions}

  @most_sites 16

  @doc "For the first result of each op that must wait: whether running it needlessly, or twice, could show."
  @spec find(Graph.t()) :: %{Op.value() => observable? :: boolean()}
  def find(graph) do
    ops = Graph.ops(graph)

    if Enum.any?(ops, &(&1.name == :if)) and Enum.any?(ops, &is(&1, :observable)) do
      inside = Regions.contents(graph, &for(t <- [:observable, :communicates], is(&1, t), do: t))
      has? = &(is(&1, &2) or &2 in Map.get(inside, hd(&1.results), []))
      captures = Regions.captures(graph)
      optional = walk(graph, captures, fn _op, _sites -> true end)

      candidates =
        for op <- ops, is_map_key(optional, hd(op.results)), reduce: MapSet.new() do
          tainted ->
            if has?.(op, :observable) or uses_any?(op, captures, tainted),
              do: Enum.into(op.results, tainted),
              else: tainted
        end

      waits? = fn op, sites ->
        hd(op.results) in candidates and MapSet.size(sites) <= @most_sites and
          not (has?.(op, :communicates) and Enum.any?(sites, & &1.divergent?))
      end

      graph
      |> walk(captures, waits?)
      |> Map.new(fn {value, op} -> {value, has?.(op, :observable)} end)
    else
      %{}
    end
  end

  defp uses_any?(op, captures, values) do
    Enum.any?(op.args, &(&1 in values)) or
      (op.regions != [] and not MapSet.disjoint?(captures[hd(op.results)], values))
  end

  # Returns the ops that are not needed for certain, and that `waits?` lets wait, by first result.
  defp walk(graph, captures, waits?) do
    state = %{graph: graph, waits?: waits?, captures: captures, waiting: %{}, sites: %{}}
    elem(region(graph.body, [%{id: :top, divergent?: false}], state), 1).waiting
  end

  # Returns the values that every pass through the region needs. `here` names each site that the
  # region is written at.
  defp region(region, here, state) do
    start = {MapSet.new(region.results), used_at(state, region.results, here)}

    List.foldr(region.ops, start, fn op, {needed, state} ->
      sites = op.results |> Enum.flat_map(&Map.get(state.sites, &1, [])) |> MapSet.new()

      if Enum.any?(op.results, &(&1 in needed)) or not state.waits?.(op, sites) do
        {inner, state} = visit(op, here, state)
        {op.args |> Enum.into(needed) |> MapSet.union(in_any_case(op, inner, state)), state}
      else
        {_inner, state} = visit(op, Enum.take(sites, @most_sites + 1), state)
        {needed, put_in(state.waiting[hd(op.results)], op)}
      end
    end)
  end

  defp visit(op, sites, state) do
    Enum.map_reduce(op.regions, used_at(state, op.args, sites), fn inner, state ->
      divergent? = Graph.shape(state.graph, predicate(op)) != {}

      region(
        inner,
        Enum.map(sites, &%{id: make_ref(), divergent?: &1.divergent? or divergent?}),
        state
      )
    end)
  end

  defp predicate(%Op{name: :if, args: [predicate]}), do: predicate
  defp predicate(%Op{name: :while, regions: [test, _body]}), do: hd(test.results)

  defp used_at(state, values, sites) do
    add = fn value, known -> Map.update(known, value, sites, &(sites ++ &1)) end
    %{state | sites: Enum.reduce(values, state.sites, add)}
  end

  # Nx evaluates all that a loop uses before it starts.
  defp in_any_case(%Op{name: :while} = op, _inner, state), do: state.captures[hd(op.results)]
  defp in_any_case(%Op{name: :if}, [yes, no], _state), do: MapSet.intersection(yes, no)
  defp in_any_case(_op, [], _state), do: MapSet.new()
end
