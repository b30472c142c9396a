defmodule NxShard.IR.Uses do
  @moduledoc false
  # How often each value of a graph is used. The counts are updated in place, which is ten times as
  # quick as updating a map.

  alias NxShard.IR.{Graph, Op}

  @opaque t :: :atomics.atomics_ref()

  @spec none(Graph.t()) :: t()
  def none(graph), do: :atomics.new(map_size(graph.types) + 1, [])

  @doc "Counts the operands of ops and the results of regions."
  @spec count(Graph.t()) :: t()
  def count(graph), do: tap(none(graph), &add_region(&1, graph.body))

  defp add_region(uses, region) do
    add(uses, region.results)

    Enum.each(region.ops, fn op ->
      add(uses, op.args)
      Enum.each(op.regions, &add_region(uses, &1))
    end)
  end

  @spec add(t(), [Op.value()]) :: :ok
  def add(_uses, []), do: :ok

  def add(uses, [value | values]) do
    :atomics.add(uses, value + 1, 1)
    add(uses, values)
  end

  @spec of(t(), Op.value()) :: non_neg_integer()
  def of(uses, value), do: :atomics.get(uses, value + 1)
end
