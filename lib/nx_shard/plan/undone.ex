defmodule NxShard.Plan.Undone do
  @moduledoc false
  # Finds the splits that an `all_gather` undoes, and reads why from the rule of its first user.

  import NxShard.IR.OpTable

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op, Rules}
  alias NxShard.Sharding
  alias NxShard.Sharding.PartitionSpec

  @doc "The reason for each `all_gather`, by its result."
  @spec reasons(Graph.t(), Mesh.t()) :: %{Op.value() => String.t()}
  def reasons(graph, mesh) do
    {reasons, _waiting} = Enum.reduce(Graph.ops(graph), {%{}, %{}}, &visit(&1, &2, graph, mesh))
    reasons
  end

  # `waiting` has the gathers whose first user is yet to come, by the value that it will read.
  defp visit(%Op{name: :all_gather, results: [value]} = op, {reasons, waiting}, _graph, _mesh) do
    if op.attrs.cause == "constrain",
      do: {Map.put(reasons, value, "a constraint or an output's spec asks for that"), waiting},
      else: {Map.put(reasons, value, "it is returned whole"), Map.put(waiting, value, op)}
  end

  defp visit(%Op{args: [value]} = op, {reasons, waiting}, _graph, _mesh) when is(op, :moves) do
    case waiting do
      %{^value => gather} -> {reasons, Map.put(waiting, hd(op.results), gather)}
      %{} -> {reasons, waiting}
    end
  end

  defp visit(op, {reasons, waiting}, graph, mesh) do
    if Enum.any?(op.args, &is_map_key(waiting, &1)),
      do: {Enum.into(explain(op, waiting, graph, mesh), reasons), Map.drop(waiting, op.args)},
      else: {reasons, waiting}
  end

  defp explain(op, waiting, _graph, _mesh) when is(op, :opaque) do
    for value <- op.args,
        gather = waiting[value],
        do: {hd(gather.results), "#{label(op)} takes it whole"}
  end

  defp explain(op, waiting, graph, mesh) do
    rule = Rules.for_op(op, graph)
    used = Enum.uniq(Enum.flat_map(op.args ++ op.results, &Enum.concat(Graph.pspec(graph, &1))))

    for {value, tensor} <- Enum.zip(op.args, rule.operands), gather = waiting[value] do
      %{args: [source], results: [result], attrs: %{over: over}} = gather

      {size, axes, factors} =
        [Tuple.to_list(Graph.shape(graph, source)), Graph.pspec(graph, source), tensor]
        |> Enum.zip()
        |> Enum.find(fn {_size, axes, _factors} -> hd(over) in axes end)

      reason =
        (size == 1 && "the split dimension has size 1, so one device held all of it") ||
          obstacle(op, rule, factors, PartitionSpec.parts(axes, mesh.shape)) ||
          conflict(op, Enum.filter(over, &(&1 in used)), mesh)

      {result, reason}
    end
  end

  defp obstacle(%Op{name: :reshape}, _rule, [], _parts),
    do: "a reshape regroups the split dimension"

  defp obstacle(%Op{name: :reshape}, %{results: [result]} = rule, [factor | _] = factors, parts) do
    size = rule.sizes[factor]

    case Enum.find(result, &(factor in &1)) do
      [outer | _] when outer != factor ->
        "a reshape merges the split dimension into an outer one"

      merged ->
        if factor in rule.exact and rem(size, parts) != 0,
          do:
            "a reshape #{action(factors, merged, rule)}, and #{size} does not divide by #{parts}"
    end
  end

  defp obstacle(op, rule, factors, _parts) do
    if factors == [] or hd(factors) in rule.whole,
      do: "#{label(op)} needs the split dimension whole"
  end

  defp action([only], [only], rule), do: "keeps only #{rule.sizes[only]} blocks together"
  defp action([_one], merged, rule), do: "merges #{Enum.join(sizes(merged, rule), " x ")}"

  defp action(factors, _merged, rule) do
    sizes = sizes(factors, rule)
    "cuts #{Enum.product(sizes)} into #{Enum.join(sizes, " x ")}"
  end

  defp sizes(factors, rule), do: Enum.map(factors, &rule.sizes[&1])

  defp conflict(op, [], _mesh), do: "the result of #{label(op)} is not split that way"

  defp conflict(op, axes, mesh) do
    names = Enum.join(Sharding.name_axes(axes, mesh), " and ")
    "#{label(op)} splits another dimension over #{names}"
  end

  defp label(%Op{name: :dot}), do: "a matmul"
  defp label(%Op{name: :view}), do: "a slice or transpose"
  defp label(%Op{name: :while}), do: "a loop"
  defp label(op) when is(op, :host), do: "a call to the host"
  defp label(op), do: Op.label(op)
end
