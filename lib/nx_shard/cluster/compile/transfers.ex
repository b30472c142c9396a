defmodule NxShard.Cluster.Compile.Transfers do
  @moduledoc false
  # Who sends what to whom for a `:fetch` or a `:combine`. Every partition works out the same answer.

  alias NxShard.Cluster.Compile.Distribution
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Op, Type}
  alias NxShard.Sharding.Region

  @typedoc "From a partition, to a partition. The two may be the same."
  @type transfer :: {Topology.partition(), Topology.partition(), Region.t()}

  @doc """
  One round in terms of the operand, or two in terms of a partition's part of it, flattened. In those, each
  partition of a group first sums one chunk for all, and then sends it to all.
  """
  @spec plan(Op.t(), Distribution.t()) ::
          {:direct, [transfer()]} | {:chunked, [transfer()], [transfer()]}
  def plan(%Op{name: :fetch, args: [value], results: [result]}, distribution) do
    held = Distribution.held(distribution, value)

    {:direct,
     for(
       {wanted, to} <- Enum.with_index(Distribution.held(distribution, result)),
       {from, part} <- Region.sources(wanted, held, &nearest(&1, to, distribution.topology)),
       do: {from, to, part}
     )}
  end

  def plan(%Op{name: :combine, args: [value], results: [result], attrs: attrs}, distribution) do
    [held, wanted] = Enum.map([value, result], &Distribution.held(distribution, &1))
    topology = distribution.topology
    groups = Enum.map(Topology.partitions(topology), &Topology.group(topology, &1, attrs.axes))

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

  defp nearest(holders, partition, topology) do
    if partition in holders,
      do: partition,
      else:
        Enum.find(holders, &Topology.same_node?(topology, &1, partition)) ||
          Enum.at(holders, rem(partition, length(holders)))
  end

  defp chunk(size, index, count),
    do: [Region.set([{div(size * index, count), div(size * (index + 1), count)}])]

  defp traffic(transfers),
    do: Enum.sum(for {from, to, part} <- transfers, from != to, do: Region.size(part))

  @doc "The bytes of each transfer between two partitions."
  @spec bytes(Op.t(), Distribution.t()) :: [
          {Topology.partition(), Topology.partition(), pos_integer()}
        ]
  def bytes(%Op{name: name, args: [value]} = op, distribution) when name in [:fetch, :combine] do
    {type, _shape} = distribution.graph.types[value]
    [_kind | rounds] = Tuple.to_list(plan(op, distribution))

    for {from, to, part} <- Enum.concat(rounds),
        from != to,
        do: {from, to, Region.size(part) * Type.width(type)}
  end

  def bytes(_op, _distribution), do: []
end
