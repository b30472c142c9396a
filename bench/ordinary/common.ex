defmodule Bench.Ordinary.Common do
  @moduledoc "Functions that several fields use, and that a user would take from a library."

  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec softmax(t) :: t
  defn softmax(x) do
    e = Nx.exp(x - stop_grad(Nx.reduce_max(x, axes: [-1], keep_axes: true)))
    e / Nx.sum(e, axes: [-1], keep_axes: true)
  end

  @spec cross_entropy(t, t) :: t
  defn cross_entropy(logits, labels) do
    shifted = logits - stop_grad(Nx.reduce_max(logits, axes: [-1], keep_axes: true))
    logs = shifted - Nx.log(Nx.sum(Nx.exp(shifted), axes: [-1], keep_axes: true))
    -Nx.mean(Nx.take_along_axis(logs, Nx.new_axis(labels, 1), axis: 1))
  end

  @spec squared_distances(t, t) :: t
  defn squared_distances(a, b) do
    Nx.sum(a * a, axes: [1], keep_axes: true) + Nx.sum(b * b, axes: [1]) -
      2 * Nx.dot(a, [1], b, [1])
  end

  @spec segment_sum(t, t, t) :: t
  defn segment_sum(zeros, ids, values) do
    Nx.indexed_add(zeros, Nx.new_axis(ids, 1), values)
  end

  @spec bincount(t, t) :: t
  defn bincount(zeros, ids) do
    segment_sum(zeros, ids, Nx.broadcast(1, ids))
  end

  # Cuts a signal into overlapping frames, and applies a Hann window to each.
  @spec frames(t, keyword()) :: t
  defn frames(signal, options \\ []) do
    options = keyword!(options, [:size, :hop])
    {size, hop} = {options[:size], options[:hop]}
    count = div(Nx.size(signal) - size, hop) + 1
    window = 0.5 - 0.5 * Nx.cos(2 * Nx.Constants.pi() * Nx.iota({size}) / size)
    Nx.take(signal, hop * Nx.iota({count, 1}) + Nx.iota({size})) * window
  end
end
