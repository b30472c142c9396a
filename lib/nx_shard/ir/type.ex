defmodule NxShard.IR.Type do
  @moduledoc false
  # Element types, spelled as in Nx. The runtime computes only in 32 bits or more, and keeps an
  # element of under eight bits in a byte.

  @type t :: {:s | :u | :f | :bf | :f8_e4m3fn | :c, pos_integer()}

  @spec name(t()) :: String.t()
  def name({:f8_e4m3fn, 8}), do: "f8_e4m3fn"
  def name({family, bits}), do: "#{family}#{bits}"

  @doc "The bytes of one element in the runtime."
  @spec width(t()) :: pos_integer()
  def width({_family, bits}), do: div(bits + 7, 8)

  @spec bytes(t(), tuple()) :: pos_integer()
  def bytes(type, shape), do: width(type) * Tuple.product(shape)

  @doc "The type that arithmetic on `type` is done in."
  @spec wide(t()) :: t()
  def wide({_family, bits} = type) when bits >= 32, do: type
  def wide({family, _bits}) when family in [:s, :u], do: {family, 32}
  def wide(_narrow_float), do: {:f, 32}

  @doc "Encodes an integer as any integer type, or a number as f32 or f64."
  @spec encode(number(), t()) :: {:ok, binary()} | :error
  def encode(number, {:f, bits}) when bits >= 32, do: {:ok, <<number::float-native-size(bits)>>}

  def encode(number, {family, bits} = type) when family in [:s, :u] and is_integer(number) do
    <<signed::signed-size(^bits)>> = <<unsigned::size(^bits)>> = <<number::size(bits)>>
    {:ok, <<if(family == :s, do: signed, else: unsigned)::native-size(8 * width(type))>>}
  end

  def encode(_number, _type), do: :error

  @doc "Decodes an integer, or a finite f32 or f64."
  @spec decode(binary(), t()) :: {:ok, number()} | :error
  def decode(data, {family, _bits}) do
    size = bit_size(data)

    case {family, data} do
      {:s, <<number::signed-native-size(^size)>>} -> {:ok, number}
      {:u, <<number::native-size(^size)>>} -> {:ok, number}
      {:f, <<number::float-native-size(^size)>>} when size >= 32 -> {:ok, number}
      _other -> :error
    end
  end
end
