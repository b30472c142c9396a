defmodule NxShard.IR.Build.Powers do
  @moduledoc false
  # A power with a constant or counted exponent, as multiplications or a square root.

  alias NxShard.IR.Build.Positions
  alias NxShard.IR.Expr

  # An f32 that is raised to no more than this in f64 still rounds as the exact power would, but for
  # a tie.
  @highest 64

  @doc "`x` has a wide type. Returns nil if the power must stay."
  @spec by_constant(Expr.t(), number()) :: Expr.t() | nil
  def by_constant(x, n) when n == 1 or n == 2 or n == 3, do: whole(x, trunc(n))
  def by_constant(%{type: {family, _}} = x, n) when family in [:s, :u] and n > 0, do: whole(x, n)
  def by_constant(%{type: {:f, _}} = x, n) when n == -1, do: reciprocal(x)
  def by_constant(%{type: {:f, 64}} = x, n) when n == 4, do: whole(x, 4)

  # The two differ at -0 and at minus infinity.
  def by_constant(%{type: {:f, _}} = x, 0.5) do
    lowest? = Expr.map(:equal, [x, Expr.from_bits(0xFF800000, x.type)])
    Expr.map(:abs, [Expr.map(:select, [lowest?, x, Expr.map(:sqrt, [x])])])
  end

  def by_constant(%{type: {:f, 32}} = x, n)
      when n != 0 and abs(n) <= @highest and trunc(2 * n) == 2 * n do
    wide = Expr.convert(x, {:f, 64})

    power =
      if trunc(n) == n,
        do: whole(wide, trunc(abs(n))),
        else: whole(by_constant(wide, 0.5), trunc(abs(2 * n)))

    Expr.convert(if(n < 0, do: reciprocal(power), else: power), x.type)
  end

  def by_constant(_x, _n), do: nil

  @doc "The same for exponents that count through small numbers, as for a polynomial's terms."
  @spec by_counter(Expr.t(), Expr.t()) :: Expr.t() | nil
  def by_counter(%{type: {:f, 32}} = x, exponents) do
    with {n, bits} <- counter(exponents) do
      squares = Stream.iterate(Expr.convert(x, {:f, 64}), &whole(&1, 2))

      Enum.zip_with(squares, 0..(bits - 1), &factor(&1, n, 2 ** &2))
      |> Enum.reduce(&Expr.map(:multiply, [&1, &2]))
      |> Expr.convert(x.type)
    end
  end

  def by_counter(_x, _exponents), do: nil

  defp counter(%{op: :view, args: [x]} = view) do
    with {n, bits} <- counter(x), do: {Expr.view(n, view.shape, view.attrs), bits}
  end

  defp counter(%{op: :map, attrs: %{function: :convert}, args: [n]}) do
    with %{} = form <- Positions.affine(n),
         bits when bits != nil <-
           Enum.find(1..4, &Positions.within?(form, n.shape, 0..(2 ** &1 - 1))),
         do: {Expr.convert(n, {:s, 32}), bits}
  end

  defp counter(_exponents), do: nil

  defp factor(square, n, bit) do
    masked = Expr.map(:bitwise_and, [n, Expr.scalar(bit, n.type)])
    absent? = Expr.map(:equal, [masked, Expr.scalar(0, n.type)])
    Expr.map(:select, [absent?, Expr.scalar(1, square.type), square])
  end

  defp whole(x, 1), do: x
  defp whole(x, n) when rem(n, 2) == 1, do: Expr.map(:multiply, [whole(x, n - 1), x])

  defp whole(x, n) do
    half = whole(x, div(n, 2))
    Expr.map(:multiply, [half, half])
  end

  defp reciprocal(x), do: Expr.map(:divide, [Expr.scalar(1, x.type), x])
end
