defmodule NxShard.IR.Build.Division do
  @moduledoc false
  # Division by a constant as multiplication, wherever the result has the same bits. Integers follow
  # Granlund and Montgomery, "Division by invariant integers using multiplication".

  alias NxShard.IR.Expr

  # Fewer elements do not repay the additional ops.
  @fewest 256

  @doc "`x` has a wide type. Returns nil if the division must stay."
  @spec by_constant(:divide | :quotient | :remainder, Expr.t(), number()) :: Expr.t() | nil
  def by_constant(:divide, %{type: {:f, _}} = x, divisor) do
    # A power of two has an exact reciprocal. These are normal in both types.
    with <<_sign::1, exponent::11, 0::52>> when abs(exponent - 1023) <= 126 <- <<divisor::float>> do
      map(:multiply, x, 1 / divisor)
    else
      _ -> nil
    end
  end

  def by_constant(function, %{type: {family, _}} = x, divisor)
      when family in [:s, :u] and divisor != 0 do
    cond do
      Tuple.product(x.shape) < @fewest -> nil
      function == :quotient -> quotient(x, divisor)
      function == :remainder -> map(:subtract, x, map(:multiply, quotient(x, divisor), divisor))
      true -> nil
    end
  end

  def by_constant(_function, _x, _divisor), do: nil

  defp quotient(%{type: {:u, _bits}} = x, divisor), do: unsigned(x, largest(x), divisor)

  defp quotient(
         %{op: :map, attrs: %{function: :convert}, args: [%{type: {:u, narrow}}]} = x,
         divisor
       )
       when narrow <= 16 and divisor > 0 do
    size = Expr.convert(x, {:u, elem(x.type, 1)})
    Expr.convert(unsigned(size, largest(x), divisor), x.type)
  end

  defp quotient(%{type: {:s, bits}} = x, divisor) do
    size = Expr.convert(Expr.map(:abs, [x]), {:u, bits})
    size = Expr.convert(unsigned(size, largest(x), abs(divisor)), x.type)
    sign = map(:right_shift, x, bits - 1)
    flipped = map(:bitwise_xor, size, sign)
    if divisor > 0, do: map(:subtract, flipped, sign), else: map(:subtract, sign, flipped)
  end

  # In magnitude. A widened number has no more than its source.
  defp largest(%{
         op: :map,
         attrs: %{function: :convert},
         args: [%{type: {from, narrow}} = x],
         type: {to, bits}
       })
       when narrow < bits and (from == :u or (from == :s and to == :s)),
       do: largest(x)

  defp largest(%{type: {:u, bits}}), do: 2 ** bits - 1
  defp largest(%{type: {:s, bits}}), do: 2 ** (bits - 1)

  # A factor and a shift whose product needs no high half.
  defp short_factor(largest, divisor, bits) do
    Enum.find_value(1..(bits - 1), fn shift ->
      factor = div(2 ** shift, divisor) + 1

      if factor * largest < 2 ** bits and (factor * divisor - 2 ** shift) * largest < 2 ** shift,
        do: {factor, shift}
    end)
  end

  defp unsigned(%{type: {:u, bits}} = x, largest, divisor) do
    shift = length(Integer.digits(divisor, 2)) - 1
    scale = 2 ** (bits + shift)
    factor = div(scale, divisor) + 1

    cond do
      divisor == 2 ** shift ->
        map(:right_shift, x, shift)

      short = short_factor(largest, divisor, bits) ->
        map(:right_shift, map(:multiply, x, elem(short, 0)), elem(short, 1))

      (factor * divisor - scale) * largest < scale ->
        map(:right_shift, map(:multiply_high, x, factor), shift)

      # The factor needs one more bit, whose product is added without overflow.
      true ->
        high = map(:multiply_high, x, div(2 * scale, divisor) + 1 - 2 ** bits)
        map(:right_shift, map(:add, map(:right_shift, map(:subtract, x, high), 1), high), shift)
    end
  end

  defp map(function, x, y) when is_number(y), do: map(function, x, Expr.scalar(y, x.type))
  defp map(function, x, y), do: Expr.map(function, [x, y])
end
