defmodule NxShard.DegenerateTest do
  # Matrices that are singular, have repeated values, or are very small or large, through the
  # blocks that run natively and the functions of Nx and Scholar that rely on them.
  use NxShard.Case, async: true

  import NxShard.Slopes

  alias Nx.LinAlg

  @moduletag :openblas
  @compile {:no_warn_undefined,
            [
              Scholar.Linear.LinearRegression,
              Scholar.Linear.RidgeRegression,
              Scholar.Decomposition.PCA
            ]}

  setup do
    Nx.default_backend(NxShard.Backend)
    Nx.Defn.default_options(compiler: NxShard)
    seed(5) && :ok
  end

  defp whole(shape), do: shape |> random() |> Nx.multiply(4) |> Nx.floor()
  defp of_rank(rank, {m, n}), do: Nx.dot(whole({m, rank}), whole({rank, n}))
  defp gram(a), do: Nx.dot(a, [0], a, [0])
  defp identity(a), do: Nx.eye(Nx.axis_size(a, 1), type: a.type)

  # The tolerance grows with the size, as the error bounds of these algorithms do.
  defp matrices do
    for {type, scales, epsilon} <- [
          {:f32, [1.0e-30, 1, 1.0e30], 2 ** -23},
          {:f64, [1.0e-250, 1, 1.0e250], 2 ** -52}
        ],
        {a, rank} <- [
          {Nx.broadcast(0, {4, 4}), 0},
          {Nx.broadcast(3, {5, 5}), 1},
          {Nx.broadcast(1, {100, 100}), 1},
          {Nx.broadcast(1, {3000, 7}), 1},
          {Nx.eye(6), 6},
          {Nx.make_diagonal(Nx.tensor([2, 0, -2, 2, 0])), 3},
          {of_rank(2, {6, 6}), 2},
          {of_rank(3, {9, 5}), 3},
          {of_rank(3, {5, 9}), 3},
          {of_rank(40, {150, 150}), 40}
        ],
        scale <- scales,
        do: %{
          a: Nx.as_type(a, type),
          scale: Nx.tensor(scale, type: type),
          rank: rank,
          tolerance: 10 * Enum.max(Tuple.to_list(a.shape)) * epsilon
        }
  end

  test "svd gives orthonormal vectors, and exact zeros past the rank" do
    for %{a: a, scale: scale, rank: rank, tolerance: tolerance} <- matrices() do
      {u, s, vt} = LinAlg.svd(Nx.multiply(a, scale), full_matrices?: false)
      assert Nx.to_number(Nx.sum(Nx.greater(s, 0))) == rank

      for vectors <- [u, Nx.transpose(vt)],
          do: assert_close(gram(vectors), identity(vectors), tolerance)

      assert_close(Nx.dot(Nx.multiply(u, Nx.divide(s, scale)), vt), a, tolerance)
    end
  end

  test "pinv meets Penrose's conditions" do
    # Nx takes all below 1.0e-10 for 0, whatever the scale.
    for %{a: a, scale: scale, tolerance: tolerance} <- matrices(), Nx.to_number(scale) >= 1 do
      p = Nx.multiply(LinAlg.pinv(Nx.multiply(a, scale)), scale)
      assert_close(a |> Nx.dot(p) |> Nx.dot(a), a, tolerance)
      assert_close(p |> Nx.dot(a) |> Nx.dot(p), p, tolerance)
      assert_close(Nx.transpose(Nx.dot(p, a)), Nx.dot(p, a), tolerance)
    end
  end

  test "matrix_rank and the norms" do
    for %{a: a, scale: scale, rank: rank, tolerance: tolerance} <- matrices(),
        Nx.to_number(scale) == 1 do
      assert Nx.to_number(LinAlg.matrix_rank(a)) == rank
      {_u, s, _vt} = LinAlg.svd(a, full_matrices?: false)
      assert_close(LinAlg.norm(a, ord: :nuclear), Nx.sum(s), tolerance)
    end
  end

  test "qr, lu and eigh give their matrix back" do
    for %{a: a, scale: scale, tolerance: tolerance} <- matrices() do
      {q, r} = LinAlg.qr(Nx.multiply(a, scale))
      assert_close(gram(q), identity(q), tolerance)
      assert_close(Nx.dot(q, Nx.divide(r, scale)), a, tolerance)

      square = gram(a)
      {p, l, u} = LinAlg.lu(Nx.multiply(square, scale))
      assert_close(p |> Nx.dot(l) |> Nx.dot(Nx.divide(u, scale)), square, tolerance)

      {values, vectors} = LinAlg.eigh(Nx.multiply(square, scale))
      assert Nx.to_number(Nx.reduce_min(values)) >= 0
      assert_close(gram(vectors), identity(vectors), tolerance)

      assert_close(
        Nx.dot(Nx.multiply(vectors, Nx.divide(values, scale)), [1], vectors, [1]),
        square,
        tolerance
      )
    end
  end

  test "solve and cholesky at any scale" do
    for {type, power} <- [f32: 100, f32: -100, f64: 900, f64: -900] do
      a = Nx.as_type(Nx.add(gram(whole({5, 5})), Nx.multiply(Nx.eye(5), 9)), type)
      {b, root} = {whole({5, 2}), Nx.tensor(2.0 ** div(power, 2), type: type)}
      scaled = a |> Nx.multiply(root) |> Nx.multiply(root)

      assert_close(
        Nx.multiply(LinAlg.solve(scaled, Nx.multiply(b, root)), root),
        LinAlg.solve(a, b)
      )

      assert_close(Nx.divide(LinAlg.cholesky(scaled), root), LinAlg.cholesky(a))
    end
  end

  test "the pseudo-inverse of two equal columns" do
    expected = Nx.tensor([[0.04, 0.08], [0.08, 0.16]])
    assert_close(LinAlg.pinv(Nx.tensor([[1, 2], [2, 4]])), expected)

    assert_close(
      LinAlg.least_squares(Nx.tensor([[1, 2], [2, 4], [3, 6]]), Nx.tensor([5, 10, 15])),
      Nx.tensor([1.0, 2.0])
    )
  end

  test "each matrix of a batch has its own level of noise" do
    a = Nx.tensor([[1.0, 2.0], [2.0, 4.0]])
    {_u, s, _vt} = LinAlg.svd(Nx.stack([a, Nx.multiply(a, 1.0e-9)]), full_matrices?: false)
    assert Nx.to_list(Nx.greater(s, 0)) == [[1, 0], [1, 0]]
  end

  test "normal samples with a singular covariance lie in its span" do
    root = whole({2, 5})

    for method <- [:svd, :eigh] do
      {samples, _key} =
        Nx.Random.multivariate_normal(Nx.Random.key(1), Nx.broadcast(0.0, {5}), gram(root),
          shape: {9},
          method: method
        )

      assert_close(samples |> Nx.dot(LinAlg.pinv(root)) |> Nx.dot(root), samples, 5.0e-3)
    end
  end

  @tag :scholar
  test "regressions on one-hot columns" do
    x = Nx.take(Nx.eye(3, type: :f32), Nx.tensor([0, 1, 2, 0, 1]))
    y = Nx.tensor([1, 2, 3, 1.5, 2.5])
    expected = Nx.tensor([-11 / 12, 1 / 12, 10 / 12])
    assert_close(Scholar.Linear.LinearRegression.fit(x, y).coefficients, expected)

    assert_close(
      Scholar.Linear.RidgeRegression.fit(x, y, alpha: 0.0, solver: :svd).coefficients,
      expected
    )
  end

  describe "a gradient belongs to the factors that are returned" do
    defp corner(loss, rows), do: Nx.Defn.grad(Nx.f64(rows), loss)[0][0]

    test "in a sum of R" do
      # Nx 0.13 cannot differentiate qr with a factor unused, so Q takes part with weights of 0.
      sum_r = fn matrix ->
        {q, r} = LinAlg.qr(matrix)
        Nx.sum(Nx.add(r, Nx.multiply(q, Nx.subtract(Nx.eye(3), Nx.eye(3)))))
      end

      assert_close(corner(sum_r, [[2, -2, 18], [2, 1, 0], [1, 2, 0]]), Nx.f64(14 / 3))
    end

    @tag :mended_gradients
    test "in a sum of a complete Q" do
      sum_q = &Nx.sum(elem(LinAlg.qr(&1, mode: :complete), 0))
      assert_close(corner(sum_q, [[1, 2], [3, 4], [5, 6]]), Nx.f64(0.303), 2.0e-3)
    end

    @tag :mended_gradients
    test "in any loss that is linear in one factor" do
      symmetric = &Nx.add(&1, LinAlg.adjoint(&1))
      # Nx's formula for lu holds only if the permutation is its own inverse.
      one_swap =
        &Nx.add(
          &1,
          Nx.multiply(9, Nx.take(Nx.eye(4), Nx.tensor([0, 2, 1, 3], backend: Nx.BinaryBackend)))
        )

      for {name, factorise, shapes} <- [
            {:qr, &LinAlg.qr/1, [{3, 3}, {5, 3}, {2, 4, 4}]},
            {:svd, &LinAlg.svd(&1, full_matrices?: false), [{3, 3}, {5, 3}, {3, 5}, {2, 4, 3}]},
            {:eigh, &LinAlg.eigh(symmetric.(&1)), [{4, 4}, {2, 3, 3}]},
            {:lu, &Tuple.delete_at(LinAlg.lu(one_swap.(&1)), 0), [{4, 4}]}
          ],
          shape <- shapes,
          factor <- 0..(tuple_size(factorise.(random(shape))) - 1) do
        loss = &Nx.sum(elem(factorise.(&1), factor))

        assert_slope(loss, random(shape, :f64), random(shape, :f64),
          context: inspect({name, shape, factor})
        )
      end
    end
  end
end
