defmodule NxShard.Passes.Pipeline.Crossings do
  @moduledoc false
  # Marks where a value enters a stage, with an `:add_dependency` that names the stage. Later passes
  # keep those, so an op's stage can then be read from its operands.

  alias NxShard.IR.{Expr, Graph, Linearize, Op, Rebuild}
  alias NxShard.Passes.Pipeline.Labels

  @doc "`inputs` and `outputs` have the stage of each of the graph's, or nil."
  @spec run(Graph.t(), [Labels.stage() | nil], [Labels.stage() | nil]) :: Graph.t()
  def run(%Graph{body: body} = graph, inputs, outputs) do
    labels = Labels.run(graph, inputs, outputs)

    # A free value is only marked where nothing else would show the stage: in a slot, or as a result.
    wanted =
      for op <- Graph.ops(graph),
          {[result | _], operands} <- Labels.vertices(op),
          value <- operands,
          labels[value] || op.regions != [],
          do: {value, labels[result]}

    entries =
      for(
        {value, stage} <- wanted ++ Enum.zip(body.results, outputs),
        stage not in [nil, labels[value]],
        uniq: true,
        do: {value, stage}
      )
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))

    context = %{graph: graph, labels: labels, entries: entries}
    params = Rebuild.parameters(graph, body.params)
    marked = Linearize.run(params, region(body, params, %{}, outputs, context))
    Graph.donate(marked, Graph.donations(graph, body.params))
  end

  defp region(region, params, nodes, stages, context) do
    region
    |> Rebuild.region(forms(region.params, params, context), nodes, fn op, nodes ->
      forms(op.results, op(op, nodes, context), context)
    end)
    |> Enum.zip_with(stages, &on/2)
  end

  # A value is marked as soon as it is made, so that it is sent then.
  defp forms(values, nodes, context) do
    Enum.zip_with(values, nodes, fn value, node ->
      for stage <- Map.get(context.entries, value, []), into: %{own: node} do
        attrs = %{stage: stage, cause: "stage #{stage}"}
        {stage, Expr.new(:add_dependency, [node], node.type, node.shape, attrs)}
      end
    end)
  end

  defp on(forms, stage), do: Map.get(forms, stage, forms.own)

  defp op(%Op{name: :while, regions: [test, body]} = op, nodes, context) do
    stages = Enum.map(op.results, &context.labels[&1])

    Expr.while(
      Enum.zip_with(Rebuild.args(op, nodes), stages, &on/2),
      &hd(region(test, &1, nodes, [nil], context)),
      &region(body, &1, nodes, stages, context)
    )
  end

  defp op(%Op{name: :if, args: [predicate]} = op, nodes, context) do
    {since, stages} = {Expr.next_id(), Enum.map(op.results, &context.labels[&1])}
    [yes, no] = Enum.map(op.regions, &region(&1, [], nodes, stages, context))
    Expr.branch(nodes[predicate].own, since, yes, no)
  end

  defp op(op, nodes, %{labels: labels, graph: graph}) do
    args = for forms <- Rebuild.args(op, nodes), do: on(forms, labels[hd(op.results)])
    Rebuild.copy(op, args, Enum.map(op.results, &graph.types[&1]))
  end
end
