defmodule NxShard.Passes.Pipeline.Microbatches do
  @moduledoc false
  # Repeats each op that has the batch among its loops, once for each microbatch. A reduction over the
  # batch adds up their results in order, and an op that needs the batch whole gets them joined, so
  # the graph's results stay the same.
  #
  # Where a microbatch's values begin, an `:add_dependency` has its number.

  import NxShard.IR.OpTable

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Functions, Graph, Linearize, LocalOps, Op, Rebuild}
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Passes.Sharding.{BatchDimension, Split}
  alias NxShard.Sharding.{PartitionSpec, Region, Tiles}

  # A value is `{nil, [whole]}`, or a dimension and the pieces along it.

  @doc "Makes at most `most` microbatches. Only the `data` among the inputs may have the batch."
  @spec run(Graph.t(), [Op.value()], pos_integer()) :: Graph.t()
  def run(%Graph{body: body} = graph, data, most) do
    with true <- most > 1, %{size: size, dims: dims} <- BatchDimension.find(graph, data) do
      count = div(size - 1, PartitionSpec.piece(size, [0], {most})) + 1

      # A dimension of another size, as after a slice, could leave a microbatch empty.
      pspecs =
        Map.new(graph.types, fn {value, {_type, shape}} ->
          dim = dims[value]
          cut? = dim && elem(Tiles.span(elem(shape, dim), [0], {count}, count - 1), 1) > 0
          {value, pspec(shape, if(cut?, do: dim))}
        end)

      context = %{graph: graph, pspecs: pspecs, count: count}
      params = Rebuild.parameters(graph, body.params)

      results =
        region(
          body,
          Enum.map(params, &{nil, [&1]}),
          %{},
          Enum.map(body.results, fn _ -> nil end),
          context
        )

      params
      |> Linearize.run(results)
      |> Graph.donate(Graph.donations(graph, body.params))
      |> Simplify.run()
    else
      _none -> graph
    end
  end

  defp pspec(shape, nil), do: PartitionSpec.replicated(shape)
  defp pspec(shape, dim), do: List.replace_at(PartitionSpec.replicated(shape), dim, [0])

  defp dimension(pspec), do: Enum.find_index(pspec, &(&1 != []))

  defp region(region, params, nodes, dims, context),
    do: region |> Rebuild.region(params, nodes, &op(&1, &2, context)) |> flatten(dims, context)

  defp flatten(values, dims, context),
    do: values |> Enum.zip_with(dims, &pieces(&1, &2, context)) |> Enum.concat()

  defp unflatten(nodes, dims, context) do
    {values, []} =
      Enum.map_reduce(dims, nodes, fn dim, nodes ->
        {pieces, nodes} = Enum.split(nodes, if(dim, do: context.count, else: 1))
        {{dim, if(dim, do: numbered(pieces), else: pieces)}, nodes}
      end)

    values
  end

  defp pieces({dim, pieces}, dim, _context), do: pieces
  defp pieces({dim, pieces}, nil, _context), do: [Expr.concatenate(pieces, dim)]

  defp pieces(value, dim, context) do
    [whole] = pieces(value, nil, context)

    numbered(
      for part <- regions(whole.shape, pspec(whole.shape, dim), context),
          do: Region.cut(whole, Region.whole(whole.shape), part, LocalOps.tools())
    )
  end

  defp regions(shape, pspec, %{count: count}) do
    for number <- 0..(count - 1),
        do:
          Region.of_box(Tiles.box(shape, pspec, {count}, Enum.map(pspec, &(length(&1) * number))))
  end

  defp numbered(pieces),
    do:
      Enum.with_index(
        pieces,
        &Expr.new(:add_dependency, [&1], &1.type, &1.shape, %{microbatch: &2})
      )

  defp op(%Op{name: :while, regions: [test, body]} = op, nodes, context) do
    dims = Enum.map(body.params, &dimension(context.pspecs[&1]))

    Rebuild.args(op, nodes)
    |> flatten(dims, context)
    |> Expr.while(
      &hd(region(test, unflatten(&1, dims, context), nodes, [nil], context)),
      &region(body, unflatten(&1, dims, context), nodes, dims, context)
    )
    |> unflatten(dims, context)
  end

  defp op(%Op{name: :if, args: [predicate]} = op, nodes, context) do
    [predicate] = pieces(nodes[predicate], nil, context)
    {since, dims} = {Expr.next_id(), Enum.map(op.results, &dimension(context.pspecs[&1]))}
    [yes, no] = Enum.map(op.regions, &region(&1, [], nodes, dims, context))
    unflatten(Expr.branch(predicate, since, yes, no), dims, context)
  end

  defp op(%Op{name: :add_dependency} = op, nodes, _context) do
    [{dim, pieces} | others] = Rebuild.args(op, nodes)
    others = Enum.flat_map(others, &elem(&1, 1))
    [{dim, Enum.map(pieces, &Expr.new(op.name, [&1 | others], &1.type, &1.shape, op.attrs))}]
  end

  defp op(op, nodes, %{graph: graph} = context) do
    if split = split(op, context) do
      repeat(op, Rebuild.args(op, nodes), split, context)
    else
      args = Enum.flat_map(Rebuild.args(op, nodes), &pieces(&1, nil, context))

      for node <- Rebuild.copy(op, args, Enum.map(op.results, &graph.types[&1])),
          do: {nil, [node]}
    end
  end

  defp split(op, _context) when is(op, :host) or op.name == :block, do: nil

  defp split(op, %{graph: graph, pspecs: pspecs, count: count}) do
    %{rule: rule} = split = Split.choose(op, graph, pspecs, {count}, [0])

    with [factor] <- for({factor, [0]} <- split.assignment, do: factor),
         false <- is_map_key(rule.windows, factor),
         {_start, length} when length > 0 <-
           Tiles.span(rule.sizes[factor], [0], {count}, count - 1) do
      split
    else
      _whole -> nil
    end
  end

  defp repeat(op, args, split, %{graph: graph} = context) do
    regions = &regions(Graph.shape(graph, &1), &2, context)

    graph = %{
      graph
      | shardings: Map.new(Enum.zip_with(op.args, split.operands, &{&1, {&2, nil}}))
    }

    operands =
      Enum.zip_with([op.args, args, split.operands], fn [value, arg, pspec] ->
        arg
        |> pieces(dimension(pspec), context)
        |> Stream.cycle()
        |> Enum.zip(regions.(value, pspec))
      end)

    [operands, Enum.zip_with(op.results, split.results, regions)]
    |> Enum.map(&transpose/1)
    |> Enum.zip_with(fn [operands, regions] -> LocalOps.build(op, operands, regions, graph) end)
    |> transpose()
    |> Enum.zip_with(split.results, &finish(&1, dimension(&2), split))
  end

  defp finish([%{type: type} | _] = parts, nil, %{partial: {kind, _axes}}),
    do:
      {nil, [Enum.reduce(parts, &Elementwise.compute(Functions.combiner(kind), [&2, &1], type))]}

  defp finish(pieces, dim, split),
    do: {dim, if(Enum.any?(split.operands, &dimension/1), do: pieces, else: numbered(pieces))}

  defp transpose(lists), do: Enum.zip_with(lists, & &1)
end
