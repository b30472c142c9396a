defmodule NxShard.Passes.Optimize.Siblings do
  @moduledoc false
  # Puts the products of one small operand next to each other, as for a token's query, key and value.
  # One barrier then serves them all.

  alias NxShard.IR.{Graph, Op}

  # A result that is computed early is stored for longer, and is no longer next to its users.
  @small 4096

  @spec run(Graph.t()) :: Graph.t()
  def run(graph), do: Graph.update_ops(graph, &reorder(&1, graph))

  # An op's place is a number to sort by. `firsts` has that of each operand's first product.
  defp reorder(ops, graph) do
    if Enum.count(ops, &small_product?(&1, graph)) > 1 do
      {made, _firsts} = ops |> Enum.with_index() |> Enum.reduce({%{}, %{}}, &place(&1, &2, graph))
      Enum.sort_by(ops, &elem(made[hd(&1.results)], 0))
    else
      ops
    end
  end

  defp place({op, at}, {made, firsts}, graph) do
    made = Enum.into(op.results, made, &{&1, {at, op}})

    if small_product?(op, graph) do
      shared = Enum.min_by(op.args, &Graph.size(graph, &1))
      first = Map.get(firsts, shared, at)

      case move(op, first, made) do
        nil -> {made, Map.put(firsts, shared, at)}
        made -> {made, Map.put(firsts, shared, first)}
      end
    else
      {made, firsts}
    end
  end

  # The views and conversions that it reads through come along. Gives nil if it needs anything else.
  defp move(%Op{results: [value]} = op, to, made) do
    Enum.reduce_while(op.args, %{made | value => {to, op}}, fn arg, made ->
      case made do
        %{^arg => {at, source}} when at >= to ->
          moved = if reads_through?(source), do: move(source, to, made)
          if moved, do: {:cont, moved}, else: {:halt, nil}

        %{} ->
          {:cont, made}
      end
    end)
  end

  defp reads_through?(op), do: op.name in [:view, :reshape] or op.attrs[:function] == :convert

  defp small_product?(op, graph),
    do: op.name == :dot and Graph.size(graph, hd(op.results)) <= @small
end
