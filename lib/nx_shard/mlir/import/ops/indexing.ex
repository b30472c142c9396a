defmodule NxShard.MLIR.Import.Ops.Indexing do
  @moduledoc false
  # StableHLO's gather and scatter. Both are brought to the IR's form: the batching dimensions first
  # in every operand, then the other rows, then a window with all the table's dimensions.

  alias NxShard.IR.Build.{Elementwise, Indexing, Lookups, Loops}
  alias NxShard.IR.{Expr, Type, View}
  alias NxShard.MLIR.Import.Combiner
  alias NxShard.MLIR.Op

  @index {:s, 64}

  @gather ~w(offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
             start_index_map)
  @scatter ~w(update_window_dims inserted_window_dims input_batching_dims
              scatter_indices_batching_dims scatter_dims_to_operand_dims)

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    %{
      "stablehlo.gather" => "any[*], integer[*] -> any[*]",
      "stablehlo.scatter" => "_[*s], _[*], _[*], _[*]... -> _[*s], _[*s]... with 1"
    }
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], [Combiner.t()]) :: Expr.t() | [Expr.t()]
  def lower("gather", op, [x, indices], []) do
    sizes = List.to_tuple(Op.sized!(op, "slice_sizes", Expr.rank(x), 0))
    plan = plan(Op.fields!(op, "dimension_numbers"), @gather, x, indices)
    Op.fit!(op, Enum.all?(Expr.axes(x) -- plan.spanned, &(elem(sizes, &1) <= 1)))
    window = window!(op, plan, x, sizes)
    table = Expr.transpose(x, plan.table_order)
    {starts, axes} = starts(plan, table, window)
    shape = List.to_tuple(plan.rows ++ window)

    gather(table, starts, axes, shape, plan.shared)
    |> Expr.reshape(List.to_tuple(plan.rows ++ Enum.map(plan.spanned, &elem(sizes, &1))))
    |> Expr.untranspose(plan.window_order)
  end

  def lower("scatter", op, args, [function]) do
    {[x | _] = inputs, [indices | [update | _] = updates]} =
      Enum.split(args, div(length(args), 2))

    types = Combiner.types(inputs)

    Op.check!(
      op,
      Enum.all?(inputs, &(&1.shape == x.shape)) and elem(indices.type, 0) in [:s, :u] and
        Enum.all?(updates, &(&1.shape == update.shape)) and Combiner.types(updates) == types,
      "it needs tensors of one shape, integer indices, and then updates of the type of each tensor"
    )

    Combiner.check!(op, function, types ++ types, types)
    if update.op == :empty, do: inputs, else: scatter(op, function, inputs, indices, updates)
  end

  defp scatter(op, function, [x | _] = inputs, indices, [update | _] = updates) do
    plan = plan(Op.fields!(op, "scatter_dimension_numbers"), @scatter, x, indices)
    Op.fit!(op, length(plan.window_order) == Expr.rank(update))

    {rows, spans} =
      plan.window_order |> Enum.map(&elem(update.shape, &1)) |> Enum.split(length(plan.rows))

    Op.fit!(op, rows == plan.rows)
    spans = Map.new(Enum.zip(plan.spanned, spans))

    window =
      window!(op, plan, x, List.to_tuple(for dim <- Expr.axes(x), do: Map.get(spans, dim, 1)))

    tables = Enum.map(inputs, &Expr.transpose(&1, plan.table_order))
    {starts, axes} = starts(plan, hd(tables), window)

    windows =
      for u <- updates,
          do:
            u |> Expr.transpose(plan.window_order) |> Expr.reshape(List.to_tuple(rows ++ window))

    place = %{starts: starts, axes: axes, shared: plan.shared}

    function
    |> combine(tables, windows, place, op.attrs["unique_indices"] == true)
    |> Enum.map(&Expr.untranspose(&1, plan.table_order))
  end

  defp combine(function, [table | _] = tables, [update | _] = windows, place, unique?) do
    cond do
      function.form == Enum.with_index(tables, fn _, i -> length(tables) + i end) ->
        Enum.zip_with(tables, windows, &put(:copy, &1, &2, place))

      Combiner.kind(function) == :sum ->
        [add(table, update, place)]

      match?([{{"subtract", _}, [0, 1]}], function.form) ->
        [add(table, Elementwise.compute(:negate, [update], update.type), place)]

      unique? ->
        update_all(function, tables, windows, place)

      true ->
        row_by_row(function, tables, windows, place)
    end
  end

  defp add(table, windows, place) do
    wide = Type.wide(table.type)

    Expr.convert(
      put(:add, Expr.convert(table, wide), Expr.convert(windows, wide), place),
      table.type
    )
  end

  defp update_all(function, tables, [%{shape: shape} | _] = windows, place) do
    old = Enum.map(tables, &gather(&1, place.starts, place.axes, shape, place.shared))
    Enum.zip_with(tables, Combiner.call(function, old ++ windows), &put(:copy, &1, &2, place))
  end

  # Windows may overlap, so each must see the ones before it.
  defp row_by_row(function, tables, windows, %{starts: starts, shared: shared} = place) do
    {batch, rows} = starts.shape |> Tuple.to_list() |> Enum.drop(-1) |> Enum.split(shared)
    count = Enum.product(rows)

    row = fn x, number ->
      rest = Enum.drop(Tuple.to_list(x.shape), shared + length(rows))
      flat = Expr.reshape(x, List.to_tuple(batch ++ [count | rest]))
      at = flat |> Expr.axes() |> Enum.map(&if(&1 == shared, do: number, else: 0))
      Indexing.slice(flat, at, batch ++ [1 | rest])
    end

    Loops.repeat(count, @index, tables, fn number, tables ->
      place = %{place | starts: row.(starts, number)}
      update_all(function, tables, Enum.map(windows, &row.(&1, number)), place)
    end)
  end

  defp gather(table, _starts, [], shape, shared) do
    rows = tuple_size(shape) - Expr.rank(table)

    Expr.broadcast(
      table,
      shape,
      Enum.map(Expr.axes(table), &if(&1 < shared, do: &1, else: &1 + rows))
    )
  end

  defp gather(table, starts, axes, shape, shared),
    do: Expr.new(:gather, [table, starts], table.type, shape, %{axes: axes, shared: shared})

  # With nothing to index, every window is the whole table. A last dimension of 1 gives them a place.
  defp put(function, table, windows, %{axes: []} = place) do
    [longer, windows] =
      for x <- [table, windows], do: Expr.reshape(x, Tuple.insert_at(x.shape, Expr.rank(x), 1))

    Expr.reshape(put(function, longer, windows, %{place | axes: [Expr.rank(table)]}), table.shape)
  end

  defp put(function, table, windows, place) do
    attrs = %{function: function, axes: place.axes, shared: place.shared}
    Lookups.put(table, place.starts, windows, attrs)
  end

  # `spanned` are the table's dimensions that windows keep. The orders lead to the IR's form.
  defp plan(numbers, [window_key, dropped_key, batch_key, row_batch_key, map_key], x, indices) do
    vector = Op.integer!(numbers, "index_vector_dim", 0)
    Op.check!(numbers, vector in 0..Expr.rank(indices), "index_vector_dim is out of range")

    shape =
      if vector == Expr.rank(indices),
        do: Tuple.insert_at(indices.shape, vector, 1),
        else: indices.shape

    [dropped, batch, indexed] =
      for key <- [dropped_key, batch_key, map_key], do: Op.axes!(numbers, key, Expr.rank(x), [])

    row_batch = Op.axes!(numbers, row_batch_key, tuple_size(shape), [])

    Op.fit!(
      numbers,
      Op.distinct?(dropped ++ batch, Expr.rank(x)) and
        Op.distinct?(indexed ++ batch, Expr.rank(x))
    )

    Op.fit!(numbers, vector not in row_batch and length(indexed) == elem(shape, vector))
    Op.fit!(numbers, Enum.map(batch, &elem(x.shape, &1)) == Enum.map(row_batch, &elem(shape, &1)))

    row_dims = List.delete(Enum.to_list(0..(tuple_size(shape) - 1)), vector)
    Op.check!(numbers, Enum.all?(row_dims, &(elem(shape, &1) > 0)), "its indices have no rows")
    row_order = row_batch ++ (row_dims -- row_batch)
    spanned = Expr.axes(x) -- (dropped ++ batch)
    rank = length(row_dims) + length(spanned)
    within = Op.axes!(numbers, window_key, rank, [])
    Op.fit!(numbers, length(within) == length(spanned))
    place_of = Map.new(Enum.zip(row_dims, Enum.to_list(0..(rank - 1)//1) -- within))
    table_order = batch ++ (Expr.axes(x) -- batch)

    %{
      shared: length(batch),
      spanned: spanned,
      table_order: table_order,
      window_order: Enum.map(row_order, &place_of[&1]) ++ within,
      rows: Enum.map(row_order, &elem(shape, &1)),
      axes: Enum.map(indexed, &Enum.at(View.argsort(table_order), &1)),
      starts:
        if(indexed != [],
          do:
            indices
            |> Indexing.index()
            |> Expr.reshape(shape)
            |> Expr.transpose(row_order ++ [vector])
        )
    }
  end

  defp window!(op, plan, x, sizes) do
    for dim <- Enum.drop(plan.table_order, plan.shared) do
      Op.check!(
        op,
        elem(sizes, dim) in 1..elem(x.shape, dim)//1,
        "a window does not fit the operand"
      )

      elem(sizes, dim)
    end
  end

  # A window that is short of a dimension that nothing indexes starts at 0 there.
  defp starts(plan, table, window) do
    short =
      for {size, dim} <- Enum.with_index(window, plan.shared),
          size < elem(table.shape, dim),
          dim not in plan.axes,
          do: dim

    zeros = &Expr.full(0, @index, List.to_tuple(plan.rows ++ [&1]))

    starts =
      cond do
        plan.starts == nil -> zeros.(max(length(short), 1))
        short == [] -> plan.starts
        true -> Expr.concatenate([plan.starts, zeros.(length(short))], length(plan.rows))
      end

    {starts, plan.axes ++ short}
  end
end
