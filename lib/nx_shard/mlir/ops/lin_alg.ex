defmodule NxShard.MLIR.Ops.LinAlg do
  @moduledoc false
  # Fourier transforms, factorisations and triangular solves. For the CPU, JAX writes most of these
  # as calls to LAPACK, whose options are letters. A failure shows as NaN, so `info` is always 0.

  alias NxShard.IR.{Elementwise, Expr, Fourier, Householder, Indexing, LinAlg, Sequences}
  alias NxShard.MLIR.Op

  @routines for(type <- ~w(s d c z), routine <- ~w(potrf trsm getrf geqrf), do: type <> routine) ++
              ~w(ssyevd dsyevd cheevd zheevd sgesdd dgesdd sorgqr dorgqr cungqr zungqr)

  @index {:s, 32}

  @spec names() :: [String.t()]
  def names do
    ~w(stablehlo.fft stablehlo.cholesky stablehlo.triangular_solve) ++
      Enum.map(@routines, &"@lapack_#{&1}_ffi")
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t() | [Expr.t()]
  def lower("fft", %{outputs: [{{_, _} = type, _shape}]} = op, [x], []) do
    lengths = Op.integers!(op, "fft_length")
    Op.fit!(op, length(lengths) in 1..Expr.rank(x)//1 and Enum.min(lengths) > 0)

    kind =
      Op.choice!(op, "fft_type", %{
        "FFT" => :fft,
        "IFFT" => :ifft,
        "RFFT" => :rfft,
        "IRFFT" => :irfft
      })

    fft(kind, x, Enum.zip(Enum.take(Expr.axes(x), -length(lengths)), lengths), type)
  end

  def lower(name, op, [a | _] = args, []) when name != "fft" do
    Op.fit!(op, Expr.rank(a) >= 2 and Enum.all?(args, &(&1.type == a.type)))
    Op.fit!(op, elem(a.type, 0) not in [:s, :u])

    case name do
      <<"@lapack_", _type, routine::binary>> ->
        key =
          if op.attrs["mhlo.backend_config"], do: "mhlo.backend_config", else: "backend_config"

        lapack(String.trim_trailing(routine, "_ffi"), Op.fields!(op, key), args)

      _stablehlo ->
        Expr.convert(stablehlo(name, op, args), a.type)
    end
  end

  def lower(_name, op, _args, _combiners), do: Op.misfit!(op)

  defp fft(:rfft, x, axes, type) do
    {others, [{axis, length}]} = Enum.split(axes, -1)

    fft(
      :fft,
      Sequences.take(fft(:fft, x, [{axis, length}], type), axis, div(length, 2) + 1),
      others,
      type
    )
  end

  # The missing half mirrors the given one, so the result is the real part of twice that.
  defp fft(:irfft, x, axes, type) do
    {others, [{axis, length}]} = Enum.split(axes, -1)
    twice = Elementwise.compute(:multiply, [Expr.iota(x.shape, [axis]), 2], @index)

    weights =
      Elementwise.select(Elementwise.compute(:remainder, [twice, length], @index), 2, 1, type)

    weighted = Elementwise.compute(:multiply, [fft(:ifft, x, others, x.type), weights], x.type)
    Elementwise.real(fft(:ifft, weighted, [{axis, length}], x.type))
  end

  defp fft(direction, x, axes, type),
    do:
      Enum.reduce(axes, x, fn {axis, length}, x ->
        Fourier.transform(direction, x, axis, length, 0, type)
      end)

  defp stablehlo("cholesky", op, [a]), do: cholesky(square!(op, a), op.attrs["lower"] == true)

  defp stablehlo("triangular_solve", op, [a, b]) do
    transform =
      Op.choice!(op, "transpose_a", %{"NO_TRANSPOSE" => ?N, "TRANSPOSE" => ?T, "ADJOINT" => ?C})

    [left?, lower?, unit?] =
      for key <- ~w(left_side lower unit_diagonal), do: op.attrs[key] == true

    solve(op, a, b, {left?, lower?, unit?, transform})
  end

  defp lapack("potrf", op, [a]), do: [cholesky(square!(op, a), op.attrs["uplo"] == ?L), info(a)]

  defp lapack("trsm", %{attrs: attrs} = op, [a, b]),
    do:
      solve(
        op,
        a,
        b,
        {attrs["side"] == ?L, attrs["uplo"] == ?L, attrs["diag"] == ?U, attrs["trans_x"]}
      )

  # Zeros make the matrix square, and are never chosen as pivots.
  defp lapack("getrf", _op, [a]) do
    {{rows, columns}, batch} = {LinAlg.core(a), Expr.rank(a) - 2}
    n = max(rows, columns)

    square =
      Indexing.embed(
        a,
        Expr.scalar(0, a.type),
        a.shape |> put_elem(batch, n) |> put_elem(batch + 1, n),
        %{}
      )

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
    [values, vectors] =
      LinAlg.eigh(
        if(op.attrs["uplo"] == ?L, do: square!(op, a), else: LinAlg.adjoint(square!(op, a))),
        a.type
      )

    {last, axes} = {Expr.rank(a) - 1, Expr.axes(a)}
    [rising, order] = Sequences.sort(values, last - 1, :asc, elem(a.shape, last))
    columns = Expr.broadcast(order, a.shape, List.delete(axes, last - 1))
    [Indexing.take_along(vectors, columns, last), rising, info(a)]
  end

  defp lapack("gesdd", %{outputs: [_, _, {_, u_shape}, {_, vt_shape}, _]} = op, [a]) do
    [u, s, vt] = LinAlg.svd(a, op.attrs["mode"] == ?A, a.type)
    unused = &Expr.broadcast(Expr.scalar(0, a.type), &1)

    if op.attrs["mode"] == ?N,
      do: [a, s, unused.(u_shape), unused.(vt_shape), info(a)],
      else: [a, s, u, vt, info(a)]
  end

  defp lapack("geqrf", _op, [a]), do: Householder.factor(a)

  defp lapack(routine, _op, [a, scales]) when routine in ["orgqr", "ungqr"],
    do: Householder.product(a, scales)

  defp cholesky(a, true), do: LinAlg.cholesky(a, a.type, :definite)
  defp cholesky(a, false), do: a |> LinAlg.adjoint() |> cholesky(true) |> LinAlg.adjoint()

  defp solve(op, a, b, {left?, lower?, unit?, transform}) do
    Op.fit!(op, Expr.rank(b) == Expr.rank(square!(op, a)))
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
    step = fn [i, places] ->
      pivot = only.(f.(:equal, [place, i]), places)

      displaced? =
        Elementwise.select(f.(:greater, [place, i]), f.(:equal, [places, i]), 0, {:u, 8})

      [f.(:add, [i, 1]), Elementwise.select(displaced?, pivot, places, @index)]
    end

    [_count, places] =
      Expr.while(
        [Expr.scalar(0, @index), order],
        &f.(:less, [hd(&1), elem(order.shape, axis)]),
        step
      )

    f.(:add, [places, 1])
  end

  defp info(a),
    do:
      Expr.broadcast(
        Expr.scalar(0, @index),
        a.shape |> Tuple.to_list() |> Enum.drop(-2) |> List.to_tuple()
      )

  defp square!(op, a) do
    Op.check!(op, match?({n, n}, LinAlg.core(a)), "it needs square matrices")
    a
  end
end
