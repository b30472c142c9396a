defmodule NxShard.MLIR.FlatBuffer do
  @moduledoc false
  # Reads the tables of a FlatBuffer in place. A table starts with the distance back to its vtable,
  # which has two sizes and then the offset of each field, or 0 for one that has its default.

  alias NxShard.MLIR.Source

  @typedoc "The file, and an offset into it."
  @type place :: {binary(), integer()}

  @spec root(binary()) :: place()
  def root(file), do: follow({file, 0})

  @doc "An unsigned field of `bits` bits."
  @spec integer(place(), non_neg_integer(), pos_integer()) :: non_neg_integer()
  def integer(table, slot, bits), do: if(at = field(table, slot), do: read(at, bits), else: 0)

  @spec integers(place(), non_neg_integer(), pos_integer()) :: [non_neg_integer()]
  def integers(table, slot, bits),
    do: Enum.map(elements(table, slot, div(bits, 8)), &read(&1, bits))

  @spec table(place(), non_neg_integer()) :: place() | nil
  def table(table, slot), do: if(at = field(table, slot), do: follow(at))

  @spec tables(place(), non_neg_integer()) :: [place()]
  def tables(table, slot), do: Enum.map(elements(table, slot, 4), &follow/1)

  @doc "A lazy list, since tables may share one vector however long it is."
  @spec strings(place(), non_neg_integer()) :: Enumerable.t(binary())
  def strings(table, slot),
    do: Stream.map(elements(table, slot, 4), &elem(contents(vector(&1, 1)), 0))

  @doc "A string or a vector of bytes, and how many bytes of the file follow it."
  @spec bytes(place(), non_neg_integer()) :: {binary(), non_neg_integer()}
  def bytes(table, slot), do: contents(vector(table, slot, 1))

  @spec damaged!(place(), String.t()) :: no_return()
  def damaged!({file, offset}, reason),
    do: Source.damaged!(byte_size(file) - offset, "JAX export", reason)

  defp contents({{file, start}, size}),
    do: {binary_part(file, start, size), byte_size(file) - start - size}

  defp elements(table, slot, width) do
    {first, count} = vector(table, slot, width)
    Stream.map(0..(count - 1)//1, &advance(first, &1 * width))
  end

  defp vector(table, slot, width),
    do: if(at = field(table, slot), do: vector(at, width), else: {table, 0})

  defp vector(pointer, width) do
    start = follow(pointer)
    count = read(start, 32)
    {move(start, 4, count * width), count}
  end

  defp field(table, slot) do
    <<back::signed-32>> = <<read(table, 32)::32>>
    vtable = move(table, -back, 4)

    with true <- 4 + 2 * slot < read(vtable, 16),
         offset when offset > 0 <- read(advance(vtable, 4 + 2 * slot), 16) do
      advance(table, offset)
    else
      _absent -> nil
    end
  end

  defp follow(pointer), do: move(pointer, read(pointer, 32), 4)

  defp read(place, bits) do
    {file, offset} = move(place, 0, div(bits, 8))
    :binary.decode_unsigned(binary_part(file, offset, div(bits, 8)), :little)
  end

  defp advance({file, offset}, distance), do: {file, offset + distance}

  # The new place must have `size` bytes after it.
  defp move({file, offset}, distance, size)
       when offset + distance >= 0 and offset + distance + size <= byte_size(file),
       do: {file, offset + distance}

  defp move({file, offset}, distance, size) do
    damaged!(
      {file, min(offset, byte_size(file))},
      "it needs #{size} bytes at byte #{offset + distance}, but has #{byte_size(file)} in all"
    )
  end
end
