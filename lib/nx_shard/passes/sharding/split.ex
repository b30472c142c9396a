defmodule NxShard.Passes.Sharding.Split do
  @moduledoc false
  # The one split of its factors that an op runs with, given its values' layouts.

  alias NxShard.IR.{Graph, Op, Rule, Rules}
  alias NxShard.Sharding.Layout

  defstruct [:rule, :assignment, :operands, :results, :partial]

  @typedoc "`operands` are the layouts that it needs, and `results` those that it gives."
  @type t :: %__MODULE__{
          rule: Rule.t(),
          assignment: Rule.assignment(),
          operands: [Layout.t()],
          results: [Layout.t()],
          partial: Graph.partial()
        }

  @spec choose(Op.t(), Graph.t(), %{Op.value() => Layout.t()}, Layout.mesh_shape()) :: t()
  def choose(op, graph, layouts, mesh) do
    rule = Rules.for_op(op, graph)
    assignment = Rule.realizable(rule, Rule.assign(wishes(op, rule, graph, layouts, mesh)), mesh)
    layout = &Rule.layout(rule, &1, assignment, mesh)

    %__MODULE__{
      rule: rule,
      assignment: assignment,
      operands: Enum.map(rule.operands, layout),
      results: Enum.map(rule.results, layout),
      partial: partial(rule, assignment, mesh)
    }
  end

  # A reduction that all its operands already split alike comes first, as that moves none of them.
  defp wishes(op, rule, graph, layouts, mesh) do
    project = &Rule.project(rule, &1, layouts[&2], mesh)
    operands = Enum.zip_with(rule.operands, op.args, project)
    results = Enum.zip_with(rule.results, op.results, project)

    agreed =
      for {factor, _axes} = wish <- List.first(operands, []),
          is_map_key(rule.reductions, factor),
          Enum.all?(Enum.zip_with(operands, rule.operands, &(wish in &1 or [factor] not in &2))),
          do: wish

    by_size =
      operands
      |> Enum.zip(op.args)
      |> Enum.sort_by(fn {_wishes, value} -> -Tuple.product(Graph.shape(graph, value)) end)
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
end
