defmodule NxShard.IR.OpTable do
  @moduledoc false
  # Every op of the graph: the `NxShard.IR.OpDef` that defines it, and its traits.
  #
  #   :opaque        has no loops and so no sharding rule, and takes values in any partition spec
  #   :free          computes nothing, so the automatic mode lets it follow its neighbours
  #   :pass_through  spreads shardings before other ops do
  #   :annotation    is its first operand, and is gone once the graph is partitioned
  #   :host          calls the host
  #   :communicates  takes all devices
  #   :observable    could show if it ran needlessly: it calls the host, or may never end
  #   :statement     writes its results to variables, in the runtime's format
  #   :moves         is a collective that only moves data
  #   :combines      is a collective that combines a partial value

  alias NxShard.IR.{Op, Ops}

  @table %{
    constant: {Ops.Source, [:free]},
    iota: {Ops.Source, [:free]},
    map: {Ops.Map, [:pass_through]},
    view: {Ops.View, [:free, :pass_through]},
    reshape: {Ops.Reshape, [:free, :pass_through]},
    pad: {Ops.Pad, []},
    concatenate: {Ops.Concatenate, []},
    reduce: {Ops.Reduce, []},
    dot: {Ops.Dot, []},
    attention: {Ops.Attention, []},
    gather: {Ops.Indexed, []},
    scatter: {Ops.Indexed, []},
    routine: {Ops.Routine, [:statement]},
    while: {Ops.Control, [:opaque, :free, :pass_through, :observable]},
    if: {Ops.Control, [:opaque, :free, :pass_through]},
    add_dependency: {Ops.Control, [:opaque, :free, :pass_through]},
    call: {Ops.Control, [:opaque, :host, :communicates, :observable, :statement]},
    tap: {Ops.Control, [:opaque, :host, :communicates, :observable]},
    # Until the graph is partitioned.
    constrain: {Ops.Sharding, [:annotation, :free, :pass_through]},
    permute: {Ops.Sharding, [:annotation, :free]},
    block: {Ops.Sharding, []},
    enter: {Ops.Sharding, []},
    leave: {Ops.Sharding, []},
    collective: {Ops.Sharding, []},
    # From then on.
    thunk: {Ops.Control, [:opaque]},
    force: {Ops.Control, [:opaque]},
    local_slice: {Ops.Sharding, [:moves]},
    all_gather: {Ops.Sharding, [:moves, :communicates]},
    all_to_all: {Ops.Sharding, [:moves, :communicates]},
    collective_permute: {Ops.Sharding, [:moves, :communicates]},
    halo: {Ops.Sharding, [:moves, :communicates]},
    all_reduce: {Ops.Sharding, [:combines, :communicates]},
    reduce_scatter: {Ops.Sharding, [:combines, :communicates]}
  }

  @traits for {name, {_module, traits}} <- @table,
              trait <- traits,
              into: %{},
              do: {{name, trait}, true}

  @doc "Whether the op has the trait."
  defguard is(op, trait) when is_map_key(@traits, {op.name, trait})

  @spec names() :: [atom()]
  def names, do: Map.keys(@table)

  @spec definition(Op.t()) :: module()
  def definition(op), do: elem(Map.fetch!(@table, op.name), 0)
end
