defmodule NxShard.Cluster.Run.Spans do
  @moduledoc false
  # Where the bytes of a part lie in the data of a region that holds it, so that a part can be cut
  # out, or put in, a piece at a time.

  alias NxShard.Sharding.Region

  defstruct [:size, :dims]

  @typedoc """
  Each of `dims` has its ranges in the part with their starts in the region, and its strides in the
  part and in the region. Trailing dimensions that are whole are left out.
  """
  @type t :: %__MODULE__{
          size: non_neg_integer(),
          dims: [{[{integer(), integer(), integer()}], pos_integer(), pos_integer()}]
        }

  @type span :: {offset :: non_neg_integer(), length :: pos_integer()}

  @spec whole(non_neg_integer()) :: t()
  def whole(size), do: %__MODULE__{size: size, dims: []}

  @doc "`part` is not empty, and an element has `width` bytes."
  @spec new(Region.t(), Region.t(), pos_integer()) :: t()
  def new(held, part, width) do
    {dims, size, _held_size} =
      List.foldr(Enum.zip(held, part), {[], width, width}, fn {have, want},
                                                              {dims, inner, outer} ->
        ranges =
          for {a, b} <- want,
              first = Region.position(want, a),
              do: {first, first + b - a, Region.position(have, a)}

        dims = if dims == [] and have == want, do: [], else: [{ranges, inner, outer} | dims]
        {dims, inner * Region.count(want), outer * Region.count(have)}
      end)

    %__MODULE__{size: size, dims: dims}
  end

  @doc "The spans of the region's data that make up the part's bytes from `from` to before `to`."
  @spec between(t(), non_neg_integer(), pos_integer()) :: [span()]
  def between(%{dims: dims}, from, to), do: spans(dims, 0, from, to)

  defp spans([], base, from, to), do: [{base + from, to - from}]

  defp spans([{ranges, stride, stride}], base, from, to) do
    for {a, b, start} <- ranges,
        {low, high} = {max(from, a * stride), min(to, b * stride)},
        low < high,
        do: {base + (start - a) * stride + low, high - low}
  end

  defp spans([{ranges, inner, outer} | dims], base, from, to) do
    for {a, b, start} <- ranges,
        index <- max(a, div(from, inner))..min(b - 1, div(to - 1, inner))//1,
        {low, high} = {max(from - index * inner, 0), min(to - index * inner, inner)},
        span <- spans(dims, base + (start + index - a) * outer, low, high),
        do: span
  end
end
