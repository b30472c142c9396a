defmodule NxShard.Passes.Optimize.Loops.Twins do
  @moduledoc false
  # Drops a loop if a later one computes its results on the way, as the pass that fills a tape does.
  # The later loop moves up, and takes its place.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Regions, Uses}
  alias NxShard.Passes.Optimize.Loops.TripCount

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    context = %{
      graph: graph,
      made_by: Graph.makers(Graph.ops(graph)),
      captures: Regions.captures(graph),
      uses: Uses.count(graph)
    }

    Graph.update_ops(graph, &merge(&1, context))
  end

  defp merge([], _context), do: []

  defp merge([op | later], context) do
    rounds = rounds(op, context)

    case rounds &&
           Enum.find_value(
             later,
             &(rounds(&1, context) == rounds && take_over(op, &1, later, context))
           ) do
      {moved, rest} -> moved ++ merge(rest, context)
      _alone -> [op | merge(later, context)]
    end
  end

  defp rounds(%Op{name: :while} = loop, context) do
    if Enum.all?(loop.regions, fn region -> Enum.all?(region.ops, &plain?/1) end),
      do: TripCount.rounds(loop, context.graph, context.made_by)
  end

  defp rounds(_op, _context), do: nil

  defp plain?(op), do: op.regions == [] and not is(op, :observable)

  defp take_over(loop, twin, later, context) do
    {between, [_twin | rest]} = Enum.split_while(later, &(&1.results != twin.results))
    wanted = Enum.into(twin.args, context.captures[hd(twin.results)])

    {moved, left, wanted} =
      List.foldr(between, {[], [], wanted}, fn op, {moved, left, wanted} ->
        if Enum.any?(op.results, &(&1 in wanted)),
          do: {[op | moved], left, Enum.into(op.args, wanted)},
          else: {moved, [op | left], wanted}
      end)

    with true <- Enum.all?(moved, &plain?/1) and not Enum.any?(loop.results, &(&1 in wanted)),
         [_ | _] = results <- results(loop, twin, context),
         do: {moved ++ [%{twin | results: results}], left ++ rest}
  end

  # The twin's results, where each used one of the loop replaces an equal one that is not used.
  defp results(loop, twin, %{uses: uses} = context) do
    context = Map.put(context, :slots, Map.new(slots(loop) ++ slots(twin)))
    params = &hd(tl(&1.regions)).params

    Enum.zip(loop.results, params.(loop))
    |> Enum.filter(fn {result, _param} -> Uses.of(uses, result) > 0 end)
    |> Enum.reduce_while(twin.results, fn {result, param}, results ->
      slot =
        Enum.find_index(Enum.zip(results, params.(twin)), fn {own, other} ->
          Uses.of(uses, own) == 0 and same?([{param, other}], %{}, context)
        end)

      if slot, do: {:cont, List.replace_at(results, slot, result)}, else: {:halt, nil}
    end)
  end

  defp slots(%Op{args: args, regions: [_test, body]}),
    do: Enum.zip(body.params, Enum.zip(args, body.results))

  # By induction: states are equal if they start so, and if they stay so given that they are.
  defp same?([], _assumed, _context), do: true

  defp same?([{a, b} = pair | pairs], assumed, context) when a == b or is_map_key(assumed, pair),
    do: same?(pairs, assumed, context)

  defp same?([{a, b} = pair | pairs], assumed, context) do
    case context.graph.types[a] == context.graph.types[b] && conditions(a, b, context) do
      false -> false
      more -> same?(more ++ pairs, Map.put(assumed, pair, true), context)
    end
  end

  defp conditions(a, b, %{slots: slots, made_by: made_by}) do
    case {slots[a] || made_by[a], slots[b] || made_by[b]} do
      {{first, next}, {other_first, other_next}} ->
        [{first, other_first}, {next, other_next}]

      {%Op{name: name, attrs: attrs} = op, %Op{name: name, attrs: attrs} = other} ->
        plain?(op) and length(op.args) == length(other.args) and
          Enum.find_index(op.results, &(&1 == a)) == Enum.find_index(other.results, &(&1 == b)) and
          Enum.zip(op.args, other.args)

      _unlike ->
        false
    end
  end
end
