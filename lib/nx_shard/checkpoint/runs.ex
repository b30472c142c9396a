defmodule NxShard.Checkpoint.Runs do
  @moduledoc false
  # The runs of bytes that two regions of a tensor have in common, as `c_src/nif/files.c` takes them.

  alias NxShard.Sharding.Region

  @doc "From the data of `held` to that of `wanted`. It is empty if they do not meet."
  @spec between(Region.t(), Region.t(), pos_integer()) :: binary()
  def between(held, wanted, width) do
    [Region.intersect(held, wanted), Region.strided(held, width), Region.strided(wanted, width)]
    |> Enum.zip_with(fn [common, {from_set, from}, {to_set, to}] ->
      for {a, b} <- common do
        {Region.position(from_set, a) * from, Region.position(to_set, a) * to, {b - a, from, to}}
      end
    end)
    |> Enum.reduce([{0, 0, []}], fn ranges, boxes ->
      for {from, to, loops} <- boxes,
          {a, b, loop} <- ranges,
          do: {from + a, to + b, [loop | loops]}
    end)
    |> Enum.map(fn {from, to, loops} -> encode(from, to, merge([{width, 1, 1} | loops])) end)
    |> IO.iodata_to_binary()
  end

  # Loops are a count and two strides, innermost first.
  defp merge([inner, {1, _from, _to} | rest]), do: merge([inner | rest])

  defp merge([{count, from, to}, {times, next_from, next_to} | rest])
       when next_from == count * from and next_to == count * to,
       do: merge([{count * times, from, to} | rest])

  defp merge([inner | rest]), do: [inner | merge(rest)]
  defp merge([]), do: []

  defp encode(from, to, [{bytes, 1, 1} = run]), do: encode(from, to, [run, {1, bytes, bytes}])

  defp encode(from, to, [{bytes, 1, 1}, {count, from_stride, to_stride} | outer]) do
    loops = outer |> Enum.reverse() |> Enum.flat_map(&Tuple.to_list/1)

    for number <- [from, to, bytes, count, from_stride, to_stride, length(outer) | loops],
        into: "",
        do: <<number::native-64>>
  end
end
