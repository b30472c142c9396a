defmodule NxShard.AttentionForms do
  @moduledoc """
  Attention as libraries and people write it. Queries, keys and values are
  `{batch, length, heads, size}`, and `padding` is `{batch, keys}`.
  """

  import Nx

  @doc "`adjust` maps the scores, which are `{batch, heads, queries, keys}`, and the padding."
  def attention(adjust, softmax \\ &softmax/1) do
    fn q, k, v, padding ->
      padding = reshape(padding, {:auto, 1, 1, axis_size(k, 1)})
      q |> scores(k) |> adjust.(padding) |> softmax.() |> weigh(v)
    end
  end

  def scores(q, k), do: dot(by_head(q), [3], [0, 1], by_head(k), [3], [0, 1])
  def weigh(weights, v), do: weights |> dot([3], [0, 1], by_head(v), [2], [0, 1]) |> by_head()
  defp by_head(x), do: transpose(x, axes: [0, 2, 1, 3])

  def softmax(x, axis \\ -1) do
    powers = exp(subtract(x, reduce_max(x, axes: [axis], keep_axes: true)))
    divide(powers, sum(powers, axes: [axis], keep_axes: true))
  end

  def softmax_as_axon(x) do
    powers = exp(subtract(x, reduce_max(x, axes: [-1], keep_axes: true)))
    multiply(divide(1, sum(powers, axes: [-1], keep_axes: true)), powers)
  end

  def as_bumblebee(scores, padding) do
    mask = logical_and(padding, causal(scores))
    add(multiply(scores, 0.25), select(mask, tensor(0, type: type(scores)), lowest(scores)))
  end

  @doc "Those that need no matrix of queries by keys."
  def linear do
    [
      plain: fn s, _padding -> s end,
      bumblebee: &as_bumblebee/2,
      select: fn s, _padding -> where(causal(s), divide(s, 3), -1.0e9) end,
      inverted: fn s, _padding -> where(less(distance(s), 0), Nx.Constants.neg_infinity(), s) end,
      scaled_last: fn s, p -> multiply(where(logical_and(causal(s), p), s, -1.0e9), 0.5) end,
      two_selects: fn s, p -> where(p, where(causal(s), s, -1.0e9), -1.0e9) end,
      either: fn s, p -> where(logical_or(equal(p, 0), less(distance(s), 0)), -1.0e9, s) end,
      tril: fn s, _padding -> add(s, multiply(subtract(1, tril(ones(s))), -1.0e9)) end,
      triu: fn s, _padding -> add(s, triu(multiply(ones(s), -1.0e9), k: 1)) end,
      product: fn s, p -> subtract(s, multiply(subtract(1, multiply(p, causal(s))), 1.0e9)) end,
      two_sums: fn s, p -> add(s, add(select(p, 0, -1.0e9), select(causal(s), 0, -1.0e9))) end,
      padding_after: fn s, p -> add(where(causal(s), s, -1.0e9), select(p, 0, -1.0e9)) end,
      window: fn s, _padding -> where(less_equal(Nx.abs(distance(s)), 2), s, lowest(s)) end,
      band: fn s, _padding ->
        where(logical_and(greater(3, distance(s)), greater_equal(distance(s), -1)), s, -1.0e4)
      end,
      lengths: fn s, p ->
        where(less(iota(shape(s), axis: 3), sum(p, axes: [3], keep_axes: true)), s, -1.0e9)
      end,
      queries_too: fn s, p ->
        where(logical_and(p, less(iota({axis_size(s, 2), 1}), 3)), s, lowest(s))
      end,
      mild: fn s, _padding -> where(causal(s), s, -2) end,
      per_head: fn s, _padding -> multiply(s, iota({axis_size(s, 1), 1, 1})) end
    ]
  end

  def dense do
    [
      t5: fn s, p -> add(s, select(broadcast(p, s), broadcast(positions(s), s), lowest(s))) end,
      bias_and_mask: fn s, p -> as_bumblebee(add(s, positions(s)), p) end,
      strided: fn s, _padding -> where(equal(remainder(distance(s), 2), 0), s, -1.0e9) end,
      wrapped: fn s, _padding -> where(less(as_type(distance(s), :u32), 3), s, -1.0e9) end
    ]
  end

  # The last query is at the last key.
  defp distance(s) do
    {_batch, _heads, queries, keys} = shape(s)
    subtract(add(iota({queries, 1}), keys - queries), iota({1, keys}))
  end

  defp where(mask, yes, no), do: select(broadcast(mask, shape(add(yes, no))), yes, no)
  defp causal(s), do: greater_equal(distance(s), 0)
  defp lowest(s), do: Nx.Constants.min_finite(type(s))
  defp ones(s), do: broadcast(1, {axis_size(s, 2), axis_size(s, 3)})
  defp positions(s), do: sin(iota(Tuple.delete_at(shape(s), 0)))
end
