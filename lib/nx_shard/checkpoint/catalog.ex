defmodule NxShard.Checkpoint.Catalog do
  @moduledoc false
  # Finds the tensors at a path: in a checkpoint, a safetensors file or a Hugging Face folder.

  import NxShard.Checkpoint.Files, only: [fail!: 2, show: 1]

  alias NxShard.Checkpoint.{Files, Index, Safetensors, Stored}
  alias NxShard.Sharding.Region

  @typedoc "A tensor that Nx cannot hold is only an error for a caller who wants it."
  @type t :: %{String.t() => Stored.t() | {:unfit, Path.t(), String.t()}}

  @spec read!(Path.t()) :: t()
  def read!(path) do
    cond do
      File.dir?(path) -> read!(main_file!(path))
      path == Index.path(Path.dirname(path)) -> Index.read!(path)
      Path.extname(path) == ".json" -> weight_map!(path)
      true -> Map.new(Safetensors.entries!(path), &{elem(&1, 0), whole(&1, path)})
    end
  end

  @spec fetch!(t(), String.t(), Path.t()) :: Stored.t()
  def fetch!(catalog, name, path) do
    case catalog[name] do
      %Stored{} = stored ->
        stored

      {:unfit, file, problem} ->
        fail!(file, "has #{show(name)} #{problem}. Leave it out with the :like option")

      nil ->
        nearest = Enum.max_by(Map.keys(catalog), &String.bag_distance(&1, name), fn -> nil end)
        hint = if nearest, do: ". The nearest name is #{show(nearest)}"
        fail!(path, "has no tensor #{show(name)}#{hint}")
    end
  end

  defp main_file!(folder) do
    names = [
      Path.basename(Index.path(folder)),
      "model.safetensors",
      "model.safetensors.index.json"
    ]

    present = Files.ok!(File.ls(folder), folder, :read)

    case Enum.find(names, &(&1 in present)) do
      nil ->
        fail!(folder, "has none of #{Enum.join(names, ", ")}. For another, give its own path")

      name ->
        Path.join(folder, name)
    end
  end

  defp weight_map!(index) do
    case Files.object!(index, 0, Files.size!(index)) do
      %{"weight_map" => %{} = files} ->
        for {file, names} <- Enum.group_by(files, &elem(&1, 1), &elem(&1, 0)),
            path = Files.beside!(index, file),
            entries = Safetensors.entries!(path),
            name <- names,
            into: %{} do
          entry = entries[name] || fail!(path, "lacks #{show(name)}, which #{index} lists")
          {name, whole({name, entry}, path)}
        end

      _other ->
        fail!(index, "is not an index of safetensors files: it has no \"weight_map\" object")
    end
  end

  defp whole({name, %{layout: {dtype, dims}, start: start}}, path) do
    {type, shape} = {Safetensors.type(dtype), List.to_tuple(dims)}
    piece = %{path: path, start: start, region: Region.whole(shape), checksum: nil}

    cond do
      type == nil -> {:unfit, path, "of the type #{show(dtype)}, which Nx lacks"}
      0 in dims -> {:unfit, path, "of the shape #{show(shape)}, but Nx has no empty tensors"}
      true -> %Stored{name: name, type: type, shape: shape, pieces: [piece]}
    end
  end
end
