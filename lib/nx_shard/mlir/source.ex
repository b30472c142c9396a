defmodule NxShard.MLIR.Source do
  @moduledoc false
  # A program as it was given, in one of three forms, and errors that point into it.

  defstruct [:form, :bytes]

  @type t :: %__MODULE__{form: :text | :bytecode | :export, bytes: binary()}

  @typedoc "The number of bytes from a place to the end of the file, which a parser gets for free."
  @type position :: non_neg_integer()

  @typedoc "A position, the rest of the text, anything with a position, or nil."
  @type where :: position() | binary() | %{:at => position(), optional(any()) => any()} | nil

  @max_text_bytes 1024 * 1024 * 1024

  @unpack "Unpack it first"
  @expected "NxShard reads what jax.export's serialize() gives, and StableHLO as bytecode or text"

  # Files that are passed by mistake, by how they start.
  @strangers [
    {<<0x1F, 0x8B>>, "compressed with gzip", @unpack},
    {<<0x28, 0xB5, 0x2F, 0xFD>>, "compressed with Zstandard", @unpack},
    {<<0xFD, "7zXZ">>, "compressed with xz", @unpack},
    {"BZh", "compressed with bzip2", @unpack},
    {<<0x04, 0x22, 0x4D, 0x18>>, "compressed with LZ4", @unpack},
    {<<0x78, 0x01>>, "compressed with zlib", @unpack},
    {<<0x78, 0x9C>>, "compressed with zlib", @unpack},
    {<<0x78, 0xDA>>, "compressed with zlib", @unpack},
    {<<"PK", 3, 4>>, "a zip archive", @unpack},
    {<<0x93, "NUMPY">>, "an array of NumPy's", @expected},
    {<<0x80, 4, 0x95>>, "a Python pickle", @expected},
    {<<0x80, 5, 0x95>>, "a Python pickle", @expected},
    {"HloModule", "XLA's HLO, and NxShard reads StableHLO",
     "Call as_text() after lower(), without compile()"}
  ]

  @doc "Tells the form from the contents. Text becomes UTF-8."
  @spec new(term()) :: t()
  def new(<<"ML", 0xEF, "R", _rest::binary>> = bytes),
    do: %__MODULE__{form: :bytecode, bytes: bytes}

  # A FlatBuffer has no magic number. It starts with the offset of its root, which is aligned and
  # near.
  def new(<<root::little-32, _rest::binary>> = bytes) when root in 4..1024//4,
    do: %__MODULE__{form: :export, bytes: bytes}

  for {start, what, advice} <- @strangers do
    def new(<<unquote(start), _rest::binary>>),
      do: raise(ArgumentError, "this is #{unquote(what)}. #{unquote(advice)}")
  end

  def new(bytes) when is_binary(bytes) do
    text = decode!(bytes)

    if String.contains?(binary_slice(text, 0, 64), <<0>>) do
      raise ArgumentError,
            "this is binary data of an unknown kind, which starts with " <>
              "#{Base.encode16(binary_slice(bytes, 0, 8))}. #{@expected}"
    end

    %__MODULE__{form: :text, bytes: text}
  end

  def new(other) do
    raise ArgumentError,
          "expected the text of a program or its bytes, got: #{inspect(other, limit: 8)}"
  end

  @doc "Calls `fun`. What `fail!/2` throws becomes an `ArgumentError`."
  @spec read!(t(), (-> result)) :: result when result: term()
  def read!(source, fun) do
    fun.()
  catch
    {__MODULE__, position, message} -> raise ArgumentError, place(source, position) <> message
  end

  @doc "Calls `fun`, which reads text inside a binary file, and gives its failures that position."
  @spec within(position(), (-> result)) :: result when result: term()
  def within(position, fun) do
    fun.()
  catch
    {__MODULE__, _inner, message} -> fail!(position, message)
  end

  @spec damaged!(where(), String.t(), String.t()) :: no_return()
  def damaged!(where, what, reason) do
    fail!(
      where,
      "this #{what} is damaged or cut short: #{reason}. Copy it again, whole and in binary mode"
    )
  end

  @spec fail!(where(), String.t()) :: no_return()
  def fail!(where, message), do: throw({__MODULE__, position(where), message})

  defp position(%{at: position}), do: position
  defp position(rest) when is_binary(rest), do: byte_size(rest)
  defp position(position), do: position

  @doc "Makes a piece of input short and printable enough for a message."
  @spec excerpt(binary()) :: String.t()
  def excerpt(text) when byte_size(text) > 80, do: excerpt(binary_part(text, 0, 77)) <> "..."
  def excerpt(text), do: for(<<c <- text>>, into: "", do: <<if(c in 32..126, do: c, else: ??)>>)

  defp decode!(bytes) when byte_size(bytes) > @max_text_bytes do
    raise ArgumentError,
          "the text has #{byte_size(bytes)} bytes, and the limit is 1 GiB. " <>
            "Save it with jax.export, or pass large arrays as arguments"
  end

  defp decode!(bytes) do
    {encoding, mark} = :unicode.bom_to_encoding(bytes)
    body = binary_part(bytes, mark, byte_size(bytes) - mark)

    case if(mark == 0, do: body, else: :unicode.characters_to_binary(body, encoding)) do
      text when is_binary(text) ->
        text

      _broken ->
        raise ArgumentError, "the text does not fit its byte-order mark. Save it as UTF-8"
    end
  end

  defp place(_source, nil), do: ""

  defp place(%{form: form, bytes: bytes}, position) when form != :text,
    do: "byte #{byte_size(bytes) - position}: "

  defp place(%{bytes: text}, position) do
    {line, column} = count(binary_part(text, 0, byte_size(text) - position), 1, 1)
    "line #{line}, column #{column}: "
  end

  defp count(<<>>, line, column), do: {line, column}
  defp count("\r\n" <> rest, line, _column), do: count(rest, line + 1, 1)
  defp count(<<c, rest::binary>>, line, _column) when c in ~c"\r\n", do: count(rest, line + 1, 1)
  defp count(<<0b10::2, _::6, rest::binary>>, line, column), do: count(rest, line, column)
  defp count(<<_c, rest::binary>>, line, column), do: count(rest, line, column + 1)
end
