defmodule NxShard.LinAlgSizesTest do
  use NxShard.Case, async: true

  alias Nx.LinAlg

  @moduletag :openblas

  setup do
    seed(1)
    :ok
  end

  # The largest error in what defines each result, relative to the matrix.
  defn residuals(a) do
    eye = Nx.eye(Nx.shape(a), type: Nx.type(a))
    definite = times(a, LinAlg.adjoint(a)) / Nx.axis_size(a, -1) + eye
    root = LinAlg.cholesky(definite)
    {p, l, u} = LinAlg.lu(a)
    {q, r} = LinAlg.qr(a)
    {left, values, right} = LinAlg.svd(a)
    {spectrum, vectors} = LinAlg.eigh(definite)

    Nx.stack([
      gap(times(root, LinAlg.adjoint(root)), definite),
      gap(times(p, times(l, u)), a),
      gap(times(q, r), a),
      gap(times(LinAlg.adjoint(q), q), eye),
      gap(times(left * Nx.new_axis(values, -2), right), a),
      gap(times(definite, vectors), vectors * Nx.new_axis(spectrum, -2)),
      gap(times(definite, LinAlg.solve(definite, a)), a),
      gap(times(root, LinAlg.triangular_solve(root, a)), a),
      gap(LinAlg.determinant(q) ** 2, 1) / Nx.axis_size(a, -1)
    ])
  end

  defnp(times(a, b), do: Nx.dot(a, [2], [0], b, [1], [0]))
  defnp(gap(a, b), do: Nx.reduce_max(Nx.abs(a - b)))

  defp assert_residuals(shape, type, bound, count) do
    a = random(shape, type)

    for _ <- 1..count do
      options = random_options([a])
      errors = Nx.to_flat_list(NxShard.jit_apply(&residuals/1, [a], options))
      assert Enum.all?(errors, &(is_float(&1) and &1 < bound)), inspect({errors, options})
    end
  end

  test "many small matrices, on any mesh" do
    assert_residuals({301, 3, 3}, :f32, 1.0e-5, 2)
    assert_residuals({37, 9, 9}, :f64, 1.0e-13, 2)
  end

  test "a few large matrices, on any mesh" do
    assert_residuals({1, 230, 230}, :f32, 1.0e-4, 3)
    assert_residuals({2, 180, 180}, :f64, 1.0e-12, 2)
  end

  test "all devices share a large factorisation, in a loop too, with the same bits each time" do
    fun = &elem(orthogonalise(&1), 0)
    {a, options} = {random({200, 200}), [mesh: Mesh.new(x: 3)]}
    assert NxShard.explain(fun, [a], options).kernels =~ "team"
    [first, second] = for _ <- 1..2, do: NxShard.jit_apply(fun, [a], options)
    assert Nx.to_binary(first) == Nx.to_binary(second)
    assert_close(first, NxShard.jit_apply(fun, [a], mesh: Mesh.new(x: 1)), 1.0e-3)
  end

  defn orthogonalise(a) do
    while {a, step = 0}, Nx.any(step < 3 + a * 0) do
      {q, _r} = LinAlg.qr(a)
      {q + a / 8, step + 1}
    end
  end
end
