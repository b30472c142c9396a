defmodule NxShard.Sharding.NodeBox do
  @moduledoc false
  # The largest box of a mesh that lies on one node. Such boxes tile the mesh.

  alias Nx.Defn.Mesh
  alias NxShard.Sharding.PartitionSpec

  @spec devices_per_node(Mesh.t()) :: pos_integer()
  def devices_per_node(mesh), do: div(Mesh.size(mesh), length(mesh.nodes || [node()]))

  @spec shape(Mesh.t()) :: PartitionSpec.mesh_shape()
  def shape(mesh) do
    inner_first = mesh.shape |> Tuple.to_list() |> Enum.reverse()
    inner_first |> box(devices_per_node(mesh)) |> Enum.reverse() |> List.to_tuple()
  end

  # Once an axis is cut, the box takes no more of those before it.
  defp box([], _devices), do: []

  defp box([size | outer], devices) do
    taken = Integer.gcd(size, devices)
    [taken | box(outer, if(taken == size, do: div(devices, size), else: 1))]
  end

  @doc "The mesh axes that lead from one box to another."
  @spec crossing_axes(Mesh.t()) :: PartitionSpec.axes()
  def crossing_axes(mesh) do
    box = shape(mesh)
    for axis <- 0..(tuple_size(box) - 1)//1, elem(box, axis) < elem(mesh.shape, axis), do: axis
  end
end
