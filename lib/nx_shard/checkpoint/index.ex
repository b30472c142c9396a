defmodule NxShard.Checkpoint.Index do
  @moduledoc false
  # The file that says which pieces of which files make up each tensor of a checkpoint.
  # docs/checkpoints.md describes it. Every later version must still read this one.

  import NxShard.Checkpoint.Files, only: [fail!: 2, show: 1]

  alias NxShard.Checkpoint.{Files, Safetensors, Stored}
  alias NxShard.IR.Type
  alias NxShard.Sharding.Region

  @version 1
  # A mesh has no more devices. An index with more boxes could make the list of reads outgrow the data.
  @most_boxes 256
  @types Map.new(Type.table(), fn {type, _facts} -> {Type.name(type), type} end)

  @spec path(Path.t()) :: Path.t()
  def path(folder), do: Path.join(folder, "nx_shard.index.json")

  @doc "A tensor under a name that is not its own is tied to the one of that name."
  @spec encode(%{String.t() => Stored.t()}, Path.t()) :: binary()
  def encode(tensors, path) do
    tensors = Map.new(tensors, fn {name, stored} -> {name, describe(name, stored)} end)
    Files.json!(%{version: @version, checksum: checksum(tensors), tensors: tensors}, path)
  end

  defp describe(name, %{name: name} = stored) do
    pieces =
      for piece <- stored.pieces do
        %{
          "file" => Path.basename(piece.path),
          "ranges" => for(set <- piece.region, do: Enum.map(set, &Tuple.to_list/1)),
          "checksum" => Integer.to_string(piece.checksum, 16)
        }
      end

    %{
      "type" => Type.name(stored.type),
      "shape" => Tuple.to_list(stored.shape),
      "axes" => stored.axes,
      "quantized" =>
        with({bits, dimension} <- stored.quantized, do: %{"bits" => bits, "along" => dimension}),
      "pieces" => pieces
    }
    |> Map.reject(&match?({_key, nil}, &1))
  end

  defp describe(_name, stored), do: %{"same_as" => stored.name}

  # This hash is the same on every machine and version of OTP, and ignores how the JSON is spelled.
  defp checksum(tensors), do: :erlang.phash2(tensors, 2 ** 32)

  @doc "Also checks the tensors against the headers of their files."
  @spec read!(Path.t()) :: %{String.t() => Stored.t()}
  def read!(path) do
    tensors = tensors!(path)
    headers = Map.new(files(tensors), &{&1, Safetensors.entries!(&1)})
    Map.new(tensors, fn {name, stored} -> {name, locate!(stored, headers)} end)
  end

  @spec files!(Path.t()) :: [Path.t()]
  def files!(path), do: files(tensors!(path))

  defp files(tensors),
    do: for({_name, stored} <- tensors, piece <- stored.pieces, uniq: true, do: piece.path)

  defp tensors!(path) do
    case Files.object!(path, 0, Files.size!(path)) do
      %{"version" => @version, "checksum" => checksum, "tensors" => %{} = tensors} ->
        if checksum != checksum(tensors),
          do: fail!(path, "has been altered: its checksum is wrong")

        {tied, own} = Enum.split_with(tensors, &match?({_name, %{"same_as" => _}}, &1))
        own = Map.new(own, fn {name, entry} -> {name, stored!(entry, name, path)} end)

        Enum.into(tied, own, fn {name, entry} ->
          {name, own[entry["same_as"]] || invalid!(path, name)}
        end)

      %{"version" => version} when is_integer(version) and version > @version ->
        fail!(path, "has format version #{version}, but this NxShard reads up to #{@version}")

      _other ->
        fail!(path, "is not the index of a checkpoint")
    end
  end

  defp stored!(entry, name, path) do
    with %{"type" => type, "shape" => dims, "pieces" => [_ | _] = pieces} <- entry,
         %{^type => type} <- @types,
         true <- Safetensors.dims?(dims) and axes?(entry["axes"], dims),
         pieces = Enum.map(pieces, &(piece(&1, dims, path) || invalid!(path, name))),
         true <- tile?(Enum.map(pieces, & &1.region), dims),
         # Otherwise a small file could stand for a large tensor.
         true <- pieces == Enum.uniq_by(pieces, & &1.path),
         {:ok, quantized} <- quantized(entry["quantized"], type, dims, pieces) do
      %Stored{
        name: name,
        type: type,
        shape: List.to_tuple(dims),
        axes: entry["axes"],
        quantized: quantized,
        pieces: pieces
      }
    else
      _other -> invalid!(path, name)
    end
  end

  @spec invalid!(Path.t(), String.t()) :: no_return()
  defp invalid!(path, name), do: fail!(path, "has an invalid entry for #{show(name)}")

  defp axes?(nil, _dims), do: true

  defp axes?(axes, dims) do
    each_dimension?(axes, dims, &is_binary/1) and
      Enum.concat(axes) == Enum.uniq(Enum.concat(axes))
  end

  defp each_dimension?(lists, dims, valid?) do
    is_list(lists) and length(lists) == length(dims) and
      Enum.all?(lists, &(is_list(&1) and Enum.all?(&1, valid?)))
  end

  defp piece(%{"file" => file, "ranges" => ranges, "checksum" => <<sum::binary>>}, dims, path)
       when byte_size(sum) <= 16 do
    with true <- each_dimension?(ranges, dims, &(match?([_, _], &1) and Safetensors.dims?(&1))),
         region = for(set <- ranges, do: Enum.map(set, &List.to_tuple/1)),
         true <- Enum.all?(region, &(&1 != [] and &1 == Region.set(&1))),
         {sum, ""} <- Integer.parse(sum, 16) do
      %{path: Files.beside!(path, file), start: 0, region: region, checksum: sum}
    else
      _other -> nil
    end
  end

  defp piece(_other, _dims, _path), do: nil

  # The regions are the cells of a grid, whose sets in each dimension cover that once.
  defp tile?(regions, dims) do
    sets = Enum.zip_with(regions, &Enum.uniq/1)

    Enum.product(Enum.map(sets, &length(Enum.concat(&1)))) <= @most_boxes and
      regions == Enum.uniq(regions) and
      length(regions) == Enum.product(Enum.map(sets, &length/1)) and
      Enum.all?(Enum.zip(sets, dims), fn {sets, size} ->
        ranges = Enum.concat(sets)
        Region.set(ranges) == [{0, size}] and Region.count(ranges) == size
      end)
  end

  defp quantized(nil, _type, _dims, _pieces), do: {:ok, nil}

  defp quantized(%{"bits" => bits, "along" => dimension}, type, [rows, columns], [_whole])
       when bits in [4, 8] and dimension in [0, 1] and type in [f: 32, f: 16, bf: 16] and
              rows <= 0xFFFFFFFF and columns <= 0xFFFFFFFF,
       do: {:ok, {bits, dimension}}

  defp quantized(_other, _type, _dims, _pieces), do: :error

  defp locate!(%{name: name} = stored, headers) do
    pieces =
      for piece <- stored.pieces do
        layout = Stored.layout(stored, piece.region)

        case headers[piece.path] do
          %{^name => %{layout: ^layout, start: start}} ->
            %{piece | start: start}

          _other ->
            fail!(piece.path, "lacks #{show(name)} as #{show(layout)}, which its index lists")
        end
      end

    %{stored | pieces: pieces}
  end
end
