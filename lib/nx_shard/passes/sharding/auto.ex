defmodule NxShard.Passes.Sharding.Auto do
  @moduledoc false
  # Puts the mesh axes that no annotation mentions to work. The costliest op goes first, and each of
  # those axes that it does not use yet goes to the factor that makes it cheapest. Propagation
  # carries that on before the next op is looked at.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Rule, Rules}
  alias NxShard.Passes.Sharding.{Propagate, Replicate}
  alias NxShard.Sharding.{PartitionSpec, Spec}

  # Costs are in the time that it takes to stream one element through a core.
  # A part is written, read by another core and added.
  @combining 3
  @barrier 2000
  # Of finding the window that an index points to.
  @lookup 16
  # Between nodes: an element over a 10 Gbit/s link, and a round trip.
  @sending 15
  @round_trip 400_000
  # Of a piece whose rows are cut, against one of whole rows. A matmul packs its operands anyway.
  @strided 1.02
  # Below this, waking more devices does not pay.
  @large 32_768

  @doc "Whether the graph has any op that is worth splitting."
  @spec worthwhile?(Graph.t()) :: boolean()
  def worthwhile?(graph) do
    Enum.any?(Graph.ops(graph), fn op ->
      not is(op, :opaque) and computes?(op, graph) and
        large?(op, Rules.for_op(op, graph), op.args, graph)
    end)
  end

  @doc "The axes that no annotation mentions."
  @spec free_axes(Propagate.t()) :: PartitionSpec.axes()
  def free_axes(state) do
    mentioned = state.annotations |> Map.values() |> Enum.flat_map(&Enum.concat(Spec.close(&1)))
    axes = PartitionSpec.effective(PartitionSpec.all_axes(state.mesh), state.mesh)
    Enum.reject(axes, &(&1 in mentioned))
  end

  @doc "Devices that differ along the `crossing` axes are on different nodes."
  @spec run(Propagate.t(), Graph.t(), PartitionSpec.axes(), PartitionSpec.axes()) ::
          Graph.pspecs()
  def run(state, _graph, [], _crossing), do: state.pspecs

  def run(state, graph, free, crossing) do
    # Within a node, reading all of an operand is cheaper than adding up partial products.
    state = %{state | weak: free -- crossing}

    edges =
      for {{_class, position}, edge} <- state.edges,
          not is(edge, :free) and
            large?(edge, edge.rule, Enum.map(edge.tensors, &elem(&1, 0)), graph),
          do: {position, edge}

    %{pspecs: pspecs} =
      for {_position, edge} <- costliest_first(edges), axis <- free, reduce: state do
        state -> split(state, edge, axis, &cost(state, graph, edge, &1, crossing))
      end

    if edges == [],
      do: pspecs,
      else: Replicate.run(graph, pspecs, state.pspecs, Map.keys(state.annotations))
  end

  # A map runs as well in any split, so a reduction of as many elements chooses before it.
  defp costliest_first(edges) do
    maps =
      for {_position, %{name: :map, rule: rule}} <- edges, reduce: %{} do
        maps -> Map.update(maps, rule.volume, work(rule), &max(&1, work(rule)))
      end

    Enum.sort_by(edges, fn
      {position, %{name: :reduce, rule: rule}} ->
        {-max(work(rule), Map.get(maps, rule.volume, 0)), 0, position}

      {position, %{rule: rule}} ->
        {-work(rule), 1, position}
    end)
  end

  # A matrix-vector product takes the time to read its matrix, which is a third of a map's traffic.
  defp large?(op, rule, values, graph) do
    work(rule) >= @large or
      (op.name == :dot and
         Enum.any?(values, &(Graph.size(graph, &1) >= 3 * @large)))
  end

  # A free op only costs anything if it has to be written out.
  defp computes?(op, graph), do: not is(op, :free) or hd(op.results) in graph.body.results

  defp work(rule), do: rule.volume * rule.iteration_cost

  defp split(state, %{rule: rule} = edge, axis, cost) do
    current = Rule.assign(Propagate.preferences(state, edge))
    fixed = rule.whole ++ if(axis in state.weak, do: rule.searched, else: [])
    factors = rule.sizes |> Map.drop(fixed) |> Map.keys() |> Enum.sort()

    if factors == [] or axis in Enum.concat(Map.values(current)) do
      state
    else
      choices = for factor <- factors, do: Map.update(current, factor, [axis], &(&1 ++ [axis]))
      Propagate.impose(state, edge, Enum.min_by(choices, cost))
    end
  end

  # The time of the busiest device.
  defp cost(%{mesh: mesh}, graph, %{rule: rule} = edge, assignment, crossing) do
    assignment = Rule.realizable(rule, assignment, mesh)
    crosses? = fn axes -> Enum.any?(axes, &(&1 in crossing)) end

    share =
      Enum.product(
        for {factor, axes} <- assignment,
            do: PartitionSpec.piece(rule.sizes[factor], axes, mesh) / rule.sizes[factor]
      )

    summed = assignment |> Map.take(Map.keys(rule.reductions)) |> Map.values() |> Enum.concat()

    exchanges =
      for axes <- [summed | Map.values(Map.take(assignment, Map.keys(rule.windows)))],
          axes != [],
          do: if(crosses?.(axes), do: @round_trip, else: @barrier)

    traffic =
      for {value, tensor} <- edge.tensors do
        pspec = Rule.pspec(rule, tensor, assignment, mesh)
        held = Tuple.product(PartitionSpec.local_shape(Graph.shape(graph, value), pspec, mesh))
        size = if rule.sparse?, do: min(held, rule.volume * share), else: held

        packed? = edge.name == :dot and value not in edge.results
        # What is looked up can only go on in tiles if it is split by whole rows of indices.
        inner = if rule.sparse?, do: Enum.concat(Enum.drop(pspec, 1)), else: List.last(pspec, [])

        size * if(packed? or inner == [], do: 1, else: @strided) *
          weight(edge, value, summed, crosses?)
      end

    work(rule) * share + Enum.sum(traffic) + Enum.sum(exchanges)
  end

  defp weight(edge, value, summed, crosses?) do
    cond do
      value in edge.results and crosses?.(summed) -> 1 + @combining + @sending
      value in edge.results -> if summed == [], do: 1, else: 1 + @combining
      edge.rule.sparse? and value == Enum.at(edge.args, 1) -> @lookup
      # However it is split, a table is read once for each element that is looked up.
      edge.name == :gather -> 0
      true -> edge.rule.operand_cost
    end
  end
end
