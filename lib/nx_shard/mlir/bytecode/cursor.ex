defmodule NxShard.MLIR.Bytecode.Cursor do
  @moduledoc false
  # The numbers, blobs and lists of MLIR's bytecode. Each function returns what it read and the
  # cursor after it. Nothing is copied, and a count or length is first checked against what is left.

  import Bitwise

  alias NxShard.MLIR.Source

  @typedoc "What is left of a piece of the file, and how many bytes of the file follow that piece."
  @type t :: {binary(), non_neg_integer()}
  @type reader(value) :: (t() -> {value, t()})

  @spec position(t()) :: Source.position()
  def position({bytes, beyond}), do: byte_size(bytes) + beyond

  @spec damaged!(t(), String.t()) :: no_return()
  def damaged!(cursor, reason), do: Source.damaged!(position(cursor), "MLIR bytecode", reason)

  @spec byte(t()) :: {byte(), t()}
  def byte({<<byte, rest::binary>>, beyond}), do: {byte, {rest, beyond}}
  def byte(cursor), do: damaged!(cursor, "a number is missing")

  @doc "The trailing zeros of the first byte count the bytes that follow it."
  @spec unsigned(t()) :: {non_neg_integer(), t()}
  def unsigned({<<n::7, 1::1, rest::binary>>, beyond}), do: {n, {rest, beyond}}
  def unsigned({<<0, n::little-64, rest::binary>>, beyond}), do: {n, {rest, beyond}}

  def unsigned({bytes, beyond} = cursor) do
    {first, _rest} = byte(cursor)
    size = Enum.find(2..8, 9, &((first >>> (&1 - 1) &&& 1) == 1))

    case bytes do
      <<n::little-size(^size * 8), rest::binary>> -> {n >>> size, {rest, beyond}}
      _short -> damaged!(cursor, "a number is incomplete")
    end
  end

  @spec signed(t()) :: {integer(), t()}
  def signed(cursor),
    do: with({n, rest} <- unsigned(cursor), do: {bxor(n >>> 1, -(n &&& 1)), rest})

  @doc "A number with a flag in its lowest bit."
  @spec flagged(t()) :: {{non_neg_integer(), boolean()}, t()}
  def flagged(cursor),
    do: with({n, rest} <- unsigned(cursor), do: {{n >>> 1, (n &&& 1) == 1}, rest})

  @doc "The next `size` bytes, as a cursor of their own."
  @spec take(t(), non_neg_integer(), String.t()) :: {t(), t()}
  def take({bytes, beyond}, size, _what) when size <= byte_size(bytes) do
    <<piece::binary-size(^size), rest::binary>> = bytes
    {{piece, byte_size(rest) + beyond}, {rest, beyond}}
  end

  def take({bytes, _beyond} = cursor, size, what),
    do: damaged!(cursor, "#{what} takes #{size} bytes, but #{byte_size(bytes)} are left")

  @spec blob(t()) :: {t(), t()}
  def blob(cursor), do: with({size, rest} <- unsigned(cursor), do: take(rest, size, "a blob"))

  @spec list(t(), reader(item)) :: {[item], t()} when item: term()
  def list(cursor, item), do: with({n, rest} <- unsigned(cursor), do: repeat(rest, n, item))

  @spec repeat(t(), non_neg_integer(), reader(item)) :: {[item], t()} when item: term()
  def repeat(cursor, count, item),
    do: Enum.map_reduce(indices(cursor, count), cursor, fn _index, rest -> item.(rest) end)

  @doc "Counts through the items of a list, each of which takes at least a byte."
  @spec indices(t(), non_neg_integer()) :: Range.t()
  def indices({bytes, _beyond}, count) when count <= byte_size(bytes), do: 1..count//1

  def indices({bytes, _beyond} = cursor, count),
    do: damaged!(cursor, "a list has #{count} items, but #{byte_size(bytes)} bytes are left")

  @doc "Items up to the end of the piece."
  @spec remaining(t(), reader(item)) :: [item] when item: term()
  def remaining({<<>>, _beyond}, _item), do: []

  def remaining(cursor, item),
    do: with({value, rest} <- item.(cursor), do: [value | remaining(rest, item)])

  @doc "The value that was read, which must have taken all of its piece."
  @spec finish({value, t()}, String.t()) :: value when value: term()
  def finish({value, {<<>>, _beyond}}, _what), do: value

  def finish({_value, {bytes, _beyond} = rest}, what),
    do: damaged!(rest, "#{what} has #{byte_size(bytes)} byte(s) too many")

  @doc "Reads an index, and gives that element of `table`."
  @spec element(t(), tuple(), String.t()) :: {term(), t()}
  def element(cursor, table, what),
    do: with({index, rest} <- unsigned(cursor), do: {fetch!(table, index, cursor, what), rest})

  @spec fetch!(tuple(), non_neg_integer(), t(), String.t()) :: term()
  def fetch!(table, index, _cursor, _what) when index < tuple_size(table), do: elem(table, index)

  def fetch!(table, index, cursor, what),
    do: damaged!(cursor, "it refers to #{what} #{index}, but has #{tuple_size(table)}")
end
