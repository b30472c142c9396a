defmodule NxShard.OpSharding do
  @moduledoc """
  A sharding as XLA sees it: a grid of tiles, and the device that holds each.

      iex> mesh = Nx.Defn.Mesh.new([x: 2, y: 2], device_ids: [4, 5, 6, 7])
      iex> view = NxShard.OpSharding.new(%NxShard.Sharding{mesh: mesh, dims: [[:y], [:x]]})
      iex> to_string(view)
      "{devices=[2,2]0,2,1,3}"
      iex> view.device_ids
      [4, 6, 5, 7]

  The fields are named as in XLA's `OpSharding`, which lacks only the last.

    * `type` is `:replicated`, `:maximal` (whole, on one device) or `:tiled`.
    * `tile_assignment_dimensions` is the number of tiles along each dimension, or `[]` unless
      the type is `:tiled`.
    * `replicate_on_last_tile_dim` says that the grid has one more dimension, for the replicas.
    * `tile_assignment_devices` lists the holders in the grid's row-major order. These ids are
      normalised: they are positions in the mesh, from 0. The text shows them.
    * `device_ids` lists the same devices by their global ids.
  """

  import Kernel, except: [to_string: 1]

  alias Nx.Defn.Mesh
  alias NxShard.OpSharding.Parser
  alias NxShard.Sharding
  alias NxShard.Sharding.Tiles

  @enforce_keys [:type]
  defstruct type: nil,
            tile_assignment_dimensions: [],
            replicate_on_last_tile_dim: false,
            tile_assignment_devices: [],
            device_ids: []

  @type t :: %__MODULE__{
          type: :replicated | :maximal | :tiled,
          tile_assignment_dimensions: [pos_integer()],
          replicate_on_last_tile_dim: boolean(),
          tile_assignment_devices: [non_neg_integer()],
          device_ids: [non_neg_integer()]
        }

  @doc "Returns the view of a sharding. One that splits nothing is `:replicated`, on any mesh."
  @spec new(Sharding.t()) :: t()
  def new(%Sharding{partial: nil} = sharding) do
    {pspec, mesh} = Sharding.to_pspec(sharding)
    counts = Tiles.counts(pspec, mesh.shape)
    holders = mesh.device_ids |> Enum.with_index() |> Tiles.group(pspec, mesh.shape)
    {ids, positions} = counts |> Tiles.grid() |> Enum.flat_map(&holders[&1]) |> Enum.unzip()
    view(counts, div(Mesh.size(mesh), Enum.product(counts)), positions, ids)
  end

  def new(%Sharding{partial: partial}) do
    raise ArgumentError,
          "a tile assignment cannot describe a pending reduction, so expected a sharding whose " <>
            ":partial is nil, got: #{inspect(partial)}. NxShard.Sharding.placements/1 can"
  end

  def new(other), do: Sharding.refuse!(other)

  @doc """
  Reads XLA's text: the replicated, maximal, tiled, iota and `last_tile_dim_replicate` forms.

  Text has no mesh, so both lists of ids are as written, and empty for `{replicated}`. As in XLA,
  each tile's replicas are sorted, and a grid of one tile is `:replicated`.

      iex> view = NxShard.OpSharding.parse!("{devices=[2,2]<=[2,2]T(1,0)}")
      iex> {view.tile_assignment_dimensions, view.tile_assignment_devices}
      {[2, 2], [0, 2, 1, 3]}
  """
  @spec parse!(String.t()) :: t()
  def parse!(text) do
    case Parser.parse!(text) do
      :replicated ->
        %__MODULE__{type: :replicated}

      {:maximal, id} ->
        %__MODULE__{type: :maximal, tile_assignment_devices: [id], device_ids: [id]}

      {:tiled, counts, replicas, ids} ->
        view(counts, replicas, ids, ids)
    end
  end

  defp view(counts, replicas, positions, ids) do
    view = %__MODULE__{type: :tiled, tile_assignment_devices: positions, device_ids: ids}

    cond do
      Enum.product(counts) == 1 ->
        %{view | type: :replicated}

      replicas == 1 ->
        %{view | tile_assignment_dimensions: counts}

      true ->
        %{
          view
          | tile_assignment_dimensions: counts ++ [replicas],
            replicate_on_last_tile_dim: true
        }
    end
  end

  @doc "Returns XLA's text, with the normalised ids written out. `Kernel.to_string/1` does too."
  @spec to_string(t()) :: String.t()
  def to_string(%__MODULE__{type: :replicated}), do: "{replicated}"

  def to_string(%__MODULE__{type: :maximal, tile_assignment_devices: [id]}),
    do: "{maximal device=#{id}}"

  def to_string(%__MODULE__{type: :tiled} = view) do
    grid = Enum.join(view.tile_assignment_dimensions, ",")
    suffix = if view.replicate_on_last_tile_dim, do: " last_tile_dim_replicate"
    "{devices=[#{grid}]#{Enum.join(view.tile_assignment_devices, ",")}#{suffix}}"
  end

  defimpl String.Chars do
    def to_string(view), do: NxShard.OpSharding.to_string(view)
  end
end
