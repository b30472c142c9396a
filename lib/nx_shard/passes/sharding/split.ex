defmodule NxShard.Passes.Sharding.Split do
  @moduledoc false
  # The one split of its factors that an op runs with, given its values' partition specs.

  alias NxShard.IR.{Graph, Op, Rule, Rules}
  alias NxShard.Sharding.PartitionSpec

  defstruct [:rule, :assignment, :operands, :reaches, :results, :partial]

  @typedoc "`operands` are the partition specs that it needs, and `results` those that it gives."
  @type t :: %__MODULE__{
          rule: Rule.t(),
          assignment: Rule.assignment(),
          operands: [PartitionSpec.t()],
          reaches: [[{non_neg_integer(), Rule.factor(), Rule.reach()}]],
          results: [PartitionSpec.t()],
          partial: Graph.partial()
        }

  @doc "Devices that differ only along the `weak` axes share memory, and no user asked for those."
  @spec choose(
          Op.t(),
          Graph.t(),
          Graph.pspecs(),
          PartitionSpec.mesh_shape(),
          PartitionSpec.axes()
        ) :: t()
  def choose(op, graph, pspecs, mesh, weak \\ []) do
    rule = Rules.for_op(op, graph)
    preferences = op |> preferences(rule, graph, pspecs, mesh) |> Rule.unsearched(rule, weak)
    assignment = Rule.realizable(rule, Rule.assign(preferences), mesh)
    pspec = &Rule.pspec(rule, &1, assignment, mesh)

    %__MODULE__{
      rule: rule,
      assignment: assignment,
      operands: Enum.map(rule.operands, pspec),
      reaches: Rule.reaches(rule),
      results: Enum.map(rule.results, pspec),
      partial: partial(rule, assignment, mesh)
    }
  end

  # A reduction that all its operands already split alike comes first, as that moves none of them.
  defp preferences(op, rule, graph, pspecs, mesh) do
    project = &Rule.project(rule, &1, pspecs[&2], mesh)
    operands = Enum.zip_with(rule.operands, op.args, project)
    results = Enum.zip_with(rule.results, op.results, project)

    agreed =
      for {factor, _axes} = preference <- Enum.concat(operands),
          is_map_key(rule.reductions, factor),
          Enum.all?(
            Enum.zip_with(operands, rule.operands, &(preference in &1 or [factor] not in &2))
          ),
          do: preference

    by_size =
      operands
      |> Enum.zip(op.args)
      |> Enum.sort_by(fn {_preferences, value} -> -Graph.size(graph, value) end)
      |> Enum.flat_map(&elem(&1, 0))

    Enum.reject(agreed ++ Enum.concat(results) ++ by_size, &(elem(&1, 0) in rule.whole)) ++
      if(op.name == :routine, do: to_batch(rule, operands, results, mesh), else: [])
  end

  # The split of a dimension that a routine needs whole moves to its batch, and back afterwards. Each
  # device then gets its own share of the data and of the work, where it would get all of both.
  defp to_batch(rule, operands, results, mesh) do
    for {factor, axes} = preference <- Enum.concat(operands),
        factor in rule.whole and preference in Enum.concat(results),
        {batch, size} <- rule.sizes |> Map.drop(rule.whole) |> Enum.sort(),
        size >= PartitionSpec.parts(axes, mesh),
        do: {batch, axes}
  end

  defp partial(rule, assignment, mesh) do
    axes = rule.reductions |> Enum.sort() |> Enum.flat_map(&Map.get(assignment, elem(&1, 0), []))

    case PartitionSpec.effective(axes, mesh) do
      [] -> nil
      axes -> {rule.reductions |> Map.values() |> hd(), axes}
    end
  end
end
