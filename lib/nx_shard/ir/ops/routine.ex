defmodule NxShard.IR.Ops.Routine do
  @moduledoc false
  # A batched function of whole vectors or matrices, such as a sort or a factorisation.

  use NxShard.IR.OpDef

  alias NxShard.IR.Rule

  @impl true
  def rule(%{attrs: %{batch: batch}}, operands, results) do
    core = [batch, batch + 1]
    factors = &Enum.map(&1, fn shape -> Rule.parallel(shape, core) end)
    %Rule{operands: factors.(operands), results: factors.(results), whole: core}
  end

  @impl true
  def words(%{attrs: attrs}, _graph), do: [:routine, attrs.name | attrs.options]

  @impl true
  def batch_attrs(attrs, rank), do: %{attrs | batch: attrs.batch + rank}
end
