defmodule NxShard.IR.Build.WindowScatter do
  @moduledoc false
  # The gradient of pooling by a maximum or minimum. Where few windows hold an element of the
  # result, it looks at each of them, so nothing is really scattered and all of it fuses.

  alias NxShard.IR.Build.{CustomReduce, Elementwise, Lookups, Reductions, Windows}
  alias NxShard.IR.{Expr, Type}

  # Up to so many elements, a window is searched in one fused loop.
  @most_unrolled 9
  # More looks, each of which is a few ops, take longer to compile and run than a real scatter.
  @most_looks 32

  @doc """
  Adds each element of `source` to `initial` at the last maximum or minimum of its window.
  Padding is never that.
  """
  @spec scatter(:max | :min, Expr.t(), Expr.t(), Expr.t(), [Windows.slide()], Type.t()) ::
          Expr.t()
  def scatter(kind, x, source, initial, slides, type) do
    wide = Type.wide(type)
    windows = Windows.windows(Expr.convert(x, wide), Reductions.neutral(kind, wide), slides)
    eligible = unpadded(x.shape, slides)

    chosen =
      if Enum.product(Enum.map(slides, & &1.size)) <= @most_unrolled,
        do: unrolled_position(kind, windows, Expr.axes(x), eligible),
        else: Reductions.position(kind, windows, Expr.axes(x), :high, eligible)

    spread = spread(Expr.convert(source, wide), chosen, slides, x.shape)
    Elementwise.compute(:add, [spread, initial], type)
  end

  defp unrolled_position(kind, windows, within, eligible) do
    [first | rest] = CustomReduce.elements(windows, length(within))
    start = {first, Expr.full(0, {:s, 32}, first.shape)}
    {best, position} = rest |> Enum.with_index(1) |> Enum.reduce(start, &contest(kind, &1, &2))

    if eligible do
      # Where padding ties, so does every element.
      shape = Enum.reduce(within, eligible.shape, &put_elem(&2, &1, elem(windows.shape, &1)))
      offsets = Elementwise.select(eligible, Expr.iota(shape, within), -1, position.type)
      ties = Elementwise.compute(:equal, [best, Reductions.neutral(kind, best.type)], best.type)
      Elementwise.select(ties, Expr.reduce(:max, offsets, within), position, position.type)
    else
      position
    end
  end

  defp contest(kind, {x, index}, {best, position}) do
    reaches = Expr.map(:less_equal, if(kind == :max, do: [best, x], else: [x, best]))
    wins = Elementwise.compute(:bitwise_or, [reaches, Elementwise.nan?(x)], {:u, 8})
    {Expr.map(kind, [best, x]), Elementwise.select(wins, index, position, position.type)}
  end

  # Padding only ever ties, and the last of a tie wins, so it needs a mask only after the elements.
  defp unpadded(shape, slides) do
    if Enum.any?(slides, &(elem(&1.padding, 1) > 0)) do
      {sizes, slides} =
        shape
        |> Tuple.to_list()
        |> Enum.zip_with(slides, fn
          _size, %{padding: {0, 0}} = slide -> {1, %{slide | size: 1}}
          size, slide -> {size, slide}
        end)
        |> Enum.unzip()

      ones = Expr.full(1, {:u, 8}, List.to_tuple(sizes))
      Windows.windows(ones, Expr.scalar(0, {:u, 8}), slides)
    end
  end

  @doc "Adds each element of `source` to zeros of `shape`, at the `chosen` position in its window."
  @spec spread(Expr.t(), Expr.t(), [Windows.slide()], tuple()) :: Expr.t()
  def spread(source, chosen, slides, shape) do
    {runs, edges} =
      [slides, Tuple.to_list(source.shape), Tuple.to_list(shape)]
      |> Enum.zip_with(fn [slide, positions, length] -> blocks(slide, positions, length) end)
      |> Enum.unzip()

    if Enum.product(Enum.zip_with(runs, slides, &(length(&1) * (most_lag(&2) + 1)))) > @most_looks do
      add_at_positions(source, chosen, slides, shape)
    else
      runs
      |> join([], &shares(source, chosen, slides, &1))
      |> Expr.pad(Expr.scalar(0, source.type), edges)
    end
  end

  # A window of only padding chooses -1, or a place outside the result, which a scatter skips.
  defp add_at_positions(source, chosen, slides, shape) do
    compute = &Elementwise.compute(&1, [&2, &3], chosen.type)
    rows = Tuple.insert_at(source.shape, Expr.rank(source), 1)

    {columns, _rest} =
      slides
      |> Enum.with_index()
      |> List.foldr({[], chosen}, fn {%{size: size} = slide, dim}, {columns, rest} ->
        start = compute.(:multiply, Expr.iota(source.shape, [dim]), slide.stride)
        start = compute.(:subtract, start, elem(slide.padding, 0))

        place =
          if size > 1, do: compute.(:add, start, compute.(:remainder, rest, size)), else: start

        {[Expr.reshape(place, rows) | columns], compute.(:quotient, rest, size)}
      end)

    Lookups.scatter(
      :add,
      Expr.full(0, source.type, shape),
      Expr.concatenate(columns, Expr.rank(source)),
      Elementwise.select(compute.(:less, chosen, 0), 0, source, source.type),
      Expr.axes(source)
    )
  end

  # Along a dimension, the result is blocks of one stride. Returns their runs, and the padding that
  # makes them `length` long. A first run as long as the source can be split among devices like it.
  defp blocks(%{stride: stride, padding: {low, _high}} = slide, positions, length) do
    count = min(positions + most_lag(slide), max(div(length + low + stride - 1, stride), 1))

    runs =
      if stride > 1 and count > positions,
        do: [{0, positions}, {positions, count - positions}],
        else: [{0, count}]

    {runs, {-low, length + low - count * stride, 0}}
  end

  # A block takes from the window that starts there, and from so many earlier ones.
  defp most_lag(slide), do: div(slide.size - 1, slide.stride)

  defp join([], chosen, piece), do: piece.(Enum.reverse(chosen))

  defp join([runs | others], chosen, piece),
    do: runs |> Enum.map(&join(others, [&1 | chosen], piece)) |> Expr.concatenate(length(chosen))

  defp shares(source, chosen, slides, runs) do
    most = Enum.map(slides, &most_lag/1)
    pairs = Enum.zip_with(runs, slides, fn {_first, count}, slide -> [count, slide.stride] end)

    [source, chosen] =
      for x <- [source, chosen],
          do: Expr.pad(x, Expr.scalar(0, x.type), Enum.map(most, &{&1, &1, 0}))

    lagged = fn x, lags ->
      ranges =
        Enum.zip_with([runs, most, lags], fn [{first, count}, most, lag] ->
          {first + most - lag, count, 1}
        end)

      Expr.broadcast(
        Expr.slice(x, ranges),
        List.to_tuple(Enum.concat(pairs)),
        Enum.map(Expr.axes(x), &(2 * &1))
      )
    end

    most
    |> List.foldr([[]], fn most, rest -> for lag <- 0..most, lags <- rest, do: [lag | lags] end)
    |> Enum.map(fn lags ->
      positions = [offsets(slides, lags, chosen.type), lagged.(chosen, lags)]
      here = Elementwise.compute(:equal, positions, chosen.type)
      Elementwise.select(here, lagged.(source, lags), 0, source.type)
    end)
    |> Enum.reduce(&Expr.map(:add, [&2, &1]))
    |> Expr.reshape(List.to_tuple(Enum.map(pairs, &Enum.product/1)))
  end

  # Where each element of a block is in the window that starts `lags` blocks earlier. Outside that
  # window it is -2, which is never chosen.
  defp offsets(slides, lags, type) do
    shape = slides |> Enum.flat_map(&[1, &1.stride]) |> List.to_tuple()
    compute = &Elementwise.compute(&1, &2, type)

    {offset, inside} =
      for {{slide, lag}, dim} <- Enum.with_index(Enum.zip(slides, lags)),
          reduce: {0, Expr.scalar(1, {:u, 8})} do
        {offset, inside} ->
          index = compute.(:add, [Expr.iota(shape, [2 * dim + 1]), lag * slide.stride])
          within = compute.(:less, [index, slide.size])

          {compute.(:add, [compute.(:multiply, [offset, slide.size]), index]),
           Elementwise.select(within, inside, 0, {:u, 8})}
      end

    Elementwise.select(inside, offset, -2, type)
  end
end
