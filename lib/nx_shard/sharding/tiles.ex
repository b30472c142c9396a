defmodule NxShard.Sharding.Tiles do
  @moduledoc false
  # Which piece of a tensor each position of a mesh holds. It mirrors `c_src/base/mesh.c`.

  alias NxShard.Sharding.PartitionSpec

  @typedoc "A place in a grid, counting from 0 along each axis."
  @type index :: [non_neg_integer()]

  @typedoc "The start and the length of a piece of a dimension. The length may be 0."
  @type span :: {non_neg_integer(), non_neg_integer()}

  @typedoc "A mesh's shape, alone or with its blocks."
  @type mesh ::
          PartitionSpec.mesh_shape()
          | %{
              :shape => PartitionSpec.mesh_shape(),
              :blocks => map() | nil,
              optional(atom()) => term()
            }

  @doc "Every index of a grid with these sizes, in row-major order."
  @spec grid([non_neg_integer()]) :: [index()]
  def grid([]), do: [[]]

  def grid([size | sizes]) do
    rests = grid(sizes)
    for first <- 0..(size - 1)//1, rest <- rests, do: [first | rest]
  end

  @doc "The tile of each position, in mesh order."
  @spec held(PartitionSpec.t(), PartitionSpec.mesh_shape()) :: [index()]
  def held(pspec, mesh) do
    for coordinates <- grid(Tuple.to_list(mesh)) do
      for axes <- pspec,
          do: Enum.reduce(axes, 0, &(&2 * elem(mesh, &1) + Enum.at(coordinates, &1)))
    end
  end

  @doc "Groups `entries`, one for each position, by their tile."
  @spec group([entry], PartitionSpec.t(), PartitionSpec.mesh_shape()) :: %{index() => [entry]}
        when entry: term()
  def group(entries, pspec, mesh) do
    pspec |> held(mesh) |> Enum.zip(entries) |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
  end

  @doc "The number of pieces of each dimension."
  @spec counts(PartitionSpec.t(), PartitionSpec.mesh_shape()) :: [pos_integer()]
  def counts(pspec, mesh), do: Enum.map(pspec, &PartitionSpec.parts(&1, mesh))

  @spec span(pos_integer(), PartitionSpec.axes(), mesh(), non_neg_integer()) :: span()
  def span(size, axes, %{shape: mesh, blocks: blocks}, number) do
    block = Map.get(blocks || %{}, {size, PartitionSpec.parts(axes, mesh)}, 1)
    {start, length} = span(div(size, block), axes, mesh, number)
    {start * block, length * block}
  end

  def span(size, axes, mesh, number) do
    piece = PartitionSpec.piece(size, axes, mesh)
    start = min(size, piece * number)
    {start, min(piece, size - start)}
  end

  @doc "A tile's span in each dimension."
  @spec box(tuple(), PartitionSpec.t(), mesh(), index()) :: [span()]
  def box(shape, pspec, mesh, tile) do
    Enum.zip_with([Tuple.to_list(shape), pspec, tile], fn [size, axes, number] ->
      span(size, axes, mesh, number)
    end)
  end

  @doc "The shape of a box, or nil if it is empty."
  @spec shape([span()]) :: tuple() | nil
  def shape(box) do
    lengths = Enum.map(box, &elem(&1, 1))
    if 0 not in lengths, do: List.to_tuple(lengths)
  end

  @spec offsets([span()]) :: [non_neg_integer()]
  def offsets(box), do: Enum.map(box, &elem(&1, 0))
end
