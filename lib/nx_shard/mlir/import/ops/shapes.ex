defmodule NxShard.MLIR.Import.Ops.Shapes do
  @moduledoc false
  # Ops that make tensors, or only move elements.

  alias NxShard.IR.Build.Indexing
  alias NxShard.IR.{Expr, Type}
  alias NxShard.MLIR.{Op, Types}
  alias NxShard.MLIR.Text.Dense

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    %{
      "chlo.constant" => "-> _[*]",
      "sdy.constant" => "-> _[*]",
      "stablehlo.constant" => "-> _[*]",
      "stablehlo.iota" => "-> number[* _]",
      "stablehlo.broadcast" => "any[*] -> any[*]",
      "stablehlo.broadcast_in_dim" => "any[*] -> any[*]",
      "stablehlo.reshape" => "any[*] -> any[*]",
      "stablehlo.transpose" => "any[*] -> any[*]",
      "stablehlo.reverse" => "any[*s] -> any[*s]",
      "stablehlo.slice" => "any[*] -> any[*]",
      "stablehlo.concatenate" => "any[*], any[*]... -> any[*]",
      "stablehlo.pad" => "any[*], any[] -> any[*]",
      "stablehlo.dynamic_slice" => "any[*], integer[]... -> any[*]",
      "stablehlo.dynamic_update_slice" => "any[*s], any[*], integer[]... -> any[*s]",
      "stablehlo.get_dimension_size" => "_[*] -> i32[]"
    }
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t()
  def lower("constant", %{outputs: [type]} = op, [], []) do
    dense =
      Op.fetch!(
        op,
        "value",
        nil,
        "a dense constant of its type",
        &match?(%Dense{type: ^type}, &1)
      )

    {element, shape} = {Types.storage(elem(type, 0)), elem(type, 1)}

    if byte_size(dense.data) == Type.width(element),
      do: Expr.broadcast(Expr.constant(dense.data, element, {}), shape),
      else: Expr.constant(dense.data, element, shape)
  end

  def lower("iota", %{outputs: [{type, shape}]} = op, [], []),
    do: Expr.convert(Expr.iota(shape, [Op.axis!(op, "iota_dimension", tuple_size(shape))]), type)

  def lower("broadcast", op, [x], []) do
    sizes = Op.integers!(op, "broadcast_sizes")
    Expr.broadcast(x, List.to_tuple(sizes ++ Tuple.to_list(x.shape)))
  end

  def lower("broadcast_in_dim", %{outputs: [{_element, shape}]} = op, [x], []) do
    axes = Op.axes!(op, "broadcast_dimensions", tuple_size(shape))
    fits = Enum.zip_with(Tuple.to_list(x.shape), axes, &(&1 in [1, elem(shape, &2)]))
    Op.fit!(op, length(axes) == Expr.rank(x) and Enum.all?(fits))
    Expr.broadcast(x, shape, axes)
  end

  def lower("reshape", %{outputs: [{_element, shape}]} = op, [x], []) do
    Op.fit!(op, Tuple.product(shape) == Tuple.product(x.shape))
    Expr.reshape(x, shape)
  end

  def lower("transpose", op, [x], []) do
    order = Op.axes!(op, "permutation", Expr.rank(x))
    Op.fit!(op, length(order) == Expr.rank(x))
    Expr.transpose(x, order)
  end

  def lower("reverse", op, [x], []), do: Expr.reverse(x, Op.axes!(op, "dimensions", Expr.rank(x)))

  def lower("slice", op, [x], []) do
    ranges =
      Enum.zip_with(Tuple.to_list(x.shape), Op.ranges!(op, Expr.rank(x)), fn size,
                                                                             {start, limit,
                                                                              stride} ->
        Op.check!(op, start < limit and limit <= size, "a range lies outside the operand")
        {start, div(limit - start - 1, stride) + 1, stride}
      end)

    Expr.slice(x, ranges)
  end

  def lower("concatenate", %{outputs: [{_element, shape}]} = op, parts, []) do
    axis = Op.axis!(op, "dimension", tuple_size(shape))
    across = &List.replace_at(Tuple.to_list(&1), axis, nil)

    Op.check!(
      op,
      Enum.all?(parts, &(across.(&1.shape) == across.(shape))) and
        Enum.sum(for part <- parts, do: elem(part.shape, axis)) == elem(shape, axis),
      "its operands must add up to its shape along dimension #{axis}"
    )

    parts |> Enum.reject(&(&1.op == :empty)) |> Expr.concatenate(axis)
  end

  def lower("pad", %{outputs: [{_element, shape}]} = op, [x, fill], []) do
    [low, high] =
      for key <- ~w(edge_padding_low edge_padding_high), do: Op.amounts!(op, key, Expr.rank(x))

    interior = Op.sized!(op, "interior_padding", Expr.rank(x), 0)

    if x.op == :empty,
      do: Expr.broadcast(fill, shape),
      else: Expr.pad(x, fill, Enum.zip([low, high, interior]))
  end

  def lower("dynamic_slice", op, [x | starts], []) do
    sizes = Op.sized!(op, "slice_sizes", Expr.rank(x), 1)
    check_window!(op, x, starts, sizes)
    Indexing.slice(x, starts, sizes)
  end

  def lower("dynamic_update_slice", op, [x, update | starts], []) do
    check_window!(op, x, starts, Tuple.to_list(update.shape))
    if update.op == :empty, do: x, else: Indexing.put_slice(x, starts, update)
  end

  def lower("get_dimension_size", op, [x], []),
    do: Expr.scalar(elem(x.shape, Op.axis!(op, "dimension", Expr.rank(x))), {:s, 32})

  defp check_window!(op, x, starts, sizes) do
    Op.check!(op, length(starts) == Expr.rank(x), "it needs a start for each dimension")
    inside = Enum.zip_with(sizes, Tuple.to_list(x.shape), &<=/2)

    Op.check!(
      op,
      length(sizes) == Expr.rank(x) and Enum.all?(inside),
      "a window does not fit the operand"
    )
  end
end
