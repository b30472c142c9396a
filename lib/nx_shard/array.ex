defmodule NxShard.Array do
  @moduledoc """
  A whole array as plain bytes, for running imported programs without Nx.

    * `type` is spelled as in Nx, such as `{:f, 32}`, or is `:bool`.
    * `shape` is a tuple. A size may be 0.
    * `data` has the elements in row-major order and the machine's byte order. A boolean, and an
      integer of under eight bits, takes a byte.

  `NxShard.Npy` reads and writes arrays, and `NxShard.MLIR.run/3` computes with them.
  """

  alias NxShard.IR.Type
  alias NxShard.Runtime.Bytes

  @enforce_keys [:type, :shape, :data]
  defstruct [:type, :shape, :data]

  @type t :: %__MODULE__{type: {atom(), pos_integer()} | :bool, shape: tuple(), data: binary()}

  # Converts between the machine's byte order and `order`, in either direction.
  @doc false
  @spec reorder(binary(), Type.t(), :little | :big) :: binary()
  def reorder(data, {family, bits}, order) do
    size = if family == :c, do: div(bits, 2), else: bits

    if size <= 8 or order == System.endianness(),
      do: data,
      else: Bytes.swap(data, div(size, 8))
  end
end
