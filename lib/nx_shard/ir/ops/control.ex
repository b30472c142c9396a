defmodule NxShard.IR.Ops.Control do
  @moduledoc false
  # Loops, branches, calls to the host, and the dependencies that keep those alive.

  use NxShard.IR.OpDef

  @impl true
  def slots(%{name: :while, regions: [_test, body]} = op),
    do: Enum.zip_with([op.results, op.args, body.params, body.results], & &1)

  def slots(%{name: :if, regions: [yes, no]} = op),
    do: Enum.zip_with([op.results, yes.results, no.results], & &1)

  def slots(%{name: :add_dependency} = op), do: [op.results ++ [hd(op.args)]]
  def slots(_host), do: []

  @impl true
  def updates(%{name: :while} = op), do: Enum.map(op.args, &[&1])
  def updates(op), do: Enum.map(slots(op), &tl/1)

  @impl true
  def words(%{name: :call} = op, _graph), do: [:call, op.attrs.callee, length(op.results)]
  def words(%{name: :tap} = op, _graph), do: [:call, op.attrs.callee, 0]
end
