defmodule NxShard.Passes.Optimize.Hoist do
  @moduledoc false
  # Moves what a loop does not change out of it. Only ops that have no effect and always end can
  # move, and none leaves a branch.
  #
  # What moves is stored for as long as the loop runs. So a cheap op stays if its result is larger
  # than what it is made from, such as a mask of iotas or widened weights. In the loop it fuses with
  # its user. An op that moves and needs it takes a copy along.

  alias NxShard.IR.{Functions, Graph, Op}
  alias NxShard.Passes.Optimize.Simplify

  # These are stored wherever they stand.
  @stored [:dot, :reduce, :routine, :gather, :scatter]
  @movable @stored ++ [:constant, :iota, :view, :reshape, :map, :pad, :concatenate]

  # The most bytes that a cheap op, and a costly elementwise one, may grow to.
  @small 4096
  @large 64 * 1024 * 1024

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    if Enum.any?(Graph.ops(graph), &(&1.name == :while)) do
      state = %{graph: graph, values: %{}, copies: %{}, ops: %{}, moved?: false}
      {body, state} = region(graph.body, %{depth: 0, floor: 0}, state)
      if state.moved?, do: Simplify.drop_dead(%{state.graph | body: body}), else: graph
    else
      graph
    end
  end

  # `ops` has the ops so far of the open region at each depth, last first. Nothing gets above the
  # `floor`, which is the innermost branch.
  defp region(region, %{depth: depth} = place, state) do
    state = fixed(put_in(state.ops[depth], []), region.params, depth)
    state = Enum.reduce(region.ops, state, &visit(&1, place, &2))
    {%{region | ops: Enum.reverse(state.ops[depth])}, state}
  end

  defp visit(%Op{name: name} = op, place, state) when name in @movable do
    operands = Enum.map(op.args, &Map.fetch!(state.values, &1))
    level = Enum.reduce(operands, place.floor, &max(&1.level, &2))
    source = Enum.reduce(operands, 0, &max(&1.bytes, &2))
    bytes = Graph.bytes(state.graph, hd(op.results))

    {op, depth, state} =
      if level < place.depth and pays?(op, bytes, source) do
        {op, state} = with_operands_at(op, level, %{state | moved?: true})
        {op, level, state}
      else
        {op, place.depth, state}
      end

    bytes = if name in @stored or costly?(op), do: bytes, else: min(bytes, source)
    bytes = if name == :constant, do: byte_size(op.attrs.data), else: bytes
    value = %{op: op, level: level, depth: depth, bytes: bytes}
    emit(%{state | values: Enum.into(op.results, state.values, &{&1, value})}, op, depth)
  end

  defp visit(op, %{depth: depth} = place, state) do
    inside = %{depth: depth + 1, floor: if(op.name == :while, do: place.floor, else: depth + 1)}
    {regions, state} = Enum.map_reduce(op.regions, state, &region(&1, inside, &2))
    state |> fixed(op.results, depth) |> emit(%{op | regions: regions}, depth)
  end

  # A value stands at its `depth`, and could stand at its `level`. `bytes` are those that it is read from.
  defp fixed(%{graph: graph} = state, values, depth) do
    describe = &{&1, %{op: nil, level: depth, depth: depth, bytes: Graph.bytes(graph, &1)}}
    %{state | values: Enum.into(values, state.values, describe)}
  end

  defp emit(state, op, depth), do: %{state | ops: Map.update!(state.ops, depth, &[op | &1])}

  defp pays?(%Op{name: name}, _bytes, _source) when name in [:constant, :iota, :view], do: false
  defp pays?(%Op{name: name}, _bytes, _source) when name in @stored, do: true

  defp pays?(op, bytes, source),
    do: bytes <= max(source, if(costly?(op), do: @large, else: @small))

  defp costly?(op), do: op.name == :map and Functions.costly?(op.attrs.function)

  defp with_operands_at(op, level, state) do
    {args, state} = Enum.map_reduce(op.args, state, &at(&1, level, &2))
    {%{op | args: args}, state}
  end

  defp at(value, level, state) do
    case {state.values[value], state.copies[{value, level}]} do
      {%{depth: depth}, _copy} when depth <= level ->
        {value, state}

      {%{op: op}, nil} ->
        {op, state} = with_operands_at(op, level, state)
        {copy, graph} = Graph.fresh(state.graph, value)
        state = %{state | graph: graph, copies: Map.put(state.copies, {value, level}, copy)}
        {copy, emit(state, %{op | results: [copy]}, level)}

      {_inside, copy} ->
        {copy, state}
    end
  end
end
