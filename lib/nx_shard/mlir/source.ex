defmodule NxShard.MLIR.Source do
  @moduledoc false
  # A program's text, and errors that point into it.

  @typedoc "The number of bytes from a place to the end of the text, which a parser gets for free."
  @type position :: non_neg_integer()

  @max_bytes 1024 * 1024 * 1024

  @doc "Calls `fun` with the text as UTF-8. What `fail!/2` throws becomes an `ArgumentError`."
  @spec read!(term(), (binary() -> result)) :: result when result: term()
  def read!(bytes, fun) do
    text = decode!(bytes)

    try do
      fun.(text)
    catch
      {__MODULE__, position, message} ->
        raise ArgumentError, place(text, position) <> message
    end
  end

  @doc "`where` is a position, the rest of the text, anything with a position, or nil."
  @spec fail!(
          position() | binary() | %{:at => position(), optional(any()) => any()} | nil,
          String.t()
        ) ::
          no_return()
  def fail!(where, message), do: throw({__MODULE__, position(where), message})

  defp position(%{at: position}), do: position
  defp position(rest) when is_binary(rest), do: byte_size(rest)
  defp position(position), do: position

  @doc "Makes a piece of input short and printable enough for a message."
  @spec excerpt(binary()) :: String.t()
  def excerpt(text) when byte_size(text) > 80, do: excerpt(binary_part(text, 0, 77)) <> "..."
  def excerpt(text), do: for(<<c <- text>>, into: "", do: <<if(c in 32..126, do: c, else: ??)>>)

  defp decode!(<<"ML", 0xEF, "R", _rest::binary>>) do
    raise ArgumentError,
          "this is MLIR bytecode, and NxShard reads text. Save jax.jit(f).lower(...).as_text(), " <>
            "or the mlir_module() of a jax.export.Exported"
  end

  defp decode!("HloModule" <> _rest) do
    raise ArgumentError,
          "this is XLA's HLO, and NxShard reads StableHLO. Call as_text() after lower(), without compile()"
  end

  defp decode!(bytes) when byte_size(bytes) > @max_bytes do
    raise ArgumentError,
          "the text has #{byte_size(bytes)} bytes, and the limit is 1 GiB. " <>
            "Pass large arrays as arguments, rather than closing over them"
  end

  defp decode!(bytes) when is_binary(bytes) do
    {encoding, mark} = :unicode.bom_to_encoding(bytes)
    body = binary_part(bytes, mark, byte_size(bytes) - mark)

    case if(mark == 0, do: body, else: :unicode.characters_to_binary(body, encoding)) do
      text when is_binary(text) ->
        text

      _broken ->
        raise ArgumentError, "the text does not fit its byte-order mark. Save it as UTF-8"
    end
  end

  defp decode!(other) do
    raise ArgumentError, "expected the text of a program, got: #{inspect(other, limit: 8)}"
  end

  defp place(_text, nil), do: ""

  defp place(text, position) do
    {line, column} = count(binary_part(text, 0, byte_size(text) - position), 1, 1)
    "line #{line}, column #{column}: "
  end

  defp count(<<>>, line, column), do: {line, column}
  defp count("\r\n" <> rest, line, _column), do: count(rest, line + 1, 1)
  defp count(<<c, rest::binary>>, line, _column) when c in ~c"\r\n", do: count(rest, line + 1, 1)
  defp count(<<0b10::2, _::6, rest::binary>>, line, column), do: count(rest, line, column)
  defp count(<<_c, rest::binary>>, line, column), do: count(rest, line, column + 1)
end
