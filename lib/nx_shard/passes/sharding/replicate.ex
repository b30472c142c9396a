defmodule NxShard.Passes.Sharding.Replicate do
  @moduledoc false
  # Takes back the automatic mode's splits of small values around a reduction or a gather. Each device
  # then repeats a token's norm, say, and they meet once between two products instead of three times.
  # It also leaves whole whatever a loop of small steps touches, so that one device can run it.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Regions, Rules}

  # Repeating a few ops on this many elements takes about as long as a barrier.
  @small 8192

  @doc "`given` are the partition specs from before the automatic mode. The `fixed` values keep theirs."
  @spec run(Graph.t(), Graph.pspecs(), Graph.pspecs(), [Op.value()]) :: Graph.pspecs()
  def run(graph, pspecs, given, fixed) do
    small =
      for {value, {_type, shape}} <- graph.types, Tuple.product(shape) <= @small, do: value

    # By small value: `:whole`, `:split`, `:kept` if it must stay split, or `:merged` if it comes
    # from a reduction across the devices.
    states = Map.new(small, &{&1, if(pspecs[&1] == given[&1], do: :whole, else: :split)})
    states = for value <- fixed, states[value] == :split, into: states, do: {value, :kept}
    ops = Enum.reject(Graph.ops(graph), &is(&1, :opaque))
    states = List.foldr(ops, Enum.reduce(ops, states, &forward/2), &backward/2)

    whole = for {value, state} when state in [:whole, :merged] <- states, do: value

    for value <- whole ++ (in_small_loops(graph) -- fixed),
        pspecs[value] != given[value],
        into: pspecs,
        do: {value, given[value]}
  end

  defp in_small_loops(graph) do
    for %Op{name: :while} = loop <- outermost_small_loops(graph),
        op <- Graph.ops(%{ops: [loop]}),
        value <- op.args ++ op.results ++ Enum.flat_map(op.regions, &(&1.params ++ &1.results)),
        uniq: true,
        do: value
  end

  defp outermost_small_loops(graph) do
    large = Regions.contents(graph, &if(small_step?(&1, graph), do: [], else: [:large]))
    find_loops(graph.body, large)
  end

  defp find_loops(region, large) do
    Enum.flat_map(region.ops, fn op ->
      if op.name == :while and Enum.empty?(large[hd(op.results)]),
        do: [op],
        else: Enum.flat_map(op.regions, &find_loops(&1, large))
    end)
  end

  defp small_step?(op, graph) do
    touched =
      case op.name do
        :gather -> op.results
        :scatter -> tl(op.args)
        _other -> if is(op, :free), do: [], else: op.args ++ op.results
      end

    Enum.all?(touched, &(Graph.size(graph, &1) <= @small)) and
      (op.name != :dot or Rules.for_op(op, graph).volume <= 16 * @small)
  end

  # What is reduced from the rows of a large value stays with those rows.
  defp forward(%Op{results: [result]} = op, states) when is_map_key(states, result) do
    operands = Enum.map(op.args, &states[&1])

    case {op.name, states[result], operands} do
      {:reduce, :whole, [:split]} -> %{states | result => :merged}
      {:reduce, :split, [nil]} -> %{states | result => :kept}
      {_name, :kept, _operands} -> states
      {_name, state, _operands} -> %{states | result => follow(state, operands)}
    end
  end

  defp forward(_op, states), do: states

  defp follow(state, operands) do
    cond do
      nil in operands -> state
      :kept in operands -> if state == :split, do: :kept, else: state
      :merged in operands -> :merged
      true -> state
    end
  end

  defp backward(op, states) do
    if Enum.all?(op.results, &(states[&1] in [:whole, :merged])) and
         Enum.all?(op.args, &states[&1]),
       do: for(value <- op.args, states[value] == :split, into: states, do: {value, :whole}),
       else: states
  end
end
