defmodule NxShard.MLIR.Import.Ops.Arithmetic do
  @moduledoc false
  # Elementwise ops.

  import Bitwise
  import NxShard.IR.Build.Elementwise, only: [compute: 3, select: 4]

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Functions, Type}
  alias NxShard.MLIR.Import.Collectives
  alias NxShard.MLIR.Import.Ops.Bits
  alias NxShard.MLIR.{Op, Types}

  @integer [:s, :u]
  @float Type.float_families()

  # The runtime's function, its arity, and the class of types that it takes.
  @direct for {function, {arity, class, names}} <- Functions.arithmetic(),
              name <- names,
              into: %{},
              do: {name, {function, arity, class}}

  # Ops of one type that are built from others, in the same form.
  @built %{
    "stablehlo.not" => {:not, 1, "logical"},
    "stablehlo.popcnt" => {:population_count, 1, "integer"},
    "stablehlo.count_leading_zeros" => {:count_leading_zeros, 1, "integer"},
    "stablehlo.shift_left" => {:shift_left, 2, "integer"},
    "stablehlo.shift_right_logical" => {:shift_unsigned, 2, "integer"},
    "stablehlo.shift_right_arithmetic" => {:shift_signed, 2, "integer"},
    "stablehlo.round_nearest_even" => {:round_even, 1, "float"},
    "stablehlo.is_finite" => {:finite?, 1, "float"},
    "stablehlo.real" => {:real, 1, "inexact"},
    "stablehlo.imag" => {:imag, 1, "inexact"},
    "stablehlo.complex" => {:complex, 2, "part"},
    "chlo.is_inf" => {:infinite?, 1, "float"},
    "chlo.square" => {:square, 1, "number"},
    "chlo.next_after" => {:next_after, 2, "float"},
    "chlo.mulhi" => {:multiply_high, 2, "integer"}
  }

  @functions Map.merge(@direct, @built)

  @total? Map.new(~w(NOTYPE FLOAT SIGNED UNSIGNED TOTALORDER), &{&1, &1 == "TOTALORDER"})

  @directions %{
    "EQ" => :equal,
    "NE" => :not_equal,
    "LT" => :less,
    "LE" => :less_equal,
    "GT" => :greater,
    "GE" => :greater_equal
  }

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    for {name, {_function, arity, class}} <- @functions,
        into: %{
          "stablehlo.compare" => "any[*s], any[*s] -> i1[*s]",
          "stablehlo.select" => "i1[*], any[*s], any[*s] -> any[*s]",
          "stablehlo.clamp" => "any[*], any[*s], any[*] -> any[*s]",
          "stablehlo.convert" => "_[*s] -> _[*s]",
          "stablehlo.bitcast_convert" => "number[*] -> number2[*]",
          "stablehlo.reduce_precision" => "float[*s] -> float[*s]"
        },
        do: {name, String.duplicate("#{class}[*s] ", arity) <> "-> _[*s]"}
  end

  @doc "The runtime's function that an op is, if any."
  @spec function!(Op.t()) :: atom()
  def function!(%{name: "stablehlo.compare"} = op),
    do: Op.choice!(op, "comparison_direction", @directions)

  def function!(op), do: with({function, _arity, _class} <- @direct[op.name], do: function)

  @spec lower(String.t(), Op.t(), [Expr.t()], list()) :: Expr.t()
  def lower(_name, %{name: name, inputs: [{element, _} | _]}, args, [])
      when is_map_key(@functions, name),
      do: apply_function(elem(@functions[name], 0), args, element)

  def lower("compare", op, args, []) do
    direction = function!(op)
    total? = is_map_key(op.attrs, "compare_type") and Op.choice!(op, "compare_type", @total?)
    compare(direction, if(total?, do: Enum.map(args, &Bits.total_order/1), else: args))
  end

  def lower("select", op, [test, yes, no], []) do
    Op.check!(
      op,
      test.shape in [{}, yes.shape],
      "its predicate must be a scalar, or have its shape"
    )

    select(test, yes, no, yes.type)
  end

  def lower("clamp", %{outputs: [{element, shape}]} = op, [low, x, high], []) do
    fit? = low.shape in [{}, shape] and high.shape in [{}, shape]
    Op.check!(op, fit?, "its bounds must be scalars, or have its shape")
    apply_function(:min, [apply_function(:max, [x, low], element), high], element)
  end

  def lower("convert", %{outputs: [{element, _shape}]}, [x], []), do: convert(x, element)

  def lower("bitcast_convert", %{inputs: [{from, _}], outputs: [{to, shape}]} = op, [x], []) do
    Op.fit!(op, from == to or {:c, 128} not in [from, to])
    Op.fit!(op, elem(from, 1) * Tuple.product(x.shape) == elem(to, 1) * Tuple.product(shape))
    Bits.cast(x, to)
  end

  def lower("reduce_precision", op, [x], []) do
    {exponent, mantissa} = {Op.integer!(op, "exponent_bits"), Op.integer!(op, "mantissa_bits")}
    Op.check!(op, exponent >= 1 and mantissa >= 0, "its format has too few bits")
    Bits.reduce_precision(x, exponent, mantissa)
  end

  defp apply_function(:add, args, :bool), do: compute(:bitwise_or, args, {:u, 8})
  defp apply_function(:not, [x], :bool), do: compute(:equal, [x, 0], {:u, 8})
  defp apply_function(:not, [x], type), do: compute(:bitwise_xor, [x, -1], type)
  defp apply_function(:square, [x], type), do: compute(:multiply, [x, x], type)
  defp apply_function(:abs, args, {:c, _} = type), do: Elementwise.real(compute(:abs, args, type))
  defp apply_function(:real, [x], _type), do: Elementwise.real(x)
  defp apply_function(:imag, [x], _type), do: Elementwise.imag(x)
  defp apply_function(:infinite?, [x], _type), do: Elementwise.infinite?(x)
  defp apply_function(:complex, [real, imaginary], _type), do: complex(real, imaginary)
  defp apply_function(:next_after, [x, toward], _type), do: Bits.next_after(x, toward)
  defp apply_function(:multiply_high, [a, b], _type), do: Bits.multiply_high(a, b)
  defp apply_function(:shift_left, args, _type), do: shift(:left_shift, args, :u)
  defp apply_function(:shift_unsigned, args, _type), do: shift(:right_shift, args, :u)
  defp apply_function(:shift_signed, args, _type), do: shift(:right_shift, args, :s)

  defp apply_function(:finite?, [x], type),
    do: compute(:equal, [compute(:subtract, [x, x], type), 0], type)

  defp apply_function(:divide, args, {family, _} = type) when family in @integer,
    do: compute(:quotient, args, type)

  defp apply_function(:remainder, [x, y] = args, type),
    do: Collectives.coordinate(x, y) || compute(:remainder, args, Types.storage(type))

  defp apply_function(function, [x], _type)
       when function in [:population_count, :count_leading_zeros],
       do: Elementwise.count_bits(function, x)

  defp apply_function(function, [a, b], {:c, _} = type) when function in [:max, :min],
    do: select(compare(if(function == :max, do: :greater, else: :less), [a, b]), a, b, type)

  defp apply_function(:round_even, [x], type) do
    f = &compute(&1, &2, Type.wide(type))
    away = f.(:round, [x])
    tie? = f.(:equal, [f.(:abs, [f.(:subtract, [x, away])]), 0.5])
    select(tie?, f.(:multiply, [f.(:round, [f.(:multiply, [x, 0.5])]), 2]), away, type)
  end

  defp apply_function(function, args, element),
    do: compute(function, args, Types.storage(element))

  defp shift(function, [%{type: {_family, bits} = type} = x, amount], family) do
    operands = [Expr.convert(x, {family, bits}), Expr.convert(amount, {:u, bits})]
    Expr.convert(compute(function, operands, {family, bits}), type)
  end

  # Complex numbers are in lexicographic order.
  defp compare(direction, [%{type: {:c, _}} | _] = args)
       when direction not in [:equal, :not_equal] do
    [real, imaginary] =
      for part <- [&Elementwise.real/1, &Elementwise.imag/1], do: Enum.map(args, part)

    select(
      compare(:equal, real),
      compare(direction, imaginary),
      compare(direction, real),
      {:u, 8}
    )
  end

  defp compare(direction, [a, _b] = args), do: compute(direction, args, a.type)

  # Both parts must stay as they are, which `a + b * i` does not do for an infinity or a zero's sign.
  defp complex(%{type: {:f, 64}} = real, imaginary) do
    type = {:c, 128}
    times_i = &Expr.constant(<<1 <<< 63::native-64, &1::native-64>>, type, {})

    # Adding -0.0 changes no number, so each term has that as its other part.
    finite =
      compute(:multiply, [compute(:abs, [imaginary], real.type), times_i.(0x3FF0 <<< 48)], type)

    upward = select(Elementwise.infinite?(imaginary), times_i.(0x7FF0 <<< 48), finite, type)
    upward = select(Elementwise.nan?(imaginary), times_i.(0x7FF8 <<< 48), upward, type)
    negative? = compute(:less, [Bits.cast(imaginary, {:s, 64}), 0], {:s, 64})
    term = select(negative?, compute(:conjugate, [upward], type), upward, type)
    compute(:add, [compute(:conjugate, [real], type), term], type)
  end

  defp complex(real, imaginary) do
    [low, high] = for part <- [real, imaginary], do: Bits.cast(part, {:u, 32})
    word = compute(:bitwise_or, [low, compute(:left_shift, [high, 32], {:u, 64})], {:u, 64})
    Bits.cast(word, {:c, 64})
  end

  @doc "Converts as XLA does. The runtime alone would wrap integers, and saturate f8E4M3FN."
  @spec convert(Expr.t(), Types.element()) :: Expr.t()
  def convert(x, :bool), do: Elementwise.truth(Elementwise.real(x))
  def convert(%{type: type} = x, type), do: x

  def convert(%{type: {:c, _}} = x, {family, _} = type) when family != :c,
    do: convert(Elementwise.real(x), type)

  def convert(%{type: {from, _}} = x, {family, _} = type)
      when from in @float and family in @integer do
    low..high//1 = Type.range(type)
    wide = Type.wide(x.type)
    above? = compute(:greater_equal, [x, (high + 1) * 1.0], wide)
    select(above?, high, compute(:max, [x, low * 1.0], wide), type)
  end

  def convert(x, {:f8_e4m3fn, 8} = type) do
    above? = compute(:greater, [compute(:abs, [x], {:f, 32}), 464], {:f, 32})
    select(above?, Expr.constant(<<0x7F>>, type, {}), x, type)
  end

  def convert(x, type), do: Expr.convert(x, type)
end
