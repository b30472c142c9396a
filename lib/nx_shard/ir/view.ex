defmodule NxShard.IR.View do
  @moduledoc false
  # An affine map from a result's indices to its operand's. It expresses broadcasts, transposes,
  # slices, reversals and sliding windows, and a view of a view is again one view.
  #
  # The operand's index starts at `starts`. Result dimension `r`, with `dims[r] == {d, step}`, moves
  # dimension `d` of it by `step`. Where `d` is nil, it moves nothing.

  @type t :: %{starts: [integer()], dims: [{non_neg_integer() | nil, integer()}]}

  @repeat {nil, 0}

  @spec identity(tuple()) :: t()
  def identity(shape) do
    dims = Enum.with_index(Tuple.to_list(shape), &if(&1 == 1, do: @repeat, else: {&2, 1}))
    %{starts: zeros(shape), dims: dims}
  end

  @doc "Makes equal views equal terms: a dimension of size 1 moves nothing."
  @spec canonical(t(), tuple()) :: t()
  def canonical(view, shape) do
    dims = Enum.zip_with(view.dims, Tuple.to_list(shape), &if(&2 == 1, do: @repeat, else: &1))
    %{view | dims: dims}
  end

  @spec compose(t(), t()) :: t()
  def compose(inner, outer) do
    starts =
      Enum.zip_reduce(inner.dims, outer.starts, inner.starts, fn
        {nil, _step}, _start, starts -> starts
        {dim, step}, start, starts -> List.update_at(starts, dim, &(&1 + step * start))
      end)

    dims =
      for {middle, outer_step} <- outer.dims do
        {dim, step} = if middle, do: Enum.at(inner.dims, middle), else: @repeat
        {dim, step * outer_step}
      end

    %{starts: starts, dims: dims}
  end

  @spec broadcast(tuple(), tuple(), [non_neg_integer()]) :: t()
  def broadcast(from, to, axes) do
    moved =
      for {axis, dim} <- Enum.with_index(axes),
          elem(from, dim) > 1,
          into: %{},
          do: {axis, {dim, 1}}

    %{starts: zeros(from), dims: for(r <- 0..(tuple_size(to) - 1)//1, do: moved[r] || @repeat)}
  end

  @doc "The view for a reshape that only adds or drops dimensions of size 1, or else nil."
  @spec unit_reshape(tuple(), tuple()) :: t() | nil
  def unit_reshape(from, to) do
    {sizes, dims} = long_dimensions(from)

    if elem(long_dimensions(to), 0) == sizes do
      {dims, []} =
        Enum.map_reduce(Tuple.to_list(to), dims, fn
          1, dims -> {@repeat, dims}
          _size, [dim | dims] -> {{dim, 1}, dims}
        end)

      %{starts: zeros(from), dims: dims}
    end
  end

  @doc "For each result dimension, the operand's dimension that it is all of, in order, or nil."
  @spec sources(t(), tuple(), tuple()) :: [non_neg_integer() | nil]
  def sources(view, from, to) do
    Enum.zip_with(view.dims, Tuple.to_list(to), fn {dim, step}, size ->
      if dim && step == 1 && size == elem(from, dim), do: dim
    end)
  end

  @doc "The view that undoes one which only reorders the elements, or else nil."
  @spec inverse(t(), tuple(), tuple()) :: t() | nil
  def inverse(view, from, to) do
    moves =
      for {{dim, step}, r} <- Enum.with_index(view.dims),
          abs(step) == 1 and elem(to, r) == elem(from, dim),
          into: %{},
          do: {dim, {r, step}}

    covered = moves |> Map.keys() |> Enum.map(&elem(from, &1)) |> Enum.product()

    if covered == Tuple.product(from) and covered == Tuple.product(to) do
      %{
        starts:
          Enum.zip_with(view.dims, Tuple.to_list(to), &if(elem(&1, 1) < 0, do: &2 - 1, else: 0)),
        dims: for(dim <- 0..(tuple_size(from) - 1)//1, do: Map.get(moves, dim, @repeat))
      }
    end
  end

  @doc "The positions of the entries in ascending order. For a permutation, that is its inverse."
  @spec argsort([term()]) :: [non_neg_integer()]
  def argsort(list), do: list |> Enum.with_index() |> Enum.sort() |> Enum.map(&elem(&1, 1))

  @spec repeats?(t(), tuple()) :: boolean()
  def repeats?(view, shape), do: repeats?(view.dims, shape, 0)

  defp repeats?([], _shape, _dim), do: false
  defp repeats?([@repeat | _dims], shape, dim) when elem(shape, dim) > 1, do: true
  defp repeats?([_move | dims], shape, dim), do: repeats?(dims, shape, dim + 1)

  defp long_dimensions(shape) do
    shape
    |> Tuple.to_list()
    |> Enum.with_index()
    |> Enum.filter(&(elem(&1, 0) > 1))
    |> Enum.unzip()
  end

  defp zeros(shape), do: List.duplicate(0, tuple_size(shape))
end
