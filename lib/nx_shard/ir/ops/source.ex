defmodule NxShard.IR.Ops.Source do
  @moduledoc false
  # Constants and iotas. Every device can have all of one for nothing, so it never ties its users
  # together.

  use NxShard.IR.OpDef

  alias NxShard.IR.Rule

  @impl true
  def rule(_op, [], [shape]), do: %Rule{results: [List.duplicate([], tuple_size(shape))]}

  @impl true
  def words(%{name: :iota, attrs: attrs}, _graph), do: [:iota | attrs.axes]
end
