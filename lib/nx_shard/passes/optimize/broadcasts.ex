defmodule NxShard.Passes.Optimize.Broadcasts do
  @moduledoc false
  # Has a contraction read what a broadcast repeats. Grouped heads are broadcast and then reshaped,
  # which copies them. If the contraction splits its dimensions as the reshape had joined them, a
  # view will do. And a repeated batch dimension only belongs to the other operand.

  alias NxShard.IR.{Edit, Graph, Op, View}
  alias NxShard.Passes.Optimize.Simplify

  @max_rank 32

  # Each dimension of a value has parts, major first, as `{size, move}`. The moves and `starts` are
  # those of a view of `source`, which then goes through the `conversions`, last first.
  @typep repeat :: %{
           source: Op.value(),
           starts: [integer()],
           dims: [[{pos_integer(), {non_neg_integer() | nil, integer()}}]],
           conversions: [NxShard.IR.Type.t()]
         }

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    repeats =
      for %Op{results: [value]} = op <- ops, reduce: %{} do
        known ->
          if repeat = follow(op, known, graph), do: Map.put(known, value, repeat), else: known
      end

    plans =
      for %Op{name: :dot} = op <- ops,
          plan = Enum.find_value([1, 0], &plan(op, &1, repeats, graph)),
          into: %{},
          do: {op.results, plan}

    if plans == %{} do
      graph
    else
      graph
      |> Edit.flat_map(
        &if(plans[&1.results], do: split(&1, plans[&1.results], &2), else: Edit.put(&2, &1))
      )
      |> Simplify.run()
    end
  end

  @spec follow(Op.t(), %{Op.value() => repeat()}, Graph.t()) :: repeat() | nil
  defp follow(%Op{name: :view, args: [x], results: [y], attrs: view}, known, graph) do
    {from, to} = {Graph.shape(graph, x), Graph.shape(graph, y)}

    cond do
      View.repeats?(view, to) ->
        dims = Enum.zip_with(Tuple.to_list(to), view.dims, &if(&1 > 1, do: [{&1, &2}], else: []))
        %{source: x, starts: view.starts, dims: dims, conversions: []}

      is_map_key(known, x) and View.inverse(view, from, to) != nil ->
        if Enum.all?(view.dims, &(elem(&1, 1) >= 0)),
          do: %{known[x] | dims: transposed(known[x].dims, view)}

      true ->
        nil
    end
  end

  defp follow(%Op{name: :reshape, args: [x], results: [y]}, known, graph)
       when is_map_key(known, x) do
    dims = regroup(Enum.concat(known[x].dims), Tuple.to_list(Graph.shape(graph, y)), [], [])
    dims && %{known[x] | dims: dims}
  end

  defp follow(%Op{attrs: %{function: :convert}, args: [x], results: [y]}, known, graph)
       when is_map_key(known, x),
       do: %{known[x] | conversions: [elem(graph.types[y], 0) | known[x].conversions]}

  defp follow(_op, _known, _graph), do: nil

  defp transposed(dims, view),
    do: for({dim, _step} <- view.dims, do: if(dim, do: Enum.at(dims, dim), else: []))

  defp regroup([], [], [], dims), do: Enum.reverse(dims)

  defp regroup(parts, [1 | sizes], taken, dims),
    do: regroup(parts, sizes, [], [Enum.reverse(taken) | dims])

  defp regroup([{size, _move} = part | parts], [left | sizes], taken, dims)
       when rem(left, size) == 0,
       do: regroup(parts, [div(left, size) | sizes], [part | taken], dims)

  defp regroup([{size, {dim, step}} | parts], [left | _] = sizes, taken, dims)
       when rem(size, left) == 0 do
    minor = div(size, left)
    regroup([{left, {dim, step * minor}}, {minor, {dim, step}} | parts], sizes, taken, dims)
  end

  defp regroup(_parts, _sizes, _taken, _dims), do: nil

  # Gives the operand's parts by label, if that spares a copy or a batch dimension.
  defp plan(%Op{args: args, results: [result], attrs: %{labels: labels}}, side, repeats, graph) do
    with %{dims: dims} = repeat <- repeats[Enum.at(args, side)] do
      rank = tuple_size(Graph.shape(graph, result))
      batch = Enum.filter(Enum.at(labels, 1 - side), &(&1 < rank))

      parts =
        for {label, [_ | _] = parts} <- Enum.zip(Enum.at(labels, side), dims), do: {label, parts}

      added = parts |> Enum.map(&(length(elem(&1, 1)) - 1)) |> Enum.sum()

      gains? = fn {label, parts} ->
        Enum.any?(parts, &match?({_size, {nil, _}}, &1)) and (label in batch or length(parts) > 1)
      end

      if Enum.any?(parts, gains?) and
           added + Enum.max([rank | Enum.map(labels, &length/1)]) <= @max_rank,
         do: %{side: side, repeat: repeat, parts: Map.new(parts), batch: batch}
    end
  end

  # A new label is the old one and the number of its part.
  defp split(%Op{results: [result]} = op, %{side: side} = plan, {_ops, graph} = edit) do
    {type, shape} = graph.types[result]
    other = Enum.at(op.args, 1 - side)
    kept = loops(Enum.to_list(0..(tuple_size(shape) - 1)//1), shape, plan)
    others = loops(Enum.at(op.attrs.labels, 1 - side), Graph.shape(graph, other), plan)

    own =
      op.attrs.labels
      |> Enum.at(side)
      |> loops(Graph.shape(graph, Enum.at(op.args, side)), plan)
      |> Enum.reject(
        &(&1.size > 1 and elem(&1.move, 0) == nil and elem(&1.label, 0) in plan.batch)
      )

    order = Enum.uniq(Enum.map(kept ++ own, & &1.label))
    numbers = &for(loop <- &1, do: Enum.find_index(order, fn label -> label == loop.label end))

    view = %{starts: plan.repeat.starts, dims: Enum.map(own, & &1.move)}
    {x, edit} = Edit.view(edit, plan.repeat.source, sizes(own), view)

    {x, edit} =
      List.foldr(plan.repeat.conversions, {x, edit}, fn type, {x, edit} ->
        Edit.add(edit, :map, [x], {type, sizes(own)}, %{function: :convert})
      end)

    {y, edit} =
      if sizes(others) == Graph.shape(graph, other),
        do: {other, edit},
        else: Edit.add(edit, :reshape, [other], {type, sizes(others)})

    {args, labels} =
      [{y, numbers.(others)}] |> List.insert_at(side, {x, numbers.(own)}) |> Enum.unzip()

    if sizes(kept) == shape do
      Edit.put(edit, %{op | args: args, attrs: %{labels: labels}})
    else
      {product, edit} = Edit.add(edit, :dot, args, {type, sizes(kept)}, %{labels: labels})
      Edit.put(edit, %Op{name: :reshape, args: [product], results: [result]})
    end
  end

  defp loops(labels, shape, plan) do
    for {label, size} <- Enum.zip(labels, Tuple.to_list(shape)),
        {{size, move}, part} <- Enum.with_index(Map.get(plan.parts, label, [{size, {nil, 0}}])),
        do: %{label: {label, part}, size: size, move: move}
  end

  defp sizes(loops), do: loops |> Enum.map(& &1.size) |> List.to_tuple()
end
