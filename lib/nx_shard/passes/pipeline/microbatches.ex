defmodule NxShard.Passes.Pipeline.Microbatches do
  @moduledoc false
  # Repeats each op that has the batch among its loops, once for each microbatch. A reduction over the
  # batch adds up their results in order, and an op that needs the batch whole gets them joined, so
  # the graph's results stay the same.
  #
  # Where a microbatch's values begin, an `:add_dependency` has its number.

  import NxShard.IR.OpTable
  import NxShard.Sharding.PartitionSpec, only: [dimension: 1]

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Functions, Graph, LocalOps, Op, OpDef, Rebuild}
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Passes.Sharding.{BatchDimension, Split}
  alias NxShard.Sharding.{PartitionSpec, Region, Tiles}

  # A value is `{nil, [whole]}`, or a dimension and the pieces along it.

  @doc "Makes at most `most` microbatches. Only the `data` among the inputs may have the batch."
  @spec run(Graph.t(), [Op.value()], pos_integer()) :: Graph.t()
  def run(graph, data, most) do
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

      whole = %{
        form(Stream.cycle([nil]), context)
        | unpack: &Enum.map(&1, fn x -> {nil, [x]} end)
      }

      graph |> Rebuild.graph(&op(&1, &2, context), whole) |> Simplify.run()
    else
      _none -> graph
    end
  end

  defp pspec(shape, nil), do: PartitionSpec.replicated(shape)
  defp pspec(shape, dim), do: List.replace_at(PartitionSpec.replicated(shape), dim, [0])

  # Slots that are cut along these dimensions have a node for each piece.
  defp form(dims, context) do
    %{
      pack: &Enum.concat(Enum.zip_with(&1, dims, fn x, dim -> pieces(x, dim, context) end)),
      unpack: &unpack(&1, dims, context),
      plain: &hd(pieces(&1, nil, context))
    }
  end

  defp unpack(nodes, dims, context) do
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
          do: OpDef.cut(whole, Region.whole(whole.shape), part)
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

  defp op(%Op{regions: [first | _]} = op, nodes, context) do
    slots = if op.name == :while, do: first.params, else: op.results
    form = form(Enum.map(slots, &dimension(context.pspecs[&1])), context)
    form.unpack.(Rebuild.control(op, nodes, &op(&1, &2, context), form))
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
      for node <- Rebuild.copy(op, args, graph), do: {nil, [node]}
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
