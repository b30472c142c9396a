defmodule NxShard.Passes.Optimize.Loops.Tape do
  @moduledoc false
  # The gradient of a loop in linear time. One pass writes each round's state to a tape, and another
  # reads them backward. If the tape is too short it takes every so-many-th state, and the rounds
  # from each of those get a tape of their own, one level down.

  alias NxShard.IR.Build.{Elementwise, Indexing, Loops}
  alias NxShard.IR.{Expr, Op, Type}
  alias NxShard.Passes.Optimize.Loops.Replay

  @count {:s, 64}
  @budget 256 * 1024 * 1024
  @most_levels 6

  # Where the number of rounds is unknown, a tape is cleared whether it fills or not.
  @blind_levels 3
  @blind_bytes 1024 * 1024
  @blind_lengths 32..1024

  @doc """
  The loop's results, from its `first` state. `evaluate` gives values of its body at a state.
  """
  @spec build(Replay.t(), [Expr.t()], ([Op.value()], [Expr.t()] -> [Expr.t()])) :: [Expr.t()]
  def build(%Replay{states: states, gradients: gradients} = replay, first, evaluate) do
    [state, gradient] = for slots <- [states, gradients], do: pick(first, slots)

    next = fn slots, state, gradient ->
      whole = first |> put(states, state) |> put(gradients, gradient)
      values = evaluate.(Enum.map(slots, &elem(&1, 1)), whole)

      Enum.zip_with(
        values,
        pick(first, slots),
        &Expr.broadcast(Expr.convert(&1, &2.type), &2.shape)
      )
    end

    bytes = max(1, Enum.sum(for x <- state, do: Type.bytes(x.type, x.shape)))
    {levels, length, enough?} = plan(replay.rounds, bytes)
    rounds = replay.rounds || Expr.convert(Enum.at(first, replay.left), @count)

    loop = %{
      forward: &next.(states, &1, gradient),
      backward: &next.(gradients, &1, &2),
      length: length,
      enough?: enough?
    }

    put(first, gradients, reverse(loop, levels, state, rounds, gradient))
  end

  defp pick(all, slots), do: for({slot, _next} <- slots, do: Enum.at(all, slot))

  defp put(all, slots, values),
    do: Enum.zip_reduce(slots, values, all, &List.replace_at(&3, elem(&1, 0), &2))

  # The levels, the length of their tapes, and whether those surely cover every round.
  defp plan(nil, bytes) do
    length = @blind_bytes |> div(bytes) |> max(@blind_lengths.first) |> min(@blind_lengths.last)
    {@blind_levels, affordable(length, @blind_levels, bytes), false}
  end

  defp plan(rounds, bytes) do
    Enum.find_value(1..@most_levels, fn levels ->
      needed = root(max(rounds, 1), levels)
      length = affordable(needed, levels, bytes)
      if length == needed or levels == @most_levels, do: {levels, length, length == needed}
    end)
  end

  defp affordable(length, levels, bytes), do: min(length, max(2, div(@budget, levels * bytes)))

  defp root(number, degree) do
    below = max(1, floor(:math.pow(number, 1 / degree)))
    if below ** degree >= number, do: below, else: below + 1
  end

  defp reverse(%{enough?: true} = loop, 0, state, _one, gradient),
    do: loop.backward.(state, gradient)

  # More rounds than the tapes cover are replayed after all.
  defp reverse(loop, 0, state, rounds, gradient) do
    Loops.repeat(rounds, @count, gradient, fn done, gradient ->
      loop.backward.(advance(loop, state, compute(:subtract, last(rounds), done)), gradient)
    end)
  end

  defp reverse(loop, level, state, rounds, gradient) do
    stride = loop.length ** (level - 1)
    stride = if loop.enough?, do: stride, else: compute(:max, stride, parts(rounds, loop.length))
    entries = parts(rounds, stride)
    tapes = record(loop, state, entries, stride)

    Loops.repeat(entries, @count, gradient, fn done, gradient ->
      entry = compute(:subtract, last(entries), done)

      state =
        Enum.zip_with(
          tapes,
          state,
          &Expr.reshape(
            Indexing.slice(&1, at(entry, &2), [1 | Tuple.to_list(&2.shape)]),
            &2.shape
          )
        )

      rest = compute(:subtract, rounds, compute(:multiply, entry, stride))
      reverse(loop, level - 1, state, compute(:min, stride, rest), gradient)
    end)
  end

  defp record(_loop, [], _entries, _stride), do: []

  defp record(loop, state, entries, stride) do
    blank = for x <- state, do: Expr.full(0, x.type, Tuple.insert_at(x.shape, 0, loop.length))

    entries
    |> Loops.repeat(@count, blank ++ state, fn entry, both ->
      {tapes, state} = Enum.split(both, length(blank))
      row = &Expr.reshape(&1, Tuple.insert_at(&1.shape, 0, 1))
      tapes = Enum.zip_with(tapes, state, &Indexing.put_slice(&1, at(entry, &2), row.(&2)))
      more? = compute(:less, entry, last(entries))

      if stride == 1,
        do: tapes ++ loop.forward.(state),
        else: tapes ++ advance(loop, state, Elementwise.select(more?, stride, 0, @count))
    end)
    |> Enum.take(length(blank))
  end

  defp advance(_loop, [], _rounds), do: []

  defp advance(loop, state, rounds),
    do: Loops.repeat(rounds, @count, state, fn _round, state -> loop.forward.(state) end)

  defp at(entry, x), do: [entry | List.duplicate(0, Expr.rank(x))]
  defp last(count), do: compute(:subtract, count, 1)

  defp parts(count, 1), do: count
  defp parts(count, size), do: compute(:quotient, compute(:add, count, last(size)), size)

  defp compute(function, a, b), do: Elementwise.compute(function, [a, b], @count)
end
