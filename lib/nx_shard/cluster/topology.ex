defmodule NxShard.Cluster.Topology do
  @moduledoc false
  # How a mesh lies over its nodes. A site is a box of the mesh on one node, which runs a program of
  # its own. A node is one site, unless its devices form no box; then it is several.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Region
  alias NxShard.Sharding.{Layout, NodeBox, Tiles}

  defstruct [:mesh, :local, :places, :sites_per_node]

  @typedoc "Sites count from 0, in mesh order."
  @type site :: non_neg_integer()

  @typedoc "`local` is the shape of a site's mesh, and `places` has each site's place among the sites."
  @type t :: %__MODULE__{
          mesh: Layout.mesh_shape(),
          local: Layout.mesh_shape(),
          places: tuple(),
          sites_per_node: pos_integer()
        }

  @spec new(Mesh.t()) :: t()
  def new(%{shape: shape} = mesh) do
    local = Tuple.to_list(NodeBox.shape(mesh))
    places = shape |> Tuple.to_list() |> Enum.zip_with(local, &div/2) |> Tiles.grid()

    %__MODULE__{
      mesh: shape,
      local: List.to_tuple(local),
      places: List.to_tuple(places),
      sites_per_node: div(NodeBox.devices_per_node(mesh), Enum.product(local))
    }
  end

  @spec sites(t()) :: [site()]
  def sites(topology), do: Enum.to_list(0..(tuple_size(topology.places) - 1))

  @doc "Each site's node and device ids."
  @spec hosts(t(), Mesh.t()) :: [{node(), [non_neg_integer()]}]
  def hosts(topology, mesh) do
    mesh.nodes
    |> Enum.flat_map(&List.duplicate(&1, topology.sites_per_node))
    |> Enum.zip(Enum.chunk_every(mesh.device_ids, Tuple.product(topology.local)))
  end

  @spec same_node?(t(), site(), site()) :: boolean()
  def same_node?(%{sites_per_node: count}, a, b), do: div(a, count) == div(b, count)

  @doc "The sites that differ from `site` only along `axes`, in order."
  @spec group(t(), site(), Layout.axes()) :: [site()]
  def group(topology, site, axes) do
    key = fn site ->
      Enum.reduce(axes, elem(topology.places, site), &List.replace_at(&2, &1, 0))
    end

    Enum.filter(sites(topology), &(key.(&1) == key.(site)))
  end

  @doc "What each site's devices hold of a tensor, together."
  @spec regions(t(), tuple(), Layout.t()) :: [Region.t()]
  def regions(topology, shape, layout),
    do: Enum.map(sites(topology), &region(topology, shape, layout, &1))

  @spec region(t(), tuple(), Layout.t(), site()) :: Region.t()
  def region(topology, shape, layout, site) do
    Enum.zip_with(Tuple.to_list(shape), layout, fn size, axes ->
      Region.set(
        for number <- pieces(topology, axes, site) do
          {start, length} = Tiles.span(size, axes, topology.mesh, number)
          {start, start + length}
        end
      )
    end)
  end

  defp pieces(%{mesh: mesh, local: local} = topology, axes, site) do
    Enum.reduce(axes, [0], fn axis, numbers ->
      first = Enum.at(elem(topology.places, site), axis) * elem(local, axis)

      for number <- numbers,
          i <- 0..(elem(local, axis) - 1),
          do: number * elem(mesh, axis) + first + i
    end)
  end
end
