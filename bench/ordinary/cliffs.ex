defmodule Bench.Ordinary.Cliffs do
  @moduledoc "Programs at which a compiler easily falls far behind, each for a reason of its own."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec loop_read(t) :: t
  defn loop_read(x) do
    {level, _x} =
      while {level = Nx.f32(0), x}, i <- 0..(Nx.size(x) - 1) do
        {0.99 * level + 0.01 * x[i], x}
      end

    level
  end

  @spec loop_write(t) :: t
  defn loop_write(x) do
    {out, _level, _x} =
      while {out = Nx.broadcast(0.0, x), level = Nx.f32(0), x}, i <- 0..(Nx.size(x) - 1) do
        level = 0.9 * level + 0.1 * x[i]
        {Nx.put_slice(out, [i], Nx.new_axis(level, 0)), level, x}
      end

    out
  end

  @spec loop_write_if(t) :: {t, t}
  defn loop_write_if(x) do
    {kept, count, _x} =
      while {kept = Nx.broadcast(0.0, x), count = 0, x}, i <- 0..(Nx.size(x) - 1) do
        if x[i] > 0,
          do: {Nx.put_slice(kept, [count], Nx.new_axis(x[i], 0)), count + 1, x},
          else: {kept, count, x}
      end

    {kept, count}
  end

  @spec loop_3x3(t, t) :: t
  defn loop_3x3(a, noise) do
    {p, _a, _noise} =
      while {p = Nx.eye(3, type: :f64), a, noise}, _i <- 1..20_000 do
        {a |> Nx.dot(p) |> Nx.dot(Nx.transpose(a)) |> Nx.add(noise), a, noise}
      end

    p
  end

  @spec lstm_gradient(t, t, t, t) :: {t, t, t}
  defn lstm_gradient(xs, wx, wh, b) do
    grad({wx, wh, b}, fn {wx, wh, b} ->
      zeros = Nx.broadcast(0.0, {Nx.axis_size(xs, 1), Nx.axis_size(wh, 0)})

      {h, _c, _xs, _wx, _wh, _b} =
        while {h = zeros, c = zeros, xs, wx, wh, b}, t <- 0..(Nx.axis_size(xs, 0) - 1) do
          z = Nx.reshape(Nx.dot(xs[t], wx) + Nx.dot(h, wh) + b, {:auto, 4, 64})
          c = Nx.sigmoid(z[[.., 1]]) * c + Nx.sigmoid(z[[.., 0]]) * Nx.tanh(z[[.., 2]])
          {Nx.sigmoid(z[[.., 3]]) * Nx.tanh(c), c, xs, wx, wh, b}
        end

      Nx.mean(h * h)
    end)
  end

  @spec conv_transposed(t, t) :: t
  defn conv_transposed(x, kernel) do
    Nx.conv(x, kernel, input_dilation: [256], padding: [{1023, 1023}])
  end

  @spec xor_reduce(t) :: t
  defn xor_reduce(x) do
    Nx.reduce(x, Nx.u32(0), &Nx.bitwise_xor/2)
  end

  @spec subnormals(t, t) :: t
  defn subnormals(scores, values) do
    Nx.dot(softmax(scores), values)
  end

  @spec histogram(t) :: t
  defn histogram(x) do
    bins = Nx.as_type(Nx.clip(x * 256, 0, 255), :s32)
    bincount(Nx.broadcast(0, {256}), bins)
  end

  @spec embedding_mean(t, t) :: t
  defn embedding_mean(table, ids) do
    Nx.mean(Nx.take(table, ids), axes: [1])
  end

  @spec complex_maths(t, t) :: t
  defn complex_maths(a, b) do
    Nx.abs(a * b / (b + 3) + Nx.exp(a))
  end

  @spec trigonometry(t) :: {t, t, t}
  defn trigonometry(x) do
    {Nx.asin(x), Nx.tan(x), Nx.atan(x)}
  end

  @spec functions_f64(t) :: {t, t}
  defn functions_f64(x) do
    {Nx.sin(x), Nx.log1p(x)}
  end

  @spec runge_kutta(t) :: t
  defn runge_kutta(points) do
    while points, _i <- 1..20 do
      k1 = lorenz(points)
      k2 = lorenz(points + 0.005 * k1)
      k3 = lorenz(points + 0.005 * k2)
      k4 = lorenz(points + 0.01 * k3)
      points + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    end
  end

  defnp lorenz(p) do
    {x, y, z} = {p[[.., 0]], p[[.., 1]], p[[.., 2]]}
    Nx.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis: 1)
  end

  @spec product_s8(t, t) :: t
  defn product_s8(a, b) do
    Nx.dot(Nx.as_type(a, :s32), Nx.as_type(b, :s32))
  end

  @spec inverses_3x3(t) :: t
  defn inverses_3x3(a) do
    Nx.LinAlg.invert(a + 4 * Nx.eye(3))
  end

  @spec top_41(t) :: {t, t}
  defn top_41(logits) do
    Nx.top_k(logits, k: 41)
  end

  @spec stft(t) :: t
  defn stft(signal) do
    Nx.abs(Nx.fft(frames(signal, size: 512, hop: 128))[[.., 0..256]])
  end
end
