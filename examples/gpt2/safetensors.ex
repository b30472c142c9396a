defmodule GPT2.Safetensors do
  @moduledoc """
  Reads f32 tensors from a safetensors file: the header's length, a JSON header, then the data.

  Each tensor is read once, into a binary that NxShard then uses in place.
  """

  alias GPT2.Files

  @enforce_keys [:path, :file, :entries, :data_start, :data_bytes]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          path: Path.t(),
          file: :file.io_device(),
          entries: %{String.t() => map()},
          data_start: pos_integer(),
          data_bytes: non_neg_integer()
        }

  @length_bytes 8
  @f32_bytes 4

  @doc "Calls `fun` with the open file, and returns its result."
  @spec open!(Path.t(), (t() -> result)) :: result when result: term()
  def open!(path, fun) do
    path |> File.open([:read, :raw], &fun.(read_header(&1, path))) |> Files.unwrap!(path)
  end

  defp read_header(file, path) do
    size = File.stat!(path).size

    with {:ok, <<length::little-64>>} <- :file.pread(file, 0, @length_bytes),
         start when start <= size <- @length_bytes + length,
         {:ok, header} <- :file.pread(file, @length_bytes, length) do
      %__MODULE__{
        path: path,
        file: file,
        entries: header |> Files.object!(path) |> Map.delete("__metadata__"),
        data_start: start,
        data_bytes: size - start
      }
    else
      _other -> raise GPT2.Error, "#{path} is not a safetensors file"
    end
  end

  @spec has?(t(), String.t()) :: boolean()
  def has?(archive, name), do: is_map_key(archive.entries, name)

  @doc "Reads the tensor `name`, which must have `shape`."
  @spec read!(t(), String.t(), Nx.shape()) :: Nx.Tensor.t()
  def read!(%__MODULE__{path: path} = archive, name, shape) do
    bytes = @f32_bytes * Nx.size(shape)
    offset = offset!(archive, name, Tuple.to_list(shape), bytes)

    if offset + bytes > archive.data_bytes do
      raise GPT2.Error, "#{path} is cut short: it ends before #{name} does"
    end

    archive.file
    |> :file.pread(archive.data_start + offset, bytes)
    |> Files.unwrap!(path)
    |> Nx.from_binary(:f32, backend: Nx.BinaryBackend)
    |> Nx.reshape(shape)
  end

  defp offset!(%{path: path, entries: entries}, name, dims, bytes) do
    case entries[name] do
      %{"dtype" => "F32", "shape" => ^dims, "data_offsets" => [first, last]}
      when is_integer(first) and first >= 0 and last - first == bytes ->
        first

      nil ->
        raise GPT2.Error, "#{path} has no tensor #{name}"

      entry ->
        raise GPT2.Error,
              "expected #{name} in #{path} to be F32 of shape #{inspect(dims, charlists: :as_lists)}, " <>
                "got: #{inspect(entry, charlists: :as_lists)}"
    end
  end
end
