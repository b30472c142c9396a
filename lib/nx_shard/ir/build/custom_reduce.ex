defmodule NxShard.IR.Build.CustomReduce do
  @moduledoc false
  # A reduction with any function, in row-major order. The function need not be associative, so
  # this is a loop over the reduced elements that works on all results at once.

  alias NxShard.IR.Build.{Indexing, Reductions}
  alias NxShard.IR.{Expr, Functions}

  @type reducer :: (element :: Expr.t(), accumulator :: Expr.t() -> Expr.t())

  @builtin Map.new(Functions.reductions(), fn {kind, function} -> {function, kind} end)
  @index {:s, 64}

  @doc "Reduces the first `rank` dimensions of `x`, which has the type of the scalar `initial`."
  @spec run(Expr.t(), non_neg_integer(), Expr.t(), reducer()) :: Expr.t()
  def run(x, rank, initial, reducer) do
    [element, accumulator] = params = [Expr.parameter(x.type, {}), Expr.parameter(x.type, {})]
    body = reducer.(element, accumulator)
    shape = x.shape |> Tuple.to_list() |> Enum.drop(rank) |> List.to_tuple()

    cond do
      function = builtin(body, params) ->
        Expr.map(function, [
          Reductions.reduce(@builtin[function], x, Enum.to_list(0..(rank - 1)//1), x.type),
          initial
        ])

      shape == {} ->
        loop(x, rank, initial, reducer)

      elementwise?(body) ->
        loop(
          x,
          rank,
          Expr.broadcast(initial, shape),
          &widen(body, %{element.id => &1, accumulator.id => &2})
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

  defp elementwise?(body),
    do: body |> nodes(%{}) |> Enum.all?(&(elem(&1, 1).op in [:map, :constant, :parameter]))

  defp nodes(node, seen) when is_map_key(seen, node.id), do: seen
  defp nodes(node, seen), do: Enum.reduce(node.args, Map.put(seen, node.id, node), &nodes/2)

  # Builds the scalar `body` again on tensors.
  defp widen(body, params) do
    rebuilt =
      for {id, node} <- body |> nodes(%{}) |> Map.to_list() |> List.keysort(0), reduce: params do
        rebuilt when node.op == :map ->
          Map.put(
            rebuilt,
            id,
            Expr.map(node.attrs.function, Enum.map(node.args, &rebuilt[&1.id]), node.type)
          )

        rebuilt ->
          Map.put_new(rebuilt, id, node)
      end

    Expr.broadcast(rebuilt[body.id], hd(Map.values(params)).shape)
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
    number = &Expr.scalar(&1, @index)
    test = fn [i, _value] -> Expr.map(:less, [i, number.(Enum.product(sizes))]) end

    step = fn [i, value] ->
      {starts, _rest} =
        List.foldr(sizes, {[], i}, fn size, {starts, rest} ->
          {[Expr.map(:remainder, [rest, number.(size)]) | starts],
           Expr.map(:quotient, [rest, number.(size)])}
        end)

      [Expr.map(:add, [i, number.(1)]), update.(starts, value)]
    end

    [_count, result] = Expr.while([number.(0), initial], test, step)
    result
  end

  defp same(list, value), do: Enum.map(list, fn _ -> value end)
end
