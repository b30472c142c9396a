defmodule NxShard.MLIR.Refine do
  @moduledoc false
  # Makes a program with symbolic sizes static, given the types of its arguments.
  #
  # Such a program computes its sizes itself: it measures its arguments, asserts its constraints, and
  # passes small tensors of integers to the dynamic ops. So this walks it with a fact for each value,
  # folds those integers, and infers the types. A function is copied for each set of facts that it
  # is called with. `NxShard.MLIR.Import.Lower` then checks the result as it does any program.

  alias NxShard.MLIR.Import.{Functions, Shardings}
  alias NxShard.MLIR.{Op, Source, Types}
  alias NxShard.MLIR.Refine.{Folding, Inference, StaticForms}

  @typedoc "A value's static type, and its elements if they are known."
  @type fact :: {Types.t(), Folding.known()}

  @callees %{"func.call" => "callee", "stablehlo.composite" => "decomposition"}

  @doc "Whether the op has a symbolic size, or takes a size as an operand."
  @spec needed?(Op.t()) :: boolean()
  def needed?(op) do
    params = for region <- op.regions, {_name, type} <- region.params, do: type
    StaticForms.dynamic?(op) or not Enum.all?(params ++ op.outputs, &Types.static?/1)
  end

  @doc "Returns the static `main`, and the functions with the copies that it calls."
  @spec run(Op.t(), [Types.t()], Functions.t(), Shardings.t()) :: {Op.t(), Functions.t()}
  def run(main, inputs, functions, shardings) do
    state = %{functions: functions, shardings: shardings, copies: %{}}
    {main, _results, state} = function(main, Enum.map(inputs, &{&1, nil}), state)
    {main, state.functions}
  end

  defp function(%{regions: [body]} = op, args, state) do
    {body, results, state} = region(op, body, args, %{}, state)
    {_inputs, declared} = op.attrs["function_type"]
    Op.check!(op, fit?(results, declared), "it returns #{Types.format(types(results))}")
    attrs = %{op.attrs | "function_type" => {types(args), types(results)}}
    {%{op | attrs: attrs, regions: [body]}, results, state}
  end

  defp region(owner, %{params: params, ops: ops}, args, facts, state) do
    {names, declared} = Enum.unzip(params)

    Op.check!(
      owner,
      fit?(args, declared),
      "#{Types.format(types(args))} is passed for #{Types.format(declared)}"
    )

    Op.check!(owner, ops != [], "a region must end in a return")
    {body, [return]} = Enum.split(ops, -1)
    facts = bind(facts, Enum.map(names, &{&1, 0}), args)
    {body, {facts, state}} = Enum.flat_map_reduce(body, {facts, state}, &statement/2)
    results = operands(return, facts)
    ops = body ++ [%{return | inputs: types(results)}]
    {%{params: Enum.zip(names, types(args)), ops: ops}, Enum.map(results, &portable/1), state}
  end

  defp statement(op, {facts, state}) do
    op
    |> StaticForms.rewrite(operands(op, facts), state.functions)
    |> Enum.map_reduce({facts, state}, fn op, {facts, state} ->
      args = operands(op, facts)
      {op, results, state} = refine(%{op | inputs: types(args)}, args, facts, state)
      Op.fit!(op, fit?(results, op.outputs))
      {%{op | outputs: types(results)}, {bind(facts, op.results, results), state}}
    end)
  end

  defp refine(%{name: name} = op, args, _facts, state) when is_map_key(@callees, name) do
    key = {Op.string!(op, @callees[name]), Enum.map(args, &portable/1)}
    state = copy(key, state)
    {callee, results} = state.copies[key]
    {put_in(op.attrs[@callees[name]], callee), results, state}
  end

  # What the body passes on unchanged stays known.
  defp refine(%{name: "stablehlo.while", regions: [_test, body]} = op, args, facts, state) do
    returned = for return <- Enum.take(body.ops, -1), {name, _at} <- return.operands, do: name

    carried =
      Enum.zip_with([args, body.params, returned], fn [{type, _} = fact, {param, _}, next] ->
        if next == {param, 0}, do: portable(fact), else: {type, nil}
      end)

    {op, _results, state} = regions(op, carried, facts, state)
    {op, carried, state}
  end

  # This is also how the branches for other platforms go.
  defp refine(%{name: "stablehlo.case", regions: [_, _ | _] = all} = op, [{_, [i]}], facts, state) do
    only = if i in 0..(length(all) - 1), do: Enum.at(all, i), else: List.last(all)
    {op, [results], state} = regions(%{op | regions: [only]}, [], facts, state)
    {op, results, state}
  end

  defp refine(%{name: name, regions: [_ | _]} = op, _args, facts, state)
       when name in ~w(stablehlo.case stablehlo.if) do
    {op, [results | _others], state} = regions(op, [], facts, state)
    {op, Enum.map(types(results), &{&1, nil}), state}
  end

  defp refine(%{name: "sdy.manual_computation", regions: [_body]} = op, args, _facts, state) do
    shards =
      op
      |> Inference.shards(state.shardings)
      |> Enum.zip_with(args, &if(&1 == elem(&2, 0), do: portable(&2), else: {&1, nil}))

    {op, [results], state} = regions(op, shards, %{}, state)
    {op, Enum.map(Inference.wholes(op, types(results), state.shardings), &{&1, nil}), state}
  end

  defp refine(op, args, _facts, state) do
    op = %{op | outputs: Inference.outputs(op)}

    case {op.outputs, Folding.fold(op, args)} do
      {[type], known} -> {folded(op, known), [{type, known}], state}
      {types, nil} -> {op, Enum.map(types, &{&1, nil}), state}
    end
  end

  defp folded(
         %{name: "stablehlo." <> _, operands: [_ | _], results: [result]} = op,
         [_ | _] = known
       )
       when not is_map_key(op.attrs, "sdy.sharding") and not is_map_key(op.attrs, "mhlo.sharding"),
       do: Folding.constant(known, hd(op.outputs), result, op.at)

  defp folded(op, _known), do: op

  defp regions(op, args, facts, state) do
    {refined, state} =
      Enum.map_reduce(op.regions, state, fn region, state ->
        {region, results, state} = region(op, region, args, facts, state)
        {{region, results}, state}
      end)

    {regions, results} = Enum.unzip(refined)
    {%{op | regions: regions}, results, state}
  end

  defp copy(key, state) when is_map_key(state.copies, key), do: state

  # No text can spell a name with a line end in it.
  defp copy({name, args} = key, state) do
    {function, results, state} = function(state.functions[name], args, state)
    name = "\n#{map_size(state.copies)}"

    %{
      state
      | functions: Map.put(state.functions, name, function),
        copies: Map.put(state.copies, key, {name, results})
    }
  end

  # A sum names another value, which means nothing in another region.
  defp portable({type, {:sum, _name, _numbers}}), do: {type, nil}
  defp portable(fact), do: fact

  defp operands(op, facts) do
    for {name, at} <- op.operands,
        do:
          facts[name] || Source.fail!(at, "%#{Source.excerpt(elem(name, 0))} is not defined here")
  end

  defp bind(facts, names, values), do: Enum.into(Enum.zip(names, values), facts)
  defp fit?(facts, declared), do: Types.fits?({:tuple, types(facts)}, {:tuple, declared})
  defp types(facts), do: Enum.map(facts, &elem(&1, 0))
end
