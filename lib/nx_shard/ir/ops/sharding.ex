defmodule NxShard.IR.Ops.Sharding do
  @moduledoc false
  # Annotations, declared blocks, the borders of manual regions, and collectives.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Functions, PerDevice, Rule}

  @impl true
  def rule(%{name: :block} = op, _operands, _results), do: op.attrs.rule
  def rule(_op, operands, results), do: Rule.elementwise(operands, results)

  # Devices share memory, so they read a halo where it lies, as they would a gathered value.
  @impl true
  def words(%{name: :halo}, _graph), do: [:all_gather]

  def words(%{name: name, args: [value]}, graph) do
    case graph.shardings[value] do
      {_pspec, {kind, _axes}} -> [name, Functions.combiner(kind)]
      {_pspec, nil} -> [name]
    end
  end

  @impl true
  def batch(%{name: :constrain}, [x | _alike], lead, _types), do: [PerDevice.spread(x, lead)]
  def batch(op, args, lead, types), do: super(op, args, lead, types)
end
