defmodule NxShard.MLIR.Text.Attributes do
  @moduledoc false
  # Reads attributes. A dialect's enum becomes its word, a struct a map, and a sharding a map of
  # Shardy's fields. Those that mean nothing to NxShard become `:ignored`.

  import NxShard.MLIR.Text.Scanner

  alias NxShard.MLIR.Text.Dense
  alias NxShard.MLIR.Types

  @typedoc "A mesh axis, or the piece of `size` that follows pieces of `before` in all."
  @type axis :: String.t() | {String.t(), before :: integer(), size :: integer()}
  @type mesh :: {:mesh, [{String.t(), integer()}], device_ids :: [integer()] | nil}
  @type sharding :: %{
          mesh: String.t() | mesh(),
          dims: [{[axis()], open? :: boolean(), priority :: integer()}],
          replicated: [axis()],
          unreduced: [axis()]
        }

  @structs ~w(stablehlo.gather stablehlo.scatter stablehlo.dot stablehlo.channel_handle)

  @spec dictionary(binary(), non_neg_integer()) :: {%{String.t() => term()}, binary()}
  def dictionary(text, depth \\ 0), do: entries(text, "{", "}", depth)

  @doc "Reads a dictionary if one is next."
  @spec optional(binary()) :: {%{String.t() => term()}, binary()}
  def optional("{" <> _ = text), do: dictionary(text)
  def optional(text), do: {%{}, text}

  @spec entries(binary(), String.t(), String.t(), non_neg_integer()) :: {map(), binary()}
  def entries(text, open, close, depth) do
    {pairs, rest} =
      list(text, open, close, fn text ->
        case key(text) do
          {key, "=" <> rest} ->
            with {value, rest} <- typed(skip(rest), depth), do: {{key, value}, rest}

          {key, rest} ->
            {{key, true}, rest}
        end
      end)

    {Map.new(pairs), rest}
  end

  defp typed(text, depth) do
    with {value, ":" <> rest} <- value(text, depth), do: {value, elem(word(skip(rest)), 1)}
  end

  @doc "Reads a value, without the type that may follow a number."
  @spec value(binary(), non_neg_integer()) :: {term(), binary()}
  def value(text, depth \\ 0)
  def value("[" <> _ = text, depth), do: list(text, "[", "]", &typed(&1, deeper(depth, text)))
  def value("{" <> _ = text, depth), do: dictionary(text, deeper(depth, text))
  def value("\"" <> _ = text, _depth), do: string(text)
  def value("@" <> _ = text, _depth), do: name(text, "@")
  def value("(" <> _ = text, _depth), do: Types.function(text)
  def value("<" <> _ = text, _depth), do: {:ignored, skip_brackets(text)}
  def value(<<c, _::binary>> = text, _depth) when is_digit(c) or c == ?-, do: number(text)

  def value("#" <> _ = text, depth) do
    case name(text, "#") do
      {dialect, "<" <> _ = rest} -> dialect(dialect, rest, deeper(depth, text))
      {_alias, rest} -> {:ignored, rest}
    end
  end

  def value(<<c, _::binary>> = text, _depth) when is_letter(c) do
    case word(text) do
      {"true", rest} -> {true, rest}
      {"false", rest} -> {false, rest}
      {"dense", rest} -> Dense.parse(rest)
      {"dense_resource", rest} -> resource(rest)
      {"array", rest} -> array(elem(word(expect(rest, "<")), 1))
      {"loc", "(" <> _ = rest} -> {:ignored, skip_brackets(rest)}
      {_other, "<" <> _ = rest} -> {:ignored, skip_brackets(rest)}
      word -> word
    end
  end

  def value(text, _depth), do: expected!(text, "an attribute")

  defp array(":" <> _ = text), do: list(text, ":", ">", &scalar/1)
  defp array(text), do: {[], expect(text, ">")}

  defp scalar("true" <> rest), do: {true, skip(rest)}
  defp scalar("false" <> rest), do: {false, skip(rest)}
  defp scalar(text), do: number(text)

  defp resource(text) do
    {name, rest} = key(expect(text, "<"))
    {type, rest} = Dense.tensor_type(expect(rest, ">"))
    {{:resource, name, type}, rest}
  end

  defp dialect(name, text, depth) when name in @structs, do: entries(text, "<", ">", depth)
  defp dialect("sdy.sharding", text, _depth), do: sharding(text)
  defp dialect("sdy.mesh", text, _depth), do: mesh(text)
  defp dialect("sdy.sharding_per_value", text, _depth), do: angled(text, &shardings/1)
  defp dialect("stablehlo.conv", text, _depth), do: angled(text, &convolution/1)

  defp dialect(name, text, _depth) when name in ["stablehlo", "chlo", "sdy"] do
    case word(expect(text, "<")) do
      {"manual_axes", rest} ->
        with {axes, rest} <- axes(rest), do: {axes, expect(rest, ">")}

      {_kind, <<c, _::binary>> = rest} when is_letter(c) ->
        {elem(word(rest), 0), skip_brackets(text)}

      _other ->
        {:ignored, skip_brackets(text)}
    end
  end

  defp dialect(_name, text, _depth), do: {:ignored, skip_brackets(text)}

  defp angled(text, inner),
    do: with({value, rest} <- inner.(expect(text, "<")), do: {value, expect(rest, ">")})

  @doc "Reads `[b, 0, f]x[0, i, o]->[b, 0, f]`, as the three lists."
  @spec convolution(binary()) :: {[[String.t() | integer()]], binary()}
  def convolution(text) do
    {input, rest} = value(text)
    {kernel, rest} = value(expect(rest, "x"))
    {output, rest} = value(expect(rest, "->"))
    {[input, kernel, output], rest}
  end

  @spec mesh(binary()) :: {mesh(), binary()}
  def mesh(text) do
    {axes, rest} =
      case expect(text, "<") do
        "[" <> _ = rest -> list(rest, "[", "]", &mesh_axis/1)
        rest -> {[], rest}
      end

    if ids = accept(accept(rest, ",") || rest, "device_ids") do
      {ids, rest} = list(expect(ids, "="), "[", "]", &integer/1)
      {{:mesh, axes, ids}, expect(rest, ">")}
    else
      {{:mesh, axes, nil}, expect(rest, ">")}
    end
  end

  defp mesh_axis(text) do
    {name, rest} = string(text)
    {size, rest} = integer(expect(rest, "="))
    {{name, size}, rest}
  end

  @spec shardings(binary()) :: {[sharding()], binary()}
  def shardings(text), do: list(text, "[", "]", &sharding/1)

  @spec sharding(binary()) :: {sharding(), binary()}
  def sharding(text) do
    text = expect(text, "<")
    {mesh, rest} = if inline = accept(text, "mesh"), do: mesh(inline), else: name(text, "@")
    {dims, rest} = list(expect(rest, ","), "[", "]", &dimension/1)
    {replicated, rest} = axis_field(rest, "replicated")
    {unreduced, rest} = axis_field(rest, "unreduced")
    {%{mesh: mesh, dims: dims, replicated: replicated, unreduced: unreduced}, expect(rest, ">")}
  end

  defp axis_field(text, field) do
    case accept(accept(text, ",") || "", field) do
      nil -> {[], text}
      rest -> axes(expect(rest, "="))
    end
  end

  defp dimension(text) do
    {entries, rest} =
      list(text, "{", "}", &if(rest = accept(&1, "?"), do: {:open, rest}, else: axis(&1)))

    {priority, rest} = with "p" <> digits <- rest, do: integer(digits), else: (_ -> {0, rest})
    {{Enum.reject(entries, &(&1 == :open)), :open in entries, priority}, rest}
  end

  @spec axes(binary()) :: {[axis()], binary()}
  def axes(text), do: list(text, "{", "}", &axis/1)

  defp axis(text) do
    with {name, ":" <> rest} <- string(text) do
      {before, rest} = integer(expect(skip(rest), "("))
      {size, rest} = integer(expect(rest, ")"))
      {{name, before, size}, rest}
    end
  end
end
