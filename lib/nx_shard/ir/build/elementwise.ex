defmodule NxShard.IR.Build.Elementwise do
  @moduledoc false
  # Elementwise ops on any types and broadcastable shapes, in terms of the runtime's functions,
  # which want operands of one wide type and one shape.

  alias NxShard.IR.Build.{Division, Powers}
  alias NxShard.IR.{Expr, Functions, Type}

  @type operand :: Expr.t() | number()

  @comparisons Functions.comparisons()

  @doc "Computes `function` in the wide form of `type`. A comparison gives u8, the rest `type`."
  @spec compute(atom(), [operand()], Type.t()) :: Expr.t()
  def compute(function, operands, type) do
    case wide_map(function, align(operands, Type.wide(type))) do
      %{type: {:u, 8}} = comparison -> comparison
      result -> Expr.convert(result, type)
    end
  end

  @doc "Converts operands to `type`, and then broadcasts them together."
  @spec align([operand()], Type.t()) :: [Expr.t()]
  def align(operands, type) do
    operands
    |> Enum.map(&if(is_number(&1), do: Expr.scalar(&1, type), else: Expr.convert(&1, type)))
    |> broadcast()
  end

  @doc "Gives operands one shape."
  @spec broadcast([Expr.t()]) :: [Expr.t()]
  def broadcast(operands) do
    shape = operands |> Enum.map(& &1.shape) |> Enum.reduce(&merge_shapes/2)
    Enum.map(operands, &Expr.broadcast(&1, shape))
  end

  defp merge_shapes(a, b) when tuple_size(a) < tuple_size(b),
    do: merge_shapes(Tuple.insert_at(a, 0, 1), b)

  defp merge_shapes(a, b) when tuple_size(a) > tuple_size(b), do: merge_shapes(b, a)

  defp merge_shapes(a, b) do
    a |> Tuple.to_list() |> Enum.zip_with(Tuple.to_list(b), &max/2) |> List.to_tuple()
  end

  defp wide_map(function, [x, y]) when function in [:pow, :divide, :quotient, :remainder] do
    rewritten =
      case Expr.to_number(Expr.uniform(y) || y) do
        {:ok, number} when function == :pow -> Powers.by_constant(x, number)
        {:ok, number} -> Division.by_constant(function, x, number)
        :error -> if function == :pow, do: Powers.by_counter(x, y)
      end

    rewritten || Expr.map(function, [x, y])
  end

  defp wide_map(function, [%{type: {:c, _}} = a, b]) when function in [:equal, :not_equal] do
    parts = for part <- [&real/1, &imag/1], do: Expr.map(function, [part.(a), part.(b)])
    compute(if(function == :equal, do: :bitwise_and, else: :bitwise_or), parts, {:u, 8})
  end

  defp wide_map(:abs, [%{type: {:u, _}} = x]), do: x

  defp wide_map(function, [%{type: {f, _}} = x])
       when function in [:floor, :ceil, :round] and f in [:s, :u], do: x

  defp wide_map(function, operands), do: Expr.map(function, operands)

  @spec select(Expr.t(), operand(), operand(), Type.t()) :: Expr.t()
  def select(predicate, yes, no, type) do
    Expr.map(:select, broadcast([predicate(predicate) | align([yes, no], type)]))
  end

  @spec clamp(operand(), operand(), operand(), Type.t()) :: Expr.t()
  def clamp(x, low, high, type), do: compute(:min, [compute(:max, [x, low], type), high], type)

  @doc "A u8 that is 0 exactly where `x` is."
  @spec predicate(Expr.t()) :: Expr.t()
  def predicate(%{type: {:u, 8}} = x), do: x
  def predicate(x), do: truth(x)

  @doc "A u8 that is 0 where `x` is, and 1 elsewhere."
  @spec truth(Expr.t()) :: Expr.t()
  def truth(%{op: :map, attrs: %{function: function}} = x) when function in @comparisons, do: x
  def truth(x), do: compute(:not_equal, [x, 0], x.type)

  @spec real(Expr.t()) :: Expr.t()
  def real(%{type: {:c, bits}} = x), do: Expr.convert(x, {:f, div(bits, 2)})
  def real(x), do: x

  @spec imag(Expr.t()) :: Expr.t()
  def imag(%{type: {:c, _}} = x), do: real(Expr.map(:imag, [x]))
  def imag(x), do: Expr.full(0, x.type, x.shape)

  @spec nan?(Expr.t()) :: Expr.t()
  def nan?(x), do: compute(:not_equal, [x, x], x.type)

  @spec infinite?(Expr.t()) :: Expr.t()
  def infinite?(%{type: {:c, _}} = x) do
    compute(:bitwise_or, [infinite?(real(x)), infinite?(imag(x))], {:u, 8})
  end

  def infinite?(%{type: {family, _}} = x) when family in [:s, :u] do
    Expr.full(0, {:u, 8}, x.shape)
  end

  def infinite?(x) do
    infinity = Expr.constant(<<0x7F800000::native-32>>, {:f, 32}, {})
    type = Type.wide(x.type)
    compute(:equal, [compute(:abs, [x], type), infinity], type)
  end

  @doc "Counts bits within the width of the operand's own type."
  @spec count_bits(:population_count | :count_leading_zeros, Expr.t()) :: Expr.t()
  def count_bits(function, %{type: {_family, bits} = type} = x) do
    unsigned = Expr.convert(x, {:u, bits})
    count = compute(function, [unsigned], Type.wide(unsigned.type))
    spare = if function == :count_leading_zeros, do: max(32 - bits, 0), else: 0
    if spare == 0, do: Expr.convert(count, type), else: compute(:subtract, [count, spare], type)
  end
end
