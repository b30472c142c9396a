defmodule NxShard.MLIR.Import.Ops.Bits do
  @moduledoc false
  # Elementwise ops that work on a number's bits.

  import Bitwise
  import NxShard.IR.Build.Elementwise, only: [compute: 3, nan?: 1, select: 4]

  alias NxShard.IR.Build.Reductions
  alias NxShard.IR.{Expr, Type}

  @doc "A narrower type adds a last dimension, and a wider one takes it away. Low bits come first."
  @spec cast(Expr.t(), Type.t()) :: Expr.t()
  def cast(%{type: type} = x, type), do: x
  def cast(%{type: {_, bits}} = x, {_, bits} = type), do: Expr.map(:bitcast, [x], type)

  def cast(%{type: {_, from}} = x, {_, to} = type) when from > to do
    shape = Tuple.insert_at(x.shape, Expr.rank(x), div(from, to))
    words = Expr.broadcast(cast(x, {:u, from}), shape, Expr.axes(x))

    compute(:right_shift, [words, offsets(shape, to)], {:u, from})
    |> Expr.convert({:u, to})
    |> cast(type)
  end

  def cast(%{type: {_, from}} = x, {_, to} = type) do
    parts = compute(:left_shift, [cast(x, {:u, from}), offsets(x.shape, from)], {:u, to})
    cast(Reductions.reduce(:sum, parts, [Expr.rank(x) - 1], {:u, to}), type)
  end

  defp offsets(shape, bits),
    do: compute(:multiply, [Expr.iota(shape, [tuple_size(shape) - 1]), bits], {:s, 32})

  @doc "Integers that are in IEEE 754's total order of the floats. Other types stay as they are."
  @spec total_order(Expr.t()) :: Expr.t()
  def total_order(%{type: {family, _}} = x) when family in [:s, :u, :c], do: x

  def total_order(%{type: {_family, bits}} = x), do: flip_negatives(cast(x, {:s, bits}))

  @spec from_total_order(Expr.t(), Type.t()) :: Expr.t()
  def from_total_order(%{type: type} = x, type), do: x
  def from_total_order(keys, type), do: cast(flip_negatives(keys), type)

  defp flip_negatives(%{type: {:s, bits}} = signed) do
    flipped = compute(:bitwise_xor, [signed, (1 <<< (bits - 1)) - 1], signed.type)
    select(compute(:less, [signed, 0], signed.type), flipped, signed, signed.type)
  end

  @spec next_after(Expr.t(), Expr.t()) :: Expr.t()
  def next_after(%{type: {_family, bits} = type} = x, toward) do
    {integer, test} = {{:s, bits}, &compute(&1, &2, type)}
    up? = test.(:less, [x, toward])
    outward? = compute(:equal, [up?, test.(:greater, [x, 0])], {:u, 8})
    stepped = compute(:add, [cast(x, integer), select(outward?, 1, -1, integer)], integer)
    smallest = select(up?, 1, 1 - (1 <<< (bits - 1)), integer)
    next = cast(select(test.(:equal, [x, 0]), smallest, stepped, integer), type)
    next = select(test.(:equal, [x, toward]), toward, next, type)
    select(nan?(x), x, select(nan?(toward), toward, next, type), type)
  end

  @doc "The upper half of the full product."
  @spec multiply_high(Expr.t(), Expr.t()) :: Expr.t()
  def multiply_high(%{type: {family, bits} = type} = a, b) when bits < 64 do
    product = compute(:multiply, [a, b], {family, 64})
    Expr.convert(compute(:right_shift, [product, bits], product.type), type)
  end

  def multiply_high(%{type: type} = a, b) do
    f = &compute(&1, &2, type)
    {high, low} = {&f.(:right_shift, [&1, 32]), &f.(:bitwise_and, [&1, 0xFFFFFFFF])}
    carry = compute(:right_shift, [f.(:multiply, [low.(a), low.(b)]), 32], {:u, 64})
    first = f.(:add, [f.(:multiply, [high.(a), low.(b)]), carry])
    second = f.(:add, [f.(:multiply, [low.(a), high.(b)]), low.(first)])
    f.(:add, [f.(:multiply, [high.(a), high.(b)]), f.(:add, [high.(first), high.(second)])])
  end

  @doc "Rounds to nearest even. Beyond the exponent's range a number becomes infinite, or zero."
  @spec reduce_precision(Expr.t(), pos_integer(), non_neg_integer()) :: Expr.t()
  def reduce_precision(x, exponent_bits, mantissa_bits) do
    {:f, bits} = wide = Type.wide(x.type)
    {own_exponent, own_mantissa} = Type.table()[wide].format
    word = x |> Expr.convert(wide) |> cast({:u, bits}) |> round_off(own_mantissa - mantissa_bits)
    f = &compute(&1, &2, word.type)

    word =
      if exponent_bits < own_exponent do
        {bias, range} = {(1 <<< (own_exponent - 1)) - 1, (1 <<< (exponent_bits - 1)) - 1}
        infinity = (2 * bias + 1) <<< own_mantissa
        exponent = f.(:bitwise_and, [word, infinity])
        zero = f.(:bitwise_and, [word, 1 <<< (bits - 1)])
        small? = f.(:less_equal, [exponent, (bias - range) <<< own_mantissa])
        large? = f.(:greater, [exponent, (bias + range) <<< own_mantissa])

        select(
          large?,
          f.(:bitwise_or, [zero, infinity]),
          select(small?, zero, word, word.type),
          word.type
        )
      else
        word
      end

    # Without a fraction there is no NaN.
    infinity = Expr.constant(<<0x7F800000::native-32>>, {:f, 32}, {})
    select(nan?(x), if(mantissa_bits > 0, do: x, else: infinity), cast(word, wide), x.type)
  end

  defp round_off(word, count) when count <= 0, do: word

  defp round_off(word, count) do
    f = &compute(&1, &2, word.type)
    odd = f.(:bitwise_and, [f.(:right_shift, [word, count]), 1])
    f.(:bitwise_and, [f.(:add, [f.(:add, [word, odd]), (1 <<< (count - 1)) - 1]), -(1 <<< count)])
  end
end
