defmodule NxShard.IR.Build.Householder do
  @moduledoc false
  # QR in LAPACK's packed form, where each reflector `I - scale v v^H` lies below the diagonal in its
  # column, with a 1 implied on it. Both functions loop over the columns of the last two dimensions.

  alias NxShard.IR.Build.{Elementwise, Indexing, LinAlg, Loops, Reductions}
  alias NxShard.IR.Expr

  @index {:s, 32}

  @doc "Returns R with the reflectors below it, and their scales."
  @spec factor(Expr.t()) :: [Expr.t()]
  def factor(%{type: type} = a) do
    {m, n} = LinAlg.core(a)
    {rows, f} = {Expr.rank(a) - 2, &Elementwise.compute(&1, &2, type)}
    scales = Expr.full(0, type, a.shape |> put_elem(rows, 1) |> put_elem(rows + 1, min(m, n)))

    [packed, scales] =
      Loops.repeat(min(m, n), @index, [a, scales], fn k, [a, scales] ->
        x = column(a, k)
        below = where(:greater, rows, k, x, 0)
        top = column_sum(where(:equal, rows, k, x, 0))
        rest = column_sum(f.(:multiply, [below, LinAlg.conjugate(below)]))

        norm =
          Elementwise.real(
            f.(:sqrt, [f.(:add, [rest, f.(:multiply, [top, LinAlg.conjugate(top)])])])
          )

        negative? = Elementwise.compute(:less, [Elementwise.real(top), 0], norm.type)
        beta = Elementwise.select(negative?, norm, f.(:negate, [norm]), type)

        # A column that has nothing to clear is left as it is.
        reflects? = Elementwise.truth(f.(:add, [rest, f.(:abs, [Elementwise.imag(top)])]))

        scale =
          Elementwise.select(reflects?, f.(:divide, [f.(:subtract, [beta, top]), beta]), 0, type)

        tail =
          Elementwise.select(reflects?, f.(:divide, [below, f.(:subtract, [top, beta])]), 0, type)

        reflected = reflect(a, where(:equal, rows, k, 1, tail), LinAlg.conjugate(scale))
        done = where(:greater, rows, k, tail, column(reflected, k))

        [
          where(:greater, rows + 1, k, reflected, where(:equal, rows + 1, k, done, a)),
          where(:equal, rows + 1, k, scale, scales)
        ]
      end)

    [packed, Expr.reshape(scales, Tuple.delete_at(scales.shape, rows))]
  end

  @doc "The first columns of the reflectors' product, as many as `packed` has."
  @spec product(Expr.t(), Expr.t()) :: Expr.t()
  def product(packed, scales) do
    rows = Expr.rank(packed) - 2
    count = elem(scales.shape, rows)
    scales = Expr.reshape(scales, Tuple.insert_at(scales.shape, rows, 1))
    identity = Expr.convert(LinAlg.compare_indices(:equal, packed), packed.type)

    [q] =
      Loops.repeat(count, @index, [identity], fn i, [q] ->
        k = Elementwise.compute(:subtract, [count - 1, i], @index)
        v = where(:equal, rows, k, 1, where(:greater, rows, k, column(packed, k), 0))
        [reflect(q, v, column(scales, k))]
      end)

    q
  end

  defp reflect(a, v, scale) do
    f = &Elementwise.compute(&1, &2, a.type)
    along = column_sum(f.(:multiply, [LinAlg.conjugate(v), a]))
    f.(:subtract, [a, f.(:multiply, [f.(:multiply, [scale, v]), along])])
  end

  defp column(a, k) do
    last = Expr.rank(a) - 1
    Indexing.slice(a, List.duplicate(0, last) ++ [k], Tuple.to_list(put_elem(a.shape, last, 1)))
  end

  defp column_sum(x) do
    rows = Expr.rank(x) - 2
    Expr.reshape(Reductions.reduce(:sum, x, [rows], x.type), put_elem(x.shape, rows, 1))
  end

  # Chooses by how the index along `axis` compares with `k`.
  defp where(comparison, axis, k, yes, no) do
    [yes, no] = Elementwise.align([yes, no], Enum.find([yes, no], &is_struct/1).type)
    chosen = Elementwise.compute(comparison, [Expr.iota(yes.shape, [axis]), k], @index)
    Elementwise.select(chosen, yes, no, yes.type)
  end
end
