defmodule NxShard.IR.Build.LinAlg do
  @moduledoc false
  # Factorisations and solvers on the last two dimensions, as routines of the runtime. Operands are
  # converted to the wide form of `type`, a float or complex type, and results are left in it.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Type}

  @type triangle :: %{
          left_side: boolean(),
          lower: boolean(),
          transform_a: :none | :transpose | :conjugate
        }

  @doc "A matrix gives NaN unless it is as positive as `least` asks. Nx admits a semidefinite one."
  @spec cholesky(Expr.t(), Type.t(), :semidefinite | :definite) :: Expr.t()
  def cholesky(a, type, least \\ :semidefinite),
    do: hd(run(:cholesky, flags([least == :semidefinite]), [a], type, [core(a)]))

  @spec determinant(Expr.t(), Type.t()) :: Expr.t()
  def determinant(a, type), do: hd(run(:determinant, [], [a], type, [{}]))

  @doc "Returns P, L and U, whose product is `a`. P is u8."
  @spec lu(Expr.t(), Type.t()) :: [Expr.t()]
  def lu(a, type) do
    {n, n} = core(a)
    row_axis = Expr.rank(a) - 2
    [order, l, u] = run(:lu, [], [a], type, [{{:s, 32}, {n}}, {n, n}, {n, n}])
    sources = Expr.broadcast(order, a.shape, List.delete(Expr.axes(a), row_axis))
    [Elementwise.compute(:equal, [Expr.iota(a.shape, [row_axis]), sources], {:s, 32}), l, u]
  end

  @spec qr(Expr.t(), :reduced | :complete, Type.t()) :: [Expr.t()]
  def qr(a, mode, type) do
    {m, n} = core(a)
    inner = if mode == :complete, do: m, else: min(m, n)
    run(:qr, [], [a], type, [{m, inner}, {inner, n}])
  end

  @doc "Returns the eigenvalues, which are real, and the eigenvectors."
  @spec eigh(Expr.t(), Type.t()) :: [Expr.t()]
  def eigh(a, type) do
    {n, n} = core(a)
    run(:eigh, [], [a], type, [{real(Type.wide(type)), {n}}, {n, n}])
  end

  @doc "Returns the eigenvalues, and the left and right eigenvectors. Those not wanted are zeros."
  @spec eig(Expr.t(), boolean(), boolean(), Type.t()) :: [Expr.t()]
  def eig(a, left?, right?, type) do
    {{n, n}, {:f, bits}} = {core(a), real(Type.wide(type))}
    results = for shape <- [{n}, {n, n}, {n, n}], do: {{:c, 2 * bits}, shape}
    run(:eig, flags([left?, right?]), [a], type, results)
  end

  @doc """
  Returns the packed form of `NxShard.IR.Build.Householder`, with the order of the columns, counting from 1,
  before the scales. The columns for which the s32 `first` is not 0 lead. `a` has a wide type.
  """
  @spec pivoted_qr(Expr.t(), Expr.t()) :: [Expr.t()]
  def pivoted_qr(%{type: type} = a, first) do
    {m, n} = core(a)
    results = [{type, {m, n}}, {{:s, 32}, {n}}, {type, {min(m, n)}}]
    Expr.routine(:pivoted_qr, [], [a, first], Expr.rank(a) - 2, results)
  end

  @doc "Returns U, the singular values, which are real, and the adjoint of V."
  @spec svd(Expr.t(), boolean(), Type.t()) :: [Expr.t()]
  def svd(a, full?, type) do
    case core(a) do
      {m, n} when m < n ->
        wide_svd(a, full?, type)

      # LAPACK is faster with its long side contiguous.
      _tall_or_square ->
        [v, s, ut] = wide_svd(transpose(a), full?, type)
        [transpose(ut), s, transpose(v)]
    end
  end

  defp wide_svd(a, full?, type) do
    {m, n} = core(a)

    run(:svd, [], [a], type, [
      {m, m},
      {real(Type.wide(type)), {m}},
      {if(full?, do: n, else: m), n}
    ])
  end

  @doc "`b` holds a matrix for each of `a`'s, or a vector."
  @spec solve(Expr.t(), Expr.t(), Type.t()) :: Expr.t()
  def solve(a, b, type), do: system(:solve, [], a, b, true, type)

  @spec triangular_solve(Expr.t(), Expr.t(), triangle(), Type.t()) :: Expr.t()
  def triangular_solve(%{type: {:c, _}} = a, b, %{transform_a: :conjugate} = form, type) do
    triangular_solve(Expr.map(:conjugate, [a]), b, %{form | transform_a: :none}, type)
  end

  def triangular_solve(a, b, form, type) do
    options = flags([form.left_side, form.lower, form.transform_a == :transpose])
    system(:triangular_solve, options, a, b, form.left_side, type)
  end

  @doc "The three `diagonals`, from the lowest, each have an element for every row of `b`."
  @spec tridiagonal_solve([Expr.t()], Expr.t(), Type.t()) :: Expr.t()
  def tridiagonal_solve(diagonals, b, type),
    do: hd(run(:tridiagonal_solve, [], diagonals ++ [b], type, [core(b)]))

  defp system(routine, options, a, b, left?, type) do
    rank = Expr.rank(b)
    unit_axis = if left?, do: rank, else: rank - 1

    matrix =
      if rank < Expr.rank(a), do: Expr.reshape(b, Tuple.insert_at(b.shape, unit_axis, 1)), else: b

    [x] = run(routine, options, [a, matrix], type, [core(matrix)])
    Expr.reshape(x, b.shape)
  end

  # A result is a shape, with its type if that is not the operands'.
  defp run(routine, options, operands, type, results) do
    wide = Type.wide(type)

    results =
      Enum.map(results, fn
        {{_family, _bits}, _shape} = typed -> typed
        shape -> {wide, shape}
      end)

    operands = Enum.map(operands, &Expr.convert(&1, wide))
    Expr.routine(routine, options, operands, Expr.rank(List.last(operands)) - 2, results)
  end

  @doc "The shape of one matrix."
  @spec core(Expr.t()) :: {pos_integer(), pos_integer()}
  def core(x), do: {elem(x.shape, Expr.rank(x) - 2), elem(x.shape, Expr.rank(x) - 1)}

  @doc "Compares each element's row with its column."
  @spec compare_indices(atom(), Expr.t()) :: Expr.t()
  def compare_indices(comparison, x),
    do:
      Expr.map(
        comparison,
        for(axis <- Enum.take(Expr.axes(x), -2), do: Expr.iota(x.shape, [axis]))
      )

  @spec adjoint(Expr.t()) :: Expr.t()
  def adjoint(x), do: x |> transpose() |> conjugate()

  @spec conjugate(Expr.t()) :: Expr.t()
  def conjugate(%{type: {:c, _}} = x), do: Expr.map(:conjugate, [x])
  def conjugate(x), do: x

  defp transpose(x) do
    {batch, [rows, columns]} = Enum.split(Expr.axes(x), -2)
    Expr.transpose(x, batch ++ [columns, rows])
  end

  defp flags(booleans), do: Enum.map(booleans, &if(&1, do: 1, else: 0))

  defp real({:c, bits}), do: {:f, div(bits, 2)}
  defp real(type), do: type
end
