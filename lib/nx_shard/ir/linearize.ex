defmodule NxShard.IR.Linearize do
  @moduledoc false
  # Orders nodes into a graph. A node goes into the innermost region that encloses all its users,
  # so what only one branch needs runs only in that branch.

  alias NxShard.IR.{Expr, Graph, Op, Scope}

  @spec run([Expr.t()], [Expr.t()]) :: Graph.t()
  def run(params, results) do
    {_seen, found} = collect(params ++ results, %{}, [])
    nodes = for {_id, node} <- List.keysort(found, 0), do: node
    {firsts, types} = number(nodes, 0, [], [])

    {_scopes, placed} =
      List.foldr(nodes, {Map.new(results, &{&1.id, Scope.root()}), []}, &place/2)

    members = Enum.group_by(placed, &elem(&1, 0), &elem(&1, 1))
    body = region(%{params: params, results: results}, :root, members, firsts)
    %Graph{body: body, types: types}
  end

  defp collect([], seen, found), do: {seen, found}

  defp collect([%Expr{id: id} | nodes], seen, found) when is_map_key(seen, id),
    do: collect(nodes, seen, found)

  defp collect([%Expr{id: id, args: args, regions: regions} = node | nodes], seen, found) do
    nodes = List.foldl(regions, args ++ nodes, &(&1.params ++ &1.results ++ &2))
    collect(nodes, Map.put(seen, id, true), [{id, node} | found])
  end

  # A node's results are consecutive values. Gives the first of each node, and the type of each value.
  defp number([], _next, firsts, types), do: {Map.new(firsts), Map.new(types)}

  defp number([%Expr{op: :result} | nodes], next, firsts, types),
    do: number(nodes, next, firsts, types)

  defp number([%Expr{id: id, attrs: %{types: results}} | nodes], next, firsts, types) do
    numbered = Enum.with_index(results, &{next + &2, &1})
    number(nodes, next + length(results), [{id, next} | firsts], numbered ++ types)
  end

  defp number([%Expr{id: id, type: type, shape: shape} | nodes], next, firsts, types),
    do: number(nodes, next + 1, [{id, next} | firsts], [{next, {type, shape}} | types])

  defp place(%Expr{op: :parameter}, acc), do: acc

  defp place(%Expr{id: id} = node, {scopes, placed}) do
    scope = Scope.outward(Map.fetch!(scopes, id), &(&1.since < id))

    scope =
      if node.op == :enter or match?(%{place: :top}, node.attrs),
        do: outside_branches(scope),
        else: scope

    scopes =
      node.regions
      |> Enum.with_index()
      |> Enum.reduce(used_in(scopes, node.args, scope), fn {region, index}, scopes ->
        used_in(scopes, region.results, Scope.inside(scope, key(node, index), region.since))
      end)

    {scopes, if(node.op == :result, do: placed, else: [{scope.region, node} | placed])}
  end

  defp key(node, index), do: {node.op, node.id, index}

  # Every device enters a manual region, and takes part in a collective that was written before a
  # branch, even if only that branch reads the result.
  defp outside_branches(%{region: {:if, _id, _index}} = scope), do: outside_branches(scope.parent)
  defp outside_branches(scope), do: scope

  defp used_in(scopes, [], _scope), do: scopes
  defp used_in(scopes, [%Expr{op: :parameter} | nodes], scope), do: used_in(scopes, nodes, scope)

  defp used_in(scopes, [%Expr{id: id} | nodes], %{region: region} = scope) do
    case scopes do
      %{^id => %{region: known}} when known in [region, :root] -> scopes
      %{^id => other} -> %{scopes | id => Scope.common(other, scope)}
      %{} -> Map.put(scopes, id, scope)
    end
    |> used_in(nodes, scope)
  end

  defp region(region, key, members, firsts) do
    ops = for node <- Map.get(members, key, []), do: op(node, members, firsts)
    %{params: lookup(region.params, firsts), ops: ops, results: lookup(region.results, firsts)}
  end

  defp op(%Expr{id: id, attrs: attrs} = node, members, firsts) do
    first = Map.fetch!(firsts, id)

    %Op{
      name: node.op,
      args: lookup(node.args, firsts),
      results:
        if(is_map_key(attrs, :types),
          do: Enum.with_index(attrs.types, fn _type, index -> first + index end),
          else: [first]
        ),
      attrs: Map.delete(attrs, :types),
      regions: Enum.with_index(node.regions, &region(&1, key(node, &2), members, firsts))
    }
  end

  defp lookup([], _firsts), do: []
  defp lookup([node | nodes], firsts), do: [value(node, firsts) | lookup(nodes, firsts)]

  defp value(%Expr{op: :result, args: [source], attrs: %{index: index}}, firsts),
    do: value(source, firsts) + index

  defp value(%Expr{id: id}, firsts), do: Map.fetch!(firsts, id)
end
