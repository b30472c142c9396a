defmodule NxShard.Defn.LinAlg do
  @moduledoc false
  # The blocks of `Nx.LinAlg`.

  alias Nx.Block.LinAlg.{Cholesky, Determinant, Eigh, LU, QR, Solve, SVD}
  alias NxShard.IR.{Expr, LinAlg}
  alias NxShard.Runtime.OpenBLAS

  @blocks [Cholesky, Determinant, Eigh, LU, QR, Solve, SVD]

  @doc "As `NxShard.Defn.Blocks.lower/3`."
  @spec lower(struct(), [Expr.t()], [Nx.Tensor.t()]) :: [Expr.t()] | :default
  # Nx documents closed formulas for these, which are exact on small integers, and fuse.
  def lower(%Determinant{}, [%{shape: shape}], _outs)
      when elem(shape, tuple_size(shape) - 1) in [2, 3],
      do: :default

  def lower(%module{} = block, args, outs) when module in @blocks do
    if OpenBLAS.found?(), do: on_lapack(block, args, outs), else: :default
  end

  def lower(_block, _args, _outs), do: :default

  defp on_lapack(block, args, outs) do
    type = (args ++ outs) |> Enum.map(& &1.type) |> Enum.reduce(&Nx.Type.merge/2)

    block
    |> results(args, Nx.Type.to_floating(type))
    |> Enum.zip_with(outs, &Expr.convert(&1, &2.type))
  end

  defp results(%Cholesky{}, [a], type), do: [LinAlg.cholesky(a, type)]
  defp results(%Determinant{}, [a], type), do: [LinAlg.determinant(a, type)]
  defp results(%Eigh{}, [a], type), do: LinAlg.eigh(a, type)
  defp results(%LU{}, [a], type), do: LinAlg.lu(a, type)
  defp results(%QR{mode: mode}, [a], type), do: LinAlg.qr(a, mode, type)
  defp results(%Solve{}, [a, b], type), do: [LinAlg.solve(a, b, type)]
  defp results(%SVD{full_matrices?: full?}, [a], type), do: LinAlg.svd(a, full?, type)
end
