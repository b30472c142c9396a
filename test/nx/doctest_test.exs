defmodule NxShard.DoctestTest do
  # Two units in the last place of an f64, and of an f32.
  @f64 [rtol: 4.5e-16]
  @f32 [rtol: 2.4e-7]

  use NxShard.Doctests,
    of: Nx,
    at_least_exact: 950,
    inexact: [
      {:tanh, 1, "the vector tanh is not correctly rounded", @f64},
      {:acosh, 1, "the vector acosh is not correctly rounded", @f64},
      {:atan, 1, "the vector atan is not correctly rounded", @f64},
      {:cos, 1, "the vector cos is not correctly rounded", @f64},
      {:cosh, 1, "the vector cosh is not correctly rounded", @f64},
      {:erfc, 1, "the vector erfc is not correctly rounded", @f64},
      {:expm1, 1, "the vector expm1 is not correctly rounded", @f64},
      {:tan, 1, "the vector tan is not correctly rounded", @f64},
      {:sigmoid, 1, "the vector sigmoid is not correctly rounded", @f64},
      {:logsumexp, 2, "the vector exp is not correctly rounded", @f32},
      {:log1p, 1, "Nx computes log(1 + x), and the C library does not", @f64},
      {:erf_inv, 1, "Nx's f64 has the digits of an f32", [rtol: 6.0e-8]},
      {:cbrt, 1, "Nx computes a power of 1/3, and the C library does not", @f64},
      {:reflect, 2, "exact, but it is deprecated, so its doctests would compile with warnings",
       []}
    ]
end

defmodule NxShard.RandomDoctestTest do
  use ExUnit.Case

  setup do: NxShard.Doctests.use_backend()

  doctest Nx.Random
end
