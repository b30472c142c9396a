defmodule NxShard.MLIR.Text.Parser do
  @moduledoc false
  # Reads a file of MLIR into ops. This has the generic syntax and the ops with regions, and
  # `NxShard.MLIR.Text.ShortForm` the syntax of the others. Line ends mean nothing.

  import NxShard.MLIR.Text.Scanner

  alias NxShard.MLIR.Import.Ops
  alias NxShard.MLIR.{Op, Source, Types}
  alias NxShard.MLIR.Text.{Attributes, ShortForm}

  @aliases %{"module" => "builtin.module", "return" => "func.return", "call" => "func.call"}

  @doc "Returns the outermost ops, and the blobs of `dense_resource` constants by name."
  @spec parse(binary()) :: {[Op.t()], %{String.t() => term()}}
  def parse(text), do: file(skip(text), [], %{})

  defp file("", ops, blobs), do: {Enum.reverse(ops), blobs}

  defp file("#" <> _ = text, ops, blobs) do
    {_alias, rest} = name(text, "#")
    {_value, rest} = Attributes.value(expect(rest, "="))
    file(rest, ops, blobs)
  end

  defp file("{-#" <> _ = text, ops, blobs) do
    {entries, rest} = list(text, "{-#", "\#-}", &resource(&1, 0))
    file(rest, ops, Enum.into(List.flatten(entries), blobs))
  end

  defp file(text, ops, blobs) do
    {op, rest} = op(text, 0)
    file(rest, [op | ops], blobs)
  end

  defp resource(text, depth) do
    {key, rest} = key(text)

    case expect(rest, ":") do
      "{" <> _ = rest -> list(rest, "{", "}", &resource(&1, deeper(depth, text)))
      rest -> with {value, rest} <- Attributes.value(rest), do: {{key, value}, rest}
    end
  end

  defp op(text, depth) do
    {groups, start} = result_names(text)

    if not match?(<<c, _::binary>> when is_letter(c) or c == ?", start),
      do: expected!(start, "an op")

    {name, rest} = key(start)
    op = %Op{name: Map.get(@aliases, name, name), at: byte_size(start)}
    Ops.check_known!(op)

    {op, rest} =
      if match?("\"" <> _, start), do: generic(op, rest, depth), else: custom(op, rest, depth)

    count = groups |> Enum.map(&elem(&1, 1)) |> Enum.sum()
    Op.check!(op, count in [0, length(op.outputs)], "it has #{length(op.outputs)} result(s)")
    results = for {name, count} <- groups, index <- 0..(count - 1), do: {name, index}
    {%{op | results: results}, skip_location(rest)}
  end

  defp result_names("%" <> _ = text) do
    {groups, rest} =
      separated(text, fn text ->
        case name(text, "%") do
          {name, ":" <> rest} ->
            {count, rest} = integer(skip(rest))
            if count < 1, do: Source.fail!(text, "expected a count of results from 1 on")
            {{name, count}, rest}

          {name, rest} ->
            {{name, 1}, rest}
        end
      end)

    {groups, expect(rest, "=")}
  end

  defp result_names(text), do: {[], text}

  defp generic(op, text, depth) do
    {operands, rest} = ShortForm.operands(text)

    {properties, rest} =
      if inner = accept(rest, "<"),
        do: with({map, rest} <- Attributes.dictionary(inner), do: {map, expect(rest, ">")}),
        else: {%{}, rest}

    {regions, rest} =
      if accept(rest, "("), do: list(rest, "(", ")", &region(&1, [], depth)), else: {[], rest}

    signature(%{op | operands: operands, attrs: properties, regions: regions}, rest)
  end

  defp signature(op, text) do
    {op, rest} = merge_attributes(op, text)
    {{inputs, outputs}, rest} = Types.function(expect(rest, ":"))
    {%{op | inputs: inputs, outputs: outputs}, rest}
  end

  defp merge_attributes(op, text) do
    {attrs, rest} = Attributes.optional(text)
    {%{op | attrs: Map.merge(attrs, op.attrs)}, rest}
  end

  defp keyword_attributes(op, text) do
    if rest = accept(text, "attributes"), do: merge_attributes(op, rest), else: {op, text}
  end

  defp region(text, params, depth) do
    depth = deeper(depth, text)

    case expect(text, "{") do
      "^" <> _ = label ->
        {_name, rest} = name(label, "^")
        {params, rest} = if accept(rest, "("), do: params(rest), else: {params, rest}
        block(expect(rest, ":"), params, [], depth)

      rest ->
        block(rest, params, [], depth)
    end
  end

  defp block("}" <> rest, params, ops, _depth),
    do: {%{params: params, ops: Enum.reverse(ops)}, skip(rest)}

  defp block(text, params, ops, depth) do
    {op, rest} = op(text, depth)
    block(rest, params, [op | ops], depth)
  end

  defp params(text) do
    {params, rest} = list(text, "(", ")", &param/1)
    {Enum.map(params, &elem(&1, 0)), rest}
  end

  defp param(text) do
    {name, rest} = name(text, "%")
    {{type, attrs}, rest} = annotated_type(expect(rest, ":"))
    {{{name, type}, attrs}, skip_location(rest)}
  end

  defp annotated_type(text) do
    {type, rest} = Types.parse(text)
    {attrs, rest} = Attributes.optional(rest)
    {{type, attrs}, rest}
  end

  defp with_body(op, text, params, depth) do
    {region, rest} = region(text, params, depth)
    {%{op | regions: op.regions ++ [region]}, rest}
  end

  defp custom(%{name: "builtin.module"} = op, text, depth) do
    {_name, rest} = if accept(text, "@"), do: name(text, "@"), else: {nil, text}
    {op, rest} = keyword_attributes(op, rest)
    with_body(op, rest, [], depth)
  end

  defp custom(%{name: "func.func"} = op, text, depth) do
    {name, rest} = name(Enum.find_value(~w(public private nested), text, &accept(text, &1)), "@")
    {params, rest} = list(rest, "(", ")", &param/1)

    {results, rest} =
      case accept(rest, "->") do
        nil -> {[], rest}
        "(" <> _ = rest -> list(rest, "(", ")", &annotated_type/1)
        rest -> with {type, rest} <- Types.parse(rest), do: {[{type, %{}}], rest}
      end

    {{params, arg_attrs}, {outputs, res_attrs}} = {Enum.unzip(params), Enum.unzip(results)}

    attrs = %{
      "sym_name" => name,
      "function_type" => {Enum.map(params, &elem(&1, 1)), outputs},
      "arg_attrs" => arg_attrs,
      "res_attrs" => res_attrs
    }

    {op, rest} = keyword_attributes(%{op | attrs: attrs}, rest)
    with_body(op, rest, params, depth)
  end

  defp custom(%{name: "sdy.mesh"} = op, text, _depth) do
    {name, rest} = name(text, "@")
    {mesh, rest} = Attributes.mesh(expect(rest, "="))
    merge_attributes(%{op | attrs: %{"sym_name" => name, "mesh" => mesh}}, rest)
  end

  defp custom(%{name: "stablehlo.while"} = op, text, depth) do
    {pairs, rest} =
      list(text, "(", ")", fn text ->
        {name, rest} = name(text, "%")
        with {initial, rest} <- ShortForm.operand(expect(rest, "=")), do: {{name, initial}, rest}
      end)

    {types, rest} =
      if pairs == [], do: {[], rest}, else: separated(expect(rest, ":"), &Types.parse/1)

    {names, operands} = Enum.unzip(pairs)
    params = Enum.zip(names, types)

    {op, rest} =
      keyword_attributes(%{op | operands: operands, inputs: types, outputs: types}, rest)

    {op, rest} = with_body(op, expect(rest, "cond"), params, depth)
    with_body(op, expect(rest, "do"), params, depth)
  end

  defp custom(%{name: "stablehlo.reduce"} = op, text, depth) do
    {pairs, rest} = separated(text, &reduced_operand/1)
    {function, rest} = if rest2 = accept(rest, "applies"), do: word(rest2), else: {nil, rest}

    {axes, rest} =
      rest |> expect("across") |> expect("dimensions") |> expect("=") |> Attributes.value()

    {inputs, initials} = Enum.unzip(pairs)

    {op, rest} =
      signature(%{op | operands: inputs ++ initials, attrs: %{"dimensions" => axes}}, rest)

    if function do
      {%{op | regions: [applying(function, op)]}, rest}
    else
      {params, rest} =
        Enum.map_reduce(pairs, expect(rest, "reducer"), fn _, rest -> params(rest) end)

      with_body(op, rest, params |> Enum.zip_with(& &1) |> Enum.concat(), depth)
    end
  end

  defp custom(%{name: "sdy.manual_computation"} = op, text, depth) do
    {operands, rest} = ShortForm.operands(text)
    {op, rest} = field({op, rest}, "in_shardings", &Attributes.shardings/1)
    {op, rest} = field({op, rest}, "out_shardings", &Attributes.shardings/1)
    {op, rest} = field({op, rest}, "manual_axes", &Attributes.axes/1)
    {params, rest} = params(rest)
    {op, rest} = with_body(%{op | operands: operands}, rest, params, depth)
    signature(op, rest)
  end

  defp custom(op, text, _depth), do: ShortForm.parse(op, text)

  defp field({op, text}, key, parser) do
    {value, rest} = text |> expect(key) |> expect("=") |> parser.()
    {put_in(op.attrs[key], value), rest}
  end

  defp reduced_operand(text) do
    {input, rest} = ShortForm.operand(expect(text, "("))
    {initial, rest} = rest |> expect("init") |> expect(":") |> ShortForm.operand()
    {{input, initial}, expect(rest, ")")}
  end

  # The region that `applies` stands for. No text can spell its names.
  defp applying(function, %{at: at} = op) do
    type = List.last(op.inputs)
    [a, b, result] = for name <- ["(a)", "(b)", "(result)"], do: {{name, 0}, at}

    body = %Op{
      name: function,
      at: at,
      operands: [a, b],
      results: [elem(result, 0)],
      outputs: [type]
    }

    Ops.check_known!(body)
    return = %Op{name: "stablehlo.return", at: at, operands: [result]}
    %{params: [{"(a)", type}, {"(b)", type}], ops: [body, return]}
  end
end
