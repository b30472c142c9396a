defmodule NxShard.Compiler do
  @moduledoc false
  # The way from a simplified graph to an SPMD program, for any frontend.

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.{Auto, Partition, Propagate}
  alias NxShard.Sharding.{Layout, Spec}

  @doc "`inputs` and `outputs` have an entry for each of the graph's, which is nil if it is free."
  @spec partition(Graph.t(), Layout.mesh_shape(), [annotation], [annotation]) :: Graph.t()
        when annotation: Spec.annotation() | nil
  def partition(graph, mesh, inputs, outputs) do
    graph = constrain_outputs(graph, outputs)

    annotations =
      (Enum.zip(graph.body.params, inputs) ++ Enum.zip(graph.body.results, outputs))
      |> Enum.reject(fn {_value, annotation} -> annotation == nil end)
      |> Map.new()

    propagated = Propagate.run(graph, annotations, mesh)

    # Where the user has fixed every input, the runtime still divides large replicated work.
    automatic? = inputs == [] or Enum.any?(inputs, &(&1 == nil or :open in &1))
    propagated = if automatic?, do: Auto.run(propagated), else: propagated
    Partition.run(graph, propagated.layouts, mesh)
  end

  # An annotated output gets a value of its own, since its source may be an input or another output.
  defp constrain_outputs(graph, outputs) do
    {results, {ops, graph}} =
      graph.body.results
      |> Enum.zip(outputs)
      |> Enum.map_reduce({[], graph}, fn
        {value, nil}, acc ->
          {value, acc}

        {value, _annotation}, {ops, graph} ->
          {result, graph} = Graph.fresh(graph, value)
          {result, {[%Op{name: :constrain, args: [value], results: [result]} | ops], graph}}
      end)

    %{graph | body: %{graph.body | ops: graph.body.ops ++ Enum.reverse(ops), results: results}}
  end
end
