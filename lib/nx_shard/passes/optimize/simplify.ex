defmodule NxShard.Passes.Optimize.Simplify do
  @moduledoc false
  # Rewrites that never change a result.

  alias NxShard.IR.{Edit, Graph, Op, Uses, View}
  alias NxShard.IR.Ops.Control

  @largest_hashed 64 * 1024

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    {graph, uses} = graph |> merge_duplicates() |> live()
    graph |> fold_transposes(uses) |> unshare()
  end

  # Also lets a loop use its unchanging state from outside, where it is never copied or resharded.
  defp merge_duplicates(graph) do
    {body, aliases} = merge_region(graph.body, %{}, %{}, graph.types)
    %{graph | body: rename(body, aliases)}
  end

  defp merge_region(region, known, aliases, types) do
    {ops, aliases} = merge_ops(region.ops, [], known, aliases, types)
    {%{region | ops: ops, results: resolve(region.results, aliases)}, aliases}
  end

  defp merge_ops([], kept, _known, aliases, _types), do: {Enum.reverse(kept), aliases}

  defp merge_ops([%Op{regions: [], results: results} = op | ops], kept, known, aliases, types) do
    %Op{attrs: attrs} = op = with_args(op, resolve(op.args, aliases))
    key = {op.name, op.args, sample(attrs), Enum.map(results, &Map.fetch!(types, &1))}

    case known do
      %{^key => %Op{attrs: ^attrs, results: same}} ->
        merge_ops(
          ops,
          kept,
          known,
          Enum.zip_reduce(results, same, aliases, &Map.put(&3, &1, &2)),
          types
        )

      %{} ->
        merge_ops(ops, [op | kept], Map.put(known, key, op), aliases, types)
    end
  end

  defp merge_ops([op | ops], kept, known, aliases, types) do
    op = with_args(op, resolve(op.args, aliases))
    {regions, aliases} = Enum.map_reduce(op.regions, aliases, &merge_region(&1, known, &2, types))
    {op, aliases} = drop_unchanged(%{op | regions: regions}, aliases)
    merge_ops(ops, [op | kept], known, aliases, types)
  end

  # Hashing all of a large constant would take longer than reading it from a file.
  defp sample(%{data: data}) when byte_size(data) > @largest_hashed,
    do: for(part <- 0..63, do: binary_part(data, part * div(byte_size(data), 64), 64))

  defp sample(attrs), do: attrs

  defp with_args(%Op{args: args} = op, args), do: op
  defp with_args(op, args), do: %{op | args: args}

  # A result that every branch takes from outside needs no branch.
  defp drop_unchanged(op, aliases) do
    same = Enum.map(Control.slots(op), &unchanged/1)
    {Op.keep_slots(op, Enum.map(same, &(&1 == []))), Enum.into(Enum.concat(same), aliases)}
  end

  defp unchanged([result, initial, param, param]), do: [{param, initial}, {result, initial}]
  defp unchanged([result, value, value]), do: [{result, value}]
  defp unchanged(_slot), do: []

  defp resolve([], _aliases), do: []

  defp resolve([value | values], aliases) do
    case aliases do
      %{^value => other} -> resolve([other | values], aliases)
      %{} -> [value | resolve(values, aliases)]
    end
  end

  defp rename(region, aliases) do
    ops =
      for op <- region.ops,
          do: Op.map_regions(with_args(op, resolve(op.args, aliases)), &rename(&1, aliases))

    %{region | ops: ops, results: resolve(region.results, aliases)}
  end

  @spec drop_dead(Graph.t()) :: Graph.t()
  def drop_dead(graph), do: elem(live(graph), 0)

  defp live(graph) do
    uses = Uses.none(graph)
    {%{graph | body: keep_live(graph.body, uses)}, uses}
  end

  defp keep_live(region, uses) do
    Uses.add(uses, region.results)

    ops =
      List.foldr(region.ops, [], fn op, ops ->
        if Enum.any?(op.results, &(Uses.of(uses, &1) > 0)) do
          Uses.add(uses, op.args)
          [Op.map_regions(op, &keep_live(&1, uses)) | ops]
        else
          ops
        end
      end)

    %{region | ops: ops}
  end

  # A matmul can write its result in any order, which spares its only user a strided read.
  defp fold_transposes(graph, uses) do
    ops = Graph.ops(graph)

    dots =
      for %Op{name: :dot, results: [value]} = dot <- ops,
          Uses.of(uses, value) == 1,
          into: %{},
          do: {value, dot}

    folded =
      for %Op{name: :view, args: [value]} = view when is_map_key(dots, value) <- ops,
          order = permutation(view, graph),
          into: %{},
          do: {value, transposed(dots[value], order, view.results)}

    replace = fn
      %Op{name: :dot, results: [value]} = dot, edit -> Edit.put(edit, Map.get(folded, value, dot))
      %Op{name: :view, args: [value]}, edit when is_map_key(folded, value) -> edit
      op, edit -> Edit.put(edit, op)
    end

    if folded == %{}, do: graph, else: Edit.flat_map(graph, replace)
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

  # Broadcasts cost nothing, so each user gets its own, and no sharding passes between the users.
  defp unshare(graph) do
    broadcasts =
      for %Op{name: :view, results: [value]} = op <- Graph.ops(graph),
          View.repeats?(op.attrs, Graph.shape(graph, value)),
          into: %{},
          do: {value, op}

    graph
    |> Edit.flat_map(fn op, edit ->
      {args, edit} = Enum.map_reduce(op.args, edit, &own(&1, &2, broadcasts))
      Edit.put(edit, with_args(op, args))
    end)
    |> drop_dead()
  end

  defp own(value, {_ops, graph} = edit, broadcasts) when is_map_key(broadcasts, value) do
    %{args: args, attrs: view} = broadcasts[value]
    Edit.add(edit, :view, args, graph.types[value], view)
  end

  defp own(value, edit, _broadcasts), do: {value, edit}
end
