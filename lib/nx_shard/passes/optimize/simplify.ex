defmodule NxShard.Passes.Optimize.Simplify do
  @moduledoc false
  # Rewrites that never change a result.

  alias NxShard.IR.{Graph, Op, View}

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    graph |> merge_duplicates() |> drop_dead() |> fold_transposes() |> unshare() |> drop_dead()
  end

  # Also lets a loop use its unchanging state from outside, where it is never copied or resharded.
  defp merge_duplicates(graph) do
    {body, aliases} = merge_region(graph.body, %{}, %{}, graph.types)
    %{graph | body: rename(body, aliases)}
  end

  defp merge_region(region, known, aliases, types) do
    {ops, {_known, aliases}} =
      Enum.flat_map_reduce(region.ops, {known, aliases}, fn op, {known, aliases} ->
        merge_op(%{op | args: resolve(op.args, aliases)}, known, aliases, types)
      end)

    {%{region | ops: ops, results: resolve(region.results, aliases)}, aliases}
  end

  defp merge_op(%Op{regions: []} = op, known, aliases, types) do
    key = {op.name, op.args, op.attrs, Enum.map(op.results, &types[&1])}

    case known do
      %{^key => results} -> {[], {known, Enum.into(Enum.zip(op.results, results), aliases)}}
      %{} -> {[op], {Map.put(known, key, op.results), aliases}}
    end
  end

  defp merge_op(op, known, aliases, types) do
    {regions, aliases} = Enum.map_reduce(op.regions, aliases, &merge_region(&1, known, &2, types))
    {op, aliases} = drop_unchanged(%{op | regions: regions}, aliases)
    {[op], {known, aliases}}
  end

  defp drop_unchanged(%Op{name: :while, regions: [test, body]} = op, aliases) do
    {unchanged, slots} =
      [op.args, body.params, body.results, op.results]
      |> Enum.zip()
      |> Enum.split_with(fn {_initial, param, next, _result} -> param == next end)

    aliases =
      for {initial, param, _next, result} <- unchanged, value <- [param, result], into: aliases do
        {value, initial}
      end

    [args, params, next, results] = for i <- 0..3, do: Enum.map(slots, &elem(&1, i))
    regions = [%{test | params: params}, %{body | params: params, results: next}]
    {%{op | args: args, results: results, regions: regions}, aliases}
  end

  # A result that every branch takes from outside needs no branch.
  defp drop_unchanged(%Op{name: :if, regions: [yes, no]} = op, aliases) do
    {unchanged, slots} =
      [op.results, yes.results, no.results]
      |> Enum.zip()
      |> Enum.split_with(fn {_result, first, second} -> first == second end)

    [results, first, second] = for i <- 0..2, do: Enum.map(slots, &elem(&1, i))

    {%{op | results: results, regions: [%{yes | results: first}, %{no | results: second}]},
     Enum.into(unchanged, aliases, fn {result, value, value} -> {result, value} end)}
  end

  defp resolve(values, aliases) when is_list(values), do: Enum.map(values, &resolve(&1, aliases))

  defp resolve(value, aliases) do
    if is_map_key(aliases, value), do: resolve(aliases[value], aliases), else: value
  end

  defp rename(region, aliases) do
    ops =
      for op <- region.ops do
        %{
          op
          | args: resolve(op.args, aliases),
            regions: Enum.map(op.regions, &rename(&1, aliases))
        }
      end

    %{region | ops: ops, results: resolve(region.results, aliases)}
  end

  @spec drop_dead(Graph.t()) :: Graph.t()
  def drop_dead(graph), do: %{graph | body: elem(keep_live(graph.body, %{}), 0)}

  defp keep_live(region, live) do
    {ops, live} =
      List.foldr(region.ops, {[], mark(live, region.results)}, fn op, {ops, live} ->
        if Enum.any?(op.results, &is_map_key(live, &1)) do
          {regions, live} = Enum.map_reduce(op.regions, live, &keep_live/2)
          {[%{op | regions: regions} | ops], mark(live, op.args)}
        else
          {ops, live}
        end
      end)

    {%{region | ops: ops}, live}
  end

  defp mark(live, values), do: Enum.reduce(values, live, &Map.put(&2, &1, true))

  # A matmul can write its result in any order, which spares its only user a strided read.
  defp fold_transposes(graph) do
    uses = Enum.frequencies(Graph.uses(graph))

    dots =
      for %Op{name: :dot, results: [value]} = dot <- Graph.ops(graph),
          uses[value] == 1,
          into: %{},
          do: {value, dot}

    folded =
      for %Op{name: :view, args: [value]} = view when is_map_key(dots, value) <- Graph.ops(graph),
          order = permutation(view, graph),
          into: %{},
          do: {value, transposed(dots[value], order, view.results)}

    replace = fn
      %Op{name: :dot, results: [value]} = dot -> [Map.get(folded, value, dot)]
      %Op{name: :view, args: [value]} when is_map_key(folded, value) -> []
      op -> [op]
    end

    %{graph | body: flat_map_ops(graph.body, replace)}
  end

  defp permutation(%Op{args: [operand], results: [result]} = view, graph) do
    {from, to} = {Graph.shape(graph, operand), Graph.shape(graph, result)}
    sources = View.sources(view.attrs, from, to)
    units = for dim <- 0..(tuple_size(from) - 1)//1, elem(from, dim) == 1, do: dim

    if tuple_size(from) == tuple_size(to) and Tuple.product(from) == Tuple.product(to) and
         Enum.count(sources, &is_nil/1) == length(units) do
      {order, []} = Enum.map_reduce(sources, units, &if(&1, do: {&1, &2}, else: {hd(&2), tl(&2)}))
      if Enum.map(order, &elem(from, &1)) == Tuple.to_list(to), do: order
    end
  end

  defp transposed(dot, order, results) do
    relabel = fn label -> Enum.find_index(order, &(&1 == label)) || label end

    %{
      dot
      | results: results,
        attrs: %{labels: Enum.map(dot.attrs.labels, &Enum.map(&1, relabel))}
    }
  end

  defp flat_map_ops(region, fun) do
    ops =
      for op <- region.ops, new <- fun.(op) do
        %{new | regions: Enum.map(new.regions, &flat_map_ops(&1, fun))}
      end

    %{region | ops: ops}
  end

  # Broadcasts cost nothing, so each user gets its own, and no sharding passes between the users.
  defp unshare(graph) do
    broadcasts =
      for %Op{name: :view, results: [value]} = op <- Graph.ops(graph),
          View.repeats?(op.attrs, Graph.shape(graph, value)),
          into: %{},
          do: {value, op}

    {body, graph} = unshare_region(graph.body, graph, broadcasts)
    %{graph | body: body}
  end

  defp unshare_region(region, graph, broadcasts) do
    {ops, graph} =
      Enum.flat_map_reduce(region.ops, graph, fn op, graph ->
        {args, {copies, graph}} = Enum.map_reduce(op.args, {[], graph}, &own(&1, &2, broadcasts))
        {regions, graph} = Enum.map_reduce(op.regions, graph, &unshare_region(&1, &2, broadcasts))
        {Enum.reverse(copies, [%{op | args: args, regions: regions}]), graph}
      end)

    {%{region | ops: ops}, graph}
  end

  defp own(value, {copies, graph}, broadcasts) when is_map_key(broadcasts, value) do
    {copy, graph} = Graph.fresh(graph, value)
    {copy, {[%{broadcasts[value] | results: [copy]} | copies], graph}}
  end

  defp own(value, acc, _broadcasts), do: {value, acc}
end
