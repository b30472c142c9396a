defmodule NxShard.MLIR.Text.Dense do
  @moduledoc false
  # Dense constants: a splat, nested lists, or little-endian bytes in hexadecimal.

  import Bitwise
  import NxShard.MLIR.Text.Scanner

  alias NxShard.{Array, IR.Type}
  alias NxShard.MLIR.{Source, Types}

  defstruct [:type, :data]

  @typedoc "`data` has the runtime's form of all the elements, or of one that they all equal."
  @type t :: %__MODULE__{type: Types.tensor(), data: binary()}

  # By byte: its bits from the lowest, as a byte each.
  @bits List.to_tuple(
          for byte <- 0..255, do: for(i <- 0..7, into: <<>>, do: <<byte >>> i &&& 1>>)
        )

  # The lowest bit of each byte in a word of `map_words/2`.
  @ones 0x01010101010101

  @doc "Reads `<...> : type`. The elements are passed over once to find their type."
  @spec parse(binary()) :: {t(), binary()}
  def parse(text) do
    body = expect(text, "<")
    {{element, shape} = type, rest} = tensor_type(skip_brackets(text))

    {data, close} =
      case body do
        "\"" <> _ ->
          with {hex, close} <- string(body), do: {unpack(hex!(hex, body), type, body), close}

        "[" <> _ ->
          nested(body, Tuple.to_list(shape), element, <<>>)

        ">" <> _ ->
          {if(Types.empty?(type), do: <<>>, else: expected!(body, "elements")), body}

        _splat ->
          element(body, element)
      end

    expect(close, ">")
    {%__MODULE__{type: type, data: data}, rest}
  end

  @doc "Reads `: type`."
  @spec tensor_type(binary()) :: {Types.tensor(), binary()}
  def tensor_type(text) do
    {type, rest} = Types.parse(expect(text, ":"))
    {static_tensor!(type, text), rest}
  end

  defp static_tensor!({kind, _shape} = type, where) do
    if kind != :tuple and Types.static?(type),
      do: type,
      else: Source.fail!(where, "expected a tensor type with static sizes for this constant")
  end

  @doc "Makes a constant of little-endian bytes. Elements of a byte or more stay where they are."
  @spec from_bytes(binary(), Types.t(), Source.position()) :: t()
  def from_bytes(bytes, type, at),
    do: %__MODULE__{type: type, data: unpack(bytes, static_tensor!(type, at), at)}

  @doc "Makes a constant of a `dense_resource`'s blob, which starts with its alignment."
  @spec from_blob(binary(), Types.tensor(), Source.position()) :: t()
  def from_blob(hex, type, at),
    do: hex |> hex!(at) |> binary_slice(4..-1//1) |> from_bytes(type, at)

  @doc "The elements of a small constant of integers or booleans, or nil."
  @spec integers(t()) :: [integer()] | nil
  def integers(%{type: {element, shape}, data: data}) do
    {family, _bits} = type = Types.storage(element)
    {count, width} = {Tuple.product(shape), Type.width(type)}

    if family in [:s, :u] and count <= 0x10000 do
      for <<bytes::binary-size(^width) <- data>>,
          _copy <- 1..div(count * width, byte_size(data))//1,
          do: elem(Type.decode(bytes, type), 1)
    end
  end

  defp hex!(text, where) do
    :binary.decode_hex(String.replace_prefix(text, "0x", ""))
  rescue
    ArgumentError -> Source.fail!(where, "expected pairs of hexadecimal digits in this constant")
  end

  defp unpack(bytes, {element, shape} = type, where) do
    {count, width} = {Tuple.product(shape), Type.width(Types.storage(element))}

    cond do
      # Booleans take a bit each, but these two bytes are splats.
      element == :bool and byte_size(bytes) == div(count + 7, 8) and bytes not in [<<0>>, <<255>>] ->
        binary_part(for(<<byte <- bytes>>, into: <<>>, do: elem(@bits, byte)), 0, count)

      byte_size(bytes) not in [width, count * width] ->
        Source.fail!(
          where,
          "this constant has #{byte_size(bytes)} bytes, but #{Types.format(type)} takes #{count * width}"
        )

      element == :bool ->
        map_words(bytes, &truths/1)

      elem(element, 1) < 8 ->
        map_words(bytes, &extend(&1, element))

      true ->
        Array.reorder(bytes, element, :little)
    end
  end

  # A mask or quantised weights can have millions of elements. Seven bytes fit a small integer.
  defp map_words(bytes, fun, done \\ <<>>)

  defp map_words(<<word::56, rest::binary>>, fun, done),
    do: map_words(rest, fun, <<done::binary, fun.(word)::56>>)

  defp map_words(last, fun, done),
    do: <<done::binary, fun.(:binary.decode_unsigned(last))::size(bit_size(last))>>

  # The sum carries into a byte's highest bit if any lower one is set.
  defp truths(word), do: ((word &&& 0x7F * @ones) + 0x7F * @ones ||| word) >>> 7 &&& @ones

  defp extend(word, {:u, bits}), do: word &&& ((1 <<< bits) - 1) * @ones

  defp extend(word, {:s, bits}),
    do: extend(word, {:u, bits}) ||| (word >>> (bits - 1) &&& @ones) * (256 - (1 <<< bits))

  defp nested(text, [], element, data) do
    {bytes, rest} = element(text, element)
    {<<data::binary, bytes::binary>>, rest}
  end

  defp nested(text, [size | sizes], element, data) do
    {data, rest} =
      Enum.reduce(1..size//1, {data, expect(text, "[")}, fn index, {data, rest} ->
        next =
          if index == 1, do: rest, else: accept(rest, ",") || expected!(rest, "#{size} items")

        nested(next, sizes, element, data)
      end)

    {data, accept(rest, "]") || expected!(rest, "`]` after #{size} items")}
  end

  defp element(text, {:c, bits}) do
    {real, rest} = element(expect(text, "("), {:f, div(bits, 2)})
    {imaginary, rest} = element(expect(rest, ","), {:f, div(bits, 2)})
    {real <> imaginary, expect(rest, ")")}
  end

  defp element("true" <> rest, :bool), do: {<<1>>, skip(rest)}
  defp element("false" <> rest, :bool), do: {<<0>>, skip(rest)}

  defp element(text, element) do
    {literal, rest} = number(text)

    {encode(literal, element) || expected!(text, "an element of #{Types.format({element, {}})}"),
     rest}
  end

  defp encode(literal, :bool), do: if(literal in [0, 1, -1], do: <<abs(literal)>>)

  defp encode(literal, {family, bits} = type) when family in [:s, :u] do
    number = with {:hex, number} <- literal, do: number
    lowest = if family == :s, do: -(1 <<< (bits - 1)), else: 0
    if number in lowest..((1 <<< bits) - 1)//1, do: elem(Type.encode(number, type), 1)
  end

  defp encode({:hex, pattern}, {_family, bits}),
    do: if(pattern < 1 <<< bits, do: <<pattern::native-size(bits)>>)

  defp encode(integer, type) when is_integer(integer), do: encode({:float, "#{integer}"}, type)

  defp encode({:float, text}, {_family, bits} = type) do
    case to_float(text) do
      nil -> nil
      float when bits >= 32 -> <<float::float-native-size(bits)>>
      float -> <<narrow(float, Type.table()[type], bits)::native-size(bits)>>
    end
  end

  # Erlang wants a digit on either side of the point.
  defp to_float(text) do
    {mantissa, exponent} = split(text, if(String.contains?(text, "E"), do: "E", else: "e"))
    {whole, fraction} = split(mantissa, ".")
    :erlang.binary_to_float("#{whole}.#{fraction}0e#{exponent || 0}")
  rescue
    ArgumentError -> nil
  end

  defp split(text, mark) do
    [first | rest] = :binary.split(text, mark)
    {first, List.first(rest)}
  end

  # Rounds to nearest even. A carry out of the fraction raises the exponent by itself.
  defp narrow(float, %{format: {exponent_bits, fraction_bits}} = facts, bits) do
    <<sign::1, exponent::11, fraction::52>> = <<float::float-64>>
    biased = exponent - 1023 + (1 <<< (exponent_bits - 1)) - 1
    dropped = 52 - fraction_bits + max(1 - biased, 0)
    significand = fraction + (1 <<< 52)

    rounded =
      (significand + (1 <<< (dropped - 1)) - 1 + (significand >>> dropped &&& 1)) >>> dropped

    overflow =
      if facts[:infinity?] == false,
        do: (1 <<< (bits - 1)) - 1,
        else: ((1 <<< exponent_bits) - 1) <<< fraction_bits

    (sign <<< (bits - 1)) + min((max(biased - 1, 0) <<< fraction_bits) + rounded, overflow)
  end
end
