defmodule NxShard.Passes.Sharding.Generated do
  @moduledoc false
  # A split does not pass through most reshapes, so every node would compute all that comes before
  # one. A value that is generated from iotas and scalars, as random numbers are, need not be
  # reshaped: each of its elements is computed from its own index instead.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}

  @fewest_elements 4096
  @most_nodes 4096

  @doc "Returns nil if there is no such reshape whose result is split along one of the `axes`."
  @spec run(Graph.t(), %{Op.value() => list()}, [non_neg_integer()]) :: Graph.t() | nil
  def run(_graph, _pspecs, []), do: nil

  def run(graph, pspecs, axes) do
    split =
      for %Op{name: :reshape, results: [value]} <- Graph.ops(graph),
          Graph.size(graph, value) >= @fewest_elements,
          Enum.any?(Enum.concat(pspecs[value]), &(&1 in axes)),
          into: MapSet.new(),
          do: value

    if MapSet.size(split) > 0 do
      changes = :counters.new(1, [])

      rewritten =
        Rebuild.rewrite(graph, fn op, nodes ->
          with [value] <- op.results,
               true <- value in split,
               %Expr{} = x <- generate(nodes[hd(op.args)], Graph.shape(graph, value)) do
            :counters.add(changes, 1, 1)
            [x]
          else
            _other -> nil
          end
        end)

      if :counters.get(changes, 1) > 0, do: rewritten
    end
  end

  defp generate(x, shape) do
    type = if Tuple.product(shape) < 2 ** 27, do: {:s, 32}, else: {:s, 64}
    iota = Expr.convert(Expr.iota(shape, Enum.to_list(0..(tuple_size(shape) - 1))), type)
    Expr.broadcast(elem(at(x, :own, %{iota: iota, made: %{}}), 0), shape)
  catch
    :not_generated -> nil
  end

  # The elements of `x` at a row-major index. That is `:own`, an integer or `{function, a, b}`.
  defp at(x, index, state) do
    cond do
      Tuple.product(x.shape) == 1 ->
        {Expr.reshape(x, {}), state}

      is_integer(index) ->
        flat = Expr.reshape(x, {Tuple.product(x.shape)})
        {flat |> Expr.slice([{index, 1, 1}]) |> Expr.reshape({}), state}

      made = state.made[{x.id, index}] ->
        {made, state}

      map_size(state.made) > @most_nodes or
          Tuple.product(x.shape) > 4 * Tuple.product(state.iota.shape) ->
        throw(:not_generated)

      true ->
        {made, state} = build(x, index, state)
        {made, put_in(state.made[{x.id, index}], made)}
    end
  end

  defp build(%Expr{op: :map} = x, index, state) do
    {args, state} = Enum.map_reduce(x.args, state, &at(&1, index, &2))
    {Expr.map(x.attrs.function, args, x.type), state}
  end

  defp build(%Expr{op: :reshape, args: [source]}, index, state), do: at(source, index, state)

  defp build(%Expr{op: :iota} = x, index, state) do
    count =
      Enum.reduce(x.attrs.axes, 0, fn dim, count ->
        plus(times(count, elem(x.shape, dim)), coordinate(index, x.shape, dim))
      end)

    {Expr.convert(compute(count, state.iota), x.type), state}
  end

  defp build(%Expr{op: :view, args: [source], attrs: view} = x, index, state) do
    start = view.starts |> Enum.with_index(&(&1 * stride(source.shape, &2))) |> Enum.sum()

    moved =
      for {{dim, step}, own} <- Enum.with_index(view.dims), dim, reduce: start do
        sum -> plus(sum, times(coordinate(index, x.shape, own), step * stride(source.shape, dim)))
      end

    at(source, moved, state)
  end

  # Operands of one length are read at one index, so what they share is computed once.
  defp build(%Expr{op: :concatenate, attrs: %{axis: axis}} = x, index, state) do
    {along, inner} = {coordinate(index, x.shape, axis), stride(x.shape, axis)}
    outer = if axis == 0, do: 0, else: {:quotient, index, inner * elem(x.shape, axis)}
    within = if inner == 1, do: 0, else: {:remainder, index, inner}

    {joined, _end, state} =
      Enum.reduce(x.args, {nil, 0, state}, fn operand, {earlier, start, state} ->
        length = elem(operand.shape, axis)

        own =
          if rem(start, length) == 0, do: {:remainder, along, length}, else: plus(along, -start)

        {part, state} =
          at(operand, plus(times(plus(times(outer, length), own), inner), within), state)

        before? = compute({:less, along, start}, state.iota)

        {if(earlier, do: Expr.map(:select, [before?, earlier, part]), else: part), start + length,
         state}
      end)

    {joined, state}
  end

  defp build(_other, _index, _state), do: throw(:not_generated)

  defp stride(shape, dim), do: shape |> Tuple.to_list() |> Enum.drop(dim + 1) |> Enum.product()

  defp coordinate(_index, shape, dim) when elem(shape, dim) == 1, do: 0

  defp coordinate(index, shape, dim) do
    inner = stride(shape, dim)
    rows = if inner == 1, do: index, else: {:quotient, index, inner}

    if inner * elem(shape, dim) == Tuple.product(shape),
      do: rows,
      else: {:remainder, rows, elem(shape, dim)}
  end

  defp plus(0, b), do: b
  defp plus(a, 0), do: a
  defp plus(a, b), do: {:add, a, b}

  defp times(0, _factor), do: 0
  defp times(a, 1), do: a
  defp times(a, factor), do: {:multiply, a, factor}

  defp compute(:own, iota), do: iota
  defp compute(number, iota) when is_integer(number), do: Expr.scalar(number, iota.type)

  defp compute({function, a, b}, iota),
    do: Expr.map(function, [compute(a, iota), compute(b, iota)])
end
