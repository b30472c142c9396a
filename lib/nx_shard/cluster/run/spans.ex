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
    dims =
      List.foldr(Enum.zip(Region.strided(held, width), Region.strided(part, width)), [], fn
        {{whole, _outer}, {whole, _inner}}, [] ->
          []

        {{have, outer}, {want, inner}}, dims ->
          [{Enum.map(want, &range(&1, want, have)), inner, outer} | dims]
      end)

    %__MODULE__{size: width * Region.size(part), dims: dims}
  end

  defp range({a, b}, want, have) do
    first = Region.position(want, a)
    {first, first + b - a, Region.position(have, a)}
  end

  @doc "The spans of the region's data that make up the part's bytes from `from` to before `to`."
  @spec between(t(), non_neg_integer(), pos_integer()) :: [span()]
  def between(%{dims: dims}, from, to), do: spans(dims, 0, from, to)

  @doc "Those bytes of the region's `data`. One span is not copied."
  @spec cut(binary(), t(), non_neg_integer(), pos_integer()) :: binary()
  def cut(data, spans, from, to) do
    case between(spans, from, to) do
      [{at, length}] -> binary_part(data, at, length)
      many -> IO.iodata_to_binary(for {at, length} <- many, do: binary_part(data, at, length))
    end
  end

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
