defmodule NxShard.IR.Build.Windows do
  @moduledoc false
  # Sliding windows are views, so pooling is a reduction and convolution is a contraction. No window
  # is ever stored: the contraction packs them a block at a time.

  alias NxShard.IR.Build.Phases
  alias NxShard.IR.{Expr, Type}

  @typedoc "How a window moves along one dimension."
  @type slide :: %{
          size: pos_integer(),
          stride: pos_integer(),
          dilation: pos_integer(),
          padding: {integer(), integer()}
        }

  @doc "The result has the dimensions within a window, and then those of the windows' positions."
  @spec windows(Expr.t(), Expr.t(), [slide()]) :: Expr.t()
  def windows(x, fill, slides) do
    x = Expr.pad(x, fill, for(%{padding: {low, high}} <- slides, do: {low, high, 0}))
    within = Enum.with_index(slides, &{&1.size, {&2, &1.dilation}})
    positions = Enum.with_index(slides, &{count(elem(x.shape, &2), &1), {&2, &1.stride}})
    view(x, within ++ positions)
  end

  @doc """
  Applies `reducer`, which takes the dimensions within a window away, to `windows/3`. It meets the
  positions in the order that they lie in memory, so that a transposed `x` is still read in runs.
  """
  @spec reduce(Expr.t(), Expr.t(), [slide()], (Expr.t() -> Expr.t())) :: Expr.t()
  def reduce(x, fill, slides, reducer) do
    windows = windows(x, fill, slides)
    rank = Expr.rank(x)

    order =
      case windows do
        %{op: :view, attrs: %{dims: dims}} -> memory_order(Enum.drop(dims, rank))
        _whole -> Expr.axes(x)
      end

    windows
    |> Expr.transpose(Expr.axes(x) ++ Enum.map(order, &(&1 + rank)))
    |> reducer.()
    |> Expr.untranspose(order)
  end

  # A dimension that moves nothing keeps its place.
  defp memory_order(dims) do
    moving = for {{source, _step}, dim} <- Enum.with_index(dims), source, do: {source, dim}

    {order, []} =
      dims
      |> Enum.with_index()
      |> Enum.map_reduce(Enum.sort(moving), fn
        {{nil, _step}, dim}, sorted -> {dim, sorted}
        _moving, [{_source, dim} | sorted] -> {dim, sorted}
      end)

    order
  end

  @doc "Reduces each window. Large ones that overlap share their work, a dimension at a time."
  @spec pool(Expr.kind(), Expr.t(), Expr.t(), [slide()]) :: Expr.t()
  def pool(kind, x, fill, slides) do
    along = fn slides, x ->
      reduce(x, Expr.convert(fill, x.type), slides, &Expr.reduce(kind, &1, Expr.axes(x)))
    end

    carried = if x.type == {:f, 32} and kind in [:sum, :product], do: {:f, 64}, else: x.type
    gain = if carried == x.type, do: 2, else: 4

    if gain * terms_apart(slides) < Enum.product(Enum.map(slides, & &1.size)) do
      still = for _slide <- slides, do: %{size: 1, stride: 1, dilation: 1, padding: {0, 0}}

      slides
      |> Enum.with_index(&List.replace_at(still, &2, &1))
      |> Enum.reduce(Expr.convert(x, carried), along)
      |> Expr.convert(x.type)
    else
      along.(slides, x)
    end
  end

  # For one result. A pass also computes the positions that later ones stride over.
  defp terms_apart(slides) do
    List.foldr(slides, {0, 1}, fn %{size: size, stride: stride}, {terms, positions} ->
      {terms + if(size > 1, do: size * positions, else: 0), positions * stride}
    end)
    |> elem(0)
    |> max(1)
  end

  @doc "How many windows fit a `length` that includes the padding."
  @spec count(integer(), slide()) :: integer()
  def count(length, slide),
    do: div(length - (slide.size - 1) * slide.dilation - 1, slide.stride) + 1

  defp view(x, sized_dims, starts \\ %{}) do
    {sizes, dims} = Enum.unzip(sized_dims)

    Expr.view(x, List.to_tuple(sizes), %{
      starts: Enum.map(Expr.axes(x), &Map.get(starts, &1, 0)),
      dims: dims
    })
  end

  @typedoc """
  The three permutations list the batch (or output feature) dimension, the feature (or input feature)
  dimension, and then the spatial ones. `slides` leave out the size, which is the kernel's.
  """
  @type convolution :: %{
          input: [non_neg_integer()],
          kernel: [non_neg_integer()],
          output: [non_neg_integer()],
          slides: [map()],
          input_dilation: [pos_integer()],
          feature_groups: pos_integer(),
          batch_groups: pos_integer()
        }

  @spec convolve(Expr.t(), Expr.t(), convolution(), Type.t()) :: Expr.t()
  def convolve(x, kernel, conv, type) do
    [x, kernel] = Enum.map([x, kernel], &Expr.convert(&1, Type.wide(type)))
    splits = splits(x, kernel, conv)
    amounts = in_order([{0, 0, 0}, {0, 0, 0} | Enum.map(splits, & &1.amounts)], conv.input)
    x = Expr.pad(x, Expr.scalar(0, x.type), amounts)

    # The result takes the output's order, and the sums run in the kernel's, so both are dense.
    spatial = for s <- splits, do: [{:position, s.dim} | phase(s, {:phase, s.dim})]
    kept = in_order([[:batch], [:group, :out] | spatial], conv.output)
    summed = in_order([[], [:in] | Enum.map(splits, &[{:tap, &1.dim}])], conv.kernel)
    names = {Enum.concat(kept), Enum.concat(summed)}

    joined =
      join(splits, [], names, &product(patches(x, &1, conv), filters(kernel, &1, conv), names))

    sizes = Map.new(Enum.zip(Enum.concat(kept), Tuple.to_list(joined.shape)))
    shape = for names <- kept, do: names |> Enum.map(&sizes[&1]) |> Enum.product()
    ranges = Enum.zip_with(Enum.drop(conv.output, 2), splits, &{&1, {&2.skipped, &2.count, 1}})

    joined
    |> Expr.reshape(List.to_tuple(shape))
    |> Expr.slice_axes(Map.new(ranges))
    |> Expr.convert(type)
  end

  defp splits(x, kernel, %{input: [_, _ | dims], kernel: [out, _ | taps]} = conv) do
    [dims, taps, conv.slides, conv.input_dilation]
    |> Enum.zip_with(fn [dim, tap, slide, spacing] ->
      {Map.put(slide, :size, elem(kernel.shape, tap)), spacing, elem(x.shape, dim)}
    end)
    |> Phases.split(div(elem(kernel.shape, out), groups(conv)))
    |> Enum.zip_with(Enum.zip(dims, taps), fn split, {dim, tap} ->
      Map.merge(split, %{dim: dim, tap_dim: tap})
    end)
  end

  defp phase(%{period: 1}, _entry), do: []
  defp phase(_split, entry), do: [entry]

  # There is a product for each choice of a run along every dimension.
  defp join([], chosen, _names, product), do: product.(Enum.reverse(chosen))

  defp join([split | splits], chosen, {kept, _summed} = names, product) do
    split.runs
    |> Enum.map(&join(splits, [Map.merge(split, &1) | chosen], names, product))
    |> Expr.concatenate(Enum.find_index(kept, &(&1 == {:phase, split.dim})))
  end

  defp product(patches, filters, {kept, summed}) do
    labels = (kept ++ summed) |> Enum.with_index() |> Map.new()
    sizes = Map.new(patches.dims ++ filters.dims, fn {name, size, _move} -> {name, size} end)
    shape = kept |> Enum.map(&sizes[&1]) |> List.to_tuple()

    if Enum.any?(summed, &(sizes[&1] == 0)) do
      Expr.full(0, patches.source.type, shape)
    else
      [{a, a_labels}, {b, b_labels}] =
        for %{source: source, dims: dims, starts: starts} <- [patches, filters] do
          {view(source, Enum.map(dims, &Tuple.delete_at(&1, 0)), starts),
           Enum.map(dims, &labels[elem(&1, 0)])}
        end

      Expr.dot(a, a_labels, b, b_labels, shape)
    end
  end

  defp in_order(entries, dims),
    do: dims |> Enum.zip(entries) |> List.keysort(0) |> Enum.map(&elem(&1, 1))

  defp patches(x, runs, %{input: [batch, feature | _spatial]} = conv) do
    examples = div(elem(x.shape, batch), conv.batch_groups)
    features = div(elem(x.shape, feature), conv.feature_groups)
    group = if conv.batch_groups > 1, do: {batch, examples}, else: {feature, features}

    windows =
      Enum.flat_map(runs, fn %{dim: dim} = run ->
        [
          {{:position, dim}, run.positions, {dim, run.stride}},
          {{:tap, dim}, run.size, {dim, run.dilation}}
        ]
      end)

    dims = [
      {:batch, examples, {batch, 1}},
      {:group, groups(conv), group},
      {:in, features, {feature, 1}}
    ]

    # In the input's order, so that channels which come last are not taken for a narrow layout.
    dims = Enum.sort_by(dims ++ windows, fn {_name, _size, {dim, _step}} -> dim end)
    %{source: x, dims: dims, starts: Map.new(runs, &{&1.dim, &1.start})}
  end

  defp filters(kernel, runs, %{kernel: [out, feature | _spatial]} = conv) do
    count = div(elem(kernel.shape, out), groups(conv))

    taps =
      Enum.flat_map(runs, fn %{dim: dim, tap_dim: tap} = run ->
        [
          {{:tap, dim}, run.size, {tap, run.tap_step}}
          | phase(run, {{:phase, dim}, run.phases, {tap, run.turn}})
        ]
      end)

    dims = [
      {:group, groups(conv), {out, count}},
      {:out, count, {out, 1}},
      {:in, elem(kernel.shape, feature), {feature, 1}}
    ]

    %{source: kernel, dims: dims ++ taps, starts: Map.new(runs, &{&1.tap_dim, &1.tap})}
  end

  defp groups(conv), do: conv.feature_groups * conv.batch_groups
end
