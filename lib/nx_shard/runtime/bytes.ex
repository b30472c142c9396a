defmodule NxShard.Runtime.Bytes do
  @moduledoc false
  # Work on every element of a binary, done natively so that it holds up no scheduler.

  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.NIF

  # Even the slowest method, with its page faults, does this many in well under a millisecond.
  @quick_bytes 32 * 1024
  # A shorter part of a binary would be a copy, which always starts on a byte.
  @sample_bytes 256

  @doc "Copies a large binary that starts inside a byte, which the VM would do on a scheduler."
  @spec on_byte(binary()) :: binary()
  def on_byte(data) when byte_size(data) <= @quick_bytes, do: data

  def on_byte(data),
    do: if(NIF.starts_on_byte?(binary_part(data, 0, @sample_bytes)), do: data, else: copy(data))

  @doc "A binary that is aligned for any element, and keeps nothing else alive."
  @spec copy(binary()) :: binary()
  def copy(data), do: rearrange(data, :copy, [])

  @doc "The first `size` bytes. They are copied unless they are most of `data`, which they would keep alive."
  @spec take(binary(), non_neg_integer()) :: binary()
  def take(data, size) when 2 * size >= byte_size(data), do: binary_part(data, 0, size)
  def take(data, size), do: copy(binary_part(data, 0, size))

  @doc "Reverses the bytes of each word."
  @spec swap(binary(), 1 | 2 | 4 | 8) :: binary()
  def swap(data, width), do: rearrange(data, :swap, [width])

  @doc "From column-major order to row-major."
  @spec row_major(binary(), [non_neg_integer()], pos_integer()) :: binary()
  def row_major(data, sizes, width) do
    case Enum.reject(sizes, &(&1 == 1)) do
      [_, _ | _] = long when data != "" -> rearrange(data, :reverse_axes, [width | long])
      _one_order -> data
    end
  end

  @doc "From Nx's packed bits to the runtime's bytes."
  @spec unpack(bitstring(), Type.t()) :: binary()
  def unpack(data, {family, bits}) when bits < 8 do
    {size, spare} = {div(bit_size(data), 8), rem(bit_size(data), 8)}
    <<whole::binary-size(^size), last::size(^spare)>> = data
    method = if family == :s, do: :unpack_signed, else: :unpack
    rearrange(whole, method, [bits, div(bit_size(data), bits), Bitwise.bsl(last, 8 - spare)])
  end

  def unpack(data, _type), do: data

  @spec pack(binary(), Type.t()) :: bitstring()
  def pack(data, {_family, bits}) when bits < 8 do
    size = bits * byte_size(data)
    <<packed::bitstring-size(^size), _spare::bitstring>> = rearrange(data, :pack, [bits])
    packed
  end

  def pack(data, _type), do: data

  defp rearrange(data, method, numbers) when byte_size(data) > @quick_bytes,
    do: Runtime.unwrap!(NIF.rearrange_dirty(data, method, numbers))

  defp rearrange(data, method, numbers), do: Runtime.unwrap!(NIF.rearrange(data, method, numbers))
end
