defmodule NxShard.IR.Functions do
  @moduledoc false
  # The runtime's elementwise functions, which have the names of Nx's ops. `Build.Elementwise` wraps
  # those with typing rules of their own, such as `select`, `convert` and the counts of bits.

  alias NxShard.IR.Expr

  # Operands and result share a type. Each has its arity, the class of types that StableHLO lets it
  # take, and the StableHLO ops that are just this function.
  @arithmetic [
    add: {2, "any", ~w(stablehlo.add)},
    multiply: {2, "any", ~w(stablehlo.multiply)},
    subtract: {2, "number", ~w(stablehlo.subtract)},
    divide: {2, "number", ~w(stablehlo.divide)},
    remainder: {2, "real", ~w(stablehlo.remainder)},
    pow: {2, "number", ~w(stablehlo.power)},
    atan2: {2, "inexact", ~w(stablehlo.atan2)},
    max: {2, "any", ~w(stablehlo.maximum)},
    min: {2, "any", ~w(stablehlo.minimum)},
    bitwise_and: {2, "logical", ~w(stablehlo.and)},
    bitwise_or: {2, "logical", ~w(stablehlo.or)},
    bitwise_xor: {2, "logical", ~w(stablehlo.xor)},
    quotient: {2, "integer", []},
    left_shift: {2, "integer", []},
    right_shift: {2, "integer", []},
    negate: {1, "number", ~w(stablehlo.negate)},
    sign: {1, "number", ~w(stablehlo.sign)},
    abs: {1, "number", ~w(stablehlo.abs)},
    floor: {1, "float", ~w(stablehlo.floor)},
    ceil: {1, "float", ~w(stablehlo.ceil)},
    round: {1, "float", ~w(stablehlo.round_nearest_afz)},
    exp: {1, "inexact", ~w(stablehlo.exponential)},
    expm1: {1, "inexact", ~w(stablehlo.exponential_minus_one)},
    log1p: {1, "inexact", ~w(stablehlo.log_plus_one)},
    sigmoid: {1, "inexact", ~w(stablehlo.logistic)},
    sin: {1, "inexact", ~w(stablehlo.sine)},
    cos: {1, "inexact", ~w(stablehlo.cosine)},
    conjugate: {1, "complex", ~w(chlo.conj)},
    erf: {1, "float", ~w(chlo.erf @mhlo.erf)},
    erfc: {1, "float", ~w(chlo.erfc)},
    log: {1, "inexact", ~w(stablehlo.log)},
    sqrt: {1, "inexact", ~w(stablehlo.sqrt)},
    rsqrt: {1, "inexact", ~w(stablehlo.rsqrt)},
    cbrt: {1, "inexact", ~w(stablehlo.cbrt)},
    tan: {1, "inexact", ~w(stablehlo.tan chlo.tan)},
    tanh: {1, "inexact", ~w(stablehlo.tanh)},
    asin: {1, "inexact", ~w(chlo.asin)},
    acos: {1, "inexact", ~w(chlo.acos)},
    atan: {1, "inexact", ~w(chlo.atan)},
    sinh: {1, "inexact", ~w(chlo.sinh)},
    cosh: {1, "inexact", ~w(chlo.cosh)},
    asinh: {1, "inexact", ~w(chlo.asinh)},
    acosh: {1, "inexact", ~w(chlo.acosh)},
    atanh: {1, "inexact", ~w(chlo.atanh)},
    erf_inv: {1, "float", []}
  ]

  @comparisons [:equal, :not_equal, :less, :less_equal, :greater, :greater_equal]

  @operators Map.new(
               Enum.zip(@comparisons, [:==, :"/=", :<, :"=<", :>, :>=]) ++
                 [
                   add: :+,
                   subtract: :-,
                   multiply: :*,
                   quotient: :div,
                   remainder: :rem,
                   min: :min,
                   max: :max
                 ] ++
                 [bitwise_and: :band, bitwise_or: :bor, bitwise_xor: :bxor]
             )

  # The rest take about an instruction.
  @costly Keyword.keys(@arithmetic) --
            ~w(add multiply subtract max min bitwise_and bitwise_or bitwise_xor left_shift
               right_shift negate sign abs floor ceil round conjugate divide)a

  # The function that combines each kind of reduction, in the order of the runtime's codes.
  @reductions [
    sum: :add,
    product: :multiply,
    max: :max,
    min: :min,
    and: :bitwise_and,
    or: :bitwise_or,
    xor: :bitwise_xor
  ]

  # Which operands may be partial sums. A combiner also takes two partial values of its own kind.
  @linear %{
    negate: [[true]],
    subtract: [[true, true]],
    multiply: [[true, false], [false, true]],
    divide: [[true, false]]
  }

  @spec arithmetic() :: [{atom(), {pos_integer(), String.t(), [String.t()]}}]
  def arithmetic, do: @arithmetic

  @spec comparisons() :: [atom()]
  def comparisons, do: @comparisons

  @doc "Whether computing it takes longer than reading its result from memory."
  @spec costly?(atom()) :: boolean()
  def costly?(function), do: function in @costly

  @doc "What the function gives for integers, before any overflow, or nil. Sums and products also take floats."
  @spec evaluate(atom(), [number()]) :: number() | nil
  def evaluate(:convert, [a]), do: a
  def evaluate(:negate, [a]), do: -a
  def evaluate(:abs, [a]), do: abs(a)
  def evaluate(:sign, [a]), do: a |> max(-1) |> min(1)
  def evaluate(:select, [test, a, b]), do: if(test == 0, do: b, else: a)
  def evaluate(function, [_a, 0]) when function in [:quotient, :remainder], do: nil

  def evaluate(function, [a, b]) when is_map_key(@operators, function) do
    with truth when is_boolean(truth) <- apply(:erlang, @operators[function], [a, b]),
         do: if(truth, do: 1, else: 0)
  end

  def evaluate(_function, _numbers), do: nil

  @spec reductions() :: [{Expr.kind(), atom()}]
  def reductions, do: @reductions

  @spec combiner(Expr.kind()) :: atom()
  def combiner(kind), do: Keyword.fetch!(@reductions, kind)

  @doc "Whether it may work on the parts of those operands that are partial values of this kind."
  @spec linear?(atom(), Expr.kind(), [boolean()]) :: boolean()
  def linear?(function, kind, partial) do
    (partial == [true, true] and function == combiner(kind)) or
      (kind == :sum and partial in Map.get(@linear, function, []))
  end
end
