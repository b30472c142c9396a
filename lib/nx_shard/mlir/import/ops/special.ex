defmodule NxShard.MLIR.Import.Ops.Special do
  @moduledoc false
  # CHLO's special functions, as series in f64. Here the operators also build nodes.

  import Kernel, except: [+: 2, -: 2, *: 2, /: 2]

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.Expr
  alias NxShard.MLIR.Op

  @f64 {:f, 64}
  @pi :math.pi()

  # The asymptotic series start this far up, where they are good to an f64.
  @shift 12

  # B2, B4 and so on.
  @bernoulli Enum.map(
               [{1, 6}, {-1, 30}, {1, 42}, {-1, 30}, {5, 66}, {-691, 2730}, {7, 6}, {-3617, 510}],
               fn {numerator, denominator} -> Kernel./(numerator, denominator) end
             )

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    for {arity, names} <- [{1, ~w(lgamma digamma bessel_i1e erf_inv)}, {2, ~w(polygamma zeta)}],
        name <- names,
        into: %{},
        do: {"chlo.#{name}", String.duplicate("float[*s] ", arity) <> "-> float[*s]"}
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t()
  def lower("erf_inv", _op, [x], []), do: Elementwise.compute(:erf_inv, [x], x.type)

  def lower(name, _op, [x | _] = args, []),
    do: name |> series(Enum.map(args, &Expr.convert(&1, @f64))) |> Expr.convert(x.type)

  defp series("lgamma", [x]) do
    reflect? = f(:less, [x, 0.5])
    direct = log_gamma(where(reflect?, 1 - x, x))
    reflected = f(:log, [@pi / f(:abs, [f(:sin, [angle(x)])])]) - direct
    exact = where(f(:equal, [(x - 1) * (x - 2), 0]), 0, where(reflect?, reflected, direct))
    where(Elementwise.infinite?(x), f(:abs, [x]), exact)
  end

  defp series("digamma", [x]) do
    reflect? = f(:less, [x, 0.5])
    y = where(reflect?, 1 - x, x)
    z = y + @shift
    tail = polynomial(Enum.with_index(@bernoulli, &(&1 / (2 * &2 + 2))), 1 / (z * z)) / (z * z)
    direct = f(:log, [z]) - 0.5 / z - tail - sum(shifts(y), &(1 / &1))
    where(reflect?, where(pole?(x), nan(), direct - @pi / f(:tan, [angle(x)])), direct)
  end

  # The Euler-Maclaurin formula.
  defp series("zeta", [s, q]) do
    z = q + @shift
    power = &f(:pow, [&1, 0 - s])

    {terms, _next} =
      @bernoulli
      |> Enum.with_index(1)
      |> Enum.map_reduce(s / (2 * z), fn {number, k}, factor ->
        {number * factor,
         factor * (s + (2 * k - 1)) * (s + 2 * k) / (z * z * ((2 * k + 1) * (2 * k + 2)))}
      end)

    total = sum(shifts(q), power) + power.(z) * (z / (s - 1) + 0.5 + sum(terms, & &1))
    at_pole = where(f(:equal, [f(:remainder, [s, 2]), 0]), total, nan())
    where(f(:less, [s, 1]), nan(), where(pole?(q), at_pole, total))
  end

  defp series("polygamma", [n, x]) do
    sign = 2 * f(:remainder, [n, 2]) - 1
    derivative = sign * f(:exp, [log_gamma(n + 1)]) * series("zeta", [n + 1, x])
    natural? = f(:equal, [n, f(:abs, [f(:floor, [n])])])
    where(f(:equal, [n, 0]), series("digamma", [x]), where(natural?, derivative, nan()))
  end

  defp series("bessel_i1e", [x]) do
    size = f(:abs, [x])
    ascending = Enum.scan(1..40, 1, &(&2 / (&1 * (&1 + 1))))
    asymptotic = Enum.scan(1..24, 1, &(&2 * ((2 * &1 - 1) ** 2 - 4) / (8 * &1)))
    near = polynomial([1 | ascending], x * x / 4) * size / 2 * f(:exp, [0 - size])
    far = polynomial([1 | asymptotic], 1 / size) / f(:sqrt, [2 * @pi * size])
    f(:sign, [x]) * where(f(:less, [size, 20]), near, far)
  end

  # Stirling's series.
  defp log_gamma(x) do
    z = x + @shift
    coefficients = Enum.with_index(@bernoulli, &(&1 / ((2 * &2 + 2) * (2 * &2 + 1))))
    stirling = (z - 0.5) * f(:log, [z]) - z + :math.log(2 * @pi) / 2
    stirling + polynomial(coefficients, 1 / (z * z)) / z - sum(shifts(x), &f(:log, [&1]))
  end

  defp shifts(x), do: Enum.map(0..(@shift - 1), &(x + &1))
  defp angle(x), do: @pi * (x - f(:round, [x]))
  defp pole?(x), do: f(:equal, [x, f(:min, [f(:floor, [x]), 0])])
  defp nan, do: Expr.constant(<<0x7FF8000000000000::native-64>>, @f64, {})

  defp polynomial(coefficients, x),
    do: coefficients |> Enum.reverse() |> Enum.reduce(&(&2 * x + &1))

  defp sum(items, fun), do: items |> Enum.map(fun) |> Enum.reduce(&(&1 + &2))

  defp where(test, yes, no), do: Elementwise.select(test, yes, no, @f64)
  defp f(function, operands), do: Elementwise.compute(function, operands, @f64)

  for {operator, function} <- [+: :add, -: :subtract, *: :multiply, /: :divide] do
    defp unquote(operator)(a, b) when is_number(a) and is_number(b),
      do: Kernel.unquote(operator)(a, b)

    defp unquote(operator)(a, b), do: f(unquote(function), [a, b])
  end
end
