defmodule NxShard.Passes.Optimize.Attention.Formula do
  @moduledoc false
  # The elementwise ops that make a mask or a bias, as a small tree. It can be simplified for an
  # outcome of one of its comparisons, and built again at the smallest shape that holds the rest.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Functions, Type}
  alias NxShard.Passes.Optimize.Attention.Term

  @typedoc """
  A constant's number is exact if it is an integer, and roughly right if it is a float. A test is
  a comparison, with a key that tells it from others.
  """
  @type t ::
          {:constant, number(), Expr.t()}
          | {:leaf, Expr.t()}
          | {:map, atom(), Type.t(), [t()]}
          | {:test, term(), t()}

  @most_ops 48
  @comparisons Functions.comparisons()
  @understood ~w(convert select add subtract multiply negate abs min max bitwise_and bitwise_or
                 bitwise_xor)a ++ @comparisons

  # Every float of 16 bits or more holds the integers up to this.
  @exact 256
  @infinity 1.0e39

  @spec new(Expr.t()) :: t()
  def new(x), do: elem(read(x, @most_ops), 0)

  defp read(x, budget) do
    case {number(Expr.uniform(x)), budget > 0 and Term.open(x)} do
      {number, _map} when is_number(number) ->
        {{:constant, number, Expr.uniform(x)}, budget}

      {nil, {function, args}} when function in @understood ->
        {args, budget} = Enum.map_reduce(args, budget - 1, &read/2)
        {node(function, x, args), budget}

      _other ->
        {{:leaf, x}, budget}
    end
  end

  defp node(:select, x, [predicate | branches]),
    do: map(:select, x.type, [as_test(predicate, x) | branches])

  defp node(function, x, args) do
    formula = map(function, x.type, args)

    if function in @comparisons and value(formula) == nil and tests(formula) == [],
      do: {:test, Term.key(x), formula},
      else: formula
  end

  @doc "Makes the truth of a predicate a test, unless it has some. `owner` is what uses it."
  @spec as_test(t(), Expr.t()) :: t()
  def as_test(predicate, owner) do
    if value(predicate) == nil and tests(predicate) == [] do
      wide = map(:convert, {:u, 32}, [predicate])
      {:test, {:of, Term.key(owner)}, map(:not_equal, {:u, 8}, [wide, constant(0, {:u, 32})])}
    else
      predicate
    end
  end

  defp number(%Expr{op: :constant, type: type, attrs: %{data: data}}) do
    case {Type.table()[type], data} do
      {%{format: {exponent, fraction}}, <<bits::native-size(8 * byte_size(data))>>}
      when elem(type, 1) >= 16 ->
        float(<<bits::size(elem(type, 1))>>, exponent, fraction)

      _other ->
        with {:ok, number} <- Type.decode(data, type), do: number, else: (:error -> nil)
    end
  end

  defp number(_other), do: nil

  defp float(bits, exponent_bits, fraction_bits) do
    <<sign::1, exponent::size(^exponent_bits), fraction::size(^fraction_bits)>> = bits
    {top, bias} = {2 ** exponent_bits - 1, 2 ** (exponent_bits - 1) - 1}
    size = min(exponent, 1) + fraction / 2 ** fraction_bits

    cond do
      exponent == top -> if fraction == 0, do: (1 - 2 * sign) * @infinity
      exponent == 0 and fraction == 0 -> 0
      true -> exact((1 - 2 * sign) * size * :math.pow(2, min(max(exponent, 1) - bias, 130)))
    end
  end

  defp exact(x) when abs(x) <= @exact and x == trunc(x), do: trunc(x)
  defp exact(x), do: x

  @spec constant(integer(), Type.t()) :: t()
  def constant(number, type), do: {:constant, number, Expr.scalar(number, type)}

  @spec value(t()) :: number() | nil
  def value({:constant, number, _x}), do: number
  def value(_formula), do: nil

  @spec type(t()) :: Type.t()
  def type({:map, _function, type, _args}), do: type
  def type({:test, _key, _formula}), do: {:u, 8}
  def type(leaf), do: elem(leaf, tuple_size(leaf) - 1).type

  @spec tests(t()) :: [t()]
  def tests({:test, _key, _formula} = test), do: [test]
  def tests({:map, _function, _type, args}), do: Enum.flat_map(args, &tests/1)
  def tests(_leaf), do: []

  @doc "What is left of the formula where the test has this outcome."
  @spec assume(t(), t(), boolean()) :: t()
  def assume({:test, key, _formula}, {:test, key, _same}, outcome),
    do: constant(if(outcome, do: 1, else: 0), {:u, 8})

  def assume({:map, function, type, args}, test, outcome),
    do: map(function, type, Enum.map(args, &assume(&1, test, outcome)))

  def assume(formula, _test, _outcome), do: formula

  @doc "Applies a function, and works it out if it can."
  @spec map(atom(), Type.t(), [t()]) :: t()
  def map(:select, _type, [{:constant, truth, _x}, yes, no]),
    do: if(truth == 0, do: no, else: yes)

  def map(function, type, args) do
    numbers = Enum.map(args, &value/1)

    cond do
      number = nil not in numbers && fit(evaluate(function, numbers), type) ->
        {:constant, number, Expr.map(function, Enum.map(args, &elem(&1, 2)), type)}

      function in [:multiply, :bitwise_and] and 0 in numbers ->
        constant(0, type)

      function == :bitwise_or and 1 in numbers and Enum.all?(args, &boolean?/1) ->
        constant(1, type)

      true ->
        {:map, function, type, args}
    end
  end

  defp boolean?({:map, function, _type, args})
       when function in [:convert, :bitwise_and, :bitwise_or],
       do: Enum.all?(args, &boolean?/1)

  defp boolean?({:map, function, _type, _args}), do: function in @comparisons
  defp boolean?(formula), do: elem(formula, 0) == :test or value(formula) in [0, 1]

  # A float is only roughly right, so it decides nothing.
  defp evaluate(function, numbers) do
    if function in ~w(convert negate add subtract multiply)a or Enum.all?(numbers, &is_integer/1),
      do: Functions.evaluate(function, numbers)
  end

  defp fit(number, {family, _bits} = type) when family in [:s, :u],
    do: if(Type.holds?(type, number), do: number)

  defp fit(number, {family, bits}) when number == nil or family == :c or bits < 16, do: nil
  defp fit(number, _float) when is_integer(number) and abs(number) <= @exact, do: number
  defp fit(number, _float), do: max(min(number / 1, @infinity), -@infinity)

  @doc "Whether it may change along the dimension."
  @spec varies?(t(), non_neg_integer()) :: boolean()
  def varies?({:constant, _number, _x}, _dim), do: false
  def varies?({:leaf, x}, dim), do: dim in Term.moved(x)
  def varies?({:test, _key, formula}, dim), do: varies?(formula, dim)
  def varies?({:map, _function, _type, args}, dim), do: Enum.any?(args, &varies?(&1, dim))

  @doc "A scalar, or a tensor with size 1 where the formula does not vary, and in the dimensions `first`."
  @spec build(t(), [non_neg_integer()]) :: Expr.t()
  def build(formula, first \\ [])
  def build({:constant, _number, x}, _first), do: x
  def build({:test, _key, formula}, first), do: build(formula, first)

  def build({:leaf, x}, first) do
    Expr.uniform(x) ||
      x |> Expr.slice_axes(Map.from_keys(first, {0, 1, 1})) |> Term.compact(Expr.rank(x))
  end

  def build({:map, function, type, args}, first),
    do: Expr.map(function, args |> Enum.map(&build(&1, first)) |> Elementwise.broadcast(), type)
end
