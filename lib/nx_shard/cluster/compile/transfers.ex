defmodule NxShard.Cluster.Compile.Transfers do
  @moduledoc false
  # Who sends what to whom for a `:fetch` or a `:combine`. Every site works out the same answer.

  alias NxShard.Cluster.Compile.Stage
  alias NxShard.Cluster.{Region, Topology}
  alias NxShard.IR.{Op, Type}

  @typedoc "From a site, to a site. The two may be the same."
  @type transfer :: {Topology.site(), Topology.site(), Region.t()}

  @doc """
  One round in terms of the operand, or two in terms of a site's part of it, flattened. In those, each
  site of a group first sums one chunk for all, and then sends it to all.
  """
  @spec plan(Op.t(), Stage.t()) ::
          {:direct, [transfer()]} | {:chunked, [transfer()], [transfer()]}
  def plan(%Op{name: :fetch, args: [value], results: [result]}, %{topology: topology} = stage) do
    held = Stage.held(stage, value)

    {:direct,
     for(
       {wanted, to} <- Enum.with_index(Stage.held(stage, result)),
       {from, part} <- Region.sources(wanted, held, &nearest(&1, to, topology)),
       do: {from, to, part}
     )}
  end

  def plan(%Op{name: :combine, args: [value], results: [result], attrs: attrs}, stage) do
    {held, wanted} = {Stage.held(stage, value), Stage.held(stage, result)}

    groups =
      Enum.map(Topology.sites(stage.topology), &Topology.group(stage.topology, &1, attrs.axes))

    direct =
      for {{group, part}, to} <- Enum.with_index(Enum.zip(groups, wanted)),
          Region.shape(part),
          from <- group,
          do: {from, to, part}

    sums =
      for {{group, region}, to} <- Enum.with_index(Enum.zip(groups, held)),
          part = chunk(Region.size(region), Enum.find_index(group, &(&1 == to)), length(group)),
          Region.shape(part),
          from <- group,
          do: {from, to, part}

    if 2 * traffic(sums) < traffic(direct),
      do: {:chunked, sums, for({from, to, part} <- sums, do: {to, from, part})},
      else: {:direct, direct}
  end

  defp nearest(holders, site, topology) do
    if site in holders,
      do: site,
      else:
        Enum.find(holders, &Topology.same_node?(topology, &1, site)) ||
          Enum.at(holders, rem(site, length(holders)))
  end

  defp chunk(size, index, count),
    do: [Region.set([{div(size * index, count), div(size * (index + 1), count)}])]

  defp traffic(transfers),
    do: Enum.sum(for {from, to, part} <- transfers, from != to, do: Region.size(part))

  @doc "The bytes of each transfer between two sites."
  @spec bytes(Op.t(), Stage.t()) :: [{Topology.site(), Topology.site(), pos_integer()}]
  def bytes(%Op{name: name, args: [value]} = op, stage) when name in [:fetch, :combine] do
    {type, _shape} = stage.graph.types[value]
    [_kind | rounds] = Tuple.to_list(plan(op, stage))

    for {from, to, part} <- Enum.concat(rounds),
        from != to,
        do: {from, to, Region.size(part) * Type.width(type)}
  end

  def bytes(_op, _stage), do: []
end
