defmodule NxShard.Passes.Sharding.Halo do
  @moduledoc false
  # How much of its neighbours' pieces a device reads, when an op slides along a split dimension.

  alias NxShard.IR.Rule
  alias NxShard.Sharding.PartitionSpec

  @doc "The most indices that any of `parts` devices needs beyond its own piece of the operand."
  @spec width(
          Rule.reach(),
          pos_integer(),
          pos_integer(),
          PartitionSpec.axes(),
          PartitionSpec.mesh_shape()
        ) ::
          non_neg_integer()
  def width(reach, operand_size, result_size, axes, mesh) do
    {held, made} =
      {PartitionSpec.piece(operand_size, axes, mesh),
       PartitionSpec.piece(result_size, axes, mesh)}

    widths =
      for first <- 0..(result_size - 1)//made do
        ends = [first * reach.step, (min(first + made, result_size) - 1) * reach.step]
        start = max(-Integer.floor_div(-(Enum.min(ends) + reach.low), reach.scale), 0)
        stop = min(Integer.floor_div(Enum.max(ends) + reach.high, reach.scale) + 1, operand_size)
        own = div(first, made) * held
        max(stop - start, 0) - max(min(stop, own + held) - max(start, own), 0)
      end

    Enum.max(widths)
  end
end
