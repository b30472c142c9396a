defmodule NxShard.IR.Effects do
  @moduledoc false
  # Finds the calls to the host that a value waits for. A hook with no callback keeps those alive,
  # without computing the value that it would have shown.

  alias NxShard.IR.Expr

  @type memo :: %{integer() => [Expr.t()]}

  @doc "Returns one node that depends on all the calls behind `nodes`, or none."
  @spec behind([Expr.t()], memo()) :: {[Expr.t()], memo()}
  def behind(nodes, memo) do
    {found, memo} = Enum.flat_map_reduce(nodes, memo, &visit/2)

    case Enum.uniq_by(found, & &1.id) do
      [] -> {[], memo}
      [first | others] -> {[Expr.add_dependency(first, others)], memo}
    end
  end

  defp visit(%Expr{id: id}, memo) when is_map_key(memo, id), do: {memo[id], memo}

  defp visit(node, memo) do
    {found, memo} = first_visit(node, memo)
    {found, Map.put(memo, node.id, found)}
  end

  defp first_visit(%Expr{op: :tap} = token, memo), do: {[token], memo}
  defp first_visit(%Expr{op: :result, args: [%{op: :call}]} = result, memo), do: {[result], memo}

  # Whether a call in a loop or branch happens is only known by running that.
  defp first_visit(%Expr{op: :result, args: [source]} = result, memo) do
    case behind(Enum.flat_map(source.regions, & &1.results), memo) do
      {[], memo} -> visit(source, memo)
      {_inside, memo} -> {[result], memo}
    end
  end

  defp first_visit(node, memo), do: behind(node.args, memo)
end
