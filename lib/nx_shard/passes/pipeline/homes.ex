defmodule NxShard.Passes.Pipeline.Homes do
  @moduledoc false
  # Reads each value's stage from the marks of `NxShard.Passes.Pipeline.Crossings`. A free one has none.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.Pipeline.Labels

  @type t :: %{Op.value() => Labels.stage()}

  @spec find(Graph.t()) :: t()
  def find(%Graph{pipeline: nil}), do: %{}

  def find(%Graph{pipeline: %{inputs: inputs}} = graph) do
    given = for {param, stage} <- Enum.zip(graph.body.params, inputs), stage, do: {param, stage}
    region(graph.body, Map.new(given))
  end

  @doc "The stages that an op takes a value from and to, if it does."
  @spec crossing(Op.t(), t()) :: {Labels.stage(), Labels.stage()} | nil
  def crossing(%Op{name: :add_dependency, args: [value], attrs: %{stage: to}}, homes),
    do: if(homes[value] not in [nil, to], do: {homes[value], to})

  def crossing(_op, _homes), do: nil

  defp region(region, homes), do: Enum.reduce(region.ops, homes, &op/2)

  defp op(%Op{name: :add_dependency, results: [value], attrs: %{stage: stage}}, homes),
    do: Map.put(homes, value, stage)

  defp op(op, homes) when is(op, :host), do: Enum.into(op.results, homes, &{&1, 0})

  defp op(%Op{name: :while} = op, homes) do
    inner = Enum.reduce(op.regions, follow(op, homes), &region/2)
    if map_size(follow(op, inner)) == map_size(inner), do: inner, else: op(op, inner)
  end

  defp op(op, homes), do: follow(op, Enum.reduce(op.regions, homes, &region/2))

  defp follow(op, homes) do
    for {values, operands} <- Labels.vertices(op),
        stage = Enum.find_value(operands, &homes[&1]),
        value <- values,
        into: homes,
        do: {value, stage}
  end
end
