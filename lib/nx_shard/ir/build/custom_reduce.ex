defmodule NxShard.IR.Build.CustomReduce do
  @moduledoc false
  # A reduction with any function, in row-major order. The function need not be associative, so
  # unless `Fold` knows it, this goes through the reduced elements and works on all results at once.

  alias NxShard.IR.Build.{Fold, Indexing, Loops, ScalarFunction}
  alias NxShard.IR.Expr

  @type reducer :: (element :: Expr.t(), accumulator :: Expr.t() -> Expr.t())

  # Up to so many ops, the loop is unrolled, so that it fuses.
  @most_unrolled 256
  @index {:s, 64}

  @doc "Reduces the first `rank` dimensions of `x`, which has the type of the scalar `initial`."
  @spec run(Expr.t(), non_neg_integer(), Expr.t(), reducer()) :: Expr.t()
  def run(x, rank, initial, reducer) do
    [element, accumulator] = params = [Expr.parameter(x.type, {}), Expr.parameter(x.type, {})]
    since = Expr.next_id()
    body = reducer.(element, accumulator)
    steps = ScalarFunction.steps([body], since)
    function = %{params: params, steps: steps, results: [body]}
    {sizes, kept} = x.shape |> Tuple.to_list() |> Enum.split(rank)
    shape = List.to_tuple(kept)
    on_all = &hd(ScalarFunction.call(function, [&1, &2]))

    cond do
      folded = steps && Fold.reduce(function, x, Enum.to_list(0..(rank - 1)//1), initial) ->
        folded

      shape == {} ->
        loop(Expr.reshape(x, {Enum.product(sizes)}), 1, initial, reducer)

      steps == nil ->
        one_at_a_time(x, rank, initial, reducer, shape)

      Enum.product(sizes) * (length(steps) + 1) <= @most_unrolled ->
        Enum.reduce(elements(x, rank), Expr.broadcast(initial, shape), on_all)

      true ->
        loop(x, rank, Expr.broadcast(initial, shape), on_all)
    end
  end

  @doc "What `x` has at each index into its first `rank` dimensions, in row-major order."
  @spec elements(Expr.t(), non_neg_integer()) :: [Expr.t()]
  def elements(x, rank) do
    {sizes, kept} = x.shape |> Tuple.to_list() |> Enum.split(rank)

    sizes
    |> Enum.with_index()
    |> Enum.reduce([x], fn {size, dim}, parts ->
      for part <- parts, i <- 0..(size - 1), do: Expr.slice_axes(part, %{dim => {i, 1, 1}})
    end)
    |> Enum.map(&Expr.reshape(&1, List.to_tuple(kept)))
  end

  defp loop(x, rank, initial, reducer) do
    {sizes, kept} = x.shape |> Tuple.to_list() |> Enum.split(rank)

    repeat(sizes, initial, fn starts, accumulator ->
      element = Indexing.slice(x, starts ++ same(kept, 0), same(sizes, 1) ++ kept)
      reducer.(Expr.reshape(element, initial.shape), accumulator)
    end)
  end

  defp one_at_a_time(x, rank, initial, reducer, shape) do
    {sizes, kept} = x.shape |> Tuple.to_list() |> Enum.split(rank)

    repeat(kept, Expr.broadcast(initial, shape), fn starts, accumulators ->
      column = Indexing.slice(x, same(sizes, 0) ++ starts, sizes ++ same(kept, 1))
      accumulator = loop(column, Expr.rank(column), initial, reducer)

      Indexing.put_slice(
        accumulators,
        starts,
        Expr.reshape(accumulator, List.to_tuple(same(kept, 1)))
      )
    end)
  end

  # Updates `initial` once for each index into `sizes`.
  defp repeat(sizes, initial, update) do
    step = fn i, [value] ->
      {starts, first} =
        List.foldr(Enum.drop(sizes, 1), {[], i}, fn size, {starts, rest} ->
          size = Expr.scalar(size, @index)
          {[Expr.map(:remainder, [rest, size]) | starts], Expr.map(:quotient, [rest, size])}
        end)

      [update.(Enum.take([first | starts], length(sizes)), value)]
    end

    hd(Loops.repeat(Enum.product(sizes), @index, [initial], step))
  end

  defp same(list, value), do: Enum.map(list, fn _ -> value end)
end
