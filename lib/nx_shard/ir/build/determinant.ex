defmodule NxShard.IR.Build.Determinant do
  @moduledoc false
  # The determinants of 2x2 and 3x3 matrices by the closed formulas that Nx documents, which are
  # exact on small integers, and fuse. No product on the way overflows or underflows.

  import NxShard.IR.Build.Elementwise, only: [compute: 3, imag: 1, real: 1, select: 4]

  alias NxShard.IR.Expr

  @f64 {:f, 64}
  @s64 {:s, 64}
  @bias 1023
  @fraction_bits 52

  # The exponent of 0, so low that no product with it is the largest.
  @lowest -8 * @bias

  # The column that each row gives to a product, in Nx's order.
  @products %{
    2 => [add: [0, 1], subtract: [1, 0]],
    3 => [
      add: [0, 1, 2],
      add: [1, 2, 0],
      add: [2, 0, 1],
      subtract: [2, 1, 0],
      subtract: [1, 0, 2],
      subtract: [0, 2, 1]
    ]
  }

  @doc "The result is f64, or c128."
  @spec closed_form(Expr.t()) :: Expr.t()
  def closed_form(%{type: type} = a) when type in [@f64, {:c, 128}] do
    products =
      products(a, fn elements ->
        {fractions, exponents} = elements |> Enum.map(&split/1) |> Enum.unzip()
        {fold(fractions, :multiply), fold(exponents, :add)}
      end)

    top = fold(for({_sign, {_fraction, exponent}} <- products, do: exponent), :max)

    aligned =
      for {sign, {fraction, exponent}} <- products,
          do: {sign, scale(fraction, integer(:subtract, exponent, top))}

    # One power of two cannot span the range of three factors.
    first = limit(top)
    second = limit(integer(:subtract, top, first))
    rest = limit(integer(:subtract, top, integer(:add, first, second)))
    Enum.reduce([rest, second, first], sum(aligned), &scale(&2, &1))
  end

  def closed_form(%{type: {:c, _bits}} = a), do: plain(a, {:c, 128})

  # Integers wrap, so they are exact if the result fits, however much the products cancel.
  def closed_form(%{type: {family, _bits}} = a) when family in [:s, :u] do
    rounded = plain(a, @f64)
    fits? = compute(:less, [Expr.map(:abs, [rounded]), 2.0 ** 62], @f64)
    select(fits?, plain(a, @s64), rounded, @f64)
  end

  def closed_form(a), do: plain(a, @f64)

  defp plain(a, type), do: a |> Expr.convert(type) |> products(&fold(&1, :multiply)) |> sum()

  defp products(a, multiply) do
    {batch, [size, size]} = Enum.split(Tuple.to_list(a.shape), -2)
    axis = length(batch)

    elements =
      for row <- 0..(size - 1), column <- 0..(size - 1), into: %{} do
        element = Expr.slice_axes(a, %{axis => {row, 1, 1}, (axis + 1) => {column, 1, 1}})
        {{row, column}, Expr.reshape(element, List.to_tuple(batch))}
      end

    for {sign, columns} <- @products[size],
        do: {sign, multiply.(Enum.with_index(columns, &elements[{&2, &1}]))}
  end

  defp sum([{:add, first} | rest]),
    do: Enum.reduce(rest, first, fn {sign, x}, total -> Expr.map(sign, [total, x]) end)

  defp fold(values, function), do: Enum.reduce(values, &Expr.map(function, [&2, &1]))

  # A number near 1, and the power of two that takes it back to `x`.
  defp split(x) do
    size = Expr.map(:max, [Expr.map(:abs, [real(x)]), Expr.map(:abs, [imag(x)])])
    biased = integer(:right_shift, Expr.map(:bitcast, [size], @s64), @fraction_bits)
    exponent = limit(integer(:subtract, biased, @bias))
    {scale(x, Expr.map(:negate, [exponent])), select(size, exponent, @lowest, @s64)}
  end

  defp limit(exponent), do: integer(:min, integer(:max, exponent, 1 - @bias), @bias - 1)

  # Below the normal range, the factor is 0.
  defp scale(x, exponent) do
    biased = integer(:max, integer(:add, exponent, @bias), 0)
    factor = Expr.map(:bitcast, [integer(:left_shift, biased, @fraction_bits)], @f64)
    compute(:multiply, [x, factor], x.type)
  end

  defp integer(function, a, b), do: compute(function, [a, b], @s64)
end
