defmodule NxShard.Runtime.Buffer do
  @moduledoc false
  # Moves elements between Nx's binaries and the runtime. Whole bytes are not copied.

  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Bytes, Collector, NIF}

  @negligible_bytes 1024

  @spec from_binary(bitstring(), Type.t()) :: NIF.buffer()
  def from_binary(data, type) do
    {data, alignment} = {data |> Bytes.unpack(type) |> Bytes.on_byte(), min(Type.width(type), 8)}
    if byte_size(data) > @negligible_bytes, do: Collector.owe(byte_size(data))

    case NIF.from_binary(data, alignment) do
      {:error, :misaligned} -> Runtime.unwrap!(NIF.from_binary(Bytes.copy(data), alignment))
      answer -> answer |> Runtime.unwrap!() |> pin_part(data)
    end
  end

  # Packing a part of a larger binary would free none of that.
  defp pin_part(buffer, data) do
    if :binary.referenced_byte_size(data) > byte_size(data) * 9 / 8, do: NIF.pin(buffer)
    buffer
  end

  @doc "Reads the first `count` elements."
  @spec to_binary(NIF.buffer(), Type.t(), non_neg_integer()) :: bitstring()
  def to_binary(buffer, type, count) do
    buffer |> NIF.to_binary(count * Type.width(type)) |> Runtime.unwrap!() |> leading(type, count)
  end

  @doc "The first `count` elements of the runtime's bytes, as Nx has them."
  @spec leading(binary(), Type.t(), non_neg_integer()) :: bitstring()
  def leading(data, type, count),
    do: data |> Bytes.take(count * Type.width(type)) |> Bytes.pack(type)

  @spec share(NIF.buffer()) :: NIF.buffer()
  def share(buffer), do: Runtime.unwrap!(NIF.share(buffer))
end
