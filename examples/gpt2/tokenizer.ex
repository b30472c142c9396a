defmodule GPT2.Tokenizer do
  @moduledoc "GPT-2's byte-level byte-pair encoding. A token is a run of bytes, not of characters."

  alias GPT2.Files

  @enforce_keys [:ids, :bytes, :ranks]
  defstruct @enforce_keys

  @type id :: non_neg_integer()
  @type t :: %__MODULE__{
          ids: %{binary() => id()},
          bytes: %{id() => binary()},
          ranks: %{{binary(), binary()} => non_neg_integer()}
        }

  @end_of_text "<|endoftext|>"

  # The files spell a visible Latin-1 byte as itself, and the others as U+0100 onwards.
  visible = Enum.concat([?!..?~, 0xA1..0xAC, 0xAE..0xFF])
  hidden = Enum.to_list(0..255) -- visible
  @byte_of Map.new(Enum.zip(visible, visible) ++ Enum.with_index(hidden, &{0x100 + &2, &1}))

  # Unicode's White_Space. PCRE's \s also takes U+180E, which the reference does not.
  space = ~S"\t-\r\x{85}\p{Z}"

  @word "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^#{space}\\p{L}\\p{N}]+" <>
          "|[#{space}]+(?![^#{space}])|[#{space}]+"

  @doc "Reads `vocab.json` and `merges.txt`."
  @spec load!(Path.t()) :: t()
  def load!(folder) do
    path = Path.join(folder, "vocab.json")
    ids = Map.new(Files.json!(path), fn {token, id} -> {unspell!(token, path), id} end)

    %__MODULE__{
      ids: ids,
      bytes: Map.new(ids, fn {token, id} -> {id, token} end),
      ranks: read_ranks!(Path.join(folder, "merges.txt"))
    }
  end

  defp read_ranks!(path) do
    path
    |> Files.read!()
    |> String.split(["\r\n", "\n"], trim: true)
    |> Enum.drop_while(&String.starts_with?(&1, "#version"))
    |> Enum.with_index(fn line, rank ->
      case String.split(line, " ") do
        [left, right] -> {{unspell!(left, path), unspell!(right, path)}, rank}
        _other -> raise GPT2.Error, "expected two tokens a line in #{path}, got: #{inspect(line)}"
      end
    end)
    |> Map.new()
  end

  defp unspell!(token, path) do
    for <<char::utf8 <- token>>, into: <<>> do
      <<@byte_of[char] || raise(GPT2.Error, "#{inspect(token)} in #{path} is not byte-level")>>
    end
  end

  @spec encode(t(), String.t()) :: [id()]
  def encode(tokenizer, text) do
    String.valid?(text) || raise GPT2.Error, "the text is not valid UTF-8"
    word = Regex.compile!(@word, "u")

    text
    |> String.split(@end_of_text)
    |> Enum.map_intersperse(@end_of_text, fn passage ->
      for [match] <- Regex.scan(word, passage) do
        merge(for(<<byte <- match>>, do: <<byte>>), tokenizer.ranks)
      end
    end)
    |> List.flatten()
    |> Enum.map(&(tokenizer.ids[&1] || raise(GPT2.Error, "the vocabulary lacks #{inspect(&1)}")))
  end

  defp merge(tokens, ranks) do
    case tokens |> Enum.zip(tl(tokens)) |> Enum.filter(&is_map_key(ranks, &1)) do
      [] -> tokens
      pairs -> tokens |> join(Enum.min_by(pairs, &ranks[&1])) |> merge(ranks)
    end
  end

  defp join([left, right | rest], {left, right} = pair), do: [left <> right | join(rest, pair)]
  defp join([token | rest], pair), do: [token | join(rest, pair)]
  defp join([], _pair), do: []

  @doc "Bytes that are not UTF-8 become U+FFFD."
  @spec decode(t(), [id()]) :: String.t()
  def decode(tokenizer, ids),
    do: ids |> Enum.map_join(&bytes(tokenizer, &1)) |> String.replace_invalid()

  @doc """
  Decodes one token of a stream, after the bytes `held` back from earlier ones.

  Returns the text that is complete, and the start of any character that is not.
  """
  @spec decode_next(t(), id(), binary()) :: {String.t(), held :: binary()}
  def decode_next(tokenizer, id, held) do
    bytes = held <> bytes(tokenizer, id)
    size = byte_size(bytes)
    open = Enum.find(1..min(3, size)//1, 0, &unfinished?(binary_part(bytes, size, -&1)))
    {String.replace_invalid(binary_part(bytes, 0, size - open)), binary_part(bytes, size, -open)}
  end

  defp unfinished?(bytes), do: match?({:incomplete, "", _}, :unicode.characters_to_binary(bytes))

  # Some checkpoints pad their embedding with rows that no token has.
  defp bytes(tokenizer, id), do: Map.get(tokenizer.bytes, id, "")
end
