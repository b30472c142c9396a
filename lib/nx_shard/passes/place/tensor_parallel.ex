defmodule NxShard.Passes.Place.TensorParallel do
  @moduledoc false
  # Splits a model's weights, largest matmul first. A matrix is split by its outputs, and propagation
  # then splits the next one by its inputs, so that the pair takes one reduction. That is Megatron's plan.
  # A split is left out if it would make any matmul gather an operand.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Rule}
  alias NxShard.Passes.Sharding.{Propagate, Split}
  alias NxShard.Sharding.PartitionSpec

  # A weight with this share of all is split even if that takes a reduction of its own.
  @large 1 / 16

  @spec run(Propagate.t(), Graph.t(), [Op.value()], PartitionSpec.axes()) :: Propagate.t()
  def run(state, graph, weights, axes) do
    ops = Graph.ops(graph)
    derived = Enum.reduce(ops, MapSet.new(weights), &derive(&1, &2, graph))
    bytes = &Graph.bytes(graph, &1)
    least = @large * Enum.sum(Enum.map(weights, bytes))
    matmuls = Enum.filter(ops, &(&1.name in [:dot, :attention]))

    edges =
      for {{_turn, position}, %{name: name} = edge} when name in [:dot, :gather] <- state.edges,
          [weight] <- [Enum.filter(edge.args, &(&1 in derived))],
          do:
            {{name, -edge.rule.volume, position}, edge,
             factors(edge, weight, bytes.(weight) >= least)}

    for {_rank, edge, factors} <- List.keysort(edges, 0), axis <- axes, reduce: state do
      state ->
        current = Rule.assign(Propagate.preferences(state, edge))
        choices = if axis in Enum.concat(Map.values(current)), do: [], else: factors

        Enum.find_value(choices, state, fn factor ->
          next =
            Propagate.impose(state, edge, Map.update(current, factor, [axis], &(&1 ++ [axis])))

          changed =
            Enum.filter(matmuls, fn op ->
              Enum.any?(op.args, &(state.pspecs[&1] != next.pspecs[&1]))
            end)

          if gathers(changed, next, graph) <= gathers(changed, state, graph), do: next
        end)
    end
  end

  defp derive(%Op{name: :while, regions: [_test, body]} = op, derived, _graph),
    do:
      for(
        {first, param} <- Enum.zip(op.args, body.params),
        first in derived,
        into: derived,
        do: param
      )

  defp derive(%Op{regions: []} = op, derived, graph) when is(op, :pass_through) do
    arrays = Enum.reject(op.args, &(Graph.shape(graph, &1) == {}))

    if arrays != [] and Enum.all?(arrays, &(&1 in derived)),
      do: Enum.into(op.results, derived),
      else: derived
  end

  defp derive(_op, derived, _graph), do: derived

  # The longest of the weight's parallel loops, and for a large one then the longest of its others.
  defp factors(%{rule: rule} = edge, weight, large?) do
    {^weight, tensor} = List.keyfind(edge.tensors, weight, 0)

    {summed, parallel} =
      Enum.split_with(Enum.concat(tensor) -- rule.whole, &is_map_key(rule.reductions, &1))

    kinds = [edge.name == :dot && parallel, large? && summed]
    for [_ | _] = factors <- kinds, do: Enum.max_by(factors, &rule.sizes[&1])
  end

  defp gathers(ops, %{pspecs: pspecs, mesh: mesh}, graph) do
    Enum.count(ops, fn op ->
      wanted = Enum.concat(Split.choose(op, graph, pspecs, mesh).operands)
      Enum.any?(Enum.zip_with(Enum.flat_map(op.args, &pspecs[&1]), wanted, &(&1 -- &2 != [])))
    end)
  end
end
