defmodule NxShard.Npy do
  @moduledoc """
  Reads and writes NumPy's `.npy` files, as `NxShard.Array`s.

  It reads format versions 1 to 3, either byte order, and C or Fortran order. The elements are
  booleans, integers, floats or complex numbers. NumPy saves a bfloat16 as two raw bytes (`V2`), so
  that is what those are taken for.
  """

  alias NxShard.{Array, IR.Type, Runtime.Bytes}

  @magic <<0x93, "NUMPY">>
  @max_header 0x10000

  @types [{"b1", :bool} | for({type, facts} <- Type.table(), facts[:npy], do: {facts.npy, type})]

  @doc "Reads a file. An error names it."
  @spec read!(Path.t()) :: Array.t()
  def read!(path) do
    path |> File.read!() |> decode!()
  rescue
    error in ArgumentError -> reraise ArgumentError, "#{path}: #{error.message}", __STACKTRACE__
  end

  @doc "Writes a file, in format version 1."
  @spec write!(Array.t(), Path.t()) :: :ok
  def write!(array, path), do: File.write!(path, encode!(array))

  @doc "Reads the contents of a file."
  @spec decode!(binary()) :: Array.t()
  def decode!(bytes) do
    {header, data} = split(bytes)
    {order, type} = element(header)
    sizes = sizes(header)
    width = if type == :bool, do: 1, else: Type.width(type)

    if byte_size(data) != Enum.product(sizes) * width do
      fail!(
        "its header calls for #{Enum.product(sizes) * width} bytes of data, but it has #{byte_size(data)}"
      )
    end

    fortran? = field(header, "fortran_order", "(True|False)") == "True"
    data = if fortran?, do: Bytes.row_major(data, sizes, width), else: data

    %Array{type: type, shape: List.to_tuple(sizes), data: reorder(data, type, order)}
  end

  defp split(<<@magic, version, _minor, rest::binary>>) when version in 1..3 do
    bits = if version == 1, do: 16, else: 32

    case rest do
      <<size::little-size(^bits), header::binary-size(size), data::binary>>
      when size <= @max_header ->
        {header, data}

      _other ->
        fail!("its header is cut short, or longer than #{@max_header} bytes")
    end
  end

  defp split(<<@magic, version, _rest::binary>>) when version not in 1..3,
    do: fail!("it has format version #{version}, and only 1 to 3 are known")

  defp split("PK" <> _zip), do: fail!("it is an .npz archive, which may hold several arrays")
  defp split(_other), do: fail!("it does not start as one does")

  defp element(header) do
    description = field(header, "descr", ~S/['"]([ -&(-~]{2,32}?)['"]/)
    {order, code} = String.split_at(description, 1)

    case List.keyfind(@types, code, 0) do
      {_code, type} when order in ~w(< > | =) ->
        {Map.get(%{"<" => :little, ">" => :big}, order, System.endianness()), type}

      _unknown ->
        fail!("its dtype #{description} is not a boolean or a number that NxShard has")
    end
  end

  # Python 2 wrote an L after a long integer.
  defp sizes(header) do
    text = field(header, "shape", ~S/\(((?:\s*\d{1,19}L?\s*(?:,|(?=\)))){0,64})\s*\)/)
    for [digits] <- Regex.scan(~r/\d+/, text), do: String.to_integer(digits)
  end

  defp field(header, key, pattern) do
    case Regex.run(Regex.compile!("['\"]#{key}['\"]\\s*:\\s*#{pattern}"), header) do
      [_entry, value] -> value
      nil -> fail!("its header has no #{key} of a plain array")
    end
  end

  defp reorder(data, :bool, _order), do: data
  defp reorder(data, type, order), do: Array.reorder(data, type, order)

  @spec fail!(String.t()) :: no_return()
  defp fail!(reason) do
    raise ArgumentError,
          "cannot read this as .npy: #{reason}. Save one array of numbers with numpy.save"
  end

  @doc false
  @spec holds?(Type.t() | :bool) :: boolean()
  def holds?(type), do: List.keymember?(@types, type, 1)

  @doc "Returns the contents of a file."
  @spec encode!(Array.t()) :: iodata()
  def encode!(%Array{type: type, shape: shape, data: data}) do
    {code, _type} =
      List.keyfind(@types, type, 1) ||
        raise ArgumentError, ".npy has no dtype for #{Type.name(type)}. Convert to a wider type"

    order = if String.ends_with?(code, "1"), do: "|", else: "<"
    sizes = Enum.join(Tuple.to_list(shape), ", ") <> if(tuple_size(shape) == 1, do: ",", else: "")
    header = "{'descr': '#{order}#{code}', 'fortran_order': False, 'shape': (#{sizes}), }"

    # The data starts at a multiple of 64 bytes.
    size = byte_size(header) + 64 - rem(byte_size(header) + 10, 64)
    padded = String.pad_trailing(header, size - 1) <> "\n"
    [@magic, <<1, 0, size::little-16>>, padded, reorder(data, type, :little)]
  end
end
