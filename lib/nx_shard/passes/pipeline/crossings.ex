defmodule NxShard.Passes.Pipeline.Crossings do
  @moduledoc false
  # Marks where a value enters a stage, with an `:add_dependency` that names the stage. Later passes
  # keep those, so an op's stage can then be read from its operands.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}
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
    Rebuild.graph(graph, &build(&1, &2, context), form(body.params, outputs, context))
  end

  defp form(params, stages, context) do
    pack = fn values -> Enum.zip_with(values, stages, &on/2) end
    %{unpack: &forms(params, &1, context), pack: pack, plain: & &1.own}
  end

  defp build(op, nodes, context), do: forms(op.results, op(op, nodes, context), context)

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

  defp op(%Op{regions: [first | _]} = op, nodes, context) do
    form = form(first.params, Enum.map(op.results, &context.labels[&1]), context)
    Rebuild.control(op, nodes, &build(&1, &2, context), form)
  end

  defp op(op, nodes, %{labels: labels, graph: graph}) do
    args = for forms <- Rebuild.args(op, nodes), do: on(forms, labels[hd(op.results)])
    Rebuild.copy(op, args, graph)
  end
end
