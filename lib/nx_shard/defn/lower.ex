defmodule NxShard.Defn.Lower do
  @moduledoc false
  # Walks a traced expression and builds IR nodes. This module handles the syntax of `defn`, and
  # `NxShard.Defn.Ops` the operations.

  import NxShard.Defn.Adapter, only: [is_hook: 1]

  alias Nx.Defn.Composite
  alias Nx.Tensor
  alias NxShard.Defn.{Adapter, Blocks, DeclaredBlock, DuplicateFactors, Host, Markers, Ops}
  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Effects, Expr}
  alias NxShard.Runtime.Bytes

  @typedoc "A tuple in the expression becomes a list, and a function a function."
  @type lowered :: Expr.t() | [lowered()] | NxShard.IR.Build.CustomReduce.reducer()

  @typedoc "`hooks` are the names of the hooks that the call provides."
  @type options :: %{hooks: [atom()], check_indices: boolean()}

  @doc """
  Lowers the body of a function, loop or block, whose parameters count from 0.

  Each has its own memo, because Nx reuses ids between scopes.
  """
  @spec scope(Tensor.t() | tuple() | [Tensor.t()], [Expr.t()], options()) :: lowered()
  def scope(body, params, options), do: scope(body, params, options, DuplicateFactors.find(body))

  defp scope(body, params, options, duplicates) do
    scope = %{params: List.to_tuple(params), memo: %{}, effects: %{}, options: options}
    {lowered, _scope} = lower(body, Map.put(scope, :duplicates, duplicates))
    lowered
  end

  defp lower(%Tensor{data: %{id: id}}, scope) when is_map_key(scope.duplicates, id) do
    lower(scope.duplicates[id], scope)
  end

  defp lower(%Tensor{data: %Nx.Defn.Expr{id: id, op: op, args: args}} = tensor, scope) do
    case scope.memo do
      %{^id => lowered} ->
        {lowered, scope}

      %{} ->
        out = Nx.devectorize(tensor)
        {lowered, scope} = node(op, args, out, scope)
        if is_struct(lowered, Expr), do: Adapter.check_size!(lowered, out.shape, op)
        {lowered, if(op == :constant, do: scope, else: put_in(scope.memo[id], lowered))}
    end
  end

  defp lower(number, scope) when is_number(number) or is_struct(number, Complex),
    do: lower(Nx.Defn.Expr.tensor(number), scope)

  defp lower(tuple, scope) when is_tuple(tuple), do: lower(Tuple.to_list(tuple), scope)
  defp lower(list, scope) when is_list(list), do: Enum.map_reduce(list, scope, &lower/2)

  defp node(:parameter, [position], _out, scope), do: {elem(scope.params, position), scope}

  defp node(:metadata, [inner, %{nx_shard: marker}], out, scope) do
    {x, scope} = lower(inner, scope)
    {Markers.lower(marker, x, out), scope}
  end

  defp node(:metadata, [inner, _metadata], _out, scope), do: lower(inner, scope)
  defp node(:tensor, [tensor], out, scope), do: {literal(tensor, out.shape), scope}

  defp node(:constant, [number], out, scope) do
    element = Nx.BinaryBackend.constant(%{out | shape: {}, names: []}, number, [])
    {Expr.broadcast(literal(element, {}), out.shape), scope}
  end

  defp node(:elem, [tuple, index], _out, scope) do
    key = {:elements, tuple.data.id}

    case scope.memo do
      %{^key => elements} ->
        {elem(elements, index), scope}

      %{} ->
        {elements, scope} = lower(tuple, scope)
        {Enum.at(elements, index), put_in(scope.memo[key], List.to_tuple(elements))}
    end
  end

  defp node(:block, [block, args, default, callback], _out, scope) do
    {operands, scope} = args |> Enum.reject(&is_list/1) |> lower(scope)
    outs = [default] |> Composite.flatten_list() |> Enum.map(&Nx.devectorize/1)

    lowered =
      if NxShard.Block.impl_for(block),
        do: DeclaredBlock.lower(block, args, callback, operands, outs, scope.options),
        else: Blocks.lower(block, operands, outs)

    case lowered do
      :default when is_struct(block, DuplicateFactors) ->
        {scope(default, operands, scope.options, %{}), scope}

      :default ->
        {scope(default, operands, scope.options), scope}

      results ->
        {shaped_like(results, default), scope}
    end
  end

  defp node(:fun, [_params, body, _mfa], out, scope) do
    {&Expr.convert(scope(body, [&1, &2], scope.options), out.type), scope}
  end

  defp node(op, args, out, scope) when is_hook(op) do
    {passed, tokens, scope} =
      op |> Adapter.hook_steps(args) |> Enum.reduce({[], [], scope}, &hook_step/2)

    {passed |> Enum.map(&Expr.add_dependency(&1, tokens)) |> shaped_like(out), scope}
  end

  defp node(:runtime_call, [data, fun, template, opts], _out, scope) do
    {leaves, scope} = lower(Composite.flatten_list([data]), scope)

    types =
      for out <- Composite.flatten_list([template]), do: {out.type, Nx.devectorize(out).shape}

    results = Expr.call({:runtime_call, fun, opts, Host.template(data), template}, leaves, types)
    {shaped_like(results, template), scope}
  end

  defp node(:while, [initial, _params, condition, body], _out, scope) do
    {state, scope} = lower(initial, scope)
    test = &Elementwise.predicate(scope(condition, &1, scope.options))
    step = &(body |> scope(&1, scope.options) |> List.wrap() |> conform(&1, :while))
    {state |> List.wrap() |> Expr.while(test, step) |> shaped_like(initial), scope}
  end

  defp node(:cond, [clauses, otherwise], _out, scope) do
    {results, scope} = branches(clauses, otherwise, scope)
    {shaped_like(results, otherwise), scope}
  end

  defp node(op, args, out, scope) do
    {args, scope} = Enum.map_reduce(args, scope, &argument/2)
    {Ops.lower(op, checked(op, args, scope.options), out), scope}
  end

  defp hook_step({:pass, data}, {_passed, tokens, scope}) do
    {passed, scope} = lower(Composite.flatten_list([data]), scope)
    {passed, tokens, scope}
  end

  defp hook_step({:show, callback, data}, {passed, tokens, scope}) do
    {shown, scope} = lower(Composite.flatten_list([data]), scope)

    if set?(callback, scope.options) do
      {passed, [Expr.tap({:hook, callback, Host.template(data)}, shown) | tokens], scope}
    else
      {inner, effects} = Effects.behind(List.flatten(shown), scope.effects)
      {passed, inner ++ tokens, %{scope | effects: effects}}
    end
  end

  defp set?({:named, name, nil}, options), do: name in options.hooks
  defp set?(callback, _options), do: callback != nil

  defp checked(op, [x, indices | rest], %{check_indices: true})
       when op in [:gather, :indexed_add, :indexed_put] do
    [x, Host.check_indices(indices, x.shape, List.last(rest)[:axes]) | rest]
  end

  defp checked(_op, args, _options), do: args

  defp argument(%Tensor{} = tensor, scope), do: lower(tensor, scope)
  defp argument(list, scope) when is_list(list), do: Enum.map_reduce(list, scope, &argument/2)
  defp argument(static, scope), do: {static, scope}

  defp branches([], otherwise, scope) do
    {results, scope} = lower(otherwise, scope)
    {List.wrap(results), scope}
  end

  defp branches([{predicate, value} | clauses], otherwise, scope) do
    {predicate, scope} = lower(predicate, scope)
    predicate = Elementwise.predicate(predicate)
    since = Expr.next_id()
    {yes, scope} = branches([], value, scope)
    {no, scope} = branches(clauses, otherwise, scope)
    {Expr.branch(predicate, since, yes, conform(no, yes, :cond)), scope}
  end

  defp conform(values, models, op),
    do:
      Enum.zip_with(
        values,
        models,
        &(&1 |> Adapter.check_size!(&2.shape, op) |> Expr.convert(&2.type))
      )

  defp shaped_like([result], %Tensor{type: {family, _size}}) when family != :tuple, do: result
  defp shaped_like(results, _tuple), do: results

  defp literal(tensor, shape) do
    tensor |> Nx.to_binary() |> Bytes.unpack(tensor.type) |> Expr.constant(tensor.type, shape)
  end
end
