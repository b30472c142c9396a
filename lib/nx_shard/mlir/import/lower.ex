defmodule NxShard.MLIR.Import.Lower do
  @moduledoc false
  # Walks a function and builds IR nodes. This has names, types, calls and control flow, and hands
  # the other ops on. A value is a node with its MLIR type, and a tuple's node is a list of values.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.Expr

  alias NxShard.MLIR.Import.{Collectives, Combiner, ManualRegion, Ops, Shardings}
  alias NxShard.MLIR.{Op, Source, Types}
  alias NxShard.MLIR.Text.Dense

  alias NxShard.Sharding.Annotation

  # `manual` has the mesh axes that are manual here, and `groups` the names in each sharding group.
  defstruct [:functions, :shardings, :blobs, manual: [], groups: %{}, values: %{}]

  @type value :: {Expr.t() | [value()], Types.t()}
  @type t :: %__MODULE__{
          functions: %{String.t() => Op.t()},
          shardings: Shardings.t(),
          blobs: %{String.t() => term()},
          manual: NxShard.Sharding.PartitionSpec.axes(),
          groups: map(),
          values: %{{String.t(), non_neg_integer()} => value()}
        }

  @returns ~w(func.return stablehlo.return sdy.return)
  @borders ~w(@SPMDFullToShardShape @SPMDShardToFullShape)
  @identities ~w(stablehlo.optimization_barrier @Sharding @LayoutConstraint @annotate_device_placement)
  @collectives Map.keys(Collectives.signatures())
  @constraints Shardings.names()

  # The generic syntax has a direction's number.
  @directions %{"NONE" => :none, "FORWARD" => :forward, "BACKWARD" => :backward}
              |> Map.merge(%{0 => :none, 1 => :forward, 2 => :backward})

  @doc "Returns the results of a function's body, without the shardings in its signature."
  @spec function(Op.t(), [value()], t()) :: [value()]
  def function(%{regions: [body]} = function, args, scope) do
    results = region(function, body, args, %{scope | values: %{}, groups: %{}})
    {_inputs, outputs} = function.attrs["function_type"]
    Op.check!(function, types(results) == outputs, "it returns #{Types.format(types(results))}")
    results
  end

  @spec region(Op.t(), Op.region(), [value()], t()) :: [value()]
  def region(owner, %{params: params, ops: ops}, args, scope) do
    {names, types} = Enum.unzip(params)

    Op.check!(
      owner,
      types(args) == types,
      "#{Types.format(types(args))} is passed for #{Types.format(types)}"
    )

    Op.check!(
      owner,
      match?(%{name: name} when name in @returns, List.last(ops)),
      "a region must end in a return"
    )

    {body, [return]} = Enum.split(ops, -1)

    scope = %{scope | groups: Map.merge(scope.groups, groups(body))}
    scope = bind(scope, Enum.map(names, &{&1, 0}), args)
    unused = unused_constraints(ops)
    operands(return, Enum.reduce(body, scope, &statement(&1, &2, unused)))
  end

  # Every member is tied to the first few, which joins them all in linear work.
  defp groups(ops) do
    for %{name: "sdy.sharding_group", operands: [{name, _at}]} = op <- ops, reduce: %{} do
      groups ->
        Map.update(
          groups,
          op.attrs["group_id"],
          [name],
          &if(length(&1) < 8, do: &1 ++ [name], else: &1)
        )
    end
  end

  # A constraint that nothing uses binds its operand instead.
  defp unused_constraints(ops) do
    constraints =
      for %{name: "sdy.sharding_constraint", results: [name]} <- ops, into: %{}, do: {name, true}

    if constraints == %{},
      do: %{},
      else:
        Map.drop(
          constraints,
          for(op <- ops, inner <- Op.all(op), {name, _at} <- inner.operands, do: name)
        )
  end

  defp statement(%{name: "sdy.sharding_group", operands: [{name, _at}]} = op, scope, _unused) do
    [{x, type}] = operands(op, scope)
    Ops.check!(%{op | inputs: [type]})

    members =
      for other <- scope.groups[op.attrs["group_id"]],
          {%Expr{} = y, _} <- [scope.values[other]],
          do: y

    Op.check!(
      op,
      Enum.all?(members, &(&1.shape == x.shape)),
      "a group's members must have one shape"
    )

    if Types.empty?(type),
      do: scope,
      else: bind(scope, [name], [{Expr.shard_alike(x, members), type}])
  end

  defp statement(op, scope, unused) do
    args = operands(op, scope)

    Op.check!(
      op,
      not Enum.any?(op.results, &is_map_key(scope.values, &1)),
      "its result's name is taken"
    )

    results = evaluate(%{op | inputs: types(args)}, args, scope)

    case op do
      %{results: [name], operands: [{operand, _at}]} when is_map_key(unused, name) ->
        bind(scope, [operand], results)

      _other ->
        bind(scope, op.results, results)
    end
  end

  defp bind(scope, names, values),
    do: %{scope | values: Enum.into(Enum.zip(names, values), scope.values)}

  defp operands(op, scope) do
    args = for {name, at} <- op.operands, do: scope.values[name] || undefined!(name, at)

    if op.inputs not in [nil, types(args)],
      do:
        Op.invalid!(
          op,
          "it declares #{Types.format(op.inputs)}, but gets #{Types.format(types(args))}"
        )

    args
  end

  @spec undefined!({String.t(), non_neg_integer()}, Source.position()) :: no_return()
  defp undefined!({name, index}, at) do
    Source.fail!(
      at,
      "%#{Source.excerpt(name)}#{if index != 0, do: "##{index}"} is not defined here. " <>
        "Check its spelling, and that no line is missing"
    )
  end

  defp evaluate(op, args, scope) do
    Ops.check!(op)
    nodes = lower(op, args, scope)

    if length(nodes) != length(op.outputs) or
         not Enum.all?(Enum.zip_with(nodes, op.outputs, &has_type?/2)) do
      given = Types.format(Enum.map(nodes, &type_of/1))

      Op.invalid!(
        op,
        "from #{Types.format(op.inputs)} it gives #{given}, not #{Types.format(op.outputs)}"
      )
    end

    annotate(Enum.zip(nodes, op.outputs), op, op.attrs, scope)
  end

  defp type_of(values) when is_list(values), do: {:tuple, types(values)}
  defp type_of(node), do: {node.type, node.shape}

  defp has_type?(node, type) when is_list(node) or elem(type, 0) == :tuple,
    do: type_of(node) == type

  defp has_type?(node, {element, shape} = type) do
    node.type == Types.storage(element) and node.shape == shape and
      Types.empty?(type) == (node.op == :empty) and
      (Types.empty?(type) or Enum.all?(node.args, &(&1.op != :empty)))
  end

  defp annotate(values, op, attrs, scope) do
    if List.keymember?(types(values), :tuple, 0) do
      values
    else
      annotations = Shardings.of(scope.shardings, op, attrs, Enum.map(values, &elem(&1, 0).shape))

      Enum.zip_with(values, annotations, fn {node, type}, annotation ->
        {constrain(node, annotation), type}
      end)
    end
  end

  @spec constrain(Expr.t(), Annotation.t() | nil) :: Expr.t()
  def constrain(x, annotation) when annotation == nil or x.shape == {} or x.op == :empty, do: x
  def constrain(x, annotation), do: Expr.constrain(x, annotation)

  defp lower(%{name: "func.call"} = op, args, scope),
    do: call(op, Op.string!(op, "callee"), args, scope)

  defp lower(%{name: "stablehlo.composite"} = op, args, scope),
    do: call(op, Op.string!(op, "decomposition"), args, scope)

  defp lower(%{name: "stablehlo.tuple"}, args, _scope), do: [args]

  # The short syntax has the index in brackets.
  defp lower(%{name: "stablehlo.get_tuple_element"} = op, [{values, _type}], _scope) do
    Op.check!(op, is_list(values), "its operand must be a tuple")
    index = with [index] <- op.attrs["index"], do: index
    count = length(values)
    Op.check!(op, index in 0..(count - 1)//1, "index must be an integer below #{count}")
    [elem(Enum.at(values, index), 0)]
  end

  defp lower(%{name: name} = op, _args, _scope)
       when name in ~w(stablehlo.create_token stablehlo.after_all),
       do: Enum.map(op.outputs, &Ops.empty/1)

  defp lower(%{name: name}, args, _scope) when name in @identities, do: nodes(args)

  defp lower(%{name: name} = op, [{x, _type}], scope) when name in @constraints do
    sharding = op.attrs["sharding"] || op.attrs["out_sharding"]
    [constrain(x, Shardings.resolve(scope.shardings, op, sharding, x.shape))]
  end

  defp lower(%{name: "sdy.propagation_barrier"} = op, [{x, _type}], _scope) do
    open = Annotation.new(List.duplicate(:open, Expr.rank(x)), 0)
    [constrain(x, %{open | flow: Op.choice!(op, "allowed_direction", @directions)})]
  end

  defp lower(%{name: "stablehlo.custom_call"} = op, args, scope) do
    regions =
      for name <- List.flatten([Map.get(op.attrs, "called_computations", [])]),
          do: hd(scope.functions[name].regions)

    op = %{op | name: "@" <> Op.string!(op, "call_target_name"), regions: regions}
    Ops.check!(op)
    lower(op, args, %{scope | values: %{}})
  end

  defp lower(%{name: "stablehlo.while", regions: [test, body]} = op, args, scope) do
    Op.check!(op, op.inputs == op.outputs, "its results must have the types of its operands")
    run = &region(op, &1, Enum.zip(with_empties(&2, op.inputs), op.inputs), scope)

    args
    |> filled()
    |> Expr.while(
      &hd(returned!(op, run.(test, &1), [{:bool, {}}])),
      &returned!(op, run.(body, &1), op.outputs)
    )
    |> with_empties(op.outputs)
  end

  defp lower(%{name: "stablehlo.if", regions: [yes, no]} = op, [{test, _type}], scope),
    do: with_empties(branch(op, test, 0, [no, yes], scope), op.outputs)

  # As an unsigned number a negative index is too large, and both choose the last branch.
  defp lower(%{name: "stablehlo.case"} = op, [{index, _type}], scope),
    do: with_empties(branch(op, Expr.convert(index, {:u, 32}), 0, op.regions, scope), op.outputs)

  defp lower(%{name: "sdy.manual_computation", regions: [body]} = op, args, scope) do
    ManualRegion.lower(op, nodes(args), scope.shardings, scope.manual, fn shards, manual ->
      args = Enum.zip_with(shards, op.inputs, &{&1, {elem(&2, 0), &1.shape}})
      results = region(op, body, args, %{scope | manual: manual, values: %{}, groups: %{}})

      Op.check!(
        op,
        not List.keymember?(types(results), :tuple, 0),
        "its region must give tensors"
      )

      nodes(results)
    end)
  end

  defp lower(%{name: name} = op, [{x, _type}], scope) when name in @borders,
    do: [ManualRegion.border(op, x, scope.shardings)]

  defp lower(%{name: name} = op, args, scope) when name in @collectives do
    mesh = ManualRegion.mesh(scope.shardings, scope.manual)
    Collectives.lower(op, nodes(args), combiners(op, scope), mesh)
  end

  defp lower(%{attrs: %{"value" => {:resource, name, type}}} = op, args, scope) do
    is_binary(scope.blobs[name]) ||
      Source.fail!(
        op,
        "the text leaves out this constant's elements. Print it without eliding large constants"
      )

    lower(put_in(op.attrs["value"], Dense.from_blob(scope.blobs[name], type, op.at)), args, scope)
  end

  defp lower(op, args, scope), do: Ops.lower(op, nodes(args), fn -> combiners(op, scope) end)

  defp combiners(op, scope) do
    for region <- op.regions do
      types = Enum.map(region.params, &elem(&1, 1))
      Combiner.new(op, region, &nodes(region(op, region, Enum.zip(&1, types), scope)))
    end
  end

  defp call(op, name, args, scope) do
    function = Map.fetch!(scope.functions, name)
    {inputs, outputs} = function.attrs["function_type"]

    Op.check!(
      op,
      {op.inputs, op.outputs} == {inputs, outputs},
      "its callee is #{Types.format(inputs)} -> #{Types.format(outputs)}"
    )

    annotated = fn values, key ->
      values
      |> Enum.zip(Stream.concat(List.wrap(function.attrs[key]), Stream.cycle([%{}])))
      |> Enum.flat_map(fn {value, attrs} -> annotate([value], function, attrs, scope) end)
    end

    function
    |> function(annotated.(args, "arg_attrs"), scope)
    |> annotated.("res_attrs")
    |> nodes()
  end

  defp branch(op, _index, _first, [only], scope),
    do: returned!(op, region(op, only, [], scope), op.outputs)

  defp branch(op, index, first, regions, scope) do
    {low, high} = Enum.split(regions, div(length(regions), 2))
    middle = first + length(low)
    low? = Elementwise.compute(:less, [index, middle], index.type)
    since = Expr.next_id()

    Expr.branch(
      low?,
      since,
      branch(op, index, first, low, scope),
      branch(op, index, middle, high, scope)
    )
  end

  defp returned!(op, values, types) do
    Op.check!(
      op,
      types(values) == types,
      "a region returns #{Types.format(types(values))}, not #{Types.format(types)}"
    )

    filled(values)
  end

  @doc "The nodes of the values that have any elements."
  @spec filled([value()]) :: [Expr.t()]
  def filled(values), do: for({node, type} <- values, not Types.empty?(type), do: node)

  @doc "The inverse of `filled/1`."
  @spec with_empties([Expr.t()], [Types.t()]) :: [Expr.t()]
  def with_empties(nodes, types), do: Types.fill_in(nodes, types, &Ops.empty/1)

  defp nodes(values), do: Enum.map(values, &elem(&1, 0))
  defp types(values), do: Enum.map(values, &elem(&1, 1))
end
