defmodule NxShard.Checkpoints do
  @moduledoc "Compares containers bit for bit, and writes and edits the files of checkpoints."

  alias Nx.Defn.Composite

  def bits(container),
    do: Composite.traverse(container, &{&1.type, &1.shape, &1.names, Nx.to_binary(&1)})

  def shardings(container), do: Enum.map(Composite.flatten_list([container]), &NxShard.sharding/1)

  def data_files(folder), do: Path.wildcard(Path.join(folder, "*.safetensors"))

  def header(path) do
    <<length::little-64, text::binary-size(length), _data::binary>> = File.read!(path)
    :json.decode(text)
  end

  def write_safetensors(path, header, data) do
    text = if is_binary(header), do: header, else: IO.iodata_to_binary(:json.encode(header))
    File.write!(path, [<<byte_size(text)::little-64>>, text, data])
    path
  end

  def entry(dtype, shape, first, last),
    do: %{dtype: dtype, shape: shape, data_offsets: [first, last]}

  def flip_bit(path, from_end) do
    data = File.read!(path)
    size = byte_size(data) - from_end
    <<before::binary-size(^size), byte, rest::binary>> = data
    File.write!(path, [before, Bitwise.bxor(byte, 1), rest])
  end

  @doc "Changes the index's tensors, and gives it the right checksum."
  def forge_index(folder, change) do
    path = Path.join(folder, "nx_shard.index.json")
    index = :json.decode(File.read!(path))
    tensors = change.(index["tensors"])
    index = %{index | "tensors" => tensors, "checksum" => :erlang.phash2(tensors, 2 ** 32)}
    File.write!(path, :json.encode(index))
  end

  @doc "What `test/fixtures/checkpoints/version_1` holds, before it was quantized and placed."
  def sample do
    matrix = Nx.iota({130, 129}, backend: NxShard.Backend) |> Nx.multiply(37) |> Nx.remainder(101)
    matrix = Nx.as_type(matrix, :bf16)

    %{
      columns: Nx.iota({3, 5}, type: :f32),
      state: {Nx.s64(-7), Nx.tensor([-8, 7, 1], type: :s4), Nx.c64([Complex.new(1, -2)])},
      four: matrix,
      eight: Nx.negate(matrix)
    }
  end
end
