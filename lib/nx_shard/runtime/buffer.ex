defmodule NxShard.Runtime.Buffer do
  @moduledoc false
  # Moves elements between Nx's binaries and the runtime. Whole bytes are not copied.

  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, NIF}

  @negligible_bytes 1024

  @spec from_binary(bitstring(), Type.t()) :: NIF.buffer()
  def from_binary(data, type) do
    {data, alignment} = {Type.unpack(data, type), min(Type.width(type), 8)}
    if byte_size(data) > @negligible_bytes, do: Collector.owe(byte_size(data))

    case NIF.from_binary(data, alignment) do
      {:error, :misaligned} -> Runtime.unwrap!(NIF.from_binary(:binary.copy(data), alignment))
      answer -> Runtime.unwrap!(answer)
    end
  end

  @doc "Reads the first `count` elements."
  @spec to_binary(NIF.buffer(), Type.t(), non_neg_integer()) :: bitstring()
  def to_binary(buffer, type, count) do
    data = Runtime.unwrap!(NIF.to_binary(buffer))
    data |> binary_part(0, count * Type.width(type)) |> Type.pack(type)
  end

  @spec share(NIF.buffer()) :: NIF.buffer()
  def share(buffer), do: Runtime.unwrap!(NIF.share(buffer))
end
