defmodule NxShard.IR.Ops.Reshape do
  @moduledoc false
  # Gives the same elements another shape. Its factors are what the two shapes have in common.
  # `uneven` has the pairs of dimensions whose outermost factor may be split in any way.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Expr, Graph, OpDef, Rule}
  alias NxShard.Sharding.Region

  @impl true
  def rule(%{attrs: %{uneven: pairs}} = op, operands, results) do
    %{operands: [from], results: [to]} = rule = rule(%{op | attrs: %{}}, operands, results)
    outer = for {dim, _to} <- pairs, do: hd(Enum.at(from, dim))
    inner = Enum.flat_map(pairs, fn {a, b} -> tl(Enum.at(from, a)) ++ tl(Enum.at(to, b)) end)
    [from, to] = without([from, to], inner)
    %{rule | operands: [from], results: [to], exact: rule.exact -- outer}
  end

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
  def linear(op, [partial]), do: if(!op.attrs[:uneven], do: partial)

  @impl true
  def moving(op, _graph), do: op.attrs[:uneven] && Enum.map(op.attrs.uneven, &elem(&1, 1))

  @impl true
  def reads(op, box, %{graph: graph, held: [held]}) do
    [
      for {from, to, {a, b}} <- units(op, graph), reduce: held do
        held -> List.replace_at(held, from, scale(Enum.at(box, to), b, a))
      end
    ]
  end

  @impl true
  def localize(%{attrs: %{uneven: _}} = op, [{x, held}], [box], graph) do
    whole_units =
      for {from, to, {a, b}} <- units(op, graph), reduce: box do
        box -> List.replace_at(box, to, scale(Enum.at(held, from), a, b))
      end

    [OpDef.cut(Expr.reshape(x, Region.shape(whole_units)), whole_units, box)]
  end

  def localize(op, operands, regions, graph), do: OpDef.shrink(op, operands, regions, graph)

  # The factors inside one that goes must go too.
  defp without(tensors, []), do: tensors

  defp without(tensors, factors) do
    [from, to] =
      kept =
      for tensor <- tensors,
          do: Enum.map(tensor, &Enum.take_while(&1, fn factor -> factor not in factors end))

    [from, to] = [Enum.concat(from), Enum.concat(to)]
    without(kept, (from -- to) ++ (to -- from))
  end

  # For each uneven pair, how much of either dimension one index of their factor covers.
  defp units(%{args: [x], results: [y]} = op, graph) do
    for {from, to} <- op.attrs[:uneven] || [] do
      {a, b} = {elem(Graph.shape(graph, x), from), elem(Graph.shape(graph, y), to)}
      {from, to, {div(a, Integer.gcd(a, b)), div(b, Integer.gcd(a, b))}}
    end
  end

  defp scale([{first, last}], unit, other),
    do: [{div(first, unit) * other, div(last + unit - 1, unit) * other}]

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
