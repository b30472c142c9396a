defmodule NxShard.Passes.Sharding.Propagate do
  @moduledoc false
  # Spreads shardings forward and backward through the ops' rules, to a fixed point. A dimension
  # only ever gains axes, and only if it is open, so this ends.
  #
  # Conflicts have one answer. Ops that merely pass data through go before the others, and earlier
  # ops before later ones. Broadcasts go last, or a split bias would decide for a whole layer. Within
  # an op, parallel factors go before the others, and larger tensors before smaller ones.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Rule, Rules, View}
  alias NxShard.Sharding.{Annotation, PartitionSpec, Spec}

  # `barred` has the axes that a value may not gain: also its own, which may still be waiting.
  # `weak` axes split a contraction only if both operands have them, and never a searched factor.
  defstruct [:mesh, :edges, :edges_of, :pspecs, :annotations, :barred, weak: []]

  @typedoc "A rule and the values that it ties, in the order that they get their way. It changes none that is `fixed`."
  @type edge :: %{
          name: atom(),
          rule: Rule.t(),
          tensors: [{Op.value(), Rule.tensor()}],
          args: [Op.value()],
          results: [Op.value()],
          fixed: [Op.value()]
        }
  @type key :: {0..2, non_neg_integer()}

  @type t :: %__MODULE__{
          mesh: PartitionSpec.mesh_shape(),
          edges: %{key() => edge()},
          edges_of: %{Op.value() => [key()]},
          pspecs: Graph.pspecs(),
          annotations: %{Op.value() => Spec.annotation()},
          barred: %{Op.value() => PartitionSpec.axes()},
          weak: PartitionSpec.axes()
        }

  @doc """
  Values without an annotation are open in every dimension. A dimension with a priority above 0
  waits, unchanged, until all lower ones have spread.
  """
  @spec run(
          Graph.t(),
          %{Op.value() => Annotation.t()},
          PartitionSpec.mesh_shape()
        ) :: t()
  def run(graph, annotations, mesh) do
    edges =
      graph
      |> Graph.ops()
      |> Rules.map_alike(graph, &{turn(&1, graph), Rules.for_op(&1, graph)})
      |> Enum.flat_map(fn {op, {turn, rule}} ->
        for edge <- edges(op, rule, graph), do: {turn, edge}
      end)
      |> Enum.with_index(fn {turn, edge}, position -> {{turn, position}, edge} end)

    edges_of =
      for({key, edge} <- edges, {value, _tensor} <- edge.tensors, do: {value, key})
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))

    pspecs =
      Map.new(graph.types, fn {value, {_type, shape}} ->
        {value, PartitionSpec.replicated(shape)}
      end)

    state = %__MODULE__{
      mesh: mesh,
      edges: Map.new(edges),
      edges_of: edges_of,
      pspecs: pspecs,
      annotations: Map.take(pspecs, Map.keys(annotations)),
      barred:
        Map.new(annotations, fn {value, annotation} ->
          {value, Enum.concat([annotation.barred | Annotation.pspec(annotation)])}
        end)
    }

    for(
      {value, %{dims: dims}} <- annotations,
      {dim, index} <- Enum.with_index(dims),
      do: {value, index, dim}
    )
    |> Enum.group_by(fn {_value, _index, {_axes, _open?, priority}} -> priority end)
    |> Enum.sort()
    |> Enum.reduce(state, fn {_priority, round}, state -> admit(state, round) end)
  end

  defp turn(op, graph) do
    cond do
      op.name == :view and View.repeats?(op.attrs, Graph.shape(graph, hd(op.results))) -> 2
      is(op, :pass_through) -> 0
      true -> 1
    end
  end

  defp admit(state, dimensions) do
    state =
      for {value, index, {axes, open?, _priority}} <- dimensions, reduce: state do
        state ->
          state = update_in(state.pspecs[value], &List.replace_at(&1, index, axes))

          update_in(
            state.annotations[value],
            &List.replace_at(&1, index, if(open?, do: :open, else: axes))
          )
      end

    settle(state, revisit(:gb_sets.empty(), state, Enum.map(dimensions, &elem(&1, 0))))
  end

  @doc "Splits an edge's factors as given, where its values are open, and spreads the effect."
  @spec impose(t(), edge(), Rule.assignment()) :: t()
  def impose(state, edge, assignment) do
    {changed, state} = extend(state, edge, assignment)
    settle(state, revisit(:gb_sets.empty(), state, changed))
  end

  @doc "Gives a value a partition spec, and spreads the effect."
  @spec spread(t(), Op.value(), PartitionSpec.t()) :: t()
  def spread(state, value, pspec),
    do: settle(put_in(state.pspecs[value], pspec), revisit(:gb_sets.empty(), state, [value]))

  @doc "How the edge's values would have its factors split."
  @spec preferences(t(), edge()) :: [{Rule.factor(), PartitionSpec.axes()}]
  def preferences(state, %{rule: rule, tensors: tensors} = edge) do
    {later, first} =
      tensors
      |> Enum.flat_map(fn {value, tensor} ->
        Rule.project(rule, tensor, state.pspecs[value], state.mesh)
      end)
      |> Rule.unsearched(rule, state.weak)
      |> Enum.split_with(fn {factor, _axes} ->
        is_map_key(rule.reductions, factor) or factor in rule.whole
      end)

    first ++ if(edge.name == :dot, do: without_weak(later, state.weak), else: later)
  end

  defp without_weak(preferences, weak) do
    for {factor, axes} = preference <- preferences do
      if preference in (preferences -- [preference]),
        do: preference,
        else: {factor, Enum.take_while(axes, &(&1 not in weak))}
    end
  end

  defp edges(op, nil, graph) do
    for [result | others] = values <- definition(op).slots(op) do
      rule = Rules.identity(Graph.shape(graph, result), length(others))
      edge(%{op | results: [result]}, rule, values, graph)
    end
  end

  defp edges(%Op{name: :constrain, attrs: %{spec: %Annotation{flow: flow}}} = op, rule, graph)
       when flow != :both do
    fixed = %{forward: op.args, backward: op.results, none: op.args ++ op.results}
    [%{edge(op, rule, op.results ++ op.args, graph) | fixed: fixed[flow]}]
  end

  defp edges(op, rule, graph), do: [edge(op, rule, op.results ++ op.args, graph)]

  defp edge(op, rule, values, graph) do
    tensors =
      values
      |> Enum.zip(rule.results ++ rule.operands)
      |> Enum.sort_by(fn {value, _tensor} -> -Graph.size(graph, value) end)

    %{name: op.name, rule: rule, tensors: tensors, args: op.args, results: op.results, fixed: []}
  end

  defp revisit(queue, state, values) do
    values
    |> Enum.flat_map(&Map.get(state.edges_of, &1, []))
    |> Enum.reduce(queue, &:gb_sets.add/2)
  end

  defp settle(state, queue) do
    if :gb_sets.is_empty(queue) do
      state
    else
      {key, queue} = :gb_sets.take_smallest(queue)
      edge = state.edges[key]
      {changed, state} = extend(state, edge, Rule.assign(preferences(state, edge)))
      settle(state, revisit(queue, state, changed))
    end
  end

  defp extend(state, _edge, assignment) when assignment == %{}, do: {[], state}

  defp extend(state, %{rule: rule} = edge, assignment) do
    assignment = Rule.realizable(rule, assignment, state.mesh)

    movable = Enum.reject(edge.tensors, &(elem(&1, 0) in edge.fixed))

    Enum.flat_map_reduce(movable, state, fn {value, tensor}, state ->
      current = state.pspecs[value]
      offered = if value in edge.results, do: assignment, else: Map.drop(assignment, rule.whole)
      wanted = Rule.pspec(rule, tensor, offered, state.mesh)

      case grow(current, wanted, state.annotations[value], state.barred[value] || []) do
        ^current -> {[], state}
        grown -> {[value], %{state | pspecs: %{state.pspecs | value => grown}}}
      end
    end)
  end

  defp grow(same, same, _annotation, _barred), do: same

  defp grow(current, wanted, annotation, barred) do
    taken = Enum.concat([barred | current])

    Enum.zip_with([current, wanted, annotation || Enum.map(current, fn _ -> :open end)], fn
      [axes, wanted, :open] -> axes ++ Rule.extension(axes, wanted, taken)
      [axes, _wanted, _closed] -> axes
    end)
  end
end
