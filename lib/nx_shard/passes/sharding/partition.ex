defmodule NxShard.Passes.Sharding.Partition do
  @moduledoc false
  # Turns a graph whose values have partition specs into an SPMD program. Each op has one split of
  # its factors. Collectives bring its operands to that, and bring its results to their own
  # partition specs.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Rules, Uses}
  alias NxShard.Passes.Sharding.{Halo, Partials, Reshard, Split}
  alias NxShard.Sharding.PartitionSpec

  # `forms` lists, for each original value, the values that hold it in some partition spec, own
  # partition spec first. `cause` is the op that collectives are being added for.
  defstruct [:graph, :pspecs, :mesh, :splits, :pending, :uses, :cause, ops: [], forms: %{}]

  @doc "`NxShard.Passes.Sharding.Split` says what the `weak` axes are."
  @spec run(Graph.t(), Graph.pspecs(), PartitionSpec.mesh_shape(), PartitionSpec.axes()) ::
          Graph.t()
  def run(graph, pspecs, mesh, weak) do
    splits =
      Graph.ops(graph)
      |> Enum.reject(&(is(&1, :opaque) or is(&1, :annotation)))
      |> Rules.map_alike(
        graph,
        fn op -> Enum.map(op.results ++ op.args, &pspecs[&1]) end,
        &Split.choose(&1, graph, pspecs, mesh, weak)
      )
      |> Map.new(fn {op, split} -> {hd(op.results), split} end)

    pending = Partials.pending(graph, splits)

    state = %__MODULE__{
      graph: graph,
      pspecs: pspecs,
      mesh: mesh,
      splits: splits,
      pending: pending,
      uses: Uses.count(graph)
    }

    {body, state} =
      region(graph.body, state, own(state, graph.body.params), own(state, graph.body.results))

    %{state.graph | body: body}
  end

  defp own(state, values), do: Enum.map(values, &state.pspecs[&1])

  defp region(region, outer, param_pspecs, result_pspecs) do
    inner =
      Enum.zip_reduce(region.params, param_pspecs, %{outer | ops: []}, fn param, pspec, state ->
        state |> annotate(param, pspec, nil) |> add_form(param, param)
      end)

    inner = Enum.reduce(region.ops, inner, &op(&1, %{&2 | cause: Op.label(&1)}))

    {results, inner} =
      all_in_pspecs(%{inner | cause: outer.cause}, region.results, result_pspecs)

    {%{region | ops: Enum.reverse(inner.ops), results: results}, %{outer | graph: inner.graph}}
  end

  defp op(%Op{name: :constrain, args: [value | _alike], results: [result]}, state) do
    {form, state} = in_pspec(state, value, state.pspecs[result])
    add_form(state, result, form)
  end

  # Stands for a device's read of another's piece, which the ops after it then make.
  defp op(%Op{name: :permute, args: [value], results: [result], attrs: attrs}, state) do
    {form, state} = in_pspec(state, value, state.pspecs[value])
    pspec = state.pspecs[value]
    local = PartitionSpec.local_shape(Graph.shape(state.graph, value), pspec, state.mesh)

    {form, state} =
      halo(state, form, [attrs.dim], if(attrs.moves?, do: Tuple.product(local), else: 0))

    add_form(state, result, form)
  end

  defp op(%Op{name: :while, regions: [test, body]} = op, state) do
    pspecs = own(state, body.params)
    {args, state} = all_in_pspecs(state, op.args, pspecs)
    {test, state} = region(test, state, pspecs, own(state, test.results))
    {body, state} = region(body, state, pspecs, pspecs)
    emit(state, %{op | args: args, regions: [test, body]}, pspecs, nil)
  end

  defp op(%Op{name: :if} = op, state) do
    pspecs = own(state, op.results)
    {args, state} = all_in_pspecs(state, op.args, own(state, op.args))
    {regions, state} = Enum.map_reduce(op.regions, state, &region(&1, &2, [], pspecs))
    emit(state, %{op | args: args, regions: regions}, pspecs, nil)
  end

  # The host reads and writes whole tensors, which needs no collective.
  defp op(op, state) when is(op, :host) or op.name == :add_dependency do
    {args, state} = all_in_pspecs(state, op.args, own(state, op.args))
    like = if op.name == :add_dependency, do: op.args, else: op.results
    emit(state, %{op | args: args}, own(state, like), nil)
  end

  # A pending value keeps the type that it was summed in, so it is rounded only once, at the end.
  defp op(%Op{args: [value], results: [result]} = op, state)
       when is_map_key(state.pending, value) do
    {type, _shape} = state.graph.types[value]
    op = if op.attrs[:function] == :convert, do: %{op | name: :reshape, attrs: %{}}, else: op
    state = update_in(state.graph.types[result], &put_elem(&1, 0, type))
    split = state.splits[result]
    emit(state, op, split.results, split.partial || state.pending[value])
  end

  defp op(op, state) do
    split = Map.fetch!(state.splits, hd(op.results))

    {args, state} =
      [op.args, split.operands, split.reaches]
      |> Enum.zip()
      |> Enum.map_reduce(state, &operand(&2, op, split.rule, &1))

    emit(
      state,
      %{op | args: args},
      split.results,
      split.partial || Enum.find_value(op.args, &state.pending[&1])
    )
  end

  defp operand(state, _op, _rule, {value, _pspec, _reaches})
       when is_map_key(state.pending, value),
       do: {value, state}

  defp operand(state, op, rule, {value, pspec, reaches}) do
    [own | _others] = Map.fetch!(state.forms, value)

    if reaches == [] and Graph.pspec(state.graph, own) == pspec,
      do: {own, state},
      else: moved_operand(state, op, rule, {value, pspec, reaches})
  end

  defp moved_operand(state, op, rule, {value, pspec, reaches}) do
    sliding =
      for {dim, factor, reach} <- reaches,
          Enum.at(pspec, dim) != [],
          do: {dim, reach, elem(Graph.shape(state.graph, hd(op.results)), factor)}

    dims = Enum.map(sliding, &elem(&1, 0))
    whole = whole_along(pspec, dims)

    cond do
      Enum.any?(state.forms[value], &local?(state, &1, whole)) ->
        in_pspec(state, value, whole)

      sliding == [] ->
        to_pick_from(state, value, pspec, rule.picked)

      true ->
        {form, state} = to_pick_from(state, value, pspec, rule.picked)
        shape = Enum.reduce(rule.picked, Graph.shape(state.graph, value), &put_elem(&2, &1, 1))
        halo(state, form, dims, halo_size(shape, pspec, sliding, state.mesh))
    end
  end

  # Where an op reads one index of a split dimension, only that index travels.
  defp to_pick_from(state, value, pspec, picked) do
    own = state.pspecs[value]
    shape = Enum.reduce(picked, Graph.shape(state.graph, value), &put_elem(&2, &1, 1))
    rest = whole_along(own, picked)

    if rest != own and slices?(Reshard.steps(shape, {rest, nil}, pspec, state.mesh)) do
      {form, state} = in_pspec(state, value, own)
      size = Tuple.product(PartitionSpec.local_shape(shape, pspec, state.mesh))
      {form, state} = halo(state, form, picked, size)
      reshard(state, form, pspec)
    else
      in_pspec(state, value, pspec)
    end
  end

  defp halo_size(shape, pspec, sliding, mesh) do
    local = PartitionSpec.local_shape(shape, pspec, mesh)

    grown =
      Enum.reduce(sliding, local, fn {dim, reach, result_size}, local ->
        width = Halo.width(reach, elem(shape, dim), result_size, Enum.at(pspec, dim), mesh)
        put_elem(local, dim, elem(local, dim) + width)
      end)

    Tuple.product(grown) - Tuple.product(local)
  end

  # The result counts as whole along `dims`, though a device only reads `size` elements from others.
  defp halo(state, form, dims, size) do
    pspec = Graph.pspec(state.graph, form)

    axes =
      if size == 0,
        do: [],
        else: PartitionSpec.effective(Enum.flat_map(dims, &Enum.at(pspec, &1)), state.mesh)

    collective(state, :halo, form, whole_along(pspec, dims), %{over: axes, elements: size})
  end

  defp whole_along(pspec, dims), do: Enum.reduce(dims, pspec, &List.replace_at(&2, &1, []))

  defp emit(state, op, pspecs, partial) do
    op.results
    |> Enum.zip(pspecs)
    |> Enum.reduce(%{state | ops: [op | state.ops]}, fn {value, pspec}, state ->
      state = annotate(state, value, pspec, partial)
      # A routine may have a result that nothing reads, such as a sort's positions.
      if op.name == :routine and Uses.of(state.uses, value) == 0,
        do: state,
        else: settle(state, value, partial)
    end)
  end

  defp settle(state, value, _partial) when is_map_key(state.pending, value), do: state

  defp settle(state, value, partial) do
    {form, state} = reshard(state, value, state.pspecs[value])
    state = add_form(state, value, form)
    if partial || form == value, do: state, else: add_form(state, value, value)
  end

  defp all_in_pspecs(state, values, pspecs) do
    values
    |> Enum.zip(pspecs)
    |> Enum.map_reduce(state, fn {value, pspec}, state -> in_pspec(state, value, pspec) end)
  end

  defp in_pspec(state, value, pspec) do
    forms = Map.fetch!(state.forms, value)

    if form = Enum.find(forms, &(Graph.pspec(state.graph, &1) == pspec)) do
      {form, state}
    else
      {form, state} =
        reshard(state, Enum.find(forms, hd(forms), &local?(state, &1, pspec)), pspec)

      {form, add_form(state, value, form)}
    end
  end

  defp local?(state, form, pspec), do: slices?(steps(state, form, pspec))
  defp slices?(steps), do: Enum.all?(steps, &(elem(&1, 0) == :local_slice))

  defp steps(%{graph: graph} = state, form, pspec) do
    Reshard.steps(Graph.shape(graph, form), graph.shardings[form], pspec, state.mesh)
  end

  defp reshard(state, form, pspec) do
    Enum.reduce(steps(state, form, pspec), {form, state}, fn {name, axes, to}, {form, state} ->
      collective(state, name, form, to, %{over: axes})
    end)
  end

  defp collective(state, name, form, pspec, attrs) do
    {result, graph} = Graph.fresh(state.graph, form)

    op = %Op{
      name: name,
      args: [form],
      results: [result],
      attrs: Map.put(attrs, :cause, state.cause)
    }

    {result, annotate(%{state | graph: graph, ops: [op | state.ops]}, result, pspec, nil)}
  end

  defp annotate(state, value, pspec, partial) do
    %{
      state
      | graph: %{state.graph | shardings: Map.put(state.graph.shardings, value, {pspec, partial})}
    }
  end

  defp add_form(state, value, form) do
    %{state | forms: Map.update(state.forms, value, [form], &(&1 ++ [form]))}
  end
end
