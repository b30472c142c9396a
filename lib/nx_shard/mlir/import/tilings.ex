defmodule NxShard.MLIR.Import.Tilings do
  @moduledoc false
  # The older `mhlo.sharding` strings. They name no mesh, so this finds the coarsest that fits them.

  alias Nx.Defn.Mesh
  alias NxShard.MLIR.{Op, Source}
  alias NxShard.OpSharding
  alias NxShard.Sharding.Tiles

  @typedoc "A stride and a size in the order of the devices."
  @type run :: {pos_integer(), pos_integer()}

  @doc "A sharding for each of `count` results. One alone stands for all."
  @spec split(String.t(), non_neg_integer()) :: [String.t()]
  def split(text, count) do
    case Regex.run(~r/\A\s*\{\s*(\{.*\})\s*\}\s*\z/s, text) do
      [_text, tuple] -> String.split(tuple, ~r/(?<=\})\s*,\s*(?=\{)/)
      nil -> List.duplicate(text, count)
    end
  end

  @spec mesh([{Op.t(), String.t()}]) :: Mesh.t() | nil
  def mesh(written) do
    grids =
      for {op, text} <- Enum.uniq_by(written, &elem(&1, 1)),
          one <- split(text, 1),
          grid = grid(op, one),
          do: grid

    count = Enum.max([1 | for({sizes, _runs, _rank} <- grids, do: Enum.product(sizes))])
    runs = for {_sizes, runs, _rank} <- grids, run <- Enum.concat(runs || []), do: run

    cuts =
      for {stride, size} <- runs, cut <- [stride, stride * size], reduce: [1, count] do
        cuts ->
          if Enum.all?(cuts, &(rem(max(&1, cut), min(&1, cut)) == 0)) and cut < count,
            do: [cut | cuts],
            else: cuts
      end

    cuts = cuts |> Enum.uniq() |> Enum.sort(:desc)
    if count > 1, do: Mesh.new(List.to_tuple(Enum.zip_with(cuts, tl(cuts), &div/2)))
  end

  @doc "The runs that split each dimension, or nil if the sharding says nothing that a mesh can."
  @spec dimensions(Op.t(), String.t(), tuple()) :: [[run()]] | nil
  def dimensions(op, text, shape) do
    case grid(op, text) do
      {[], _runs, _rank} ->
        List.duplicate([], tuple_size(shape))

      {_sizes, runs, rank} ->
        Op.check!(
          op,
          rank == tuple_size(shape),
          "#{Source.excerpt(text)} does not have its tensor's rank"
        )

        runs && Enum.take(runs, rank)

      nil ->
        nil
    end
  end

  @doc "The dimensions that a `Sharding` custom call leaves open."
  @spec unspecified(Op.t()) :: [non_neg_integer()]
  def unspecified(%{attrs: %{"backend_config" => "unspecified_dims=" <> dims}}),
    do: for([digits] <- Regex.scan(~r/\d{1,2}/, dims), do: String.to_integer(digits))

  def unspecified(_op), do: []

  defp grid(op, text) do
    if not String.contains?(text, ["manual", "unknown"]) do
      case parse!(op, text) do
        %{type: :tiled, tile_assignment_dimensions: sizes} = view ->
          rank = length(sizes) - if(view.replicate_on_last_tile_dim, do: 1, else: 0)
          {sizes, runs(sizes, view.tile_assignment_devices), rank}

        _whole ->
          {[], [], nil}
      end
    end
  end

  defp parse!(op, text) do
    if byte_size(text) > 4096 or device_count(text) > 256 do
      Source.fail!(op, "#{Source.excerpt(text)} is too large: a mesh has at most 256 devices")
    end

    OpSharding.parse!(
      Regex.replace(~r/\s*(metadata\s*=\s*\{[^{}]*\}|shard_(as|like) \d+)/, text, "")
    )
  rescue
    error in ArgumentError -> Source.fail!(op, error.message)
  end

  # The iota form is written out, so its size is checked before that.
  defp device_count(text) do
    sizes = List.first(Regex.run(~r/\[[\d,\s]*/, text) || [""])
    Enum.product(for [digits] <- Regex.scan(~r/\d+/, sizes), do: String.to_integer(digits))
  end

  # Reads the holders as a nest of evenly spaced runs, or gives nil if they are not one.
  defp runs(sizes, ids) do
    {runs, _first} = sizes |> Enum.reverse() |> Enum.map_reduce(ids, &peel(&1, &2, []))
    runs = Enum.reverse(runs)
    {strides, counts} = Enum.unzip(Enum.concat(runs))

    spelled =
      for index <- Tiles.grid(counts), do: Enum.zip_reduce(index, strides, 0, &(&1 * &2 + &3))

    if spelled == ids, do: runs
  end

  defp peel(1, ids, runs), do: {runs, ids}

  defp peel(size, [_first, stride | _] = ids, runs) do
    even =
      ids |> Enum.with_index() |> Enum.take_while(fn {id, i} -> id == i * stride end) |> length()

    count = Enum.find(min(even, size)..2//-1, size, &(rem(size, &1) == 0))
    peel(div(size, count), Enum.take_every(ids, count), [{stride, count} | runs])
  end
end
