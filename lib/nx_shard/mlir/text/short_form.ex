defmodule NxShard.MLIR.Text.ShortForm do
  @moduledoc false
  # The custom syntax of the ops without regions. Nearly all are a run of operands, bare values and
  # `key = value` pairs, and then types. A table gives the attribute that each value stands for.

  import NxShard.MLIR.Text.Scanner

  alias NxShard.MLIR.{Op, Types}
  alias NxShard.MLIR.Text.{Attributes, Dense}

  @resharding ~w(sdy.all_gather sdy.all_slice sdy.all_to_all sdy.all_reduce sdy.reduce_scatter
                 sdy.collective_permute sdy.sharded_to_unreduced sdy.replicated_to_unreduced)

  # The attributes that an op's bare values stand for, in order.
  @bare %{
    "func.call" => ["callee"],
    "stablehlo.custom_call" => ["call_target_name"],
    "stablehlo.composite" => ["name"],
    "stablehlo.compare" => ["comparison_direction", "compare_type"],
    "stablehlo.get_tuple_element" => ["index"],
    "stablehlo.slice" => ["ranges"],
    "sdy.sharding_constraint" => ["sharding"],
    "sdy.reshard" => ["sharding"]
  }

  @renamed %{
    {"stablehlo.broadcast_in_dim", "dims"} => "broadcast_dimensions",
    {"stablehlo.dynamic_broadcast_in_dim", "dims"} => "broadcast_dimensions",
    {"stablehlo.dynamic_iota", "dim"} => "iota_dimension",
    {"stablehlo.broadcast", "sizes"} => "broadcast_sizes",
    {"stablehlo.transpose", "dims"} => "permutation",
    {"stablehlo.reverse", "dims"} => "dimensions",
    {"stablehlo.concatenate", "dim"} => "dimension",
    {"stablehlo.get_dimension_size", "dim"} => "dimension",
    {"stablehlo.iota", "dim"} => "iota_dimension",
    {"stablehlo.dynamic_slice", "sizes"} => "slice_sizes",
    {"stablehlo.pad", "low"} => "edge_padding_low",
    {"stablehlo.pad", "high"} => "edge_padding_high",
    {"stablehlo.pad", "interior"} => "interior_padding",
    {"stablehlo.rng_bit_generator", "algorithm"} => "rng_algorithm",
    {"stablehlo.fft", "type"} => "fft_type",
    {"stablehlo.fft", "length"} => "fft_length",
    {"stablehlo.convolution", "stride"} => "window_strides",
    {"stablehlo.convolution", "pad"} => "padding",
    {"stablehlo.convolution", "lhs_dilate"} => "lhs_dilation",
    {"stablehlo.convolution", "rhs_dilate"} => "rhs_dilation",
    {"stablehlo.convolution", "reverse"} => "window_reversal"
  }

  @spec operand(binary()) :: {Op.operand(), binary()}
  def operand(text) do
    case name(text, "%") do
      {name, "#" <> rest} ->
        with {index, rest} <- integer(rest), do: {{{name, index}, byte_size(text)}, rest}

      {name, rest} ->
        {{{name, 0}, byte_size(text)}, rest}
    end
  end

  @spec operands(binary()) :: {[Op.operand()], binary()}
  def operands(text), do: list(text, "(", ")", &operand/1)

  @doc "Reads what follows the op's name."
  @spec parse(Op.t(), binary()) :: {Op.t(), binary()}
  def parse(%{name: name} = op, text)
      when name in ~w(stablehlo.constant chlo.constant sdy.constant) do
    {attrs, start} = Attributes.optional(text)
    {value, rest} = Attributes.value(start)

    type =
      case value do
        %Dense{type: type} -> type
        {:resource, _name, type} -> type
        _other -> expected!(start, "a constant like dense<1.0>")
      end

    {%{op | attrs: Map.put(attrs, "value", value), outputs: [type]}, rest}
  end

  def parse(%{name: name} = op, text) when name in ~w(func.return stablehlo.return sdy.return) do
    if accept(text, "%") do
      {operands, rest} = separated(text, &operand/1)
      {types, rest} = separated(expect(rest, ":"), &Types.parse/1)
      {%{op | operands: operands, inputs: types}, rest}
    else
      {op, text}
    end
  end

  def parse(op, text) do
    {op, rest} = items(op, text, Map.get(@bare, op.name, []))
    types(op, expect(rest, ":"))
  end

  defp items(op, text, bare) do
    case item(op, text, bare) do
      nil -> {op, text}
      {op, "," <> rest, bare} -> items(op, skip(rest), bare)
      {op, rest, bare} -> items(op, rest, bare)
    end
  end

  defp item(%{operands: []} = op, "%" <> _ = text, bare) do
    {operands, rest} = operand_run(text, [])
    {%{op | operands: operands}, rest, bare}
  end

  defp item(%{operands: []} = op, "(" <> inner, bare) do
    {op, rest} =
      if accept(skip(inner), ")"), do: {op, skip(inner)}, else: parenthesized(op, skip(inner))

    {op, expect(rest, ")"), bare}
  end

  # What these ops list before their operand follows from the sharding of their result.
  defp item(%{name: name, operands: []} = op, <<c, _::binary>> = text, bare)
       when name in @resharding and c in ~c"[{",
       do: {op, skip_brackets(text), bare}

  defp item(op, "{" <> _ = text, bare) do
    {attrs, rest} = Attributes.dictionary(text)
    {%{op | attrs: Map.merge(op.attrs, attrs)}, rest, bare}
  end

  defp item(op, <<c, _::binary>> = text, bare) when is_letter(c) do
    case word(text) do
      {key, "=" <> rest} -> with {op, rest} <- keyed(op, key, skip(rest)), do: {op, rest, bare}
      _word -> bare_item(op, text, bare)
    end
  end

  defp item(op, <<c, _::binary>> = text, bare) when c in ~c"@\"[<", do: bare_item(op, text, bare)
  defp item(_op, _text, _bare), do: nil

  defp bare_item(_op, _text, []), do: nil

  defp bare_item(op, text, [key | bare]),
    do: with({op, rest} <- keyed(op, key, text), do: {op, rest, bare})

  defp parenthesized(op, "%" <> _ = text), do: items(op, text, [])
  defp parenthesized(_op, text), do: expected!(text, "an operand")

  defp operand_run(text, operands) do
    {operand, rest} = operand(text)

    case accept(rest, ",") do
      "%" <> _ = next -> operand_run(next, [operand | operands])
      _other -> {Enum.reverse([operand | operands]), rest}
    end
  end

  defp keyed(op, key, text) do
    {attrs, rest} = attributes(key, text, op)

    renamed =
      Map.new(attrs, fn {key, value} -> {Map.get(@renamed, {op.name, key}, key), value} end)

    {%{op | attrs: Map.merge(op.attrs, renamed)}, rest}
  end

  defp attributes(key, text, _op) when key in ["sharding", "out_sharding"],
    do: with({sharding, rest} <- Attributes.sharding(text), do: {%{key => sharding}, rest})

  defp attributes("dim_numbers", text, _op),
    do:
      with(
        {dims, rest} <- Attributes.convolution(text),
        do: {%{"dimension_numbers" => dims}, rest}
      )

  defp attributes("window", text, _op), do: Attributes.dictionary(text)

  defp attributes(key, text, op) when key in ["batching_dims", "contracting_dims"] do
    {left, rest} = Attributes.value(text)
    {right, rest} = Attributes.value(expect(rest, "x"))
    numbers = %{"lhs_#{key}" => left, "rhs_#{key}" => right}

    numbers =
      Map.new(numbers, fn {key, dims} -> {String.replace(key, "dims", "dimensions"), dims} end)

    earlier = with other when not is_map(other) <- op.attrs["dot_dimension_numbers"], do: %{}
    {%{"dot_dimension_numbers" => Map.merge(earlier, numbers)}, rest}
  end

  defp attributes("ranges", text, _op) do
    {ranges, rest} = list(text, "[", "]", &range/1)
    columns = Enum.with_index(~w(start_indices limit_indices strides))
    {Map.new(columns, fn {key, i} -> {key, Enum.map(ranges, &elem(&1, i))} end), rest}
  end

  defp attributes("format", text, _op) do
    with "e" <> rest <- text, {exponent, "m" <> rest} <- integer(rest) do
      {mantissa, rest} = integer(rest)
      {%{"exponent_bits" => exponent, "mantissa_bits" => mantissa}, rest}
    else
      _ -> expected!(text, "a format like e5m10")
    end
  end

  defp attributes(key, text, _op),
    do: with({value, rest} <- Attributes.value(text), do: {%{key => value}, rest})

  defp range(text) do
    {start, rest} = integer(text)
    {limit, rest} = integer(expect(rest, ":"))
    {stride, rest} = if step = accept(rest, ":"), do: integer(step), else: {1, rest}
    {{start, limit, stride}, rest}
  end

  defp types(op, "(" <> _ = text) do
    {{inputs, outputs}, rest} = Types.function(text)
    {%{op | inputs: inputs, outputs: outputs}, rest}
  end

  defp types(op, text) do
    case separated(text, &Types.parse/1) do
      {inputs, "->" <> rest} ->
        with {outputs, rest} <- Types.results(skip(rest)),
             do: {%{op | inputs: inputs, outputs: outputs}, rest}

      {types, rest} ->
        {implied(op, types), rest}
    end
  end

  defp implied(%{name: "sdy.sharding_group"} = op, types), do: %{op | inputs: types}

  defp implied(%{name: "stablehlo.optimization_barrier"} = op, types),
    do: %{op | inputs: types, outputs: types}

  defp implied(%{name: "stablehlo.select"} = op, [test, type]),
    do: %{op | inputs: [test, type, type], outputs: [type]}

  defp implied(%{name: name} = op, types) when name in ~w(stablehlo.complex stablehlo.tuple),
    do: %{op | outputs: types}

  defp implied(op, types),
    do: %{
      op
      | inputs: Enum.flat_map(op.operands, fn _ -> Enum.take(types, 1) end),
        outputs: types
    }
end
