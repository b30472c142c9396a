defmodule NxShard.Passes.Optimize.Attention.Mask do
  @moduledoc false
  # The keys that each query sees: those in a range, for which a tensor is not 0. A comparison with
  # the key's position narrows the range, so causal and window masks take no matrix.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.Expr
  alias NxShard.Passes.Optimize.Attention.{Formula, Term}

  @typedoc "A test, and the outcome that lets a key be seen."
  @type condition :: {Formula.t(), boolean()}

  @index {:s, 64}
  @flipped %{less: :greater, less_equal: :greater_equal, equal: :equal, not_equal: :not_equal}
  @flipped Enum.into(@flipped, @flipped, fn {a, b} -> {b, a} end)
  @negated %{less: :greater_equal, less_equal: :greater, equal: :not_equal}
  @negated Enum.into(@negated, @negated, fn {a, b} -> {b, a} end)

  @doc """
  Finds the tests that can each make the formula one constant, which `hides?` accepts. Returns
  their conditions, what is left of the formula where all are met, and that constant.
  """
  @spec split(Formula.t(), (number() -> boolean())) ::
          {[condition()], Formula.t(), Formula.t() | nil}
  def split(formula, hides?) do
    for test <- Formula.tests(formula), outcome <- [true, false], reduce: {[], formula, nil} do
      {conditions, rest, fill} ->
        hidden = Formula.assume(rest, test, not outcome)
        value = Formula.value(hidden)

        if value && hides?.(value) && value == Formula.value(fill || hidden),
          do: {[{test, outcome} | conditions], Formula.assume(rest, test, outcome), hidden},
          else: {conditions, rest, fill}
    end
  end

  @doc "Whether the condition narrows the range. `key` is the dimension of the keys."
  @spec range?(condition(), non_neg_integer()) :: boolean()
  def range?(condition, key), do: bounds(condition, key) != nil

  @doc "The start and the end of the range, and the tensor, for scores of this shape."
  @spec build([condition()], tuple()) :: [Expr.t()]
  def build(conditions, shape) do
    key = tuple_size(shape) - 1
    count = elem(shape, key)
    {ranges, others} = Enum.split_with(conditions, &range?(&1, key))
    {per_key, per_query} = Enum.split_with(others, &Formula.varies?(elem(&1, 0), key))
    bounds = Enum.flat_map(ranges, &bounds(&1, key))

    starts = for {:start, bound} <- bounds, do: position(bound, key, count)
    ends = for {:end, bound} <- bounds, do: position(bound, key, count)
    ends = ends ++ Enum.map(per_query, &Elementwise.select(truth(&1), count, 0, {:s, 32}))

    [
      combine(starts, :max, Expr.scalar(0, {:s, 32})),
      combine(ends, :min, Expr.scalar(count, {:s, 32})),
      combine(Enum.map(per_key, &truth/1), :bitwise_and, Expr.scalar(1, {:u, 8}))
    ]
  end

  defp combine([], _function, neutral), do: neutral

  defp combine(tensors, function, neutral),
    do: Enum.reduce(tensors, &Elementwise.compute(function, [&1, &2], neutral.type))

  defp truth({test, true}), do: Formula.build(test)
  defp truth({test, false}), do: Elementwise.compute(:equal, [Formula.build(test), 0], {:u, 8})

  # The key at which `rising` meets `level`, plus `shift`.
  defp position({rising, level, shift}, key, count) do
    first = Enum.map([level, rising], &Formula.build(&1, [key]))
    meeting = Elementwise.clamp(Elementwise.compute(:subtract, first, @index), -1, count, @index)
    Elementwise.compute(:add, [meeting, shift], {:s, 32})
  end

  defp bounds({{:test, _key, {:map, comparison, _type, [a, b]}}, outcome}, key),
    do: bounds(if(outcome, do: comparison, else: @negated[comparison]), a, b, key)

  defp bounds(comparison, {:map, :abs, {:s, _} = type, [a]}, b, key)
       when comparison in [:less, :less_equal] do
    with [_ | _] = above <- bounds(comparison, a, b, key),
         [_ | _] = below <- bounds(comparison, Formula.map(:negate, type, [a]), b, key),
         do: above ++ below
  end

  defp bounds(comparison, a, {:map, :abs, _type, _args} = b, key)
       when comparison in [:greater, :greater_equal],
       do: bounds(@flipped[comparison], b, a, key)

  defp bounds(comparison, a, b, key) do
    with true <- Formula.type(a) in [{:s, 32}, {:s, 64}, {:u, 32}],
         [left, right] when left != nil and right != nil <- Enum.map([a, b], &slope(&1, key)) do
      case {left - right, comparison} do
        {-1, _any} -> bounds(@flipped[comparison], b, a, key)
        {1, :less} -> [end: {a, b, 0}]
        {1, :less_equal} -> [end: {a, b, 1}]
        {1, :greater} -> [start: {a, b, 1}]
        {1, :greater_equal} -> [start: {a, b, 0}]
        {1, :equal} -> [start: {a, b, 0}, end: {a, b, 1}]
        _other -> nil
      end
    else
      _other -> nil
    end
  end

  # By how much it grows from each key to the next, or nil. Unsigned arithmetic is often meant to
  # wrap round.
  defp slope(formula, key), do: if(Formula.varies?(formula, key), do: step(formula, key), else: 0)

  defp step({:leaf, x}, key) do
    with {%Expr{op: :iota, attrs: %{axes: axes}} = iota, view} <- Term.source(x),
         {dim, step} = Enum.at(view.dims, key),
         [^dim | minor] <- Enum.drop_while(axes, &(&1 != dim)),
         do: step * Enum.product(Enum.map(minor, &elem(iota.shape, &1))),
         else: (_other -> nil)
  end

  defp step({:map, :convert, {:u, 32}, [{:leaf, _x} = leaf]}, key), do: step(leaf, key)

  defp step({:map, function, {:s, bits}, args}, key) when bits >= 32 do
    case {function, Enum.map(args, &slope(&1, key))} do
      {:convert, [a]} -> a
      {:negate, [a]} when a != nil -> -a
      {:add, [a, b]} when a != nil and b != nil -> a + b
      {:subtract, [a, b]} when a != nil and b != nil -> a - b
      _other -> nil
    end
  end

  defp step(_formula, _key), do: nil
end
