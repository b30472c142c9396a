defmodule Bench.Ordinary.Shapes do
  @moduledoc "A few ops each, on the short rows and odd layouts that real data has."

  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec manhattan(t, t) :: t
  defn manhattan(a, b) do
    Nx.sum(Nx.abs(Nx.new_axis(a, 1) - b), axes: [2])
  end

  @spec bucketize(t, t) :: t
  defn bucketize(x, edges) do
    Nx.sum(Nx.new_axis(x, 1) >= edges, axes: [1])
  end

  @spec group_norm(t) :: t
  defn group_norm(x) do
    groups = Nx.reshape(x, {8, 32, 32, 16, :auto})
    mean = Nx.mean(groups, axes: [1, 2, 4], keep_axes: true)
    variance = Nx.variance(groups, axes: [1, 2, 4], keep_axes: true)
    Nx.reshape((groups - mean) * Nx.rsqrt(variance + 1.0e-5), x)
  end

  @spec min_max(t) :: t
  defn min_max(x) do
    low = Nx.reduce_min(x, axes: [0])
    (x - low) / (Nx.reduce_max(x, axes: [0]) - low)
  end

  @spec segment_labels(t) :: t
  defn segment_labels(logits) do
    Nx.argmax(logits, axis: 1)
  end

  @spec best_of_five(t) :: t
  defn best_of_five(costs) do
    Nx.argmin(costs, axis: 1)
  end

  @spec weighted_rows(t, t) :: t
  defn weighted_rows(weights, x) do
    Nx.dot(weights, x)
  end

  @spec mahalanobis(t, t) :: t
  defn mahalanobis(x, precision) do
    Nx.sum(Nx.dot(x, precision) * x, axes: [1])
  end

  @spec covariance(t) :: t
  defn covariance(x) do
    Nx.covariance(x)
  end

  @spec moving_average(t) :: t
  defn moving_average(x) do
    {out, _mean, _x} =
      while {out = x, mean = x[0], x}, t <- 0..(Nx.axis_size(x, 0) - 1) do
        mean = 0.9 * mean + 0.1 * x[t]
        {Nx.put_slice(out, [t, 0], Nx.new_axis(mean, 0)), mean, x}
      end

    out
  end

  @spec markov_chain(t, t) :: t
  defn markov_chain(state, transitions) do
    {state, _transitions} =
      while {state, transitions}, _step <- 1..5000 do
        next = Nx.dot(state, transitions)
        {next / Nx.sum(next), transitions}
      end

    state
  end

  @spec rotary(t, t, t) :: t
  defn rotary(x, cos, sin) do
    {a, b} = {x[[.., .., .., 0..63//2]], x[[.., .., .., 1..63//2]]}
    Nx.reshape(Nx.stack([a * cos - b * sin, a * sin + b * cos], axis: 4), x)
  end

  @spec pixel_shuffle(t) :: t
  defn pixel_shuffle(x) do
    x
    |> Nx.reshape({4, 16, 2, 2, 96, 96})
    |> Nx.transpose(axes: [0, 1, 4, 2, 5, 3])
    |> Nx.reshape({4, 16, 192, 192})
  end

  @spec quarter_turn(t) :: t
  defn quarter_turn(image) do
    image |> Nx.transpose(axes: [1, 0, 2]) |> Nx.reverse(axes: [0])
  end

  @spec mirror(t) :: t
  defn mirror(image) do
    Nx.reverse(image, axes: [1])
  end

  @spec pick_columns(t, t) :: t
  defn pick_columns(x, columns) do
    Nx.take(x, columns, axis: 1)
  end

  @spec unpack_bits(t) :: t
  defn unpack_bits(bytes) do
    Nx.new_axis(bytes, 2) >>> Nx.iota({8}, type: :u8) &&& 1
  end

  @spec depthwise_7x7(t, t) :: t
  defn depthwise_7x7(x, kernel) do
    Nx.conv(x, kernel, padding: :same, feature_group_size: Nx.axis_size(x, 1))
  end
end
