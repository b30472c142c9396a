defmodule NxShard.MLIR.Bytecode.Container do
  @moduledoc false
  # Cuts a file of MLIR bytecode into its sections, and those into the tables that ops refer to.

  import Bitwise
  import NxShard.MLIR.Bytecode.Cursor

  alias NxShard.MLIR.Bytecode.Cursor
  alias NxShard.MLIR.Source

  defstruct [:strings, :op_names, :attributes, :types, :properties, :ops]

  @typedoc "An attribute or type that is not yet decoded. It has its dialect's encoding, or is text."
  @type entry :: {dialect :: String.t() | :text, Cursor.t()}

  @typedoc "`attributes` and `types` hold entries, and `properties` cursors."
  @type t :: %__MODULE__{
          strings: tuple(),
          op_names: tuple(),
          attributes: tuple(),
          types: tuple(),
          properties: tuple(),
          ops: Cursor.t()
        }

  @version 6
  @newest_stablehlo {1, 20}

  @sections {"strings", "dialects", "attributes and types", "attribute sizes", "ops", "resources",
             "resource sizes", "dialect versions", "properties"}

  @spec read(Cursor.t()) :: t()
  def read(file) do
    sections = file |> after_header() |> remaining(&section(&1, position(file))) |> Map.new()
    section = &(sections[&1] || damaged!({"", elem(file, 1)}, "the section of #{&1} is missing"))

    strings = strings(section.("strings"))
    {dialects, rest} = list(section.("dialects"), &dialect(&1, strings, position(file)))
    dialects = List.to_tuple(dialects)

    {attributes, types} =
      entries(section.("attribute sizes"), section.("attributes and types"), dialects)

    %__MODULE__{
      strings: strings,
      op_names: op_names(rest, dialects, strings),
      attributes: List.to_tuple(attributes),
      types: List.to_tuple(types),
      properties: section.("properties") |> list(&blob/1) |> whole("properties"),
      ops: section.("ops")
    }
  end

  defp after_header({<<"ML", 0xEF, "R", rest::binary>>, beyond}) do
    {version, {rest, _beyond} = cursor} = unsigned({rest, beyond})

    case :binary.split(rest, <<0>>) do
      [producer, sections] ->
        check_versions!(version, producer, position(cursor))
        {sections, beyond}

      [_unfinished] ->
        damaged!(cursor, "the name of its producer does not end")
    end
  end

  defp after_header(cursor), do: damaged!(cursor, "it does not start as bytecode does")

  defp check_versions!(@version, "StableHLO_v" <> number, at) do
    {major, minor} = @newest_stablehlo

    case Version.parse(Source.excerpt(number)) do
      {:ok, version} when {version.major, version.minor} <= @newest_stablehlo ->
        :ok

      _newer ->
        Source.fail!(
          at,
          "this is StableHLO #{Source.excerpt(number)}, and NxShard knows the versions up to " <>
            "#{major}.#{minor}. Update NxShard, or export with an older JAX"
        )
    end
  end

  defp check_versions!(@version, _producer, _at), do: :ok

  defp check_versions!(version, producer, at) do
    Source.fail!(
      at,
      "this is version #{version} of MLIR's bytecode, from #{Source.excerpt(producer)}, and " <>
        "NxShard reads version #{@version}. Export it again with a JAX that docs/jax.md lists"
    )
  end

  @doc "A section's name and contents. Alignment counts from the position `start`."
  @spec section(Cursor.t(), Source.position()) :: {{String.t(), Cursor.t()}, Cursor.t()}
  def section(cursor, start) do
    {code, rest} = byte(cursor)
    name = fetch!(@sections, code &&& 0x7F, cursor, "section")
    {size, rest} = unsigned(rest)
    rest = if code >= 0x80, do: skip_padding(rest, start), else: rest
    {contents, rest} = take(rest, size, "the section of #{name}")
    {{name, contents}, rest}
  end

  defp skip_padding(cursor, start) do
    {alignment, rest} = unsigned(cursor)
    size = Integer.mod(position(rest) - start, max(alignment, 1))
    elem(take(rest, size, "a section's padding"), 1)
  end

  # The lengths come last first, and count a closing NUL.
  defp strings(section) do
    {sizes, data} = list(section, &unsigned/1)

    sizes
    |> Enum.reverse()
    |> Enum.map_reduce(data, fn size, data ->
      {{string, _beyond}, rest} = take(data, size, "a string")
      {without_nul(string), rest}
    end)
    |> whole("strings")
  end

  @spec without_nul(binary()) :: binary()
  def without_nul(string), do: String.replace_suffix(string, <<0>>, "")

  defp dialect(cursor, strings, start) do
    {{index, versioned?}, rest} = flagged(cursor)
    rest = if versioned?, do: elem(section(rest, start), 1), else: rest
    {fetch!(strings, index, cursor, "string"), rest}
  end

  defp op_names(cursor, dialects, strings) do
    {_count, rest} = unsigned(cursor)

    List.to_tuple(
      for {dialect, {index, _registered?}} <- groups(rest, dialects),
          do: {dialect, fetch!(strings, index, rest, "string")}
    )
  end

  defp entries(sizes, data, dialects) do
    {[attributes, types], rest} = repeat(sizes, 2, &unsigned/1)

    entries =
      rest
      |> groups(dialects)
      |> Enum.map_reduce(data, fn {dialect, {size, encoded?}}, data ->
        {entry, rest} = take(data, size, "an attribute or type")
        {{if(encoded?, do: dialect, else: :text), entry}, rest}
      end)
      |> finish("the section of attributes and types")

    if length(entries) != attributes + types do
      damaged!(
        sizes,
        "it counts #{attributes + types} attributes and types of #{length(entries)}"
      )
    end

    Enum.split(entries, attributes)
  end

  # Runs of flagged numbers, each run under a dialect.
  defp groups(cursor, dialects) do
    cursor
    |> remaining(fn cursor ->
      {dialect, rest} = element(cursor, dialects, "dialect")
      {members, rest} = list(rest, &flagged/1)
      {Enum.map(members, &{dialect, &1}), rest}
    end)
    |> Enum.concat()
  end

  defp whole(read, name), do: List.to_tuple(finish(read, "the section of #{name}"))
end
