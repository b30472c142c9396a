defmodule NxShard.Sharding.Boxes do
  @moduledoc false
  # Cuts boxes out of row-major data, and joins them again. It counts in bits, so packed types work.

  alias NxShard.Sharding.Tiles

  @doc "The elements of `box`, which is not empty. Whole rows are not copied."
  @spec cut(bitstring(), tuple(), [Tiles.span()]) :: bitstring()
  def cut(data, shape, box) do
    {data, _bits} =
      Enum.zip_reduce(Tuple.to_list(shape), box, {data, bit_size(data)}, fn
        size, {start, length}, {data, row} ->
          step = div(row, size)
          {narrow(data, row, start * step, length * step), step}
      end)

    data
  end

  defp narrow(data, row, _start, row), do: data
  defp narrow(data, row, start, length) when bit_size(data) == row, do: part(data, start, length)

  defp narrow(data, row, start, length) do
    for at <- start..(bit_size(data) - 1)//row, into: <<>>, do: part(data, at, length)
  end

  @doc "Joins the tiles that are not empty, each with its index, its shape and its data."
  @spec join([{Tiles.index(), tuple(), bitstring()}, ...]) :: bitstring()
  def join(tiles), do: join(tiles, 0, 1)

  defp join([{_index, _shape, data}], _dim, _rows), do: data

  # The tiles agree in the dimensions before `dim`, which make `rows` rows in all.
  defp join(tiles, dim, rows) do
    tiles
    |> Enum.group_by(fn {index, _shape, _data} -> Enum.at(index, dim) end)
    |> Enum.sort_by(&elem(&1, 0))
    |> Enum.map(fn {_number, [{_index, shape, _data} | _] = slab} ->
      join(slab, dim + 1, rows * elem(shape, dim))
    end)
    |> interleave(rows)
  end

  defp interleave([slab], _rows), do: slab
  defp interleave(slabs, 1), do: :erlang.list_to_bitstring(slabs)

  defp interleave(slabs, rows) do
    slabs = Enum.map(slabs, &{&1, div(bit_size(&1), rows)})

    for row <- 0..(rows - 1),
        {slab, length} <- slabs,
        into: <<>>,
        do: part(slab, row * length, length)
  end

  defp part(data, start, length) do
    <<_::bitstring-size(^start), part::bitstring-size(^length), _::bitstring>> = data
    part
  end
end
