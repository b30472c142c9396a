defmodule NxShard.IR.Linearize do
  @moduledoc false
  # Orders nodes into a graph. A node goes into the innermost region that encloses all its users,
  # so what only one branch needs runs only in that branch.

  alias NxShard.IR.{Expr, Graph, Op, Scope}

  @spec run([Expr.t()], [Expr.t()]) :: Graph.t()
  def run(params, results) do
    nodes = Enum.reduce(params ++ results, %{}, &collect/2)
    newest_first = nodes |> Map.keys() |> Enum.sort(:desc) |> Enum.map(&Map.fetch!(nodes, &1))
    {values, types} = newest_first |> Enum.reverse() |> Enum.reduce({%{}, %{}}, &number/2)

    {_scopes, members} =
      Enum.reduce(newest_first, {Map.new(results, &{&1.id, Scope.root()}), %{}}, &place/2)

    body = region(%{params: params, results: results}, :root, members, values)
    %Graph{body: body, types: types}
  end

  defp collect(%Expr{id: id}, nodes) when is_map_key(nodes, id), do: nodes

  defp collect(node, nodes) do
    inner = Enum.flat_map(node.regions, &(&1.params ++ &1.results))
    Enum.reduce(node.args ++ inner, Map.put(nodes, node.id, node), &collect/2)
  end

  defp number(%Expr{op: :result, args: [source]} = node, {values, types}) do
    {Map.put(values, node.id, {elem(values[source.id], node.attrs.index)}), types}
  end

  defp number(node, {values, types}) do
    results = Map.get(node.attrs, :types, [{node.type, node.shape}])
    numbered = Enum.with_index(results, &{map_size(types) + &2, &1})

    {Map.put(values, node.id, List.to_tuple(Enum.map(numbered, &elem(&1, 0)))),
     Enum.into(numbered, types)}
  end

  defp place(%Expr{op: :parameter}, acc), do: acc

  defp place(node, {scopes, members}) do
    scope = Scope.outward(scopes[node.id], &(&1.since < node.id))

    scope =
      if node.op == :enter or node.attrs[:place] == :top, do: outside_branches(scope), else: scope

    scopes = used_in(scopes, node.args, scope)

    scopes =
      node.regions
      |> Enum.with_index()
      |> Enum.reduce(scopes, fn {region, index}, scopes ->
        used_in(scopes, region.results, Scope.inside(scope, key(node, index), region.since))
      end)

    {scopes, Map.update(members, scope.region, [node], &[node | &1])}
  end

  defp key(node, index), do: {node.op, node.id, index}

  # Every device enters a manual region, and takes part in a collective that was written before a
  # branch, even if only that branch reads the result.
  defp outside_branches(%{region: {:if, _id, _index}} = scope), do: outside_branches(scope.parent)
  defp outside_branches(scope), do: scope

  defp used_in(scopes, nodes, scope) do
    Enum.reduce(nodes, scopes, fn node, scopes ->
      Map.update(scopes, node.id, scope, &Scope.common(&1, scope))
    end)
  end

  defp region(region, key, members, values) do
    ops = for node <- Map.get(members, key, []), node.op != :result, do: op(node, members, values)
    %{params: lookup(region.params, values), ops: ops, results: lookup(region.results, values)}
  end

  defp op(node, members, values) do
    %Op{
      name: node.op,
      args: lookup(node.args, values),
      results: Tuple.to_list(values[node.id]),
      attrs: Map.delete(node.attrs, :types),
      regions: Enum.with_index(node.regions, &region(&1, key(node, &2), members, values))
    }
  end

  defp lookup(nodes, values), do: Enum.map(nodes, &elem(Map.fetch!(values, &1.id), 0))
end
