defmodule NxShard.Checkpoint.Safetensors do
  @moduledoc false
  # The header of a safetensors file: its length in 8 bytes, and then JSON that says where in the
  # rest of the file each tensor lies.

  import NxShard.Checkpoint.Files, only: [fail!: 2, show: 1]

  alias NxShard.Checkpoint.Files
  alias NxShard.IR.Type

  @typedoc "A tensor's dtype and dimensions."
  @type layout :: {String.t(), [non_neg_integer()]}
  @type entry :: %{layout: layout(), start: non_neg_integer(), bytes: non_neg_integer()}

  @written %{
    "F64" => {:f, 64},
    "F32" => {:f, 32},
    "F16" => {:f, 16},
    "BF16" => {:bf, 16},
    "F8_E5M2" => {:f, 8},
    "F8_E4M3" => {:f8_e4m3fn, 8},
    "I64" => {:s, 64},
    "I32" => {:s, 32},
    "I16" => {:s, 16},
    "I8" => {:s, 8},
    "U64" => {:u, 64},
    "U32" => {:u, 32},
    "U16" => {:u, 16},
    "U8" => {:u, 8}
  }
  @dtypes Map.new(@written, fn {dtype, type} -> {type, dtype} end)
  @types Map.merge(@written, %{"BOOL" => {:u, 8}, "C64" => {:c, 64}})

  @length_bytes 8
  @most_dimensions 64

  @spec type(String.t()) :: Type.t() | nil
  def type(dtype), do: @types[dtype]

  @doc "How a tensor is written. Types that the format lacks become ones that it has."
  @spec layout(Type.t(), tuple()) :: layout()
  def layout({:c, bits}, shape), do: {@dtypes[{:f, div(bits, 2)}], Tuple.to_list(shape) ++ [2]}
  def layout({family, bits}, shape), do: {@dtypes[{family, max(bits, 8)}], Tuple.to_list(shape)}

  @spec bytes(layout()) :: non_neg_integer()
  def bytes({dtype, dims}), do: Type.width(@types[dtype]) * Enum.product(dims)

  @spec dims?(term()) :: boolean()
  def dims?(dims) do
    is_list(dims) and length(dims) <= @most_dimensions and
      Enum.all?(dims, &(is_integer(&1) and &1 in 0..(2 ** 48)))
  end

  @doc "What goes before the data of these tensors."
  @spec header([{String.t(), layout()}], Path.t()) :: binary()
  def header(tensors, path) do
    {entries, _bytes} =
      Enum.map_reduce(tensors, 0, fn {name, {dtype, dims} = layout}, first ->
        last = first + bytes(layout)
        {{name, %{dtype: dtype, shape: dims, data_offsets: [first, last]}}, last}
      end)

    text = Files.json!(Map.new(entries), path)
    text = text <> String.duplicate(" ", Integer.mod(-byte_size(text), 8))
    <<byte_size(text)::little-64, text::binary>>
  end

  @doc "A file's tensors. They lie within it and do not overlap, so together they are no larger."
  @spec entries!(Path.t()) :: %{String.t() => entry()}
  def entries!(path) do
    size = Files.size!(path)

    case Files.read!(path, 0, min(size, 64)) do
      <<length::little-64, "{", _::binary>> when @length_bytes + length <= size ->
        start = @length_bytes + length

        path
        |> Files.object!(@length_bytes, length)
        |> Map.delete("__metadata__")
        |> Map.new(fn {name, entry} -> {name, entry!(entry, name, start, path)} end)
        |> tap(&check_extents!(&1, start, size, path))

      <<_length::64, "{", _::binary>> ->
        fail!(path, "is cut short: it ends within its header")

      "version https://git-lfs" <> _rest ->
        fail!(path, "is a Git LFS pointer, not a safetensors file. Run `git lfs pull`")

      _other ->
        fail!(path, "is not a safetensors file, or is cut short")
    end
  end

  defp entry!(entry, name, start, path) do
    with %{"dtype" => dtype, "shape" => dims, "data_offsets" => [first, last]} <- entry,
         true <- is_binary(dtype) and dims?(dims) and dims?([first, last]) and first <= last,
         true <- type(dtype) == nil or bytes({dtype, dims}) == last - first do
      %{layout: {dtype, dims}, start: start + first, bytes: last - first}
    else
      _other -> fail!(path, "has an invalid entry for #{show(name)}: #{show(entry)}")
    end
  end

  defp check_extents!(entries, start, size, path) do
    last =
      for {name, entry} <- Enum.sort_by(entries, fn {_name, e} -> {e.start, e.bytes} end),
          reduce: start do
        at when at == entry.start -> at + entry.bytes
        _other -> fail!(path, "has a gap or an overlap before #{show(name)}")
      end

    cond do
      last > size -> fail!(path, "is cut short: it has #{size} bytes of #{last}")
      last < size -> fail!(path, "has #{size - last} bytes after its last tensor")
      true -> :ok
    end
  end
end
