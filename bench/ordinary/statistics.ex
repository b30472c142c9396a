defmodule Bench.Ordinary.Statistics do
  @moduledoc "Summaries of tables and time series, and the metrics of a classifier."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec correlation(t) :: t
  defn correlation(x) do
    covariance = Nx.covariance(x)
    deviation = Nx.sqrt(Nx.take_diagonal(covariance))
    covariance / Nx.outer(deviation, deviation)
  end

  @spec standardize(t) :: t
  defn standardize(x) do
    (x - Nx.mean(x, axes: [0])) / Nx.standard_deviation(x, axes: [0])
  end

  @spec medians(t) :: t
  defn medians(x) do
    Nx.median(x, axis: 0)
  end

  @spec moments_f64(t) :: {t, t}
  defn moments_f64(x) do
    centred = x - Nx.mean(x, axes: [0])
    variance = Nx.mean(centred ** 2, axes: [0])
    skewness = Nx.mean(centred ** 3, axes: [0]) / variance ** 1.5
    {skewness, Nx.mean(centred ** 4, axes: [0]) / variance ** 2}
  end

  @spec ranks(t) :: t
  defn ranks(x) do
    x |> Nx.argsort(axis: 1, stable: true) |> Nx.argsort(axis: 1)
  end

  @spec bootstrap(t, t) :: {t, t}
  defn bootstrap(sample, draws) do
    means = Nx.mean(Nx.take(sample, draws), axes: [1])
    {Nx.mean(means), Nx.standard_deviation(means)}
  end

  @spec group_means(t, t) :: t
  defn group_means(x, groups) do
    sums = segment_sum(Nx.broadcast(0.0, {100, Nx.axis_size(x, 1)}), groups, x)
    sums / Nx.new_axis(bincount(Nx.broadcast(0, {100}), groups), 1)
  end

  @spec confusion(t, t) :: t
  defn confusion(scores, labels) do
    cells = Nx.stack([labels, Nx.argmax(scores, axis: 1)], axis: 1)
    Nx.indexed_add(Nx.broadcast(0, {10, 10}), cells, Nx.broadcast(1, labels))
  end

  @spec roc_auc(t, t) :: t
  defn roc_auc(scores, labels) do
    hits = Nx.take(labels, Nx.argsort(scores, direction: :desc))
    Nx.sum(Nx.cumulative_sum(hits) * (1 - hits)) / (Nx.sum(hits) * Nx.sum(1 - hits))
  end

  @spec rolling_scores(t) :: t
  defn rolling_scores(prices) do
    mean = Nx.window_mean(prices, {1, 30})
    variance = Nx.window_mean(prices * prices, {1, 30}) - mean * mean
    (prices[[.., 29..-1//1]] - mean) / Nx.sqrt(variance)
  end

  @spec density(t, t) :: t
  defn density(sample, grid) do
    z = (Nx.new_axis(grid, 1) - sample) / 0.2
    Nx.mean(Nx.exp(-0.5 * z * z), axes: [1]) / (0.2 * 2.5066283)
  end

  @spec drawdown_f64(t) :: t
  defn drawdown_f64(returns) do
    wealth = Nx.cumulative_product(1 + returns, axis: 0)
    Nx.reduce_max(1 - wealth / Nx.cumulative_max(wealth, axis: 0), axes: [0])
  end

  @spec impute(t) :: t
  defn impute(x) do
    missing = Nx.is_nan(x)
    means = Nx.sum(Nx.select(missing, 0, x), axes: [0]) / Nx.sum(not missing, axes: [0])
    Nx.select(missing, Nx.broadcast(means, x), x)
  end

  @spec clock_fields(t) :: {t, t, t}
  defn clock_fields(seconds) do
    minutes = Nx.quotient(seconds, 60)
    hours = Nx.quotient(minutes, 60)
    {Nx.remainder(minutes, 60), Nx.remainder(hours, 24), Nx.remainder(Nx.quotient(hours, 24), 7)}
  end
end
