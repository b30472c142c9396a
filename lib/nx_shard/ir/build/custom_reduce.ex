defmodule NxShard.IR.Build.CustomReduce do
  @moduledoc false
  # A reduction with any function, in row-major order. The function need not be associative, so
  # this is a loop over the reduced elements that works on all results at once.

  alias NxShard.IR.Build.{Indexing, Loops, Reductions, ScalarFunction}
  alias NxShard.IR.{Expr, Functions}

  @type reducer :: (element :: Expr.t(), accumulator :: Expr.t() -> Expr.t())

  @builtin Map.new(Functions.reductions(), fn {kind, function} -> {function, kind} end)
  @index {:s, 64}

  @doc "Reduces the first `rank` dimensions of `x`, which has the type of the scalar `initial`."
  @spec run(Expr.t(), non_neg_integer(), Expr.t(), reducer()) :: Expr.t()
  def run(x, rank, initial, reducer) do
    [element, accumulator] = params = [Expr.parameter(x.type, {}), Expr.parameter(x.type, {})]
    since = Expr.next_id()
    body = reducer.(element, accumulator)
    shape = x.shape |> Tuple.to_list() |> Enum.drop(rank) |> List.to_tuple()

    cond do
      function = builtin(body, params) ->
        reduced = Reductions.reduce(@builtin[function], x, Enum.to_list(0..(rank - 1)//1), x.type)
        Expr.map(function, [reduced, initial])

      shape == {} ->
        loop(x, rank, initial, reducer)

      steps = ScalarFunction.steps([body], since) ->
        function = %{params: params, steps: steps, results: [body]}

        loop(
          x,
          rank,
          Expr.broadcast(initial, shape),
          &hd(ScalarFunction.call(function, [&1, &2]))
        )

      true ->
        one_at_a_time(x, rank, initial, reducer, shape)
    end
  end

  defp builtin(%Expr{op: :map, attrs: %{function: function}, args: args}, params) do
    ids = &(&1 |> Enum.map(fn node -> node.id end) |> Enum.sort())
    if is_map_key(@builtin, function) and ids.(args) == ids.(params), do: function
  end

  defp builtin(_body, _params), do: nil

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
      {starts, _rest} =
        List.foldr(Enum.map(sizes, &Expr.scalar(&1, @index)), {[], i}, fn size, {starts, rest} ->
          {[Expr.map(:remainder, [rest, size]) | starts], Expr.map(:quotient, [rest, size])}
        end)

      [update.(starts, value)]
    end

    hd(Loops.repeat(Enum.product(sizes), @index, [initial], step))
  end

  defp same(list, value), do: Enum.map(list, fn _ -> value end)
end
