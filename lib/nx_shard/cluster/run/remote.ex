defmodule NxShard.Cluster.Run.Remote do
  @moduledoc false
  # A tensor whose shards are in the stores of a mesh's nodes. It stands where a buffer would.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Run.{Coordinator, Leases, Store, Wire, Worker}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Buffer, NIF}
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

  @doc "Brings a region, which is not empty, to this node. `opts` may have a `:timeout`."
  @spec read(t(), Region.t(), keyword()) :: NIF.buffer()
  def read(remote, region, opts) do
    check!(remote)
    # Using the lease afterwards keeps it from being collected meanwhile.
    tap(pull(remote, region, opts), fn _buffer -> NIF.lease_held?(remote.lease) end)
  end

  @doc "Like `read/3`, on any node, while some process keeps the lease."
  @spec pull(t(), Region.t(), keyword()) :: NIF.buffer()
  def pull(%{holders: holders} = remote, region, opts) do
    case Enum.find_index(holders, &(&1 == {node(), region})) do
      nil -> fetch(remote, region, opts)
      partition -> Buffer.share(Store.fetch!(remote.id, partition))
    end
  end

  defp fetch(%{holders: holders, type: type} = remote, region, opts) do
    nearest =
      &Enum.find(&1, hd(&1), fn partition -> elem(Enum.at(holders, partition), 0) == node() end)

    {tasks, parts} =
      region
      |> Region.sources(Enum.map(holders, &elem(&1, 1)), nearest)
      |> Enum.with_index(fn {partition, part}, number ->
        {node, held} = Enum.at(holders, partition)

        {{node, {__MODULE__, :give_part, [remote.id, partition, type, held, part]}},
         {number, part}}
      end)
      |> Enum.unzip()

    hd(Coordinator.run(tasks, [eager: true] ++ opts, &take_parts(&1, {type, region, parts})))
  end

  defp take_parts(coordinator, {_type, _region, parts} = whole) do
    buffers = Coordinator.take(coordinator, [whole])
    for {number, _part} <- parts, do: {:done, :ok} = Coordinator.await(coordinator, number)
    buffers
  end

  @spec give_part(Worker.t(), Store.id(), non_neg_integer(), Type.t(), Region.t(), Region.t()) ::
          :ok
  def give_part(worker, id, partition, type, held, part),
    do: Worker.give(worker, :caller, [Wire.part(Store.fetch!(id, partition), type, held, part)])
end
