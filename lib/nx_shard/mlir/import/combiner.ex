defmodule NxShard.MLIR.Import.Combiner do
  @moduledoc false
  # The region of a reduction, sort or scatter: a function of scalars, which is applied to whole
  # tensors at once. Its `form` spells out each result, so that well-known ones can be recognised.

  alias NxShard.IR.Build.ScalarFunction
  alias NxShard.IR.{Expr, Type}
  alias NxShard.MLIR.{Op, Source, Types}
  alias NxShard.MLIR.Text.Dense

  defstruct [:params, :results, :steps, :form]

  @typedoc "A parameter's index, a constant, or an op (a comparison by its direction) with operands."
  @type form :: non_neg_integer() | Dense.t() | {term(), [form()]} | :unknown
  @type t :: %__MODULE__{
          params: [Expr.t()],
          results: [Expr.t()],
          steps: [Expr.t()],
          form: [form()]
        }

  # A form is a tree, so sharing could otherwise make comparing two take exponential time.
  @largest_form 2000

  @doc "`lower` maps the region's parameters to its results."
  @spec new(Op.t(), Op.region(), ([Expr.t()] -> [Expr.t()])) :: t()
  def new(op, region, lower) do
    params =
      for {_name, type} <- region.params do
        Op.check!(op, match?({_element, {}}, type), "its region must take scalars")
        Expr.parameter(Types.storage(elem(type, 0)), {})
      end

    since = Expr.next_id()
    results = lower.(params)
    Op.check!(op, Enum.all?(results, &match?(%{shape: {}}, &1)), "its region must give scalars")

    steps =
      ScalarFunction.steps(results, since) ||
        Source.fail!(
          op,
          "the region of #{op.name} must be elementwise. Use jnp.where, not lax.cond"
        )

    %__MODULE__{params: params, results: results, steps: steps, form: form(region)}
  end

  @doc "Checks that it takes and gives these types."
  @spec check!(Op.t(), t(), [Type.t()], [Type.t()]) :: :ok
  def check!(op, combiner, params, results) do
    if {types(combiner.params), types(combiner.results)} != {params, results} do
      [params, results] =
        for list <- [params, results], do: Types.format(Enum.map(list, &{&1, {}}))

      Op.invalid!(op, "its region must be #{params} -> #{results}")
    end

    :ok
  end

  @doc "Checks that it combines two sets of `count` values into a third."
  @spec check_reduces!(Op.t(), t(), pos_integer()) :: :ok
  def check_reduces!(op, combiner, count) do
    types = types(combiner.results)
    Op.check!(op, length(types) == count, "its region must give #{count} result(s)")
    check!(op, combiner, types ++ types, types)
  end

  @spec types([Expr.t()]) :: [Type.t()]
  def types(nodes), do: Enum.map(nodes, & &1.type)

  @spec call(t(), [Expr.t()]) :: [Expr.t()]
  defdelegate call(combiner, args), to: ScalarFunction

  @doc "The built-in reduction that the function is, if any."
  @spec kind(t()) :: Expr.kind() | nil
  def kind(%{form: [{function, args}]}) when args in [[0, 1], [1, 0]] do
    case function do
      {"add", :bool} -> :max
      {"or", :bool} -> :max
      {"and", :bool} -> :min
      {"add", _type} -> :sum
      {"and", _type} -> :and
      {"or", _type} -> :or
      {"xor", _type} -> :xor
      {"multiply", _type} -> :product
      {_ordering, {:c, _bits}} -> nil
      {"maximum", _type} -> :max
      {"minimum", _type} -> :min
      _other -> nil
    end
  end

  def kind(_combiner), do: nil

  defp form(region) do
    params = Map.new(Enum.with_index(region.params, &{{elem(&1, 0), 0}, {&2, 1}}))
    {body, [return]} = Enum.split(region.ops, -1)

    forms =
      for %{results: [name]} = op <- body, reduce: params do
        forms ->
          {args, sizes} = Enum.unzip(operands(op, forms))
          size = Enum.sum(sizes) + 1
          if size > @largest_form, do: forms, else: Map.put(forms, name, {form(op, args), size})
      end

    Enum.map(operands(return, forms), &elem(&1, 0))
  end

  defp operands(op, forms), do: for({name, _at} <- op.operands, do: forms[name] || {:unknown, 1})

  defp form(%{name: "sdy.sharding_constraint"}, [x]), do: x
  defp form(%{name: "stablehlo.constant", attrs: %{"value" => %Dense{} = value}}, []), do: value

  defp form(%{name: "stablehlo.compare", attrs: attrs}, args),
    do: {{attrs["comparison_direction"], attrs["compare_type"] == "TOTALORDER"}, args}

  defp form(%{name: "stablehlo." <> name, outputs: [{element, _}]}, args),
    do: {{name, element}, args}

  defp form(_op, _args), do: :unknown
end
