defmodule NxShard.IR.Ops.Dot do
  @moduledoc false
  # A contraction. Its kernel copies each operand once, into the form that it wants.

  use NxShard.IR.OpDef

  alias NxShard.IR.Rule

  @impl true
  def rule(%{attrs: %{labels: labels}}, _operands, [shape]) do
    %Rule{
      operands: Enum.map(labels, &Enum.map(&1, fn label -> [label] end)),
      results: [Rule.parallel(shape)],
      reductions: Map.from_keys(hd(labels) -- Rule.dims(shape), :sum),
      iteration_cost: 0.06,
      operand_cost: 2
    }
  end

  @impl true
  def words(op, _graph), do: [:dot | Enum.concat(op.attrs.labels)]

  @impl true
  def batch_attrs(%{labels: labels}, rank) do
    lead = Enum.to_list(0..(rank - 1)//1)
    %{labels: for(side <- labels, do: lead ++ Enum.map(side, &(&1 + rank)))}
  end
end
