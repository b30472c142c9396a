defmodule NxShard.IR.Build.Lookups do
  @moduledoc false
  # Reads and updates of single positions along some axes of a table, for each row of indices. They
  # become gathers and scatters that know their batch dimensions, or else views.

  alias NxShard.IR.Build.{Elementwise, Indexing, Positions, Sequences}
  alias NxShard.IR.{Expr, Type}

  # Devices may each sum their updates into a table of their own, if there are this many updates to
  # an element. Adding those tables then costs less than the updates do.
  @updates_per_element 2
  # Unless the table starts as zeros, it must be added to their sum afterwards.
  @fewest_updates 4096
  # Columns of indices are merged if there are this many rows, and enough to repay a copy of the table.
  @fewest_merged 4096
  @places_per_row 4

  @doc """
  The result has the rows' dimensions, and then those of `x` that are not indexed. Of a table that
  is widened, only what is looked up is converted.
  """
  @spec gather(Expr.t(), Expr.t(), [non_neg_integer()]) :: Expr.t()
  def gather(%{op: :map, attrs: %{function: :convert}, args: [x], type: type}, indices, axes)
      when elem(x.type, 1) < elem(type, 1),
      do: x |> gather(indices, axes) |> Expr.convert(type)

  def gather(x, indices, axes) do
    {x, indices, axes} = merged(x, indices, axes, :clamp)
    columns = Positions.columns(indices)
    taken = as_view(x, columns, axes) || as_gather(x, indices, columns, axes)
    Expr.reshape(taken, List.to_tuple(rows(indices) ++ sizes(x, Expr.axes(x) -- axes)))
  end

  # Computed columns that index neighbouring axes become one, rather than be interleaved in memory.
  defp merged(x, %{op: :concatenate} = indices, [first, _ | _] = axes, outside) do
    {sizes, columns} = {sizes(x, axes), Positions.columns(indices)}
    {places, rows} = {Enum.product(sizes), size(hd(columns))}

    if axes == Enum.to_list(first..(first + length(axes) - 1)) and rows >= @fewest_merged and
         places <= min(@places_per_row * rows, 2 ** 31 - 1) and
         not Enum.any?(columns, &Positions.affine/1) do
      {front, rest} = x.shape |> Tuple.to_list() |> Enum.split(first)
      shape = front ++ [places | Enum.drop(rest, length(axes))]
      place = place(Enum.map(columns, &position/1), sizes, outside)

      {Expr.reshape(x, List.to_tuple(shape)),
       Expr.reshape(place, List.to_tuple(rows(indices) ++ [1])), [first]}
    else
      {x, indices, axes}
    end
  end

  defp merged(x, indices, axes, _outside), do: {x, indices, axes}

  defp place(columns, sizes, outside) do
    type = if hd(columns).type == {:s, 64}, do: {:s, 64}, else: {:s, 32}
    compute = &Elementwise.compute(&1, [&2, &3], type)

    [first | rest] =
      clamped = Enum.zip_with(columns, sizes, &Elementwise.clamp(&1, 0, &2 - 1, type))

    place =
      Enum.zip_reduce(rest, tl(sizes), first, &compute.(:add, compute.(:multiply, &3, &2), &1))

    if outside == :skip,
      do:
        Enum.zip_reduce(
          columns,
          clamped,
          place,
          &Elementwise.select(compute.(:equal, &1, &2), &3, -1, type)
        ),
      else: place
  end

  # Whole rows are left to a gather, which is as fast, and can read them from quantized weights.
  defp as_view(x, [%{shape: shape} | _] = columns, axes) do
    forms = Enum.zip(axes, Enum.map(columns, &Positions.affine/1))

    fits? = fn {axis, form} ->
      form && Positions.within?(form, shape, 0..(elem(x.shape, axis) - 1))
    end

    with true <- (Expr.rank(x) - 1) in axes and Enum.all?(forms, fits?),
         moves = for({axis, form} <- forms, {dim, step} <- form.steps, do: {dim, {axis, step}}),
         true <- Enum.uniq_by(moves, &elem(&1, 0)) == moves do
      {moves, forms, others} = {Map.new(moves), Map.new(forms), Expr.axes(x) -- axes}

      Expr.view(x, List.to_tuple(Tuple.to_list(shape) ++ sizes(x, others)), %{
        starts: Enum.map(Expr.axes(x), &if(forms[&1], do: forms[&1].start, else: 0)),
        dims:
          Enum.map(Expr.axes(hd(columns)), &Map.get(moves, &1, {nil, 0})) ++
            Enum.map(others, &{&1, 1})
      })
    else
      _irregular -> nil
    end
  end

  # The dimensions in front of those that are indexed count as a batch too, for which the indices
  # repeat. The result then lies in the order that `Nx.take/3` wants.
  defp as_gather(x, indices, columns, axes) do
    leading =
      if size(hd(columns)) > 1, do: Enum.take_while(Expr.axes(x), &(&1 not in axes)), else: []

    plan = plan(x, indices, columns, axes, leading)
    table = Expr.transpose(x, plan.table_order)

    Expr.new(:gather, [table, plan.starts], x.type, plan.windows, plan.attrs)
    |> Expr.reshape(plan.order |> Enum.map(&Enum.at(plan.sizes, &1)) |> List.to_tuple())
    |> Expr.untranspose(plan.order)
  end

  @doc "Copies or adds `updates`, which are laid out as the result of `gather/3`."
  @spec scatter(:copy | :add, Expr.t(), Expr.t(), Expr.t(), [non_neg_integer()]) :: Expr.t()
  def scatter(function, x, indices, updates, axes) do
    type = if function == :add, do: Type.wide(x.type), else: x.type

    {indices, updates} =
      if function == :add and Indexing.zero?(x),
        do: unpadded(indices, updates),
        else: {indices, updates}

    shape = x.shape
    {x, indices, axes} = merged(x, indices, axes, :skip)
    plan = plan(x, indices, Positions.columns(indices), axes, [])

    windows =
      updates
      |> Expr.convert(type)
      |> Expr.reshape(List.to_tuple(plan.sizes))
      |> Expr.transpose(plan.order)
      |> Expr.reshape(plan.windows)

    x
    |> Expr.convert(type)
    |> Expr.transpose(plan.table_order)
    |> put(plan.starts, windows, Map.put(plan.attrs, :function, function))
    |> Expr.untranspose(plan.table_order)
    |> Expr.reshape(shape)
    |> Expr.convert(x.type)
  end

  @doc "A scatter of wide `windows`, which devices may divide if it adds many to a small table."
  @spec put(Expr.t(), Expr.t(), Expr.t(), map()) :: Expr.t()
  def put(table, starts, windows, attrs) do
    scatter = &Expr.new(:scatter, [&1, starts, windows], table.type, table.shape, &2)
    many? = attrs.function == :add and size(windows) >= @updates_per_element * size(table)

    cond do
      many? and Indexing.zero?(table) ->
        scatter.(table, Map.put(attrs, :separable, true))

      many? and size(windows) >= @fewest_updates ->
        nothing = Expr.broadcast(Indexing.nothing(table.type), table.shape)
        Expr.map(:add, [table, scatter.(nothing, Map.put(attrs, :separable, true))])

      true ->
        scatter.(table, attrs)
    end
  end

  # Brings the batch dimensions to the front of the table and of the rows. `sizes` are those of the
  # rows and of the table's other dimensions, and `order` leads from them to the `windows`.
  defp plan(x, indices, [first | _] = columns, axes, leading) do
    {batch_axes, batch_dims} = Enum.unzip(batches(x, columns, axes))
    {others, shared} = {Expr.axes(x) -- axes, leading ++ batch_axes}
    table_order = shared ++ (Expr.axes(x) -- shared)
    row_order = batch_dims ++ (Expr.axes(first) -- batch_dims)
    {front, back} = others |> Enum.with_index(Expr.rank(first)) |> Enum.split(length(leading))
    kept = for {axis, column} <- Enum.zip(axes, columns), axis not in batch_axes, do: column

    starts =
      if batch_axes == [],
        do: Expr.reshape(indices, Tuple.insert_at(first.shape, Expr.rank(first), length(axes))),
        else: kept |> Enum.map(&with_unit/1) |> Expr.concatenate(Expr.rank(first))

    starts = starts |> position() |> Expr.transpose(row_order ++ [Expr.rank(first)])
    rows = sizes(x, leading) ++ sizes(first, row_order)

    window =
      for dim <- table_order -- shared, do: if(dim in axes, do: 1, else: elem(x.shape, dim))

    attrs = %{
      axes: for(axis <- axes -- batch_axes, do: Enum.find_index(table_order, &(&1 == axis)))
    }

    %{
      table_order: table_order,
      starts: Expr.broadcast(starts, List.to_tuple(rows ++ [length(kept)])),
      sizes: Tuple.to_list(first.shape) ++ sizes(x, others),
      order: Enum.map(front, &elem(&1, 1)) ++ row_order ++ Enum.map(back, &elem(&1, 1)),
      windows: List.to_tuple(rows ++ window),
      attrs: if(shared == [], do: attrs, else: Map.put(attrs, :shared, length(shared)))
    }
  end

  # The axes whose column only counts along one dimension of the rows, each with that dimension. At
  # least one axis stays indexed.
  defp batches(x, columns, axes) do
    for {axis, column} <- Enum.zip(axes, columns),
        %{start: 0, steps: steps} <- [Positions.affine(column)],
        [{dim, 1}] <- [Map.to_list(steps)],
        elem(column.shape, dim) == elem(x.shape, axis) do
      {axis, dim}
    end
    |> Enum.uniq_by(&elem(&1, 1))
    |> Enum.take(length(axes) - 1)
  end

  @doc "Takes from each vector along `axis` the entries at its own `positions`."
  @spec take_along(Expr.t(), Expr.t(), non_neg_integer()) :: Expr.t()
  def take_along(x, positions, axis) do
    last = Expr.rank(x) - 1
    [table, rows] = for y <- [x, position(positions)], do: Expr.move_axis(y, axis, last)
    starts = with_unit(rows)

    Expr.new(:gather, [table, starts], x.type, starts.shape, %{axes: [last], shared: last})
    |> Expr.reshape(rows.shape)
    |> Expr.move_axis(last, axis)
  end

  # The gradient of a top k adds a row for every position in the order, though all but k are padding.
  defp unpadded(indices, updates) do
    with {{_rows, width}, {_}} <- {indices.shape, updates.shape},
         %{op: :pad, args: [kept, fill]} = pad <-
           if(updates.op == :reshape, do: hd(updates.args), else: updates),
         true <- Indexing.zero?(fill) and Enum.all?(pad.attrs.amounts, &match?({0, _high, 0}, &1)) do
      rows = Expr.reshape(indices, Tuple.insert_at(pad.shape, Expr.rank(pad), width))
      {Enum.reduce(Expr.axes(kept), rows, &Sequences.take(&2, &1, elem(kept.shape, &1))), kept}
    else
      _ -> {indices, updates}
    end
  end

  # The runtime reads u8, s32 and s64 as they are.
  defp position(%{type: type} = x) when type in [u: 8, s: 32], do: x
  defp position(%{type: {_family, bits}} = x) when bits < 32, do: Expr.convert(x, {:s, 32})
  defp position(x), do: Indexing.index(x)

  defp with_unit(x), do: Expr.reshape(x, Tuple.insert_at(x.shape, Expr.rank(x), 1))
  defp rows(indices), do: indices.shape |> Tuple.to_list() |> Enum.drop(-1)
  defp sizes(x, dims), do: Enum.map(dims, &elem(x.shape, &1))
  defp size(x), do: Tuple.product(x.shape)
end
