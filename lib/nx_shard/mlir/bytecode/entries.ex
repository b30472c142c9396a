defmodule NxShard.MLIR.Bytecode.Entries do
  @moduledoc false
  # Decodes a file's attributes and types, each once. An entry is a code and then fields, which may
  # refer to other entries. `AttributeCodes` and `TypeCodes` say what each code has.

  import NxShard.MLIR.Bytecode.Cursor

  alias NxShard.MLIR.Bytecode.{AttributeCodes, Container, Cursor, TypeCodes}
  alias NxShard.MLIR.Source
  alias NxShard.MLIR.Text.{Attributes, Scanner}

  @typedoc "What sort of thing an entry is, so that a field can ask for the right sort."
  @type kind :: atom()
  @type entry :: {kind(), term()}

  @typedoc "A `:blob` or the `:rest` of the entry is given as a cursor."
  @type field ::
          :byte
          | :unsigned
          | :signed
          | :flagged
          | :string
          | :blob
          | :rest
          | {:attributes | :types, kind() | :any}
          | {:optional, {:attributes, kind()}}
          | {:list, field()}
          | {:pair, field(), field()}
          | {:struct, [{String.t(), field()}]}

  @typedoc "The function takes the values of the fields as its arguments."
  @type encoding :: {kind(), [field()], function()}

  # Entries share their parts, so a few bytes can stand for a tree that nothing could walk.
  @max_parts 4_000_000

  @doc "Returns the attributes and the types, as tuples of entries."
  @spec decode(Container.t()) :: {tuple(), tuple()}
  def decode(file) do
    {[attributes, types], _done} =
      Enum.map_reduce([:attributes, :types], %{}, fn table, done ->
        indices = 0..(tuple_size(Map.fetch!(file, table)) - 1)//1
        done = Enum.reduce(indices, done, &ensure({table, &1}, file, &2, 0))
        {List.to_tuple(for index <- indices, do: done[{table, index}].entry), done}
      end)

    {attributes, types}
  end

  @doc "The value of an entry that a field at `cursor` refers to."
  @spec value!(entry(), kind() | :any, Cursor.t()) :: term()
  def value!({kind, value}, wanted, _cursor) when wanted in [kind, :any], do: value

  def value!({:unknown, name}, _wanted, cursor),
    do: Source.fail!(position(cursor), "NxShard does not know the #{name}")

  def value!({kind, _value}, wanted, cursor),
    do: damaged!(cursor, "it has an entry of the kind #{kind} in place of #{wanted}")

  defp ensure(key, _file, done, _depth) when is_map_key(done, key), do: done

  defp ensure({table, index} = key, file, done, depth) do
    {dialect, cursor} = elem(Map.fetch!(file, table), index)
    state = %{file: file, done: done, depth: depth, parts: 1, height: 0}
    {entry, state} = entry(table, dialect, cursor, state)

    if state.parts > @max_parts,
      do: Source.fail!(position(cursor), "this has over #{@max_parts} parts, the limit")

    height = Scanner.deeper(state.height, position(cursor))
    Map.put(state.done, key, %{entry: entry, parts: state.parts, height: height})
  end

  defp entry(:types, :text, {text, _beyond}, state),
    do: {{:element, Container.without_nul(text)}, state}

  defp entry(:attributes, :text, {text, _beyond} = cursor, state) do
    read = fn -> Attributes.value(Container.without_nul(text)) end
    {{:other, elem(Source.within(position(cursor), read), 0)}, state}
  end

  defp entry(table, dialect, cursor, state) do
    {code, rest} = unsigned(cursor)
    codes = if table == :types, do: TypeCodes, else: AttributeCodes
    {kind, fields, build} = codes.encoding(dialect, code, position(cursor))
    {values, {rest, state}} = Enum.map_reduce(fields, {rest, state}, &field/2)
    {{kind, apply(build, finish({values, rest}, "an attribute or type"))}, state}
  end

  defp field({:list, item}, {cursor, state}) do
    {count, rest} = unsigned(cursor)
    Enum.map_reduce(indices(rest, count), {rest, state}, fn _index, acc -> field(item, acc) end)
  end

  defp field({:pair, first, second}, acc),
    do: with({[a, b], acc} <- Enum.map_reduce([first, second], acc, &field/2), do: {{a, b}, acc})

  defp field({:struct, members}, acc) do
    {keys, fields} = Enum.unzip(members)
    {values, acc} = Enum.map_reduce(fields, acc, &field/2)
    {Map.new(Enum.zip(keys, values)), acc}
  end

  defp field({:optional, reference}, {cursor, state}) do
    case flagged(cursor) do
      {{index, true}, rest} -> follow(reference, index, cursor, {rest, state})
      {{_zero, false}, rest} -> {nil, {rest, state}}
    end
  end

  defp field({_table, _kind} = reference, {cursor, state}),
    do:
      with({index, rest} <- unsigned(cursor), do: follow(reference, index, cursor, {rest, state}))

  defp field(name, {cursor, state}) do
    {value, rest} = plain(name, cursor, state.file)
    {value, {rest, %{state | parts: state.parts + 1}}}
  end

  defp plain(:byte, cursor, _file), do: byte(cursor)
  defp plain(:unsigned, cursor, _file), do: unsigned(cursor)
  defp plain(:signed, cursor, _file), do: signed(cursor)
  defp plain(:flagged, cursor, _file), do: flagged(cursor)
  defp plain(:blob, cursor, _file), do: blob(cursor)
  defp plain(:string, cursor, file), do: element(cursor, file.strings, "string")
  defp plain(:rest, {_bytes, beyond} = cursor, _file), do: {cursor, {<<>>, beyond}}

  # An entry that contains itself ends at the limit on depth.
  defp follow({table, kind}, index, cursor, {rest, state}) do
    fetch!(Map.fetch!(state.file, table), index, cursor, "entry")
    depth = Scanner.deeper(state.depth, position(cursor))
    done = ensure({table, index}, state.file, state.done, depth)
    %{entry: entry, parts: parts, height: height} = done[{table, index}]
    state = %{state | done: done, parts: state.parts + parts, height: max(state.height, height)}
    {value!(entry, kind, cursor), {rest, state}}
  end
end
