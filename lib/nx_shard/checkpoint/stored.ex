defmodule NxShard.Checkpoint.Stored do
  @moduledoc false
  # A tensor as it lies in files.

  alias NxShard.Checkpoint.Safetensors
  alias NxShard.IR.Type
  alias NxShard.Sharding.Region

  defstruct [:name, :type, :shape, :axes, :quantized, pieces: []]

  @typedoc "A region's elements, in order from `start` on. Only our own files have a checksum."
  @type piece :: %{
          path: Path.t(),
          start: non_neg_integer(),
          region: Region.t(),
          checksum: non_neg_integer() | nil
        }

  @typedoc """
  The pieces tile the tensor. `axes` names the mesh axes that split each dimension, if it was placed.
  `quantized` has the bits of a weight, and the dimension that blocks go along.
  """
  @type t :: %__MODULE__{
          name: String.t(),
          type: Type.t(),
          shape: tuple(),
          axes: [[String.t()]] | nil,
          quantized: {4 | 8, 0 | 1} | nil,
          pieces: [piece()]
        }

  @block_side 32

  @doc "What a file's header says of the piece that holds `region`."
  @spec layout(t(), Region.t()) :: Safetensors.layout()
  def layout(%{quantized: nil, type: type}, region),
    do: Safetensors.layout(type, Region.shape(region))

  # These are the blocks of `c_src/kernels/form.h`.
  def layout(%{quantized: {bits, dimension}, shape: shape}, _region) do
    blocks = &div(elem(shape, &1) + @block_side - 1, @block_side)
    block_bytes = 2 * @block_side + div(@block_side * @block_side * bits, 8)
    {"U8", [blocks.(1 - dimension), blocks.(dimension), block_bytes]}
  end
end
