defmodule NxShard.IR.Build.Fourier do
  @moduledoc false
  # Discrete Fourier transforms, as a routine of the runtime.

  alias NxShard.IR.Build.Sequences
  alias NxShard.IR.{Expr, Type}

  @doc """
  Transforms along `axis`, which is first cut or padded with zeros to `length`.

  `type` is complex. A real or imaginary part of at most `eps` becomes 0.
  """
  @spec transform(:fft | :ifft, Expr.t(), non_neg_integer(), pos_integer(), number(), Type.t()) ::
          Expr.t()
  def transform(direction, x, axis, length, eps, type) do
    # A routine's options are integers.
    <<high::32, low::32>> = <<eps::float-64>>
    options = [if(direction == :ifft, do: 1, else: 0), high, low]
    [result] = Sequences.along(inexact(x), axis, :fft, options, [{type, {length}}])
    result
  end

  defp inexact(%{type: {family, _bits}} = x) when family in [:s, :u],
    do: Expr.convert(x, {:f, 64})

  defp inexact(x), do: Expr.convert(x, Type.wide(x.type))
end
