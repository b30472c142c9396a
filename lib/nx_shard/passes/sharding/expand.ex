defmodule NxShard.Passes.Sharding.Expand do
  @moduledoc false
  # Rewrites ops that have a better way to run once it is known how their operands are split.

  alias Nx.Defn.Mesh
  alias NxShard.IR.Build.{Elementwise, Lookups, Reductions, Sequences}
  alias NxShard.IR.{Expr, Functions, Graph, Op, Rebuild}
  alias NxShard.Passes.Sharding.{Split, SplitKeys, SplitWindows}
  alias NxShard.Sharding.PartitionSpec

  @doc "Returns nil if there is nothing to rewrite."
  @spec run(Graph.t(), Graph.pspecs(), Mesh.t()) :: Graph.t() | nil
  def run(graph, pspecs, mesh) do
    context = %{graph: graph, pspecs: pspecs, mesh: mesh}

    replace = fn op, nodes ->
      if expand = expansion(op, context), do: expand.(Rebuild.args(op, nodes))
    end

    if Enum.any?(Graph.ops(graph), &expansion(&1, context)), do: Rebuild.rewrite(graph, replace)
  end

  defp expansion(%Op{name: :block} = op, context) do
    &block(op, &1, Split.choose(op, context.graph, context.pspecs, context.mesh.shape), context)
  end

  defp expansion(%Op{name: :routine, args: [value], attrs: %{name: name} = attrs} = op, context)
       when name in [:scan, :sort] do
    pspec = context.pspecs[value]
    size = elem(Graph.shape(context.graph, value), attrs.batch)
    kept = elem(Graph.shape(context.graph, hd(op.results)), attrs.batch)
    parts = PartitionSpec.parts(List.last(pspec), context.mesh.shape)
    piece = PartitionSpec.piece(size, List.last(pspec), context.mesh.shape)

    cond do
      parts == 1 or piece == 1 -> nil
      name == :scan -> fn [x] -> [scan(x, attrs.options, pspec, parts, piece)] end
      kept < piece -> fn [x] -> top(x, attrs.options, kept, pspec, parts, piece) end
      true -> nil
    end
  end

  defp expansion(%Op{name: :attention} = op, context),
    do: SplitKeys.expansion(op, context.pspecs, context.mesh)

  defp expansion(op, context),
    do: SplitWindows.expansion(op, context.graph, context.pspecs, context.mesh.shape)

  # The block's own function runs on each device's shards.
  defp block(%{attrs: %{body: body}}, args, %{assignment: assignment}, _context)
       when assignment == %{}, do: body.(args)

  defp block(%{attrs: %{body: body}} = op, args, split, %{mesh: mesh} = context) do
    marker = &Expr.new(&1, [&2], &2.type, &3, Map.put(&4, :mesh, mesh))

    shards =
      Enum.zip_with(
        args,
        split.operands,
        &marker.(:enter, &1, PartitionSpec.local_shape(&1.shape, &2, mesh.shape), %{pspec: &2})
      )

    Enum.zip_with([body.(shards), split.results, op.results], fn [local, pspec, value] ->
      reduced =
        with {kind, axes} <- split.partial,
             do: marker.(:collective, local, local.shape, %{call: {:reduce, [kind, axes]}})

      marker.(:leave, reduced || local, Graph.shape(context.graph, value), %{pspec: pspec})
    end)
  end

  # Each device scans its piece, and only the pieces' sums travel.
  defp scan(x, [combiner, reverse], pspec, parts, piece) do
    {kind, function} = Enum.at(Functions.reductions(), combiner)
    {last, reverse?} = {Expr.rank(x) - 1, reverse == 1}
    neutral = Reductions.neutral(kind, x.type)

    local =
      x
      |> pieces(neutral, pspec, parts, piece)
      |> Sequences.cumulate_last(kind, reverse?)
      |> Expr.constrain(pspec ++ [[]])

    ends = Expr.slice_axes(local, %{(last + 1) => {if(reverse?, do: 0, else: piece - 1), 1, 1}})

    reduced =
      ends
      |> Expr.reshape(put_elem(x.shape, last, parts))
      |> Expr.constrain(pspec)
      |> Expr.constrain(whole(pspec))

    shift = if reverse?, do: {-1, 1, 0}, else: {1, -1, 0}

    carries =
      reduced
      |> Sequences.cumulate_last(kind, reverse?)
      |> pad_last(neutral, shift)
      |> Expr.constrain(whole(pspec))

    Expr.map(function, [Expr.broadcast(carries, local.shape, Expr.axes(x)), local])
    |> Expr.reshape(put_elem(x.shape, last, parts * piece))
    |> Expr.slice_axes(%{last => {0, elem(x.shape, last), 1}})
  end

  # Each device picks its own best, and only those candidates travel. Padding comes last among
  # equals, so it is never picked over an element.
  defp top(x, [descending], count, pspec, parts, piece) do
    {last, direction} = {Expr.rank(x) - 1, if(descending == 1, do: :desc, else: :asc)}

    worst =
      if direction == :asc and elem(x.type, 0) == :f,
        do: Expr.from_bits(0x7FC00000, x.type),
        else: Reductions.neutral(if(direction == :desc, do: :max, else: :min), x.type)

    [values, positions] =
      x |> pieces(worst, pspec, parts, piece) |> Sequences.sort(last + 1, direction, count)

    starts = Elementwise.compute(:multiply, [Expr.iota(positions.shape, [last]), piece], {:s, 64})

    [values, positions] =
      for candidates <- [values, Expr.map(:add, [positions, starts])] do
        candidates
        |> Expr.constrain(pspec ++ [[]])
        |> Expr.reshape(put_elem(x.shape, last, parts * count))
        |> Expr.constrain(whole(pspec))
      end

    [best, picks] = Sequences.sort(values, last, direction, count)
    [best, Lookups.take_along(positions, picks, last)]
  end

  defp pieces(x, fill, pspec, parts, piece) do
    last = Expr.rank(x) - 1

    x
    |> pad_last(fill, {0, parts * piece - elem(x.shape, last), 0})
    |> Expr.reshape(x.shape |> put_elem(last, piece) |> Tuple.insert_at(last, parts))
    |> Expr.constrain(pspec ++ [[]])
  end

  defp pad_last(x, fill, amounts),
    do: Expr.pad(x, fill, List.duplicate({0, 0, 0}, Expr.rank(x) - 1) ++ [amounts])

  defp whole(pspec), do: List.replace_at(pspec, -1, [])
end
