defmodule Bench.Ordinary.Networks do
  @moduledoc "Small networks and their gradients, with the layers and layouts that Axon has."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec cnn_gradient(t, t, t, t, t) :: {t, t, t}
  defn cnn_gradient(images, labels, k1, k2, w) do
    grad({k1, k2, w}, fn {k1, k2, w} ->
      features = images |> conv(k1) |> Nx.max(0) |> pool() |> conv(k2) |> Nx.max(0) |> pool()
      cross_entropy(Nx.dot(Nx.flatten(features, axes: [1, 2, 3]), w), labels)
    end)
  end

  @spec strided_gradient(t, t, t) :: {t, t}
  defn strided_gradient(x, k1, k2) do
    grad({k1, k2}, fn {k1, k2} ->
      h = x |> conv(k1, strides: 2) |> batch_norm() |> Nx.tanh()
      Nx.mean(conv(h, k2, strides: 2) ** 2)
    end)
  end

  @spec decoder_gradient(t, t, t, t) :: {t, t}
  defn decoder_gradient(z, images, k1, k2) do
    grad({k1, k2}, fn {k1, k2} ->
      h = Nx.tanh(conv(z, k1, input_dilation: 2, padding: [{2, 2}, {2, 2}]))
      Nx.mean((conv(h, k2, input_dilation: 2, padding: [{2, 2}, {2, 2}]) - images) ** 2)
    end)
  end

  @spec separable_block(t, t, t, t) :: t
  defn separable_block(x, expand, depthwise, project) do
    h = Nx.clip(conv(x, expand, padding: :valid), 0, 6)
    h = Nx.clip(conv(h, depthwise, feature_group_size: 144), 0, 6)
    x + conv(h, project, padding: :valid)
  end

  @spec text_gradient(t, t, t, t, t) :: {t, t, t}
  defn text_gradient(ids, labels, table, kernel, w) do
    grad({table, kernel, w}, fn {table, kernel, w} ->
      h =
        Nx.conv(Nx.take(table, ids), kernel,
          input_permutation: [0, 2, 1],
          output_permutation: [0, 2, 1]
        )

      cross_entropy(Nx.dot(Nx.mean(Nx.tanh(h), axes: [1]), w), labels)
    end)
  end

  @spec gru(t, t, t) :: t
  defn gru(xs, wx, wh) do
    {steps, batch, _features} = Nx.shape(xs)
    h = Nx.broadcast(0.0, {batch, Nx.axis_size(wh, 0)})

    {states, _h, _rest} =
      while {states = Nx.broadcast(h, {steps, batch, 128}), h, {xs, wx, wh}},
            t <- 0..(steps - 1) do
        a = Nx.reshape(Nx.dot(xs[t], wx), {batch, 3, :auto})
        b = Nx.reshape(Nx.dot(h, wh), {batch, 3, :auto})
        reset = Nx.sigmoid(a[[.., 0]] + b[[.., 0]])
        update = Nx.sigmoid(a[[.., 1]] + b[[.., 1]])
        h = (1 - update) * Nx.tanh(a[[.., 2]] + reset * b[[.., 2]]) + update * h
        {Nx.put_slice(states, [t, 0, 0], Nx.new_axis(h, 0)), h, {xs, wx, wh}}
      end

    states
  end

  @spec rnn_unrolled(t, t, t) :: {t, t}
  defn rnn_unrolled(xs, wx, wh) do
    grad({wx, wh}, fn {wx, wh} ->
      h = Nx.broadcast(0.0, {Nx.axis_size(xs, 1), Nx.axis_size(wh, 0)})

      {h, _rest} =
        while {h, {wx, wh}}, x <- xs, unroll: true do
          {Nx.tanh(Nx.dot(x, wx) + Nx.dot(h, wh)), {wx, wh}}
        end

      Nx.mean(h * h)
    end)
  end

  @spec attention_gradient(t, t, t, t) :: {t, t, t}
  defn attention_gradient(x, wq, wk, wv) do
    grad({wq, wk, wv}, fn {wq, wk, wv} ->
      {q, k, v} = {heads(x, wq), heads(x, wk), heads(x, wv)}
      scores = Nx.dot(q, [3], [0, 1], k, [3], [0, 1]) / Nx.sqrt(32)
      causal = Nx.broadcast(Nx.tri(100, 100), scores)
      weights = softmax(Nx.select(causal, scores, -1.0e9))
      Nx.mean(Nx.dot(weights, [3], [0, 1], v, [2], [0, 1]) ** 2)
    end)
  end

  defnp heads(x, w) do
    x |> Nx.dot(w) |> Nx.reshape({:auto, 100, 4, 32}) |> Nx.transpose(axes: [0, 2, 1, 3])
  end

  @spec vocabulary_loss(t, t) :: {t, t}
  defn vocabulary_loss(logits, labels) do
    value_and_grad(logits, &cross_entropy(&1, labels))
  end

  @spec mlp_bf16(t, t, t) :: t
  defn mlp_bf16(x, w1, w2) do
    h = Nx.max(Nx.dot(Nx.as_type(x, :bf16), Nx.as_type(w1, :bf16)), 0)
    Nx.as_type(Nx.dot(h, Nx.as_type(w2, :bf16)), :f32)
  end

  @spec tiny_training(t, t, t, t) :: {t, t}
  defn tiny_training(x, y, w1, w2) do
    {w1, w2, _data} =
      while {w1, w2, {x, y}}, _i <- 1..500 do
        {g1, g2} =
          grad({w1, w2}, fn {w1, w2} ->
            Nx.mean((Nx.dot(Nx.tanh(Nx.dot(x, w1)), w2) - y) ** 2)
          end)

        {w1 - 0.05 * g1, w2 - 0.05 * g2, {x, y}}
      end

    {w1, w2}
  end

  deftransformp conv(x, kernel, options \\ []) do
    defaults = [
      padding: [{1, 1}, {1, 1}],
      input_permutation: [0, 3, 1, 2],
      kernel_permutation: [3, 2, 0, 1],
      output_permutation: [0, 3, 1, 2]
    ]

    Nx.conv(x, kernel, Keyword.merge(defaults, options))
  end

  defnp pool(x) do
    Nx.window_max(x, {1, 2, 2, 1}, strides: [1, 2, 2, 1])
  end

  defnp batch_norm(x) do
    (x - Nx.mean(x, axes: [0, 1, 2])) * Nx.rsqrt(Nx.variance(x, axes: [0, 1, 2]) + 1.0e-5)
  end
end
