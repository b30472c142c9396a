defmodule NxShard.IR.Ops.Reshape do
  @moduledoc false
  # Gives the same elements another shape. Its factors are what the two shapes have in common.

  use NxShard.IR.OpDef

  alias NxShard.IR.Rule

  @impl true
  def rule(_op, [from], [to]) do
    factors =
      from |> long_dimensions() |> shared_factors(long_dimensions(to)) |> Enum.with_index()

    of = fn side, dim -> for {shared, factor} <- factors, shared[side] == dim, do: factor end

    %Rule{
      operands: [Enum.map(Rule.dims(from), &of.(:from, &1))],
      results: [Enum.map(Rule.dims(to), &of.(:to, &1))],
      sizes: Map.new(factors, fn {shared, factor} -> {factor, shared.size} end),
      exact:
        for(
          {%{size: size} = shared, factor} <- factors,
          size != elem(from, shared.from) or size != elem(to, shared.to),
          do: factor
        )
    }
  end

  @impl true
  def linear(_op, [partial]), do: partial

  defp long_dimensions(shape) do
    for dim <- Rule.dims(shape), elem(shape, dim) > 1, do: {dim, elem(shape, dim)}
  end

  # Peels off what the two outermost dimensions have in common. {6, 4} and {4, 6} share a factor of
  # 2 and then nothing, until the shapes line up again.
  defp shared_factors([], []), do: []

  defp shared_factors([{from, a} | from_rest], [{to, b} | to_rest]) do
    size = Integer.gcd(a, b)
    rest = fn dim, left, rest -> if left == 1, do: rest, else: [{dim, left} | rest] end

    minor =
      if size in [a, b],
        do:
          shared_factors(rest.(from, div(a, size), from_rest), rest.(to, div(b, size), to_rest)),
        else: realign(a, from_rest, b, to_rest)

    if size > 1, do: [%{from: from, to: to, size: size} | minor], else: minor
  end

  defp realign(same, from, same, to), do: shared_factors(from, to)
  defp realign(a, [{_dim, size} | from], b, to) when a < b, do: realign(a * size, from, b, to)
  defp realign(a, from, b, [{_dim, size} | to]), do: realign(a, from, b * size, to)
end
