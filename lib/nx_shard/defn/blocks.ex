defmodule NxShard.Defn.Blocks do
  @moduledoc false
  # The `Nx.block/4`s that have a better lowering than their default.

  alias Nx.Block
  alias NxShard.Defn.LinAlg
  alias NxShard.IR.Build.{Fourier, Sequences}
  alias NxShard.IR.Expr

  @cumulative %{
    Block.CumulativeSum => :sum,
    Block.CumulativeProduct => :product,
    Block.CumulativeMax => :max,
    Block.CumulativeMin => :min
  }

  @real_transforms %{Block.RFFT => :rfft, Block.IRFFT => :irfft}

  @doc "`outs` are the templates of the results. Returns `:default` for a block that it leaves be."
  @spec lower(struct(), [Expr.t()], [Nx.Tensor.t()]) :: [Expr.t()] | :default
  def lower(%module{} = block, [x], [out]) when is_map_key(@cumulative, module) do
    [Sequences.cumulate(@cumulative[module], x, block.axis, block.reverse, out.type)]
  end

  def lower(%Block.TopK{k: k}, [x], [_values, out]) do
    [values, positions] = Sequences.sort(x, Expr.rank(x) - 1, :desc, k)
    [values, Expr.convert(positions, out.type)]
  end

  def lower(%module{} = block, [x], [out]) when is_map_key(@real_transforms, module) do
    [
      Fourier.transform(
        @real_transforms[module],
        x,
        block.axis,
        block.length,
        block.eps,
        out.type
      )
    ]
  end

  def lower(block, args, outs), do: LinAlg.lower(block, args, outs)
end
