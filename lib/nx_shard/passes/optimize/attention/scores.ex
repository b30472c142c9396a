defmodule NxShard.Passes.Optimize.Attention.Scores do
  @moduledoc false
  # Sums up what is done to the scores as the attention op's one scale, bias and mask. A masked
  # score becomes `fill`, plus the terms that `masked` lists. That decides the result of a query
  # that sees no key.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.Expr
  alias NxShard.Passes.Optimize.Attention.{Formula, Mask, Softmax}

  defstruct [:key, :scale, :bias, :fill, conditions: [], masked: []]

  @f32 {:f, 32}

  # Adding this much hides a key. The kernel has the same number.
  @hiding -8192
  @lowest_f16 -65_504

  @doc "The op's operands after the values, and its attributes, or nil if it cannot take the steps."
  @spec operands([Softmax.step()], tuple()) :: {[Expr.t()], map()} | nil
  def operands(steps, shape) do
    key = tuple_size(shape) - 1
    steps = steps |> Enum.flat_map(&read/1) |> choose_mask(key)

    with %__MODULE__{} = scores <-
           Enum.reduce(steps, %__MODULE__{key: key}, &(&2 && take(&2, &1))) do
      [start, stop, mask] = Mask.build(scores.conditions, shape)
      fill = scores.fill || Expr.from_bits(0xFF800000, @f32)

      ranked =
        &Expr.reshape(&1, if(&1.shape == {}, do: Tuple.duplicate(1, key + 1), else: &1.shape))

      per_query = &Expr.reshape(&1, Tuple.delete_at(ranked.(&1).shape, key))

      {Enum.map([scores.scale || Expr.scalar(1, @f32), start, stop, fill], per_query) ++
         Enum.map([mask, scores.bias || Expr.scalar(0, @f32)], ranked), %{masked: scores.masked}}
    end
  end

  defp read({:select, predicate, keeps, fill}) do
    formula = Formula.as_test(Formula.new(predicate), predicate)
    {conditions, rest, _constant} = Mask.split(formula, &(&1 != 0 != keeps))
    kept? = Formula.value(rest) && Formula.value(rest) != 0 == keeps
    others = if kept?, do: [], else: [{truth(rest), keeps}]
    [{:select, others ++ conditions, Formula.new(fill)}]
  end

  defp read({:subtract, x}), do: [{:add, Formula.map(:negate, x.type, [Formula.new(x)])}]
  defp read({:add, x}), do: Enum.map(summands(Formula.new(x)), &{:add, &1})
  defp read({function, x}), do: [{function, Formula.new(x)}]

  defp truth(formula) do
    wide = Formula.map(:convert, {:u, 32}, [formula])
    {:test, nil, {:map, :not_equal, {:u, 8}, [wide, Formula.constant(0, {:u, 32})]}}
  end

  # A sum of a causal mask and a padding mask would take a matrix.
  defp summands({:map, :add, _type, args} = sum),
    do: if(Formula.tests(sum) == [], do: [sum], else: Enum.flat_map(args, &summands/1))

  defp summands(formula), do: [formula]

  # Unless a select is the mask, it is the sum that saves most.
  defp choose_mask(steps, key) do
    sums =
      for {{:add, formula}, index} <- Enum.with_index(steps),
          not List.keymember?(steps, :select, 0),
          {[_ | _] = conditions, rest, fill} <- [Mask.split(formula, &(&1 <= @hiding))],
          do:
            {Enum.count(conditions, &Mask.range?(&1, key)), index,
             {:hide, conditions, rest, fill, formula}}

    case Enum.max_by(sums, &elem(&1, 0), fn -> nil end) do
      {_ranges, index, step} -> List.replace_at(steps, index, step)
      nil -> steps
    end
  end

  defp take(scores, {function, factor}) when function in [:multiply, :divide] do
    if not Formula.varies?(factor, scores.key) do
      scale = &(&1 && Elementwise.compute(function, [&1, Formula.build(factor)], @f32))

      %{
        scores
        | scale: scale.(scores.scale || 1),
          bias: scale.(scores.bias),
          fill: scale.(scores.fill)
      }
    end
  end

  defp take(scores, {:add, {:constant, 0, _zero}}), do: scores

  defp take(%{bias: nil} = scores, {:add, bias}),
    do: %{scores | bias: float(bias), masked: Enum.uniq(scores.masked ++ [:bias])}

  defp take(scores, {:add, bias}) do
    if scores.fill == nil or :bias in scores.masked,
      do: %{scores | bias: Elementwise.compute(:add, [scores.bias, float(bias)], @f32)}
  end

  defp take(scores, {:hide, conditions, rest, fill, whole}) do
    # In f16 the lowest number rounds any score away, as it does in the wider types.
    score = if Formula.value(fill) == @lowest_f16 and f16?(whole), do: [], else: [:score]
    hidden = %{scores | conditions: conditions, fill: float(fill)}

    cond do
      Formula.value(rest) === 0 -> %{hidden | masked: score ++ scores.masked}
      scores.bias == nil -> %{hidden | masked: score, bias: float(rest)}
      true -> take(scores, {:add, whole})
    end
  end

  defp take(scores, {:select, conditions, fill}) do
    again? = scores.masked == [] and same?(scores.fill, fill)

    if not Formula.varies?(fill, scores.key) and (scores.fill == nil or again?),
      do: %{scores | conditions: conditions ++ scores.conditions, fill: float(fill), masked: []}
  end

  defp f16?({:map, _function, type, args}), do: type == {:f, 16} or Enum.any?(args, &f16?/1)
  defp f16?(_leaf), do: false

  defp same?(nil, _fill), do: false

  defp same?(built, fill),
    do: Formula.value(fill) && Formula.value(fill) == Formula.value(Formula.new(built))

  defp float(formula), do: Expr.convert(Formula.build(formula), @f32)
end
