defmodule NxShard.Passes.Sharding.SplitKeys do
  @moduledoc false
  # Fused attention needs all the keys of a query, which is free where memory is shared. Keys that
  # are split among nodes should stay there, so this goes back to plain ops, whose sums then travel.

  alias Nx.Defn.Mesh
  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Graph, Op}
  alias NxShard.Sharding.NodeBox

  @f32 {:f, 32}

  @doc "Returns a function from the op's operands to its results, or nil to leave it be."
  @spec expansion(Op.t(), Graph.pspecs(), Mesh.t()) :: ([Expr.t()] -> [Expr.t()]) | nil
  def expansion(%Op{args: [queries, keys | _others]} = op, pspecs, mesh) do
    # Along an axis that also splits the queries, the keys must travel in any case.
    axes = Enum.at(pspecs[keys], -2) -- Enum.concat(pspecs[queries])
    if Enum.any?(axes, &(&1 in NodeBox.crossing_axes(mesh))), do: &[unfused(&1, op.attrs.masked)]
  end

  defp unfused([_q, k | _others] = operands, masked) do
    key = Expr.rank(k) - 2
    rows = Enum.to_list(0..(key - 1)//1)
    sizes = for dim <- rows, do: operands |> Enum.map(&elem(&1.shape, dim)) |> Enum.max()
    [q, k, v, scale, start, stop, fill, mask, bias] = Enum.map(operands, &spread(&1, sizes))
    [q, k, v] = Enum.map([q, k, v], &Expr.convert(&1, @f32))
    shape = Tuple.delete_at(k.shape, key + 1)
    each = &Expr.broadcast(&1, shape, Expr.axes(&1))

    scores = Expr.dot(q, rows ++ [key + 1], k, rows ++ [key, key + 1], shape)
    terms = [score: Expr.map(:multiply, [scores, each.(scale)]), bias: each.(bias)]
    add = fn terms -> Enum.reduce(terms, &Expr.map(:add, [&1, &2])) end
    hidden = add.([each.(fill) | Keyword.values(Keyword.take(terms, masked))])
    position = Expr.iota(shape, [key])

    tests =
      for {function, bound} <- [greater_equal: start, less: stop],
          do: Elementwise.compute(function, [position, each.(bound)], position.type)

    scores =
      Enum.reduce(
        [each.(mask) | tests],
        add.(Keyword.values(terms)),
        &Expr.map(:select, [&1, &2, hidden])
      )

    powers =
      Expr.map(:exp, [Expr.map(:subtract, [scores, each.(Expr.reduce(:max, scores, [key]))])])

    result = Tuple.delete_at(v.shape, key)
    sums = Expr.dot(powers, rows ++ [key + 1], v, rows ++ [key + 1, key], result)
    Expr.map(:divide, [sums, Expr.broadcast(Expr.reduce(:sum, powers, [key]), result, rows)])
  end

  defp spread(x, sizes),
    do:
      Expr.broadcast(x, List.to_tuple(sizes ++ Enum.drop(Tuple.to_list(x.shape), length(sizes))))
end
