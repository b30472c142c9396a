defmodule NxShard.Cluster.Compile.Stages do
  @moduledoc false
  # Cuts a pipeline's graph into one for each stage. A crossing becomes a `:send` where its value is
  # made, and a `:receive` where that is first used. A stage also gets the free ops that it needs,
  # and its own slots of each loop and branch that it takes part in.
  #
  # Between two stages, values are received in the order in which they were sent.

  import NxShard.IR.OpTable

  alias NxShard.Cluster.Run.Worker
  alias NxShard.IR.{Graph, Op, Regions}
  alias NxShard.Passes.Effects.Lazy
  alias NxShard.Passes.Pipeline.{Homes, Labels}

  @typedoc "A graph whose inputs and results are some of the whole one's, at these positions."
  @type stage :: %{graph: Graph.t(), params: [non_neg_integer()], results: [non_neg_integer()]}

  @doc "A graph that is no pipeline's is one stage."
  @spec cut(Graph.t()) :: [stage()]
  def cut(%Graph{body: body, pipeline: nil} = graph),
    do: [
      %{graph: Lazy.run(graph), params: positions(body.params), results: positions(body.results)}
    ]

  def cut(%Graph{pipeline: %{stages: count}} = graph) do
    %{body: body} = graph = Lazy.run(graph)
    {homes, all} = {Homes.find(graph), Enum.to_list(0..(count - 1))}
    context = %{homes: homes, all: all}
    ends = Enum.map(body.results, &Map.get(homes, &1, 0))
    needed = Enum.zip_reduce(body.results, ends, %{}, &need(&3, [&1], [&2]))
    {body, needed} = share(body, needed, Map.put(context, :inside, inside(graph, context)))

    for stage <- all do
      params =
        for {value, at} <- Enum.with_index(body.params),
            stage in Map.get(needed, value, []),
            do: {value, at}

      results =
        for {{value, ^stage}, at} <- Enum.with_index(Enum.zip(body.results, ends)),
            do: {value, at}

      [{params, param_positions}, {results, result_positions}] =
        Enum.map([params, results], &Enum.unzip/1)

      own = %{params: params, ops: select(body.ops, stage, homes), results: results}
      donated = Enum.filter(graph.donated, &(needed[&1] == [stage]))

      %{
        graph: %{graph | body: own, donated: donated},
        params: param_positions,
        results: result_positions
      }
    end
  end

  defp positions(values), do: Enum.to_list(0..(length(values) - 1)//1)

  # All stages must know whether a lazy op has run.
  defp inside(graph, %{homes: homes, all: all}) do
    Regions.contents(graph, fn
      %Op{name: :force} -> all
      op -> for value <- op.args ++ op.results, stage = homes[value], do: stage
    end)
  end

  defp need(needed, values, stages),
    do:
      Enum.reduce(
        values,
        needed,
        &Map.update(&2, &1, stages, fn old -> :ordsets.union(old, stages) end)
      )

  # Pairs each op with the stages that run it. `needed` has those that read each value.
  defp share(region, needed, context) do
    {ops, needed} =
      region.ops
      |> post(context.homes)
      |> List.foldr({[], needed}, fn op, {ops, needed} ->
        {entries, needed} = runners(op, needed, context)
        {entries ++ ops, needed}
      end)

    {%{region | ops: ops}, needed}
  end

  defp runners(%Op{name: :thunk} = op, needed, context), do: {[{op, context.all}], needed}

  defp runners(%Op{name: :send, attrs: %{pair: {from, _to}}} = op, needed, _context),
    do: {[{op, [from]}], need(needed, op.args, [from])}

  defp runners(%Op{name: :receive, attrs: %{pair: {_from, to}}} = op, needed, _context),
    do: {[{op, [to]}], needed}

  defp runners(%Op{regions: []} = op, needed, %{homes: homes}) do
    stages = if home = homes[hd(op.results)], do: [home], else: readers(op, needed)
    op = if op.name == :add_dependency, do: %{op | args: [hd(op.args)]}, else: op
    {[{op, stages}], need(needed, op.args, stages)}
  end

  defp runners(op, needed, %{homes: homes} = context) do
    {predicate, slots} = {predicate(op), Labels.vertices(op)}
    held = for value <- List.wrap(predicate) ++ op.results, stage = homes[value], do: stage

    inner =
      if op.name == :force, do: context.all, else: Enum.to_list(context.inside[hd(op.results)])

    stages = :ordsets.from_list(held ++ inner ++ readers(op, needed))

    # One stage decides for all, unless nothing in the op belongs to a stage.
    deciders = if held ++ inner == [], do: stages, else: [homes[predicate] || hd(stages)]

    orders =
      for from <- deciders,
          predicate,
          to <- stages -- deciders,
          entry <- order(predicate, from, to),
          do: entry

    needed =
      Enum.reduce(slots, need(needed, List.wrap(predicate), deciders), fn {[result | _], operands},
                                                                          needed ->
        need(needed, operands, if(homes[result], do: [homes[result]], else: stages))
      end)

    case Enum.map_reduce(op.regions, needed, &share(&1, &2, context)) do
      {[test, body], needed} when op.name == :while ->
        {[{%{op | regions: [%{test | ops: test.ops ++ orders}, body]}, stages}], needed}

      {regions, needed} ->
        {orders ++ [{%{op | regions: regions}, stages}], needed}
    end
  end

  defp readers(op, needed), do: :ordsets.union(Enum.map(op.results, &Map.get(needed, &1, [])))

  defp predicate(%Op{name: :while, regions: [test, _body]}), do: hd(test.results)
  defp predicate(op), do: List.first(op.args)

  defp order(predicate, from, to),
    do: [{send_op(predicate, {from, to}), [from]}, {receive_op(predicate, {from, to}), [to]}]

  defp send_op(value, pair), do: %Op{name: :send, args: [value], attrs: %{pair: pair}}
  defp receive_op(value, pair), do: %Op{name: :receive, results: [value], attrs: %{pair: pair}}

  # `unread` has the receives that are yet to be written, oldest first.
  defp post(ops, homes) do
    {ops, unread} =
      Enum.flat_map_reduce(ops, [], fn op, unread ->
        pair = Homes.crossing(op, homes)
        {due, unread} = due(unread, op, pair)

        if pair,
          do: {due ++ [send_op(hd(op.args), pair)], unread ++ [receive_op(hd(op.results), pair)]},
          else: {due ++ [op], unread}
      end)

    ops ++ unread
  end

  defp due(unread, op, _pair) when op.regions != [] or is(op, :host), do: {unread, []}

  defp due(unread, op, pair) do
    ahead = Enum.filter(unread, &(&1.attrs.pair == pair))
    oldest = if length(ahead) == Worker.most_unsent(), do: hd(ahead).results, else: []

    {due, left, _pairs} =
      List.foldr(unread, {[], [], []}, fn %{results: [value], attrs: %{pair: pair}} = one,
                                          {due, left, pairs} ->
        if value in op.args or value in oldest or pair in pairs,
          do: {[one | due], left, [pair | pairs]},
          else: {due, [one | left], pairs}
      end)

    {due, left}
  end

  defp select(entries, stage, homes) do
    for {op, stages} <- entries, stage in stages do
      op = Op.map_regions(op, &%{&1 | ops: select(&1.ops, stage, homes)})
      narrow(op, &(homes[&1] in [nil, stage]))
    end
  end

  defp narrow(%Op{name: :thunk} = op, own?),
    do: update_in(op.attrs.values, &Enum.filter(&1, own?))

  defp narrow(%Op{regions: []} = op, _own?), do: op
  defp narrow(op, own?), do: Op.keep_slots(op, Enum.map(op.results, own?))
end
