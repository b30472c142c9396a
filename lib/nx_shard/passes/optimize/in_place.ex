defmodule NxShard.Passes.Optimize.InPlace do
  @moduledoc false
  # A scatter updates its array in place only if nothing reads the old one afterwards. So small reads
  # go before it, and a small view is copied, as it would otherwise be read where it is used.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Edit, Graph, Op}

  @fewest_elements 64
  @largest_share 1 / 4
  # How many ops a read may take along, for its indices.
  @most_moved 32

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    with [_ | _] = targets <- for(%Op{name: :scatter, args: [target | _]} <- ops, do: target),
         arrays = arrays(ops, targets, graph),
         true <- Enum.any?(ops, &small_read?(&1, arrays, graph)) do
      graph = Edit.flat_map(graph, &copy_view(&1, &2, arrays))
      Graph.update_ops(graph, &reorder(&1, arrays, graph))
    else
      _nothing -> graph
    end
  end

  # For each value that shows all of an updated array, that array. An input is copied in any case.
  defp arrays(ops, targets, graph) do
    sources =
      for %Op{name: name, args: [x], results: [value]} when name in [:view, :reshape] <- ops,
          Graph.size(graph, value) == Graph.size(graph, x),
          reduce: %{},
          do: (sources -> Map.put(sources, value, Map.get(sources, x, x)))

    updated =
      for target <- targets,
          Graph.size(graph, target) >= @fewest_elements,
          array = Map.get(sources, target, target),
          into: %{},
          do: {array, array}

    updated = Map.drop(updated, graph.body.params)
    for {value, array} <- sources, is_map_key(updated, array), into: updated, do: {value, array}
  end

  defp small_read?(%Op{name: name, args: [x | _], results: [value]}, arrays, graph)
       when name in [:view, :gather] and is_map_key(arrays, x),
       do: Graph.size(graph, value) <= @largest_share * Graph.size(graph, x)

  defp small_read?(_op, _arrays, _graph), do: false

  defp copy_view(op, {_ops, graph} = edit, arrays) do
    if op.name == :view and small_read?(op, arrays, graph) do
      {view, edit} = Edit.add(edit, :view, op.args, graph.types[hd(op.results)], op.attrs)
      Edit.put(edit, %{op | name: :map, args: [view], attrs: %{function: :copy}})
    else
      Edit.put(edit, op)
    end
  end

  defp reorder(ops, arrays, graph) do
    pending = Graph.makers(ops)

    reads =
      for op <- ops,
          read =
            if(op.attrs[:function] == :copy and op.name == :map,
              do: pending[hd(op.args)],
              else: op
            ),
          small_read?(read, arrays, graph),
          do: {arrays[hd(read.args)], hd(op.results)}

    reads = Enum.group_by(reads, &elem(&1, 0), &elem(&1, 1))
    {placed, _pending, _reads} = Enum.reduce(ops, {[], pending, reads}, &place(&1, &2, arrays))
    Enum.reverse(placed)
  end

  defp place(%Op{results: [value | _]}, {_placed, pending, _reads} = state, _arrays)
       when not is_map_key(pending, value),
       do: state

  defp place(op, {placed, pending, reads}, arrays) do
    {due, reads} = Map.pop(reads, op.name == :scatter && arrays[hd(op.args)], [])

    {placed, pending} =
      Enum.reduce(due, {placed, pending}, fn read, {placed, pending} ->
        case pull(read, {placed, pending, @most_moved}) do
          {placed, pending, _room} -> {placed, pending}
          nil -> {placed, pending}
        end
      end)

    {[op | placed], Map.drop(pending, op.results), reads}
  end

  # Places a value now, after what it needs. Gives nil if that is too much, or has to wait.
  defp pull(_value, nil), do: nil

  defp pull(value, {_placed, pending, _room} = state) when not is_map_key(pending, value),
    do: state

  defp pull(value, {placed, pending, room}) do
    with op when room > 0 and op.name != :scatter and not is(op, :opaque) <- pending[value],
         {placed, pending, room} <- Enum.reduce(op.args, {placed, pending, room - 1}, &pull/2) do
      {[op | placed], Map.drop(pending, op.results), room}
    else
      _stays -> nil
    end
  end
end
