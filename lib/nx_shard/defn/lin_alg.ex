defmodule NxShard.Defn.LinAlg do
  @moduledoc false
  # The blocks of `Nx.LinAlg`.

  alias Nx.Block.LinAlg.{Cholesky, Determinant, Eigh, LU, QR, SVD, Solve}
  alias NxShard.IR.Build.{Elementwise, LinAlg}
  alias NxShard.IR.{Build, Expr}
  alias NxShard.Runtime.OpenBLAS

  # A block whose negligible values are not made 0, for Nx's gradients, which divide by them.
  defstruct [:block]

  @blocks [Cholesky, Determinant, Eigh, LU, QR, Solve, SVD, __MODULE__]

  @doc "As `NxShard.Defn.Blocks.lower/3`."
  @spec lower(struct(), [Expr.t()], [Nx.Tensor.t()]) :: [Expr.t()] | :default
  def lower(%Determinant{}, [%{shape: shape} = a], [out])
      when elem(shape, tuple_size(shape) - 1) in [2, 3],
      do: [Expr.convert(Build.Determinant.closed_form(a), out.type)]

  def lower(%module{} = block, args, outs) when module in @blocks do
    if OpenBLAS.found?(), do: on_lapack(block, args, outs), else: :default
  end

  def lower(_block, _args, _outs), do: :default

  defp on_lapack(block, args, outs) do
    type = (args ++ outs) |> Enum.map(& &1.type) |> Enum.reduce(&Nx.Type.merge/2)

    block
    |> results(args, Nx.Type.to_floating(type))
    |> without_noise(block, hd(args))
    |> Enum.zip_with(outs, &Expr.convert(&1, &2.type))
  end

  defp results(%__MODULE__{block: block}, args, type), do: results(block, args, type)
  defp results(%Cholesky{}, [a], type), do: [LinAlg.cholesky(a, type)]
  defp results(%Determinant{}, [a], type), do: [LinAlg.determinant(a, type)]
  defp results(%Eigh{}, [a], type), do: LinAlg.eigh(a, type)
  defp results(%LU{}, [a], type), do: LinAlg.lu(a, type)
  defp results(%QR{mode: mode}, [a], type), do: LinAlg.qr(a, mode, type)
  defp results(%Solve{}, [a, b], type), do: [LinAlg.solve(a, b, type)]
  defp results(%SVD{full_matrices?: full?}, [a], type), do: LinAlg.svd(a, full?, type)

  # `pinv` inverts every singular value above a fixed 1.0e-10, and counts on the SVD for the rest.
  defp without_noise([u, s, vt], %SVD{full_matrices?: false}, a),
    do: [u, zero_where(below_noise?(s, a), s), vt]

  # `Nx.Random.multivariate_normal/4` takes the roots of a singular covariance's eigenvalues. All
  # that follow a negative one become 0 with it, so that their order holds.
  defp without_noise([values, vectors], %Eigh{}, a) do
    size = Expr.map(:abs, [values])

    negative =
      Elementwise.select(below_noise?(size, a), Expr.map(:negate, [values]), 0, size.type)

    [zero_where(Expr.map(:less_equal, [size, largest(negative)]), values), vectors]
  end

  defp without_noise(results, _block, _a), do: results

  # LAPACK's rounding errors grow about as the root of the length of its sums.
  defp below_noise?(%{type: type} = sizes, a) do
    {m, n} = LinAlg.core(a)
    epsilon = if type == {:f, 64}, do: 2 ** -52, else: 2 ** -23
    share = 2 * (:math.sqrt(m) + :math.sqrt(n)) * epsilon
    Expr.map(:less, [sizes, Elementwise.compute(:multiply, [largest(sizes), share], type)])
  end

  defp largest(x) do
    {batch, last} = Enum.split(Expr.axes(x), -1)
    Expr.broadcast(Expr.reduce(:max, x, last), x.shape, batch)
  end

  defp zero_where(negligible?, x), do: Elementwise.select(negligible?, 0, x, x.type)
end
