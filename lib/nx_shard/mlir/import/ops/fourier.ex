defmodule NxShard.MLIR.Import.Ops.Fourier do
  @moduledoc false
  # Fourier transforms over the last dimensions. A real signal has only half of its spectrum stored.

  alias NxShard.IR.Build.Fourier
  alias NxShard.IR.Expr
  alias NxShard.MLIR.{Op, Types}

  @kinds %{"FFT" => :fft, "IFFT" => :ifft, "RFFT" => :rfft, "IRFFT" => :irfft}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures, do: %{"stablehlo.fft" => "number[*b _] -> number2[*b _]"}

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t()
  def lower("fft", %{inputs: [input], outputs: [{type, _shape} = output]} = op, [x], []) do
    kind = Op.choice!(op, "fft_type", @kinds)
    lengths = Op.integers!(op, "fft_length")

    {{_, shape} = signal, spectrum} =
      if kind == :irfft, do: {output, input}, else: {input, output}

    Op.check!(
      op,
      lengths != [] and lengths == Enum.take(Tuple.to_list(shape), -length(lengths)),
      "fft_length must be the last sizes of #{Types.format(signal)}"
    )

    Op.fit!(op, spectrum == spectrum_of(signal, kind))
    fft(kind, x, Enum.zip(Enum.take(Expr.axes(x), -length(lengths)), lengths), type)
  end

  defp spectrum_of({{:c, _}, _shape} = signal, kind) when kind in [:fft, :ifft], do: signal

  defp spectrum_of({{:f, bits}, shape}, kind) when kind in [:rfft, :irfft] do
    last = tuple_size(shape) - 1
    {{:c, 2 * bits}, put_elem(shape, last, div(elem(shape, last), 2) + 1)}
  end

  defp spectrum_of(_signal, _kind), do: nil

  defp fft(:rfft, x, axes, type) do
    {others, [{axis, length}]} = Enum.split(axes, -1)
    fft(:fft, Fourier.transform(:rfft, x, axis, length, 0, type), others, type)
  end

  defp fft(:irfft, x, axes, type) do
    {others, [{axis, length}]} = Enum.split(axes, -1)
    Fourier.transform(:irfft, fft(:ifft, x, others, x.type), axis, length, 0, type)
  end

  defp fft(direction, x, axes, type),
    do:
      Enum.reduce(axes, x, fn {axis, length}, x ->
        Fourier.transform(direction, x, axis, length, 0, type)
      end)
end
