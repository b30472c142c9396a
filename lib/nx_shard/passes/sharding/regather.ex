defmodule NxShard.Passes.Sharding.Regather do
  @moduledoc false
  # Gathers an input from other nodes a second time, instead of keeping it while other inputs are
  # gathered. Otherwise a backward pass would begin with every weight of the forward pass in memory.

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Sharding.PartitionSpec

  @doc "Devices that differ along the `crossing` axes are on different nodes."
  @spec run(Graph.t(), PartitionSpec.axes()) :: Graph.t()
  def run(graph, []), do: graph

  def run(%Graph{body: body} = graph, crossing) do
    {ops, inputs} = {Enum.with_index(body.ops), MapSet.new(body.params)}

    gathers =
      for {%Op{name: :all_gather, args: [input], attrs: %{over: axes}} = op, at} <- ops,
          input in inputs and axes -- crossing != axes,
          do: {op, at}

    readers =
      Enum.group_by(
        for({op, at} <- ops, value <- op.args, do: {value, at}),
        &elem(&1, 0),
        &elem(&1, 1)
      )

    # The longest wait between two uses is the one that is cut.
    again =
      for {%Op{results: [value]} = op, _at} <- gathers,
          [_ | _] = waits <- [Enum.zip(readers[value] || [], Enum.drop(readers[value] || [], 1))],
          {from, to} = Enum.max_by(waits, fn {from, to} -> to - from end),
          Enum.any?(gathers, fn {_other, at} -> at > from and at < to end),
          do: {to, op}

    again = Enum.group_by(again, &elem(&1, 0), &elem(&1, 1))

    {ops, {graph, _copies}} =
      Enum.flat_map_reduce(ops, {graph, %{}}, fn {op, at}, state ->
        {gathers, {_graph, copies} = state} =
          Enum.map_reduce(Map.get(again, at, []), state, &repeat/2)

        {gathers ++ [%{op | args: Enum.map(op.args, &Map.get(copies, &1, &1))}], state}
      end)

    put_in(graph.body.ops, ops)
  end

  defp repeat(%Op{results: [value]} = gather, {graph, copies}) do
    {copy, graph} = Graph.fresh(graph, value)
    graph = put_in(graph.shardings[copy], graph.shardings[value])
    {%{gather | results: [copy]}, {graph, Map.put(copies, value, copy)}}
  end
end
