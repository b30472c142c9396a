defmodule NxShard.LinAlgDoctestTest do
  # Eight units in the last place of an f32 near 1.
  @rounding [rtol: 1.0e-6, atol: 1.0e-6]
  @lapack "LAPACK rounds in its own order, which depends on the CPU"

  use NxShard.Doctests,
    of: Nx.LinAlg,
    at_least_exact: 90,
    inexact: [
      {:cholesky, 1, @lapack, @rounding},
      {:determinant, 1, @lapack, @rounding},
      {:least_squares, 3, @lapack, @rounding},
      {:lu, 1, @lapack, @rounding},
      {:qr, 2, @lapack, @rounding},
      {:solve, 2, @lapack, @rounding},
      {:svd, 2, @lapack, @rounding},
      {:triangular_solve, 3, @lapack, @rounding},
      {:matrix_power, 2, "Nx shows -110.37471 for -110.375", rtol: 5.0e-6},
      {:pinv, 2, "Nx shows 4.0000577 for 4", rtol: 2.0e-5},
      {:eigh, 2, "a repeated eigenvalue has many bases", check: &check_eigenvectors/1}
    ]

  doctest_file("docs/backend_documentation/nx_lin_alg.md", tags: [:openblas])

  defp check_eigenvectors(%{code: "eigenvecs", value: %{shape: {3, 3}} = v, binding: binding}) do
    a = Nx.tensor([[0, 1, 2], [1, 0, 2], [2, 2, 3]])
    NxShard.Case.assert_close(Nx.dot(a, v), Nx.multiply(v, binding[:eigenvals]), 1.0e-6)
    NxShard.Case.assert_close(Nx.dot(v, [0], v, [0]), Nx.eye(3, type: :f32), 1.0e-6)
  end

  defp check_eigenvectors(%{value: value, expected: expected}) do
    NxShard.Doctests.assert_numbers_close(inspect(value), expected, @rounding)
  end
end
