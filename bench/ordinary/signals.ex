defmodule Bench.Ordinary.Signals do
  @moduledoc "Filters and spectra, of the kinds that NxSignal has."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec fir_filter(t, t) :: t
  defn fir_filter(signal, taps) do
    Nx.conv(Nx.new_axis(signal, 1), Nx.reshape(taps, {1, 1, :auto}), padding: :same)
  end

  @spec decimate(t, t) :: t
  defn decimate(signal, taps) do
    Nx.conv(Nx.new_axis(signal, 1), Nx.reshape(taps, {1, 1, :auto}), strides: [3])
  end

  @spec biquad(t) :: t
  defn biquad(x) do
    zeros = Nx.broadcast(0.0, {Nx.axis_size(x, 1)})

    {out, _s1, _s2, _x} =
      while {out = Nx.broadcast(0.0, x), s1 = zeros, s2 = zeros, x},
            t <- 0..(Nx.axis_size(x, 0) - 1) do
        y = 0.2 * x[t] + s1
        out = Nx.put_slice(out, [t, 0], Nx.new_axis(y, 0))
        {out, 0.4 * x[t] + 0.37 * y + s2, 0.2 * x[t] - 0.2 * y, x}
      end

    out
  end

  @spec log_mel(t, t) :: t
  defn log_mel(signal, filters) do
    spectrum = Nx.fft(frames(signal, size: 400, hop: 160))[[.., 0..200]]
    Nx.log10(Nx.max(Nx.dot(Nx.abs(spectrum) ** 2, filters), 1.0e-10))
  end

  @spec autocorrelation(t) :: t
  defn autocorrelation(x) do
    size = Nx.axis_size(x, 1)
    spectrum = Nx.fft(x, length: 2 * size)
    Nx.real(Nx.ifft(spectrum * Nx.conjugate(spectrum)))[[.., 0..(size - 1)]]
  end

  @spec median_filter(t) :: t
  defn median_filter(signal) do
    windows = Nx.take(signal, Nx.iota({Nx.size(signal) - 6, 1}) + Nx.iota({7}))
    Nx.median(windows, axis: 1)
  end

  @spec mu_law(t) :: t
  defn mu_law(samples) do
    x = Nx.as_type(samples, :f32) / 32_768
    y = Nx.sign(x) * Nx.log1p(255 * Nx.abs(x)) / Nx.log(256)
    Nx.as_type((y + 1) * 127.5 + 0.5, :u8)
  end

  @spec overlap_add(t) :: t
  defn overlap_add(frames) do
    {count, size} = Nx.shape(frames)
    positions = Nx.flatten(128 * Nx.iota({count, 1}) + Nx.iota({size}))
    segment_sum(Nx.broadcast(0.0, {128 * (count - 1) + size}), positions, Nx.flatten(frames))
  end

  @spec peaks_s16(t) :: t
  defn peaks_s16(samples) do
    highest = Nx.window_max(samples, {1, 21}, padding: :same)
    Nx.sum(samples == highest and samples > 1000, axes: [1])
  end

  @spec unwrap_phase(t, t) :: t
  defn unwrap_phase(real, imaginary) do
    steps = Nx.diff(Nx.atan2(imaginary, real))
    Nx.cumulative_sum(steps - 6.2831855 * Nx.round(steps / 6.2831855), axis: 1)
  end
end
