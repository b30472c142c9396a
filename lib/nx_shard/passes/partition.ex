defmodule NxShard.Passes.Partition do
  @moduledoc false
  # Turns a graph whose values have layouts into an SPMD program. Each op picks one split of its
  # factors. Collectives bring its operands to that, and bring its results to their own layouts.

  alias NxShard.IR.{Graph, Op, Rule, Rules}
  alias NxShard.Passes.Reshard
  alias NxShard.Sharding.Layout

  # `forms` lists, for each original value, the values that hold it in some layout, own layout first.
  defstruct [:graph, :layouts, :mesh, ops: [], forms: %{}]

  @spec run(Graph.t(), %{Op.value() => Layout.t()}, Layout.mesh_shape()) :: Graph.t()
  def run(graph, layouts, mesh) do
    state = %__MODULE__{graph: graph, layouts: layouts, mesh: mesh}
    own = &Enum.map(&1, fn value -> layouts[value] end)
    {body, state} = region(graph.body, state, own.(graph.body.params), own.(graph.body.results))
    %{state.graph | body: body}
  end

  defp region(region, outer, param_layouts, result_layouts) do
    inner =
      Enum.zip_reduce(region.params, param_layouts, %{outer | ops: []}, fn param, layout, state ->
        state |> annotate(param, layout, nil) |> add_form(param, param)
      end)

    inner = Enum.reduce(region.ops, inner, &op/2)
    {results, inner} = all_in_layouts(inner, region.results, result_layouts)
    {%{region | ops: Enum.reverse(inner.ops), results: results}, %{outer | graph: inner.graph}}
  end

  defp op(%Op{name: :constrain, args: [value], results: [result]}, state) do
    {form, state} = in_layout(state, value, state.layouts[result])
    add_form(state, result, form)
  end

  defp op(%Op{name: :while, regions: [test, body]} = op, state) do
    layouts = Enum.map(body.params, &state.layouts[&1])
    {args, state} = all_in_layouts(state, op.args, layouts)
    {test, state} = region(test, state, layouts, [[]])
    {body, state} = region(body, state, layouts, layouts)
    emit(state, %{op | args: args, regions: [test, body]}, layouts, nil)
  end

  defp op(%Op{name: :if} = op, state) do
    layouts = Enum.map(op.results, &state.layouts[&1])
    {args, state} = all_in_layouts(state, op.args, [[]])
    {regions, state} = Enum.map_reduce(op.regions, state, &region(&1, &2, [], layouts))
    emit(state, %{op | args: args, regions: regions}, layouts, nil)
  end

  # The host reads and writes whole tensors, which needs no collective.
  defp op(%Op{name: name} = op, state) when name in [:call, :tap] do
    layouts = Enum.map(op.args, &state.layouts[&1])
    {args, state} = all_in_layouts(state, op.args, layouts)
    results = if name == :tap, do: layouts, else: Enum.map(op.results, &state.layouts[&1])
    emit(state, %{op | args: args}, results, nil)
  end

  defp op(op, %{mesh: mesh} = state) do
    rule = Rules.for_op(op, state.graph)
    assignment = Rule.realizable(rule, Rule.assign(wishes(state, op, rule)), mesh)
    layouts = &Enum.map(&1, fn tensor -> Rule.layout(rule, tensor, assignment, mesh) end)

    {args, state} = all_in_layouts(state, op.args, layouts.(rule.operands))
    emit(state, %{op | args: args}, layouts.(rule.results), partial(rule, assignment, mesh))
  end

  # A reduction that all operands already split alike comes first, as that moves none of them.
  defp wishes(state, op, rule) do
    project = &Rule.project(rule, &1, state.layouts[&2], state.mesh)
    operands = Enum.zip_with(rule.operands, op.args, project)
    results = Enum.zip_with(rule.results, op.results, project)

    agreed =
      for {factor, _axes} = wish <- List.first(operands, []),
          is_map_key(rule.reductions, factor) and Enum.all?(operands, &(wish in &1)),
          do: wish

    by_size =
      operands
      |> Enum.zip(op.args)
      |> Enum.sort_by(fn {_wishes, value} -> -Tuple.product(Graph.shape(state.graph, value)) end)
      |> Enum.flat_map(&elem(&1, 0))

    Enum.reject(agreed ++ Enum.concat(results) ++ by_size, &(elem(&1, 0) in rule.whole))
  end

  defp partial(rule, assignment, mesh) do
    axes = rule.reductions |> Enum.sort() |> Enum.flat_map(&Map.get(assignment, elem(&1, 0), []))

    case Layout.effective(axes, mesh) do
      [] -> nil
      axes -> {rule.reductions |> Map.values() |> hd(), axes}
    end
  end

  defp emit(state, op, layouts, partial) do
    Enum.zip_reduce(op.results, layouts, %{state | ops: [op | state.ops]}, fn value,
                                                                              layout,
                                                                              state ->
      {form, state} =
        state |> annotate(value, layout, partial) |> reshard(value, state.layouts[value])

      state = add_form(state, value, form)
      if partial || form == value, do: state, else: add_form(state, value, value)
    end)
  end

  defp all_in_layouts(state, values, layouts) do
    values
    |> Enum.zip(layouts)
    |> Enum.map_reduce(state, fn {value, layout}, state -> in_layout(state, value, layout) end)
  end

  defp in_layout(state, value, layout) do
    forms = Map.fetch!(state.forms, value)

    if form = Enum.find(forms, &(Graph.layout(state.graph, &1) == layout)) do
      {form, state}
    else
      local = Enum.find(forms, &match?([{:local_slice, _, _}], steps(state, &1, layout)))
      {form, state} = reshard(state, local || hd(forms), layout)
      {form, add_form(state, value, form)}
    end
  end

  defp steps(%{graph: graph} = state, form, layout) do
    Reshard.steps(Graph.shape(graph, form), graph.shardings[form], layout, state.mesh)
  end

  defp reshard(state, form, layout) do
    Enum.reduce(steps(state, form, layout), {form, state}, fn {name, axes, layout},
                                                              {form, state} ->
      {result, graph} = Graph.fresh(state.graph, form)
      op = %Op{name: name, args: [form], results: [result], attrs: %{over: axes}}
      {result, annotate(%{state | graph: graph, ops: [op | state.ops]}, result, layout, nil)}
    end)
  end

  defp annotate(state, value, layout, partial) do
    put_in(state.graph.shardings[value], {layout, partial})
  end

  defp add_form(state, value, form) do
    %{state | forms: Map.update(state.forms, value, [form], &(&1 ++ [form]))}
  end
end
