defmodule NxShard.IR.Build.Phases do
  @moduledoc false
  # The polyphase form of a convolution along one dimension whose input is dilated. The outputs of
  # one phase lie a period apart, and meet the input's elements with the same taps. The other taps
  # only meet inserted zeros.
  #
  # Neighbouring phases that read the same elements form a run, which is one plain convolution with
  # the phases as further output features. Without a stride or a kernel dilation there are at most
  # three runs, whatever the period.

  alias NxShard.IR.Build.Windows

  @typedoc """
  Phase `i` reads `size` elements from `start` on, with the taps from `tap + i * turn` on. Where
  `size` is 0, the outputs are.
  """
  @type run :: %{
          phases: pos_integer(),
          start: non_neg_integer(),
          size: non_neg_integer(),
          tap: non_neg_integer(),
          turn: integer()
        }

  @typedoc """
  The input is padded by `amounts`, and windows slide over it with `stride` and `dilation`. Their
  taps are `tap_step` apart. Of the `positions * period` outputs, `count` from `skipped` on are kept.
  """
  @type t :: %{
          amounts: {integer(), integer(), non_neg_integer()},
          stride: pos_integer(),
          dilation: pos_integer(),
          tap_step: pos_integer(),
          positions: pos_integer(),
          period: pos_integer(),
          skipped: non_neg_integer(),
          count: pos_integer(),
          runs: [run()]
        }

  # These bound the graph, and the time to list the phases.
  @most_products 256
  @longest_period 65_536

  # Packing a window takes as long as multiplying it with so many features.
  @packing 32

  @doc "Takes `{slide, input dilation, input length}` for each dimension, and a group's features."
  @spec split([{Windows.slide(), pos_integer(), pos_integer()}], pos_integer()) :: [t()]
  def split(dimensions, features) do
    {splits, _products} =
      Enum.map_reduce(dimensions, 1, fn {slide, spacing, length}, products ->
        whole = with_zeros(slide, spacing, length)

        with true <- spacing in 2..@longest_period,
             split = cheapest(slide, spacing, length, whole.count, features),
             true <- products * length(split.runs) <= @most_products do
          {split, products * length(split.runs)}
        else
          false -> {whole, products}
        end
      end)

    splits
  end

  defp with_zeros(%{padding: {low, high}} = slide, spacing, length) do
    count = Windows.count(low + (length - 1) * spacing + 1 + high, slide)

    %{
      amounts: {low, high, spacing - 1},
      stride: slide.stride,
      dilation: slide.dilation,
      tap_step: 1,
      positions: count,
      period: 1,
      skipped: 0,
      count: count,
      runs: [%{phases: 1, start: 0, size: slide.size, tap: 0, turn: 0}]
    }
  end

  # A period that starts where a run does has a run fewer, but may need one more position.
  defp cheapest(slide, spacing, length, count, features) do
    plain = without_zeros(slide, spacing, length, count, 0)
    ends = plain.runs |> Enum.drop(1) |> Enum.take(-2) |> Enum.reverse()
    skips = Enum.scan(ends, 0, &(&1.phases + &2))
    others = Enum.map(skips, &without_zeros(slide, spacing, length, count, &1))

    Enum.min_by([plain | others], fn split ->
      split.positions *
        Enum.sum(for r <- split.runs, do: r.size * (r.phases * features + @packing))
    end)
  end

  defp without_zeros(slide, spacing, length, count, skipped) do
    {stride, period} = lowest_terms(slide.stride, spacing)
    {dilation, tap_step} = lowest_terms(slide.dilation, spacing)
    period = min(period, skipped + count)
    positions = div(skipped + count - 1, period) + 1
    runs = runs(slide, spacing, tap_step, -skipped..(period - skipped - 1))

    reached = for run <- runs, run.size > 0, i <- [0, run.size - 1], do: run.start + i * dilation
    {first, last} = Enum.min_max(reached, fn -> {0, 0} end)
    low = max(-first, 0)

    %{
      amounts: {low, max(last + (positions - 1) * stride + 1 - length, 0), 0},
      stride: stride,
      dilation: dilation,
      tap_step: tap_step,
      positions: positions,
      period: period,
      skipped: skipped,
      count: count,
      runs: Enum.map(runs, &%{&1 | start: &1.start + low})
    }
  end

  defp lowest_terms(a, b), do: {div(a, Integer.gcd(a, b)), div(b, Integer.gcd(a, b))}

  defp runs(%{padding: {low, _high}} = slide, spacing, tap_step, outputs) do
    first_taps =
      Map.new(0..(min(tap_step, slide.size) - 1), &{rem(&1 * slide.dilation, spacing), &1})

    outputs
    |> Enum.map(fn output ->
      corner = output * slide.stride - low

      case first_taps[Integer.mod(-corner, spacing)] do
        nil ->
          %{start: 0, size: 0, tap: 0}

        tap ->
          size = div(slide.size - tap - 1, tap_step) + 1
          %{start: div(corner + tap * slide.dilation, spacing), size: size, tap: tap}
      end
    end)
    |> Enum.chunk_by(&{&1.start, &1.size})
    |> Enum.map(fn [first | _] = phases ->
      Map.merge(first, %{phases: length(phases), turn: Enum.at(phases, 1, first).tap - first.tap})
    end)
  end
end
