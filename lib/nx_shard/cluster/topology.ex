defmodule NxShard.Cluster.Topology do
  @moduledoc false
  # How a mesh lies over its nodes. A node partition is a box of the mesh on one node, which runs a
  # program of its own. A node is one partition, unless its devices form no box; then it is several.

  alias Nx.Defn.Mesh
  alias NxShard.Sharding.{NodeBox, PartitionSpec, Region, Tiles}

  defstruct [:mesh, :blocks, :local, :places, :partitions_per_node]

  @typedoc "Partitions count from 0, in mesh order."
  @type partition :: non_neg_integer()

  @typedoc "`local` is the shape of a partition's mesh, and `places` has each one's place in their grid."
  @type t :: %__MODULE__{
          mesh: PartitionSpec.mesh_shape(),
          blocks: Mesh.blocks() | nil,
          local: PartitionSpec.mesh_shape(),
          places: tuple(),
          partitions_per_node: pos_integer()
        }

  @spec new(Mesh.t()) :: t()
  def new(%{shape: shape} = mesh) do
    local = Tuple.to_list(NodeBox.shape(mesh))
    places = shape |> Tuple.to_list() |> Enum.zip_with(local, &div/2) |> Tiles.grid()

    %__MODULE__{
      mesh: shape,
      blocks: mesh.blocks,
      local: List.to_tuple(local),
      places: List.to_tuple(places),
      partitions_per_node: div(NodeBox.devices_per_node(mesh), Enum.product(local))
    }
  end

  @spec partitions(t()) :: [partition()]
  def partitions(topology), do: Enum.to_list(0..(tuple_size(topology.places) - 1))

  @doc "Each partition's node and device ids."
  @spec hosts(t(), Mesh.t()) :: [{node(), [non_neg_integer()]}]
  def hosts(topology, mesh) do
    mesh.nodes
    |> Enum.flat_map(&List.duplicate(&1, topology.partitions_per_node))
    |> Enum.zip(Enum.chunk_every(mesh.device_ids, Tuple.product(topology.local)))
  end

  @doc "The mesh of each stage, where `mesh` has one stage's devices and nodes after another's."
  @spec stages(t(), Mesh.t()) :: [Mesh.t()]
  def stages(%{mesh: shape, blocks: blocks}, mesh) do
    devices = Enum.chunk_every(mesh.device_ids, Tuple.product(shape))
    nodes = Enum.chunk_every(mesh.nodes, div(length(mesh.nodes), length(devices)))
    Enum.zip_with(devices, nodes, &%Mesh{shape: shape, device_ids: &1, nodes: &2, blocks: blocks})
  end

  @spec same_node?(t(), partition(), partition()) :: boolean()
  def same_node?(%{partitions_per_node: count}, a, b), do: div(a, count) == div(b, count)

  @doc "The partitions that differ from `partition` only along `axes`, in order."
  @spec group(t(), partition(), PartitionSpec.axes()) :: [partition()]
  def group(topology, partition, axes) do
    key = fn partition ->
      Enum.reduce(axes, elem(topology.places, partition), &List.replace_at(&2, &1, 0))
    end

    Enum.filter(partitions(topology), &(key.(&1) == key.(partition)))
  end

  @doc "What each partition's devices hold of a tensor, together."
  @spec regions(t(), tuple(), PartitionSpec.t()) :: [Region.t()]
  def regions(topology, shape, pspec),
    do: Enum.map(partitions(topology), &region(topology, shape, pspec, &1))

  @spec region(t(), tuple(), PartitionSpec.t(), partition()) :: Region.t()
  def region(topology, shape, pspec, partition) do
    Enum.zip_with(Tuple.to_list(shape), pspec, fn size, axes ->
      Region.set(
        for number <- pieces(topology, axes, partition) do
          {start, length} =
            Tiles.span(size, axes, %{shape: topology.mesh, blocks: topology.blocks}, number)

          {start, start + length}
        end
      )
    end)
  end

  defp pieces(%{mesh: mesh, local: local} = topology, axes, partition) do
    Enum.reduce(axes, [0], fn axis, numbers ->
      first = Enum.at(elem(topology.places, partition), axis) * elem(local, axis)

      for number <- numbers,
          i <- 0..(elem(local, axis) - 1),
          do: number * elem(mesh, axis) + first + i
    end)
  end
end
