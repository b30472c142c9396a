defmodule NxShard.IR.Build.Fold do
  @moduledoc false
  # Recognises a reducer that combines its accumulator with a term of the element alone, by one of the
  # runtime's reductions. Folding the reduced terms in once then gives the same result.

  alias NxShard.IR.Build.ScalarFunction
  alias NxShard.IR.{Expr, Functions, Type}

  @kinds Map.new(Functions.reductions(), fn {kind, function} -> {function, kind} end)
  @comparisons Functions.comparisons()

  @doc "Reduces `x` over `axes` by a function of an element and an accumulator, or returns nil."
  @spec reduce(map(), Expr.t(), [non_neg_integer()], Expr.t()) :: Expr.t() | nil
  def reduce(%{params: [element, accumulator], steps: steps, results: [body]}, x, axes, initial) do
    carried =
      Enum.reduce(steps, MapSet.new([accumulator.id]), fn step, ids ->
        if Enum.any?(step.args, &(&1.id in ids)), do: MapSet.put(ids, step.id), else: ids
      end)

    {late, early} = Enum.split_with(steps, &(&1.id in carried))

    with {%{op: :map, attrs: %{function: function}} = core, outer} <- unconverted(body),
         {:ok, kind} <- Map.fetch(@kinds, function),
         {[so_far], [term]} <- Enum.split_with(core.args, &(&1.id in carried)),
         true <-
           any_order?(kind, unconverted(so_far), unconverted(term), outer, element, accumulator) do
      [terms] = ScalarFunction.call(%{params: [element], steps: early, results: [term]}, [x])
      last = %{params: [term, accumulator], steps: late, results: [body]}
      hd(ScalarFunction.call(last, [Expr.reduce(kind, terms, axes), initial]))
    else
      _ -> nil
    end
  end

  # The source of a chain of conversions, and the types that it is converted to.
  defp unconverted(%{op: :map, attrs: %{function: :convert}, args: [x], type: type}) do
    {source, types} = unconverted(x)
    {source, types ++ [type]}
  end

  defp unconverted(x), do: {x, []}

  defp any_order?(kind, {%{id: id}, inner}, {term, of_term}, outer, element, %{id: id, type: type}) do
    types = [type | inner ++ outer]

    cond do
      kind in [:max, :min] ->
        widened? = Enum.take([term.type | of_term], -2) == [type, Type.wide(type)]
        inner ++ outer == [] or (widened? and {inner, outer} == {[Type.wide(type)], [type]})

      # Wrapping commutes with the others.
      Enum.all?(types, &match?({family, _bits} when family in [:s, :u], &1)) ->
        Enum.all?(types, &(elem(&1, 1) >= elem(type, 1)))

      # A plain sum or product of floats is Nx's own. Any other keeps its order of rounding.
      true ->
        term.id == element.id and inner ++ outer ++ of_term == []
    end
  end

  # The logical functions, whose results are 0 or 1 in any type.
  defp any_order?(kind, {truth, _}, {term, _}, _outer, _element, %{id: id}) do
    with true <- kind in [:and, :or, :xor],
         %{attrs: %{function: function}} when function in @comparisons <- term,
         %{attrs: %{function: :not_equal}, args: [so_far, zero]} <- truth,
         {%{id: ^id}, _types} <- unconverted(so_far),
         {:ok, number} <- Expr.to_number(zero) do
      number == 0
    end
  end
end
