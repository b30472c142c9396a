defmodule NxShard.IR.Build.Positions do
  @moduledoc false
  # What can be told of a lookup's indices from how they are made. Nx spells batch dimensions as
  # columns of iotas, and users spell windows as sums of iotas.

  alias NxShard.IR.{Expr, Type, View}

  @typedoc "An element is `start`, plus its index in each dimension times that dimension's step."
  @type affine :: %{start: integer(), steps: %{non_neg_integer() => integer()}}

  # Nodes share structure, so a walk without a limit could take exponential time.
  @deepest 8

  @doc """
  The columns of `indices`, without the last dimension. They have the rows in order, in the shape
  that the rows had before any reshape.
  """
  @spec columns(Expr.t()) :: [Expr.t(), ...]
  def columns(indices) do
    columns = split(indices)
    sources = Enum.map(columns, &unreshaped/1)

    model =
      Enum.find(sources, hd(sources), &match?(%{steps: steps} when steps != %{}, affine(&1)))

    Enum.map(sources, &Expr.reshape(&1, model.shape))
  end

  defp split(indices) do
    last = Expr.rank(indices) - 1
    width = elem(indices.shape, last)

    case indices do
      _one when width == 1 ->
        [indices]

      %{op: :concatenate, attrs: %{axis: ^last}, args: parts} ->
        Enum.flat_map(parts, &split/1)

      %{op: :reshape, args: [%{shape: shape} = x]}
      when elem(shape, tuple_size(shape) - 1) == width ->
        split(x)

      _other ->
        through_view(indices) ||
          for column <- 0..(width - 1), do: Expr.slice_axes(indices, %{last => {column, 1, 1}})
    end
  end

  defp through_view(%{op: :view, args: [x], attrs: view, shape: shape}) do
    {last, source} = {tuple_size(shape) - 1, Expr.rank(x) - 1}

    if List.last(View.sources(view, x.shape, shape)) == source do
      for column <- split(x) do
        column
        |> Expr.reshape(put_elem(x.shape, source, 1))
        |> Expr.view(put_elem(shape, last, 1), view)
      end
    end
  end

  defp through_view(_indices), do: nil

  defp unreshaped(%{op: :reshape, args: [x]}), do: unreshaped(x)

  defp unreshaped(%{op: :view, args: [x]} = view) do
    if view.attrs == View.unit_reshape(x.shape, view.shape), do: unreshaped(x), else: view
  end

  defp unreshaped(x), do: x

  @doc "Gives nil unless `x` is plainly an affine function of its elements' indices."
  @spec affine(Expr.t()) :: affine() | nil
  def affine(x), do: affine(x, @deepest)

  defp affine(%{type: {family, _bits}} = x, depth) when family in [:s, :u] and depth > 0 do
    with %{} = form <- form(x, depth - 1),
         form = %{form | steps: Map.reject(form.steps, &(elem(&1, 1) == 0))},
         true <- within?(form, x.shape, Type.range(x.type)) || nil,
         do: form
  end

  defp affine(_x, _depth), do: nil

  @doc "Whether all elements of a tensor with this form and shape lie in `range`."
  @spec within?(affine(), tuple(), Range.t()) :: boolean()
  def within?(%{start: start, steps: steps}, shape, range) do
    spans = for {dim, step} <- steps, do: step * (elem(shape, dim) - 1)
    {back, forth} = Enum.split_with(spans, &(&1 < 0))
    (start + Enum.sum(back)) in range and (start + Enum.sum(forth)) in range
  end

  defp form(%{op: :constant} = x, _depth) do
    with {:ok, number} <- Expr.to_number(x), do: %{start: number, steps: %{}}, else: (_ -> nil)
  end

  defp form(%{op: :iota, attrs: %{axes: axes}, shape: shape}, _depth) do
    {steps, _count} =
      axes
      |> Enum.filter(&(elem(shape, &1) > 1))
      |> List.foldr({%{}, 1}, fn dim, {steps, step} ->
        {Map.put(steps, dim, step), step * elem(shape, dim)}
      end)

    %{start: 0, steps: steps}
  end

  defp form(%{op: :view, args: [x], attrs: view}, depth) do
    with %{start: start, steps: steps} <- affine(x, depth) do
      moved = for {dim, step} <- steps, do: step * Enum.at(view.starts, dim)
      steps = Enum.with_index(view.dims, fn {dim, by}, r -> {r, by * Map.get(steps, dim, 0)} end)
      %{start: start + Enum.sum(moved), steps: Map.new(steps)}
    end
  end

  defp form(%{op: :map, attrs: %{function: function}, args: args}, depth)
       when function in [:convert, :add, :subtract, :multiply] do
    forms = Enum.map(args, &affine(&1, depth))
    if nil not in forms, do: combine(function, forms)
  end

  defp form(_x, _depth), do: nil

  defp combine(:convert, [a]), do: a
  defp combine(:subtract, [a, b]), do: combine(:add, [a, scale(b, -1)])
  defp combine(:multiply, [a, b]) when b.steps == %{}, do: scale(a, b.start)
  defp combine(:multiply, [a, b]), do: if(a.steps == %{}, do: scale(b, a.start))

  defp combine(:add, [a, b]),
    do: %{
      start: a.start + b.start,
      steps: Map.merge(a.steps, b.steps, fn _dim, s, t -> s + t end)
    }

  defp scale(form, by),
    do: %{
      start: by * form.start,
      steps: Map.new(form.steps, fn {dim, step} -> {dim, by * step} end)
    }
end
