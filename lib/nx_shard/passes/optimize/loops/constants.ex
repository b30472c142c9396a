defmodule NxShard.Passes.Optimize.Loops.Constants do
  @moduledoc false
  # Works out the counter of an unrolled loop, and what is looked up with it.

  alias NxShard.IR.{Expr, Functions, Op, Type}

  @doc "The op's results, if constant operands make them simpler."
  @spec fold(Op.t(), [Expr.t()], {Type.t(), tuple()}) :: [Expr.t()] | nil
  def fold(%Op{name: :map, attrs: %{function: function}}, args, {{family, _bits} = type, {}})
      when family in [:s, :u] do
    numbers = Enum.map(args, &integer/1)

    with true <- Enum.all?(numbers),
         number when is_integer(number) <- Functions.evaluate(function, numbers),
         true <- Type.holds?(type, number) do
      [Expr.scalar(number, type)]
    else
      _unknown -> nil
    end
  end

  def fold(%Op{name: :gather, attrs: %{axes: [axis]}}, [table, %{shape: {1}} = index], {_, shape}) do
    if start = integer(index) do
      length = elem(shape, axis)
      start = start |> min(elem(table.shape, axis) - length) |> max(0)
      [Expr.slice_axes(table, %{axis => {start, length, 1}})]
    end
  end

  def fold(%Op{name: :view, attrs: view}, [x], {_type, shape}), do: [Expr.view(x, shape, view)]
  def fold(_op, _args, _type), do: nil

  # Of a node with one element.
  defp integer(%Expr{op: :constant} = x), do: element(x, 0)

  defp integer(%Expr{op: :view, args: [%{op: :constant} = x], attrs: %{starts: starts}}),
    do: element(x, Enum.zip_reduce(Tuple.to_list(x.shape), starts, 0, &(&3 * &1 + &2)))

  defp integer(_unknown), do: nil

  defp element(%Expr{type: {family, _bits} = type, attrs: %{data: data}}, index)
       when family in [:s, :u] do
    width = Type.width(type)
    elem(Type.decode(binary_part(data, index * width, width), type), 1)
  end

  defp element(_float, _index), do: nil
end
