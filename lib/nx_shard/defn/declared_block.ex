defmodule NxShard.Defn.DeclaredBlock do
  @moduledoc false
  # A block that implements `NxShard.Block` stays one op until its split is known. It is then traced
  # again, at the shapes that a device sees.

  alias Nx.Defn.Composite
  alias NxShard.Defn.Lower
  alias NxShard.IR.{Expr, Rule}

  @doc "`args` are the block's own, and `operands` the tensors among them, lowered."
  @spec lower(struct(), [term()], function(), [Expr.t()], [Nx.Tensor.t()], Lower.options()) :: [
          Expr.t()
        ]
  def lower(%module{} = block, args, callback, operands, outs, options) do
    {tensors, opts} = Enum.split_while(args, &(not is_list(&1)))
    names = Enum.map(tensors, &Nx.devectorize(&1).names)
    shapes = Enum.map(operands, & &1.shape)
    rule = rule!(NxShard.Block.loops(block, shapes), shapes, Enum.map(outs, & &1.shape), module)

    body = fn nodes ->
      templates = Enum.zip_with(nodes, names, &Nx.template(&1.shape, &1.type, names: &2))
      fun = &apply(callback, [block | Tuple.to_list(&1) ++ opts])
      traced = Nx.Defn.debug_expr_apply(fun, [List.to_tuple(templates)], on_conflict: :force)
      Lower.scope(Composite.flatten_list([traced]), nodes, options)
    end

    types = Enum.map(outs, &{&1.type, &1.shape})
    Expr.new_multiple(:block, operands, types, %{rule: rule, body: body, label: inspect(module)})
  end

  defp rule!(loops, operands, results, module) do
    fail =
      &raise(
        ArgumentError,
        "invalid NxShard.Block loops for #{inspect(module)}: #{&1}, got: #{inspect(loops)}"
      )

    ranks =
      &Enum.map(&1, fn tensor ->
        if is_tuple(tensor), do: tuple_size(tensor), else: is_list(tensor) && length(tensor)
      end)

    if not (match?(%{operands: a, results: b} when is_list(a) and is_list(b), loops) and
              {ranks.(loops.operands), ranks.(loops.results)} ==
                {ranks.(operands), ranks.(results)}) do
      fail.(
        "expected an entry for each dimension of the operands #{inspect(operands)} and the results #{inspect(results)}"
      )
    end

    tensors = loops.operands ++ loops.results

    sized =
      for {names, shape} <- Enum.zip(tensors, operands ++ results),
          {name, _} = pair <- Enum.zip(names, Tuple.to_list(shape)),
          name,
          do: pair

    sizes = Map.new(sized)
    reductions = Map.get(loops, :reductions, %{})
    kept = Map.keys(sizes) -- Map.keys(reductions)

    cond do
      Enum.any?(sized, fn {name, size} -> sizes[name] != size end) ->
        fail.("expected each loop to have one size")

      Enum.any?(tensors, &(Enum.reject(&1, fn name -> name == nil end) -- Map.keys(sizes) != [])) ->
        fail.("expected a loop at most once in a tensor")

      Enum.any?(
        loops.results,
        &(Enum.sort(Enum.reject(&1, fn name -> name == nil end)) != Enum.sort(kept))
      ) ->
        fail.("expected each loop either in every result or in :reductions")

      Enum.uniq(Map.values(reductions)) not in [[], [:sum], [:product], [:max], [:min]] ->
        fail.("expected :reductions to be all :sum, :product, :max or :min")

      true ->
        :ok
    end

    factors = &Enum.map(&1, fn names -> Enum.map(names, fn name -> List.wrap(name) end) end)

    %Rule{
      operands: factors.(loops.operands),
      results: factors.(loops.results),
      sizes: sizes,
      reductions: reductions,
      exact: Map.keys(sizes)
    }
  end
end
