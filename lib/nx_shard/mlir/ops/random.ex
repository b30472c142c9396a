defmodule NxShard.MLIR.Ops.Random do
  @moduledoc false
  # The generator behind JAX's `rbg` keys: Philox 4x32 with ten rounds (Salmon et al., 2011). The
  # state is read as XLA reads it on the CPU, so the bits are the same.

  alias NxShard.IR.{Elementwise, Expr, Sequences}
  alias NxShard.MLIR.Op
  alias NxShard.MLIR.Ops.Bits

  @u32 {:u, 32}
  @u64 {:u, 64}
  @multipliers [0xD2511F53, 0xCD9E8D57]
  @key_steps [0x9E3779B9, 0xBB67AE85]

  @spec signatures() :: %{String.t() => String.t()}
  def signatures, do: %{"stablehlo.rng_bit_generator" => "ui64[2] -> ui64[2], unsigned[*]"}

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: [Expr.t()]
  def lower(_name, %{outputs: [_state, {{:u, bits} = type, shape}]} = op, [state], []) do
    Op.choice!(op, "rng_algorithm", %{"DEFAULT" => :philox, "PHILOX" => :philox})
    [key, start] = for i <- 0..1, do: Expr.reshape(Expr.slice(state, [{i, 1, 1}]), {})
    words_each = if bits == 64, do: 2, else: 1
    count = Tuple.product(shape) * words_each
    blocks = div(count + 3, 4)

    low = Elementwise.compute(:add, [Expr.iota({blocks, 1}, [0]), start], @u64)
    high = Elementwise.compute(:add, [key, Elementwise.compute(:less, [low, start], @u64)], @u64)
    words = Enum.reduce(0..9, halves(low) ++ halves(high), &philox_round(&2, halves(key), &1))
    words = words |> Expr.concatenate(1) |> Expr.reshape({4 * blocks}) |> Sequences.take(0, count)

    numbers =
      if bits == 64, do: Bits.cast(Expr.reshape(words, {div(count, 2), 2}), @u64), else: words

    next =
      Enum.map([key, Elementwise.compute(:add, [start, blocks], @u64)], &Expr.reshape(&1, {1}))

    [Expr.concatenate(next, 0), numbers |> Expr.convert(type) |> Expr.reshape(shape)]
  end

  defp philox_round([a, b, c, d], key, round) do
    [[a_low, a_high], [c_low, c_high]] =
      Enum.zip_with([a, c], @multipliers, &halves(Elementwise.compute(:multiply, [&1, &2], @u64)))

    [first, second] =
      Enum.zip_with(key, @key_steps, &Elementwise.compute(:add, [&1, round * &2], @u32))

    [xor(xor(c_high, b), first), c_low, xor(xor(a_high, d), second), a_low]
  end

  defp xor(a, b), do: Elementwise.compute(:bitwise_xor, [a, b], @u32)

  defp halves(x),
    do: Enum.map([x, Elementwise.compute(:right_shift, [x, 32], @u64)], &Expr.convert(&1, @u32))
end
