defmodule NxShard.IR.Type do
  @moduledoc false
  # Element types, spelled as in Nx. The runtime computes only in 32 bits or more, and keeps an
  # element of under eight bits in a byte.

  @type t :: {family :: atom(), bits :: pos_integer()}

  @typedoc """
  The names that the runtime, MLIR and NumPy give a type. A float has the bits of its exponent and
  fraction as its `format`, and with `infinity?: false` its largest bit pattern is a NaN.
  """
  @type facts :: %{
          :name => String.t(),
          :mlir => String.t(),
          optional(:npy) => String.t() | false,
          optional(:format) => {pos_integer(), pos_integer()},
          optional(:infinity?) => false
        }

  @integers for {family, mlir, npy} <- [{:s, "i", "i"}, {:u, "ui", "u"}],
                bits <- [2, 4, 8, 16, 32, 64],
                into: %{},
                do:
                  {{family, bits},
                   %{
                     name: "#{family}#{bits}",
                     mlir: "#{mlir}#{bits}",
                     npy: bits >= 8 && "#{npy}#{div(bits, 8)}"
                   }}

  @table Map.merge(@integers, %{
           {:f, 8} => %{name: "f8", mlir: "f8E5M2", format: {5, 2}},
           {:f8_e4m3fn, 8} => %{
             name: "f8_e4m3fn",
             mlir: "f8E4M3FN",
             format: {4, 3},
             infinity?: false
           },
           {:f, 16} => %{name: "f16", mlir: "f16", npy: "f2", format: {5, 10}},
           {:bf, 16} => %{name: "bf16", mlir: "bf16", npy: "V2", format: {8, 7}},
           {:f, 32} => %{name: "f32", mlir: "f32", npy: "f4", format: {8, 23}},
           {:f, 64} => %{name: "f64", mlir: "f64", npy: "f8", format: {11, 52}},
           {:c, 64} => %{name: "c64", mlir: "complex<f32>", npy: "c8"},
           {:c, 128} => %{name: "c128", mlir: "complex<f64>", npy: "c16"}
         })

  @spec table() :: %{t() => facts()}
  def table, do: @table

  @spec float_families() :: [atom()]
  def float_families, do: for({{family, _bits}, %{format: _}} <- @table, uniq: true, do: family)

  @doc "Also names a type that the runtime lacks, for an error to quote."
  @spec name(t()) :: String.t()
  def name({family, bits} = type), do: @table[type][:name] || "#{family}#{bits}"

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

  @doc "The values of an integer type."
  @spec range(t()) :: Range.t()
  def range({:u, bits}), do: 0..(2 ** bits - 1)
  def range({:s, bits}), do: -(2 ** (bits - 1))..(2 ** (bits - 1) - 1)

  @spec holds?(t(), term()) :: boolean()
  def holds?({family, _bits} = type, number), do: family in [:s, :u] and number in range(type)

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
