defmodule NxShard.Cluster.Run.Remote do
  @moduledoc false
  # A tensor whose shards are in the stores of a mesh's nodes. It stands where a buffer would.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Run.{Coordinator, Leases, Store, Wire}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.Type
  alias NxShard.Runtime.NIF
  alias NxShard.Sharding.{PartitionSpec, Region}

  defstruct [:id, :lease, :type, :shape, :holders]

  @typedoc "`holders` has each partition's node and region."
  @type t :: %__MODULE__{
          id: Store.id(),
          lease: reference() | nil,
          type: Type.t(),
          shape: tuple(),
          holders: [{node(), Region.t()}]
        }

  @doc "A tensor that has no data yet."
  @spec new(Type.t(), tuple(), PartitionSpec.t(), Mesh.t()) :: t()
  def new(type, shape, pspec, mesh) do
    {id, lease} = Leases.open(mesh.nodes, Type.bytes(type, shape))

    %__MODULE__{
      id: id,
      lease: lease,
      type: type,
      shape: shape,
      holders: holders(shape, pspec, mesh)
    }
  end

  @spec holders(tuple(), PartitionSpec.t(), Mesh.t()) :: [{node(), Region.t()}]
  def holders(shape, pspec, mesh) do
    topology = Topology.new(mesh)

    Enum.zip_with(
      Topology.hosts(topology, mesh),
      Topology.regions(topology, shape, pspec),
      &{elem(&1, 0), &2}
    )
  end

  @spec check!(t()) :: t()
  def check!(remote), do: tap(remote, &Leases.check!(&1.id, &1.lease))

  @spec share(t()) :: t()
  def share(remote), do: %{remote | lease: Leases.share(remote.id, remote.lease)}

  @spec deallocate(t()) :: :ok | :already_deallocated
  def deallocate(remote), do: NIF.end_lease(remote.lease)

  @doc "Brings the whole tensor to this node."
  @spec gather(t()) :: NIF.buffer()
  def gather(remote), do: Wire.buffer(read(remote, Region.whole(remote.shape)), remote.type)

  @doc "The runtime's bytes for a region, which is not empty."
  @spec read(t(), Region.t()) :: binary()
  def read(remote, region) do
    check!(remote)
    # Using the lease afterwards keeps it from being collected meanwhile.
    tap(pull(remote, region), fn _bytes -> NIF.lease_held?(remote.lease) end)
  end

  @doc "Like `read/2`, on any node, while some process keeps the lease."
  @spec pull(t(), Region.t()) :: binary()
  def pull(%{holders: holders} = remote, region) do
    nearest =
      &Enum.find(&1, hd(&1), fn partition -> elem(Enum.at(holders, partition), 0) == node() end)

    for {partition, part} <- Region.sources(region, Enum.map(holders, &elem(&1, 1)), nearest) do
      {part, pull_part(remote, partition, part)}
    end
    |> Wire.join()
  end

  defp pull_part(remote, partition, part) do
    {node, held} = Enum.at(remote.holders, partition)
    tag = :erlang.alias()

    {_pid, monitor} =
      Node.spawn_monitor(node, Store, :send_part, [remote.id, partition, held, part, tag])

    next = fn ->
      receive do
        {^tag, ^partition, pieces} -> pieces
        {:DOWN, ^monitor, :process, _pid, reason} -> Coordinator.fail!(node, reason)
      end
    end

    try do
      hd(Wire.read([Type.bytes(remote.type, Region.shape(part))], next))
    after
      :erlang.unalias(tag)
      Process.demonitor(monitor, [:flush])
    end
  end
end
