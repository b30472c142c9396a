defmodule NxShard.MLIR.Import.Ops.LinAlg do
  @moduledoc false
  # Factorisations and solvers. For the CPU, JAX writes most of these as calls to LAPACK, whose
  # options are letters. A failure shows as NaN, so `info` is always 0. The operands that LAPACK
  # destroys are results too, which JAX never reads, and they come back unchanged.

  alias NxShard.IR.Build.{Elementwise, Householder, Indexing, LinAlg, Lookups, Loops, Sequences}
  alias NxShard.IR.Expr
  alias NxShard.MLIR.Import.Ops
  alias NxShard.MLIR.{Op, Types}

  @index {:s, 32}

  # The side of the largest square that LAPACK can count.
  @longest_side 46_340

  # By a routine's first letter: the type of its matrices, and the real and complex forms of that.
  @precisions %{
    "s" => %{"T" => "f32", "R" => "f32", "C" => "c64"},
    "d" => %{"T" => "f64", "R" => "f64", "C" => "c128"},
    "c" => %{"T" => "c64", "R" => "f32", "C" => "c64"},
    "z" => %{"T" => "c128", "R" => "f64", "C" => "c128"}
  }

  @svd "T[*b m n] -> T[*b m n], R[*b k], T[*b m _], T[*b _ n], i32[*b]"
  @tridiagonal "T[*b n], T[*b n], T[*b n], T[*b n k]"

  @routines [
    {"sdcz", "potrf", "T[*b n n] -> T[*b n n], i32[*b]"},
    {"sdcz", "trsm", "T[*b k k], T[*b m n] -> T[*b m n]"},
    {"sdcz", "getrf", "T[*b m n] -> T[*b m n], i32[*b k], i32[*b]"},
    {"sdcz", "geqrf", "T[*b m n] -> T[*b m n], T[*b k]"},
    {"sd", "orgqr", "T[*b m n], T[*b k] -> T[*b m n]"},
    {"cz", "ungqr", "T[*b m n], T[*b k] -> T[*b m n]"},
    {"sd", "syevd", "T[*b n n] -> T[*b n n], R[*b n], i32[*b]"},
    {"cz", "heevd", "T[*b n n] -> T[*b n n], R[*b n], i32[*b]"},
    {"sdcz", "gesdd", @svd},
    {"sdcz", "gesvd", @svd},
    {"sd", "geev", "T[*b n n] -> T[*b n], T[*b n], C[*b n n], C[*b n n], i32[*b]"},
    {"cz", "geev", "T[*b n n] -> T[*b n], T[*b n n], T[*b n n], i32[*b]"},
    {"sdcz", "geqp3", "T[*b m n], i32[*b n] -> T[*b m n], i32[*b n], T[*b k]"},
    {"sdcz", "gtsv", "#{@tridiagonal} -> #{@tridiagonal}, i32[*b]"}
  ]

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    for {letters, routine, text} <- @routines,
        letter <- String.graphemes(letters),
        into: %{
          "stablehlo.cholesky" => "inexact[*b n n] -> inexact[*b n n]",
          "stablehlo.triangular_solve" => "inexact[*b k k], inexact[*b m n] -> inexact[*b m n]"
        },
        do:
          {"@lapack_#{letter}#{routine}_ffi",
           String.replace(text, ~w(T R C), &@precisions[letter][&1])}
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t() | [Expr.t()]
  def lower("cholesky", op, [a], []),
    do: Expr.convert(cholesky(a, Op.boolean!(op, "lower")), a.type)

  def lower("triangular_solve", op, [a, b], []) do
    transform =
      Op.choice!(op, "transpose_a", %{"NO_TRANSPOSE" => ?N, "TRANSPOSE" => ?T, "ADJOINT" => ?C})

    [left?, lower?, unit?] =
      for key <- ~w(left_side lower unit_diagonal), do: Op.boolean!(op, key)

    Expr.convert(solve(op, a, b, {left?, lower?, unit?, transform}), a.type)
  end

  def lower(<<"@lapack_", _letter, routine::binary>>, op, args, []) do
    key = if op.attrs["mhlo.backend_config"], do: "mhlo.backend_config", else: "backend_config"

    routine = String.trim_trailing(routine, "_ffi")

    if Enum.any?(args, &(&1.op == :empty)),
      do: of_empty_matrices(routine, op, args),
      else: lapack(routine, Op.fields!(op, key), args)
  end

  defp of_empty_matrices("gtsv", _op, args), do: args ++ [info(List.last(args))]

  defp of_empty_matrices(_routine, op, [a | _]) do
    factors = Enum.drop(op.outputs, -1)

    Op.check!(
      op,
      a.op == :empty and Enum.all?(factors, &Types.empty?/1),
      "an empty matrix must give empty results"
    )

    Enum.map(factors, &Ops.empty/1) ++ [info(a)]
  end

  defp lapack("potrf", op, [a]), do: [cholesky(a, letter!(op, "uplo", ~c"LU") == ?L), info(a)]

  defp lapack("trsm", op, [a, b]) do
    [side, uplo, diag, transform] =
      for {key, letters} <- [side: ~c"LR", uplo: ~c"LU", diag: ~c"UN", trans_x: ~c"NTC"],
          do: letter!(op, Atom.to_string(key), letters)

    solve(op, a, b, {side == ?L, uplo == ?L, diag == ?U, transform})
  end

  # Zeros make the matrix square, and are never chosen as pivots.
  defp lapack("getrf", op, [a]) do
    {{rows, columns}, batch} = {LinAlg.core(a), Expr.rank(a) - 2}
    n = max(rows, columns)

    Op.check!(
      op,
      n <= @longest_side,
      "a matrix has a side of #{n}, and the limit is #{@longest_side}"
    )

    shape = a.shape |> put_elem(batch, n) |> put_elem(batch + 1, n)
    square = Indexing.embed(a, Expr.scalar(0, a.type), shape, %{})

    [order, l, u] =
      Expr.routine(:lu, [], [square], batch, [{@index, {n}}, {a.type, {n, n}}, {a.type, {n, n}}])

    packed = Elementwise.select(LinAlg.compare_indices(:greater, square), l, u, a.type)

    [
      Expr.slice_axes(packed, %{batch => {0, rows, 1}, (batch + 1) => {0, columns, 1}}),
      Sequences.take(pivots(order), batch, min(rows, columns)),
      info(a)
    ]
  end

  defp lapack(routine, op, [a]) when routine in ["syevd", "heevd"] do
    lower = if letter!(op, "uplo", ~c"LU") == ?L, do: a, else: LinAlg.adjoint(a)
    [values, vectors] = LinAlg.eigh(lower, a.type)
    {last, axes} = {Expr.rank(a) - 1, Expr.axes(a)}
    [rising, order] = Sequences.sort(values, last - 1, :asc, elem(a.shape, last))
    columns = Expr.broadcast(order, a.shape, List.delete(axes, last - 1))
    [Lookups.take_along(vectors, columns, last), rising, info(a)]
  end

  defp lapack(routine, op, [a]) when routine in ["gesdd", "gesvd"] do
    [_a, _s, {_, u_shape}, {_, vt_shape}, _info] = op.outputs
    mode = letter!(op, "mode", ~c"ASN")
    {m, n} = LinAlg.core(a)
    inner = if mode == ?A, do: {m, n}, else: {min(m, n), min(m, n)}

    Op.fit!(
      op,
      mode == ?N or {elem(u_shape, Expr.rank(a) - 1), elem(vt_shape, Expr.rank(a) - 2)} == inner
    )

    [u, s, vt] = LinAlg.svd(a, mode == ?A, a.type)
    unused = &Expr.full(0, a.type, &1)

    if mode == ?N,
      do: [a, s, unused.(u_shape), unused.(vt_shape), info(a)],
      else: [a, s, u, vt, info(a)]
  end

  defp lapack("geev", op, [a]) do
    [left?, right?] = for side <- ~w(left right), do: letter!(op, "compute_#{side}", ~c"VN") == ?V
    [values, left, right] = LinAlg.eig(a, left?, right?, a.type)

    if values.type == a.type,
      do: [values, left, right, info(a)],
      else: [Elementwise.real(values), Elementwise.imag(values), left, right, info(a)]
  end

  defp lapack("gtsv", _op, args) do
    {diagonals, [b]} = Enum.split(args, 3)
    diagonals ++ [LinAlg.tridiagonal_solve(diagonals, b, b.type), info(b)]
  end

  defp lapack("geqp3", _op, [a, first]), do: LinAlg.pivoted_qr(a, first)
  defp lapack("geqrf", _op, [a]), do: Householder.factor(a)

  defp lapack(routine, op, [a, scales]) when routine in ["orgqr", "ungqr"] do
    {{m, n}, count} = {LinAlg.core(a), elem(scales.shape, Expr.rank(scales) - 1)}

    Op.check!(
      op,
      count <= n and n <= m,
      "it has more reflectors than columns, or columns than rows"
    )

    Householder.product(a, scales)
  end

  defp cholesky(a, true), do: LinAlg.cholesky(a, a.type, :definite)
  defp cholesky(a, false), do: a |> LinAlg.adjoint() |> cholesky(true) |> LinAlg.adjoint()

  defp solve(op, a, b, {left?, lower?, unit?, transform}) do
    {{n, n}, {rows, columns}} = {LinAlg.core(a), LinAlg.core(b)}
    Op.check!(op, n == if(left?, do: rows, else: columns), "its matrices do not fit on that side")
    a = if unit?, do: Elementwise.select(LinAlg.compare_indices(:equal, a), 1, a, a.type), else: a
    a = if transform == ?C, do: LinAlg.conjugate(a), else: a

    form = %{
      left_side: left?,
      lower: lower?,
      transform_a: if(transform == ?N, do: :none, else: :transpose)
    }

    LinAlg.triangular_solve(a, b, form, a.type)
  end

  # The row that each step exchanges with its own, counting from 1, for the rows to end in `order`.
  defp pivots(order) do
    {axis, f} = {Expr.rank(order) - 1, &Elementwise.compute(&1, &2, @index)}
    place = Expr.iota(order.shape, [axis])

    only =
      &Expr.broadcast(
        Expr.reduce(:sum, Elementwise.select(&1, &2, 0, @index), [axis]),
        order.shape,
        Enum.drop(Expr.axes(order), -1)
      )

    # `places` says where the row that belongs at each place is now.
    step = fn i, [places] ->
      pivot = only.(f.(:equal, [place, i]), places)

      displaced? =
        Elementwise.select(f.(:greater, [place, i]), f.(:equal, [places, i]), 0, {:u, 8})

      [Elementwise.select(displaced?, pivot, places, @index)]
    end

    [places] = Loops.repeat(elem(order.shape, axis), @index, [order], step)
    f.(:add, [places, 1])
  end

  defp info(a),
    do: Expr.full(0, @index, a.shape |> Tuple.to_list() |> Enum.drop(-2) |> List.to_tuple())

  defp letter!(op, key, letters),
    do: Op.fetch!(op, key, nil, "the code of a letter among #{letters}", &(&1 in letters))
end
