defmodule NxShard.Passes.Sharding.SplitWindows do
  @moduledoc false
  # A gather or scatter keeps its table split only where windows have one entry. This rewrites those
  # with longer windows, so that the table need not be gathered.

  alias NxShard.IR.Build.{Elementwise, Indexing}
  alias NxShard.IR.{Expr, Graph, Op}
  alias NxShard.Sharding.PartitionSpec

  @index {:s, 64}

  @doc "Returns a function from the op's operands to its results, or nil to leave it be."
  @spec expansion(Op.t(), Graph.t(), Graph.pspecs(), PartitionSpec.mesh_shape()) ::
          ([Expr.t()] -> [Expr.t()]) | nil
  def expansion(%Op{args: [table | _], attrs: %{axes: axes}} = op, graph, pspecs, mesh)
      when op.name in [:gather, :scatter] do
    shape = Graph.shape(graph, table)

    windows =
      Graph.shape(graph, if(op.name == :gather, do: hd(op.results), else: List.last(op.args)))

    pspec = pspecs[if(op.name == :gather, do: table, else: hd(op.results))]
    sizes = Enum.map(axes, &elem(windows, &1 + tuple_size(windows) - tuple_size(shape)))

    long =
      for {dim, size} <- Enum.zip(axes, sizes),
          size > 1 and PartitionSpec.parts(Enum.at(pspec, dim), mesh) > 1,
          do: {dim, size}

    short? =
      Enum.all?(long, fn {dim, size} ->
        size <= PartitionSpec.piece(elem(shape, dim), Enum.at(pspec, dim), mesh)
      end)

    cond do
      long == [] ->
        nil

      op.name == :scatter ->
        &[scatter(&1, op.attrs, Map.new(long), short?)]

      2 * Tuple.product(windows) <= Tuple.product(shape) ->
        &[gather(&1, op.attrs, Map.new(long), windows)]

      true ->
        nil
    end
  end

  def expansion(_op, _graph, _pspecs, _mesh), do: nil

  defp gather([table, indices], attrs, long, windows) do
    {order, entries} = as_rows(windows, table, indices, long)
    rooms = rooms(table, windows, attrs.axes)
    starts = Elementwise.clamp(indices, 0, rooms, @index)

    picked =
      Expr.new(:gather, [table, positions(starts, attrs.axes, long)], table.type, entries, attrs)

    picked
    |> Expr.reshape(order |> Enum.map(&elem(windows, &1)) |> List.to_tuple())
    |> Expr.untranspose(order)
  end

  # A long update at a known place is mostly where it belongs already, so it only takes halos.
  defp scatter(
         [table, %{op: :constant, shape: {_}} = indices, update],
         %{function: :copy} = attrs,
         _long,
         false
       ) do
    starts = for <<start::signed-native-64 <- indices.attrs.data>>, do: start
    starts = Map.new(Enum.zip(attrs.axes, starts))

    inside =
      for {dim, start} <- starts, reduce: Expr.scalar(1, {:u, 8}) do
        inside ->
          {size, position} = {elem(update.shape, dim), Expr.iota(table.shape, [dim])}
          fits = if start in 0..(elem(table.shape, dim) - size), do: size, else: 0
          offset = Elementwise.compute(:subtract, [position, start], position.type)
          within = Elementwise.compute(:less, [offset, fits], put_elem(position.type, 0, :u))
          Elementwise.compute(:bitwise_and, [inside, within], {:u, 8})
      end

    placed = Indexing.embed(update, Expr.scalar(0, table.type), table.shape, starts)
    Elementwise.select(inside, placed, table, table.type)
  end

  # A window is skipped whole if any of it is out of range.
  defp scatter([table, indices, updates], attrs, long, _short?) do
    {order, entries} = as_rows(updates.shape, table, indices, long)
    rooms = rooms(table, updates.shape, attrs.axes)
    fits = Elementwise.compute(:less_equal, [indices, rooms], {:u, 64})
    starts = Elementwise.select(fits, indices, -Tuple.product(table.shape), @index)
    updates = updates |> Expr.transpose(order) |> Expr.reshape(entries)
    rows = positions(starts, attrs.axes, long)
    Expr.new(:scatter, [table, rows, updates], table.type, table.shape, attrs)
  end

  # Makes the long dimensions of the windows the last of the rows'. Returns the order for that, and
  # the shape that then also keeps each of them in its place, with size 1.
  defp as_rows(windows, table, indices, long) do
    shift = tuple_size(windows) - Expr.rank(table)
    moved = long |> Map.keys() |> Enum.sort() |> Enum.map(&(&1 + shift))

    {rows, within} =
      Enum.split(Enum.to_list(0..(tuple_size(windows) - 1)), Expr.rank(indices) - 1)

    sizes =
      Enum.map(rows ++ moved, &elem(windows, &1)) ++
        Enum.map(within, &if(&1 in moved, do: 1, else: elem(windows, &1)))

    {rows ++ moved ++ (within -- moved), List.to_tuple(sizes)}
  end

  # A row of indices for each entry along the long dimensions.
  defp positions(starts, axes, long) do
    {rows, [width]} = starts.shape |> Tuple.to_list() |> Enum.split(-1)
    {dims, sizes} = long |> Enum.sort() |> Enum.unzip()
    shape = List.to_tuple(rows ++ sizes ++ [width])
    last = tuple_size(shape) - 1
    spread = Expr.broadcast(starts, shape, List.replace_at(Expr.axes(starts), -1, last))

    for {dim, i} <- Enum.with_index(dims, length(rows)), reduce: spread do
      positions ->
        column = Expr.integers(Enum.map(axes, &if(&1 == dim, do: 1, else: 0)), @index)
        offsets = Elementwise.compute(:multiply, [Expr.iota(shape, [i]), column], @index)
        Expr.map(:add, [positions, offsets])
    end
  end

  # The last start that fits, for each of the axes.
  defp rooms(table, windows, axes) do
    shift = tuple_size(windows) - Expr.rank(table)
    Expr.integers(Enum.map(axes, &(elem(table.shape, &1) - elem(windows, &1 + shift))), @index)
  end
end
