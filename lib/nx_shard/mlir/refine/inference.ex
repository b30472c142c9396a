defmodule NxShard.MLIR.Refine.Inference do
  @moduledoc false
  # Finds the symbolic sizes of an op's results from its operands and attributes. It checks only
  # what it relies on, since the op is checked in full when it is lowered.

  alias NxShard.MLIR.Import.Ops.Contractions
  alias NxShard.MLIR.Import.Shardings
  alias NxShard.MLIR.{Op, Source, Types}
  alias NxShard.MLIR.Text.Dense

  # Each result of these is shaped like the operand in its place.
  @pairwise ~w(stablehlo.scatter stablehlo.all_reduce stablehlo.optimization_barrier
               stablehlo.select_and_scatter stablehlo.dynamic_update_slice)

  @doc "The static types of the op's results. `inputs` must be static."
  @spec outputs(Op.t()) :: [Types.t()]
  def outputs(%{name: "stablehlo.tuple", inputs: inputs}), do: [{:tuple, inputs}]

  def outputs(%{name: "stablehlo.get_tuple_element", inputs: [{:tuple, types}]} = op) do
    index = List.first(List.wrap(op.attrs["index"]))
    Op.fit!(op, index in 0..(length(types) - 1)//1)
    [Enum.at(types, index)]
  end

  def outputs(op) do
    if Enum.all?(op.outputs, &Types.static?/1) do
      op.outputs
    else
      fill(op, op.outputs, shapes(op.name, op, Enum.map(op.inputs, &sizes(op, &1))))
    end
  end

  @doc "Takes each symbolic size of `types` from the same place in `shapes`."
  @spec fill(Op.t(), [Types.t()], [[integer()]]) :: [Types.t()]
  def fill(op, types, shapes) do
    Op.fit!(op, length(shapes) >= length(types))

    Enum.zip_with(types, shapes, fn {element, _shape} = type, found ->
      pick = &if(is_integer(&1), do: &1, else: Enum.at(found, &2) || Op.misfit!(op))
      {element, Types.shape!(Enum.with_index(sizes(op, type), pick), op)}
    end)
  end

  defp shapes(name, _op, operands) when name in @pairwise, do: operands

  defp shapes(name, op, _operands)
       when name in ~w(stablehlo.broadcast_in_dim stablehlo.reshape stablehlo.iota
                       stablehlo.rng_bit_generator),
       do: each(op, Op.integers!(op, "shape"))

  defp shapes("stablehlo.all_gather", op, operands) do
    for x <- operands,
        do: List.update_at(x, Op.axis!(op, "all_gather_dim", length(x)), &(&1 * group_size(op)))
  end

  defp shapes("stablehlo.reduce_scatter", op, operands),
    do: Enum.map(operands, &scattered(op, &1, "scatter_dimension"))

  defp shapes("stablehlo.all_to_all", op, operands) do
    for x <- operands do
      axis = Op.axis!(op, "concat_dimension", length(x))
      op |> scattered(x, "split_dimension") |> List.update_at(axis, &(&1 * group_size(op)))
    end
  end

  defp shapes(name, op, operands), do: each(op, shape(name, op, operands))

  defp shape("stablehlo.broadcast", op, [x]), do: Op.integers!(op, "broadcast_sizes") ++ x
  defp shape("stablehlo.transpose", op, [x]), do: at(x, Op.axes!(op, "permutation", length(x)))
  defp shape("stablehlo.dynamic_slice", op, _operands), do: Op.integers!(op, "slice_sizes")
  defp shape("stablehlo.triangular_solve", _op, [_a, b]), do: b
  defp shape("stablehlo.dot", _op, [a, b]), do: Enum.drop(a, -1) ++ Enum.drop(b, 1)

  defp shape("stablehlo.reduce", op, [x | _others]),
    do: without(x, Op.axes!(op, "dimensions", length(x)))

  defp shape("chlo.top_k", %{attrs: %{"k" => [k]}}, [x]), do: List.replace_at(x, -1, k)

  defp shape("stablehlo.concatenate", op, [first | _] = parts) do
    axis = Op.axis!(op, "dimension", length(first))
    List.replace_at(first, axis, parts |> Enum.map(&Enum.at(&1, axis, 0)) |> Enum.sum())
  end

  defp shape("stablehlo.slice", op, [x]) do
    for {start, limit, stride} <- Op.ranges!(op, length(x)),
        do: div(limit - start + stride - 1, stride)
  end

  defp shape("stablehlo.pad", op, [x, _fill]) do
    amounts =
      for key <- ~w(edge_padding_low edge_padding_high interior_padding),
          do: Op.amounts!(op, key, length(x))

    Enum.zip_with([x | amounts], fn [size, low, high, gap] ->
      low + dilated(size, gap + 1) + high
    end)
  end

  defp shape("stablehlo.dot_general", op, [a, b]) do
    numbers = Op.fields!(op, "dot_dimension_numbers")

    [{batch, left}, {_batch, right}] =
      for {side, x} <- [lhs: a, rhs: b] do
        [batch, contracted] =
          for role <- ~w(batching contracting),
              do: Op.axes!(numbers, "#{side}_#{role}_dimensions", length(x), [])

        {at(x, batch), without(x, batch ++ contracted)}
      end

    batch ++ left ++ right
  end

  defp shape("stablehlo.gather", op, [x, indices]) do
    numbers = Op.fields!(op, "dimension_numbers")
    rows = without(indices, [Op.integer!(numbers, "index_vector_dim", 0)])

    dropped =
      Enum.flat_map(
        ~w(collapsed_slice_dims operand_batching_dims),
        &Op.integers!(numbers, &1, [])
      )

    window = without(Op.sized!(op, "slice_sizes", length(x), 0), dropped)

    numbers
    |> Op.axes!("offset_dims", length(rows ++ window), [])
    |> Enum.zip(window)
    |> Enum.reduce(rows, fn {axis, size}, shape -> List.insert_at(shape, axis, size) end)
  end

  defp shape("stablehlo.reduce_window", op, [x | _others]) do
    Enum.zip_with(
      [
        x,
        Op.sized!(op, "base_dilations", length(x), 1, 1),
        Op.sized!(op, "window_dimensions", length(x), 1, 1),
        Contractions.slides(op, length(x), "window_dilations")
      ],
      &windows/1
    )
  end

  defp shape("stablehlo.convolution", op, [[_, _ | spatial] = x, kernel]) do
    count = length(spatial)
    Op.fit!(op, length(kernel) == length(x))
    [input, filter, output] = Contractions.dimension_numbers(op, count)

    {[batch, _features | sizes], [features, _inputs | window]} =
      {at(x, input), at(kernel, filter)}

    dilations = Op.sized!(op, "lhs_dilation", count, 1, 1)
    slides = Contractions.slides(op, count, "rhs_dilation")
    batch = div(batch, max(Op.integer!(op, "batch_group_count", 1), 1))
    sizes = [batch, features | Enum.zip_with([sizes, dilations, window, slides], &windows/1)]
    output |> Enum.zip(sizes) |> Enum.sort() |> Enum.map(&elem(&1, 1))
  end

  # The rest are elementwise, but for some scalar operands and some static sizes of the result.
  defp shape(_name, _op, operands), do: Enum.max_by(operands, &length/1, fn -> [] end)

  defp windows([size, dilation, window, %{padding: {low, high}} = slide]) do
    room = low + dilated(size, dilation) + high - dilated(window, slide.dilation)
    if room < 0, do: 0, else: div(room, slide.stride) + 1
  end

  defp dilated(0, _dilation), do: 0
  defp dilated(size, dilation), do: (size - 1) * dilation + 1

  defp scattered(op, x, key),
    do: List.update_at(x, Op.axis!(op, key, length(x)), &split!(op, &1, group_size(op)))

  defp group_size(op) do
    matrix? = &match?(%Dense{type: {_element, {_count, size}}} when size > 0, &1)

    %{type: {_element, {_count, size}}} =
      Op.fetch!(op, "replica_groups", nil, "a matrix", matrix?)

    size
  end

  @doc "The types that a manual region's operands have inside it."
  @spec shards(Op.t(), Shardings.t()) :: [Types.t()]
  def shards(op, shardings),
    do: scale(op, op.inputs, "in_shardings", shardings, &split!(op, &1, &2))

  @doc "The types that a manual region's results have outside it."
  @spec wholes(Op.t(), [Types.t()], Shardings.t()) :: [Types.t()]
  def wholes(op, types, shardings), do: scale(op, types, "out_shardings", shardings, &*/2)

  defp scale(op, types, key, shardings, by) do
    manual = Op.fetch!(op, "manual_axes", nil, "a set of axes", &is_list/1)
    written = Op.fetch!(op, key, nil, "a list of shardings", &is_list/1)
    Op.fit!(op, Enum.all?(written, &match?(%{mesh: _, dims: _}, &1)))

    Enum.zip_with(types, written, fn {element, _shape} = type, sharding ->
      mesh = shardings |> Shardings.own_axes(op, sharding) |> Map.new() |> Map.take(manual)
      parts = for {axes, _open?, _priority} <- sharding.dims, do: parts(axes, mesh)
      scaled = Enum.with_index(sizes(op, type), &by.(&1, Enum.at(parts, &2, 1)))
      {element, Types.shape!(scaled, op)}
    end)
  end

  defp parts(axes, mesh), do: axes |> Enum.map(&Map.get(mesh, &1, 1)) |> Enum.product()

  defp split!(_op, size, parts) when parts > 0 and rem(size, parts) == 0, do: div(size, parts)

  defp split!(op, size, parts),
    do: Source.fail!(op, "#{op.name} cannot split a size of #{size} among #{parts} devices")

  defp sizes(op, {:tuple, _types}), do: Op.misfit!(op)
  defp sizes(_op, {_element, shape}), do: Tuple.to_list(shape)

  defp each(op, shape), do: Enum.map(op.outputs, fn _type -> shape end)
  defp at(sizes, axes), do: Enum.map(axes, &Enum.at(sizes, &1))
  defp without(sizes, axes), do: for({size, i} <- Enum.with_index(sizes), i not in axes, do: size)
end
