defmodule NxShard.Sharding.Region do
  @moduledoc false
  # Part of a tensor: a set of indices in each dimension. Its elements are kept dense and in order,
  # so a region's data is a smaller tensor.

  @typedoc "From the first index to before the second."
  @type range :: {integer(), integer()}

  @typedoc "In order, and neither empty nor touching."
  @type set :: [range()]
  @type t :: [set()]

  @spec whole(tuple()) :: t()
  def whole(shape), do: for(size <- Tuple.to_list(shape), do: [{0, size}])

  @spec of_box([NxShard.Sharding.Tiles.span()]) :: t()
  def of_box(box), do: for({start, length} <- box, do: set([{start, start + length}]))

  @doc "The smallest box that holds the first `count` elements."
  @spec leading(tuple(), pos_integer()) :: t()
  def leading(shape, count) do
    {region, _rows} =
      List.foldr(Tuple.to_list(shape), {[], count}, fn size, {region, count} ->
        {[[{0, min(size, count)}] | region], div(count - 1, size) + 1}
      end)

    region
  end

  @spec set([range()]) :: set()
  def set(ranges), do: ranges |> Enum.filter(fn {a, b} -> a < b end) |> Enum.sort() |> merge()

  defp merge([{a, b}, {c, d} | rest]) when c <= b, do: merge([{a, max(b, d)} | rest])
  defp merge([range | rest]), do: [range | merge(rest)]
  defp merge([]), do: []

  @spec count(set()) :: non_neg_integer()
  def count(set), do: Enum.reduce(set, 0, fn {a, b}, count -> count + b - a end)

  @doc "The shape of its data, or nil if it is empty."
  @spec shape(t()) :: tuple() | nil
  def shape(region), do: if([] not in region, do: region |> Enum.map(&count/1) |> List.to_tuple())

  @spec size(t()) :: non_neg_integer()
  def size(region), do: region |> Enum.map(&count/1) |> Enum.product()

  @spec intersect(t(), t()) :: t()
  def intersect(first, second) do
    Enum.zip_with(first, second, fn xs, ys ->
      set(for {a, b} <- xs, {c, d} <- ys, do: {max(a, c), min(b, d)})
    end)
  end

  @doc "The smallest region that holds all of these, which have the same rank."
  @spec union([t(), ...]) :: t()
  def union(regions) do
    case Enum.filter(regions, &shape/1) do
      [] -> hd(regions)
      regions -> Enum.zip_with(regions, &set(Enum.concat(&1)))
    end
  end

  @doc "Where an index of the set lies in the data."
  @spec position(set(), integer()) :: non_neg_integer()
  def position(set, index), do: count(set(for {a, b} <- set, do: {a, min(b, index)}))

  @doc "Each set with its dimension's stride in the data, where an element has `width` bytes."
  @spec strided(t(), pos_integer()) :: [{set(), non_neg_integer()}]
  def strided([], _width), do: []
  def strided([set | inner], width), do: [{set, width * size(inner)} | strided(inner, width)]

  @doc "The indices below `size` that lie in `set` once they are `step` apart, from `low` on."
  @spec unpad(set(), integer(), pos_integer(), pos_integer()) :: set()
  def unpad(set, low, step, size) do
    first_from = &(-Integer.floor_div(low - &1, step))
    set(for {a, b} <- set, do: {max(first_from.(a), 0), min(first_from.(b), size)})
  end

  @doc """
  Says which holder gives which part of `wanted`. Holders' regions are equal or apart, and `choose`
  picks one of the holders that are equal.
  """
  @spec sources(t(), [t()], ([non_neg_integer()] -> non_neg_integer())) :: [
          {non_neg_integer(), t()}
        ]
  def sources(wanted, held, choose) do
    for {region, holders} <-
          held |> Enum.with_index() |> Enum.group_by(&elem(&1, 0), &elem(&1, 1)),
        part = intersect(region, wanted),
        shape(part) do
      {choose.(holders), part}
    end
    |> Enum.sort()
  end
end
