defmodule NxShard.IR.Build.Fourier do
  @moduledoc false
  # Discrete Fourier transforms, as a routine of the runtime.

  alias NxShard.IR.Build.Sequences
  alias NxShard.IR.{Expr, Type}

  @kinds %{fft: 0, rfft: 0, ifft: 1, irfft: 2}

  # So few elements take no longer in f64, where rounding errors stay under Nx's default `eps`.
  @few 128

  @doc """
  Transforms along `axis`, which is first cut or padded with zeros to what a signal of `length` has.

  `:rfft` gives the first half of the spectrum, and `:irfft` takes that. `type` is the result's. A
  real or imaginary part of at most `eps` becomes 0.
  """
  @spec transform(kind, Expr.t(), non_neg_integer(), pos_integer(), number(), Type.t()) ::
          Expr.t()
        when kind: :fft | :ifft | :rfft | :irfft
  def transform(kind, x, axis, length, eps, type) do
    signals = div(Tuple.product(x.shape), elem(x.shape, axis))
    bits = if signals * length <= @few, do: 64, else: precision(x.type)
    {real, complex} = {{:f, bits}, {:c, 2 * bits}}
    x = Expr.convert(x, if(kind == :irfft or match?({:c, _}, x.type), do: complex, else: real))

    result =
      case kind do
        :rfft -> {complex, {div(length, 2) + 1}}
        :irfft -> {real, {length}}
        _whole -> {complex, {length}}
      end

    # A routine's options are integers.
    <<high::32, low::32>> = <<eps::float-64>>
    [result] = Sequences.along(x, axis, :fft, [@kinds[kind], length, high, low], [result])
    Expr.convert(result, type)
  end

  # An f32 would round integers of over 24 bits.
  defp precision({:c, bits}), do: div(bits, 2)
  defp precision({family, bits}) when family in [:s, :u] and bits > 16, do: 64
  defp precision({_family, bits}), do: max(bits, 32)
end
