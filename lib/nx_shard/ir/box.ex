defmodule NxShard.IR.Box do
  @moduledoc false
  # A strided part of a tensor. Each dimension has `{first, last, step}`, with a step of 0 for a
  # single index.

  alias NxShard.IR.View

  @type range :: {non_neg_integer(), non_neg_integer(), non_neg_integer()}
  @type t :: [range()]

  @spec whole(tuple()) :: t()
  def whole(shape), do: for(size <- Tuple.to_list(shape), do: range(0, size, 1))

  defp range(first, 1, _step), do: {first, first, 0}
  defp range(first, count, step), do: {first, first + (count - 1) * step, step}

  @spec shape(t()) :: tuple()
  def shape(box), do: box |> Enum.map(&count/1) |> List.to_tuple()

  defp count({first, last, step}), do: div(last - first, max(step, 1)) + 1

  @doc "The smallest box that holds both."
  @spec hull(t(), t()) :: t()
  def hull(a, b) do
    Enum.zip_with(a, b, fn {a, a_last, a_step}, {b, b_last, b_step} ->
      {min(a, b), max(a_last, b_last), a_step |> Integer.gcd(b_step) |> Integer.gcd(a - b)}
    end)
  end

  @doc "The view that takes the box out of its tensor."
  @spec view(t()) :: View.t()
  def view(box) do
    dims = Enum.with_index(box, fn {_first, _last, step}, dim -> {dim, step} end)
    View.canonical(%{starts: Enum.map(box, &elem(&1, 0)), dims: dims}, shape(box))
  end

  @doc "The smallest box that holds what a view of this shape reads."
  @spec read_by(View.t(), tuple()) :: t()
  def read_by(view, shape) do
    Enum.zip_reduce(view.dims, Tuple.to_list(shape), Enum.map(view.starts, &{&1, &1, 0}), fn
      {dim, _step}, size, box when dim == nil or size == 1 ->
        box

      {dim, step}, size, box ->
        List.update_at(box, dim, fn {first, last, known} ->
          span = step * (size - 1)
          {first + min(span, 0), last + max(span, 0), Integer.gcd(known, step)}
        end)
    end)
  end

  @doc "Restates a view of a tensor as one of `box`, which holds all that it reads."
  @spec within(View.t(), t()) :: View.t()
  def within(view, box) do
    steps = Enum.map(box, &max(elem(&1, 2), 1))

    %{
      starts:
        Enum.zip_with([view.starts, box, steps], fn [at, r, s] -> div(at - elem(r, 0), s) end),
      dims:
        for(
          {dim, step} <- view.dims,
          do: {dim, if(dim, do: div(step, Enum.at(steps, dim)), else: 0)}
        )
    }
  end

  @doc """
  Finds the same elements in a tensor of another shape. Dimensions where they are no box are taken
  whole, so this returns both boxes.
  """
  @spec reshape(t(), from :: tuple(), to :: tuple()) :: {t(), t()}
  def reshape(box, from, to),
    do: groups(Enum.zip(box, Tuple.to_list(from)), Tuple.to_list(to), [], [])

  # A group is the fewest dimensions of each shape that have as many elements.
  defp groups([], [], [], []), do: {[], []}

  defp groups(from, to, from_group, to_group) do
    a = from_group |> Enum.map(&elem(&1, 1)) |> Enum.product()
    b = Enum.product(to_group)

    cond do
      a == b and (a > 1 or (from == [] and to == [])) ->
        {old, new} = regroup(from_group, to_group)
        {later_old, later_new} = groups(from, to, [], [])
        {Enum.reverse(old, later_old), Enum.reverse(new, later_new)}

      a <= b and from != [] ->
        groups(tl(from), to, [hd(from) | from_group], to_group)

      true ->
        groups(from, tl(to), from_group, [hd(to) | to_group])
    end
  end

  # Dimensions come innermost first. A run is `{count, stride}` in row-major order.
  defp regroup(dims, sizes) do
    {runs, {offset, _stride}} =
      Enum.flat_map_reduce(dims, {0, 1}, fn {{first, _last, step} = range, size}, {at, stride} ->
        runs = if step == 0, do: [], else: [{count(range), step * stride}]
        {runs, {at + first * stride, stride * size}}
      end)

    {ranges, old_sizes} = Enum.unzip(dims)

    case split(sizes, offset, join(runs), []) do
      nil -> {whole(List.to_tuple(old_sizes)), whole(List.to_tuple(sizes))}
      new -> {ranges, new}
    end
  end

  defp join([{count, stride}, {more, outer} | runs]) when outer == count * stride,
    do: join([{count * more, stride} | runs])

  defp join([run | runs]), do: [run | join(runs)]
  defp join([]), do: []

  defp split([], _offset, [], ranges), do: Enum.reverse(ranges)

  defp split([size | sizes], offset, runs, ranges) do
    with {range, runs} <- innermost(runs, rem(offset, size), size),
         true <- Enum.all?(runs, fn {_count, stride} -> rem(stride, size) == 0 end) do
      runs = for {count, stride} <- runs, do: {count, div(stride, size)}
      split(sizes, div(offset, size), runs, [range | ranges])
    else
      _no_box -> nil
    end
  end

  defp innermost([{count, stride} | outer], first, size) when stride < size do
    fit = div(size, stride)

    cond do
      first + (count - 1) * stride < size ->
        {range(first, count, stride), outer}

      fit * stride == size and first < stride and rem(count, fit) == 0 ->
        {range(first, fit, stride), [{div(count, fit), size} | outer]}

      true ->
        nil
    end
  end

  defp innermost(runs, first, _size), do: {range(first, 1, 0), runs}
end
