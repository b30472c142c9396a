defmodule NxShard.Passes.Optimize.Loops.TripCount do
  @moduledoc false
  # How often a loop goes round, if it compares a counter with a constant.

  alias NxShard.IR.{Graph, Op, Type}

  @type made_by :: %{Op.value() => Op.t()}

  @spec rounds(Op.t(), Graph.t(), made_by()) :: non_neg_integer() | nil
  def rounds(%Op{regions: [%{results: [test], ops: ops}, _body]} = loop, graph, made_by) do
    with true <- Enum.all?(ops, &(&1.name in [:constant, :map])),
         %Op{name: :map, attrs: %{function: function}, args: [a, b] = sides} <- made_by[test],
         [{from, step}, {limit, pace}] <- Enum.map(sides, &counter(&1, loop, graph, made_by)),
         rounds when rounds != nil <- solve(function, limit - from, step - pace),
         true <- fits?(a, from + rounds * step, graph, made_by),
         true <- fits?(b, limit + rounds * pace, graph, made_by) do
      rounds
    else
      _unknown -> nil
    end
  end

  @doc "The value of an integer constant, or of a counter once its loop has ended."
  @spec integer(Op.value(), Graph.t(), made_by()) :: integer() | nil
  def integer(value, graph, made_by) do
    case {made_by[value], graph.types[value]} do
      {%Op{name: :constant, attrs: %{data: data}}, {{family, _} = type, {}}}
      when family in [:s, :u] ->
        elem(Type.decode(data, type), 1)

      {%Op{name: :while, regions: [_test, body]} = loop, {type, {}}} ->
        param = Enum.at(body.params, Enum.find_index(loop.results, &(&1 == value)))

        with {from, step} <- counter(param, loop, graph, made_by),
             rounds when rounds != nil <- rounds(loop, graph, made_by),
             do: if(Type.holds?(type, from + rounds * step), do: from + rounds * step)

      _other ->
        nil
    end
  end

  # Its first value, and what each round adds.
  defp counter(value, %Op{regions: [_test, body]} = loop, graph, made_by) do
    constant = &(match?(%Op{name: :constant}, made_by[&1]) && integer(&1, graph, made_by))

    case {made_by[value], Enum.find_index(body.params, &(&1 == value))} do
      {%Op{attrs: %{function: :convert}, args: [narrower]}, nil} ->
        with {from, _step} = counter <- counter(narrower, loop, graph, made_by),
             do: if(fits?(value, from, graph, made_by), do: counter)

      {_op, nil} ->
        if number = constant.(value), do: {number, 0}

      {nil, slot} ->
        from = constant.(Enum.at(loop.args, slot))
        step = step(made_by[Enum.at(body.results, slot)], value, constant)
        if from && step, do: {from, step}
    end
  end

  defp step(%Op{name: :map, attrs: %{function: function}, args: args}, param, constant) do
    case {function, args} do
      {:add, [^param, step]} -> constant.(step)
      {:add, [step, ^param]} -> constant.(step)
      {:subtract, [^param, step]} -> if number = constant.(step), do: -number
      _other -> nil
    end
  end

  defp step(_op, _param, _constant), do: nil

  # Neither the value nor what it was converted from may have wrapped.
  defp fits?(value, number, graph, made_by) do
    Type.holds?(elem(graph.types[value], 0), number) and
      case made_by[value] do
        %Op{attrs: %{function: :convert}, args: [source]} -> fits?(source, number, graph, made_by)
        _other -> true
      end
  end

  defp solve(:less, gap, step) when step > 0, do: max(0, div(gap + step - 1, step))
  defp solve(:less_equal, gap, step), do: solve(:less, gap + 1, step)
  defp solve(:greater, gap, step), do: solve(:less, -gap, -step)
  defp solve(:greater_equal, gap, step), do: solve(:less_equal, -gap, -step)
  defp solve(_function, _gap, _step), do: nil
end
