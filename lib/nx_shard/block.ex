defprotocol NxShard.Block do
  @moduledoc """
  Lets a library declare the loops of its own `Nx.block/4`, so that it is split like a built-in op.

      defimpl NxShard.Block, for: MyLibrary.RowSolver do
        def loops(_block, [_matrix_shape]) do
          %{operands: [[:row, nil]], results: [[:row]]}
        end
      end

  Each device then runs the block's function on its own shards, so the function must take its sizes
  from its arguments. A loop is only split where it divides evenly. Without an implementation, the
  ops of the function are split one by one.
  """

  @typedoc """
  For each dimension of each tensor, the name of the loop that indexes it, or `nil` if the block needs
  it whole. A loop that no result has must be in `:reductions`, with how the devices' results combine.
  All of those must be of one kind.
  """
  @type loops :: %{
          required(:operands) => [[atom()]],
          required(:results) => [[atom()]],
          optional(:reductions) => %{atom() => :sum | :product | :max | :min}
        }

  @doc "Returns the block's loops, given its operands' shapes."
  @spec loops(t(), [tuple()]) :: loops()
  def loops(block, shapes)
end
