defmodule NxShard.Sharding.PartitionSpec do
  @moduledoc false
  # A sharding as the passes see it: for each dimension, the indices of the mesh axes that split it.
  # Only the mesh's shape matters here, so one compilation serves any names and device ids.

  @type axes :: [non_neg_integer()]
  @type t :: [axes()]
  @type mesh_shape :: tuple()

  @spec replicated(tuple()) :: t()
  def replicated(shape), do: List.duplicate([], tuple_size(shape))

  @spec all_axes(mesh_shape()) :: axes()
  def all_axes(mesh), do: Enum.to_list(0..(tuple_size(mesh) - 1)//1)

  @spec parts(axes(), mesh_shape()) :: pos_integer()
  def parts(axes, mesh), do: Enum.reduce(axes, 1, &(elem(mesh, &1) * &2))

  @doc "The first dimension that is split, or nil."
  @spec dimension(t()) :: non_neg_integer() | nil
  def dimension(pspec), do: Enum.find_index(pspec, &(&1 != []))

  @doc "How far apart, in mesh order, the neighbours along each axis are."
  @spec strides(mesh_shape()) :: [pos_integer()]
  def strides(mesh), do: tl(List.foldr(Tuple.to_list(mesh), [1], &[&1 * hd(&2) | &2]))

  @doc "The length of the longest piece of a dimension."
  @spec piece(pos_integer(), axes(), mesh_shape()) :: pos_integer()
  def piece(size, axes, mesh), do: div(size - 1, parts(axes, mesh)) + 1

  @doc "The shape of the largest shard."
  @spec local_shape(tuple(), t(), mesh_shape()) :: tuple()
  def local_shape(shape, pspec, mesh) do
    shape |> Tuple.to_list() |> Enum.zip_with(pspec, &piece(&1, &2, mesh)) |> List.to_tuple()
  end

  @doc "The shape that equal shards make up."
  @spec global_shape(tuple(), t(), mesh_shape()) :: tuple()
  def global_shape(local, pspec, mesh) do
    local |> Tuple.to_list() |> Enum.zip_with(pspec, &(&1 * parts(&2, mesh))) |> List.to_tuple()
  end

  @doc "Drops the axes of size 1, which split nothing."
  @spec effective(axes(), mesh_shape()) :: axes()
  def effective(axes, mesh), do: Enum.filter(axes, &(elem(mesh, &1) > 1))

  @doc """
  Whether each device's piece under `fine` lies within its piece under `coarse`, a prefix of `fine`.

  Uneven pieces may not: 10 over 2 is 5 and 5, but over 4 it is 3, 3, 3 and 1.
  """
  @spec nested?(pos_integer(), axes(), axes(), mesh_shape()) :: boolean()
  def nested?(size, coarse, fine, mesh) do
    span = piece(size, fine, mesh) * div(parts(fine, mesh), parts(coarse, mesh))
    parts(coarse, mesh) == 1 or span == piece(size, coarse, mesh)
  end
end
