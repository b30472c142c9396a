defmodule NxShard.MLIR.Import.Ops.Random do
  @moduledoc false
  # The generators of Salmon et al. (2011): Philox 4x32 with ten rounds, which is behind JAX's `rbg`
  # keys, and Threefry 2x32 with twenty. The state is a key and a counter. It is read, and the words
  # are laid out, as XLA does on the CPU, so the bits are the same.

  alias NxShard.IR.Build.{Elementwise, Sequences}
  alias NxShard.IR.Expr
  alias NxShard.MLIR.Import.Ops
  alias NxShard.MLIR.Import.Ops.Bits
  alias NxShard.MLIR.{Op, Types}

  @u32 {:u, 32}
  @u64 {:u, 64}
  @multipliers [0xD2511F53, 0xCD9E8D57]
  @key_steps [0x9E3779B9, 0xBB67AE85]
  @parity 0x1BD11BDA
  @rotations {[13, 15, 26, 6], [17, 29, 16, 24]}
  @algorithms %{"DEFAULT" => :philox, "PHILOX" => :philox, "THREE_FRY" => :threefry}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures, do: %{"stablehlo.rng_bit_generator" => "ui64[2] -> ui64[2], unsigned[*]"}

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: [Expr.t()]
  def lower(_name, %{outputs: [_state, {{:u, bits} = type, shape} = output]} = op, [state], []) do
    algorithm = Op.choice!(op, "rng_algorithm", @algorithms)

    if Types.empty?(output) do
      [state, Ops.empty(output)]
    else
      [key, start] = for i <- 0..1, do: Expr.reshape(Expr.slice(state, [{i, 1, 1}]), {})
      {numbers, blocks} = generate(algorithm, key, start, bits, shape)

      next =
        for x <- [key, Elementwise.compute(:add, [start, blocks], @u64)], do: Expr.reshape(x, {1})

      [Expr.concatenate(next, 0), numbers |> Expr.convert(type) |> Expr.reshape(shape)]
    end
  end

  # Returns the numbers, and how many values of the counter they took.
  defp generate(:philox, key, start, bits, shape) do
    words_each = if bits == 64, do: 2, else: 1
    count = Tuple.product(shape) * words_each
    blocks = div(count + 3, 4)

    low = Elementwise.compute(:add, [Expr.iota({blocks, 1}, [0]), start], @u64)
    high = Elementwise.compute(:add, [key, Elementwise.compute(:less, [low, start], @u64)], @u64)
    words = Enum.reduce(0..9, halves(low) ++ halves(high), &philox_round(&2, halves(key), &1))
    words = words |> Expr.concatenate(1) |> Expr.reshape({4 * blocks}) |> Sequences.take(0, count)

    numbers =
      if bits == 64, do: Bits.cast(Expr.reshape(words, {div(count, 2), 2}), @u64), else: words

    {numbers, blocks}
  end

  defp generate(:threefry, key, start, 64, shape) do
    [low, high] = threefry(key, start, shape)
    high = Elementwise.compute(:left_shift, [high, 32], @u64)
    {Elementwise.compute(:bitwise_or, [high, low], @u64), Tuple.product(shape)}
  end

  defp generate(:threefry, key, start, bits, {}), do: generate(:threefry, key, start, bits, {1})

  # A block's two words are neighbours along the first even dimension, or else the first longest.
  defp generate(:threefry, key, start, _bits, shape) do
    sizes = Enum.with_index(Tuple.to_list(shape))

    {size, axis} =
      Enum.find(sizes, &(rem(elem(&1, 0), 2) == 0)) || Enum.max_by(sizes, &elem(&1, 0))

    pairs = div(size + 1, 2)
    half = put_elem(shape, axis, pairs)

    words =
      threefry(key, start, Tuple.insert_at(half, axis + 1, 1))
      |> Expr.concatenate(axis + 1)
      |> Expr.reshape(put_elem(shape, axis, 2 * pairs))

    {Sequences.take(words, axis, size), Tuple.product(half)}
  end

  # A word of the key's schedule is added to each half before every four rounds, and at the end.
  defp threefry(key, start, shape) do
    offsets = Expr.iota(shape, Enum.to_list(0..(tuple_size(shape) - 1)//1))
    [first, second] = halves(key)
    schedule = {first, second, xor(xor(first, second), @parity)}

    inject = fn [a, b], step ->
      [add(a, elem(schedule, rem(step, 3))), add(b, add(elem(schedule, rem(step + 1, 3)), step))]
    end

    for step <- 1..5,
        reduce: inject.(halves(Elementwise.compute(:add, [offsets, start], @u64)), 0) do
      words -> @rotations |> elem(rem(step - 1, 2)) |> Enum.reduce(words, &mix/2) |> inject.(step)
    end
  end

  defp mix(distance, [a, b]) do
    f = &Elementwise.compute(&1, &2, @u32)

    rotated =
      f.(:bitwise_or, [f.(:left_shift, [b, distance]), f.(:right_shift, [b, 32 - distance])])

    sum = add(a, b)
    [sum, xor(sum, rotated)]
  end

  defp philox_round([a, b, c, d], key, round) do
    [[a_low, a_high], [c_low, c_high]] =
      Enum.zip_with([a, c], @multipliers, &halves(Elementwise.compute(:multiply, [&1, &2], @u64)))

    [first, second] =
      Enum.zip_with(key, @key_steps, &add(&1, round * &2))

    [xor(xor(c_high, b), first), c_low, xor(xor(a_high, d), second), a_low]
  end

  defp add(a, b), do: Elementwise.compute(:add, [a, b], @u32)
  defp xor(a, b), do: Elementwise.compute(:bitwise_xor, [a, b], @u32)

  defp halves(x),
    do: Enum.map([x, Elementwise.compute(:right_shift, [x, 32], @u64)], &Expr.convert(&1, @u32))
end
