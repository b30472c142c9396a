defmodule NxShard.Tokenizer do
  @moduledoc """
  A tokenizer for Bumblebee's servings that needs no Rust: WordPiece or byte-level BPE, for English.

  The tests compare its ids with those of transformers.
  """

  @compile {:no_warn_undefined, GPT2.Tokenizer}

  defstruct [
    :ids,
    :added,
    :bpe,
    :length,
    pad_direction: :right,
    truncate_direction: :right,
    return_length: false
  ]

  @doc "Like `Bumblebee.load_tokenizer/1`."
  def load({:local, folder}) do
    Code.require_file("examples/gpt2/load.exs")
    file = :json.decode(File.read!(Path.join(folder, "tokenizer.json")))
    added = Map.new(file["added_tokens"], &{&1["content"], &1["id"]})
    bpe = if file["model"]["merges"], do: GPT2.Tokenizer.load!(folder)
    {:ok, %__MODULE__{ids: Map.merge(file["model"]["vocab"], added), added: added, bpe: bpe}}
  end

  def config(tokenizer, opts), do: struct(tokenizer, opts)

  def apply(tokenizer, texts) do
    rows = texts |> List.wrap() |> Enum.map(&encode(tokenizer, &1))
    longest = rows |> Enum.map(&length/1) |> Enum.max()
    lengths = List.wrap(tokenizer.length || longest)
    width = Enum.find(Enum.sort(lengths), Enum.max(lengths), &(&1 >= longest))

    rows =
      Enum.map(
        rows,
        &Enum.take(&1, if(tokenizer.truncate_direction == :left, do: -width, else: width))
      )

    padded = &Nx.u32(for row <- &1, do: pad(row, width, tokenizer.pad_direction))
    masks = for row <- rows, do: Enum.map(row, fn _id -> 1 end)
    inputs = %{"input_ids" => padded.(rows), "attention_mask" => padded.(masks)}

    if tokenizer.return_length,
      do: Map.put(inputs, "length", Nx.u32(Enum.map(rows, &length/1))),
      else: inputs
  end

  defp pad(row, width, :right), do: row ++ List.duplicate(0, width - length(row))
  defp pad(row, width, :left), do: List.duplicate(0, width - length(row)) ++ row

  def encode(%{bpe: nil, ids: ids}, text) do
    words = List.flatten(Regex.scan(~r/[[:alnum:]]+|\S/u, String.downcase(text)))

    Enum.map(
      ["[CLS]"] ++ Enum.flat_map(words, &pieces(&1, "", ids)) ++ ["[SEP]"],
      &Map.fetch!(ids, &1)
    )
  end

  # SmolLM2 gives each digit a token.
  def encode(%{bpe: bpe, added: added}, text) do
    ~r/<\|\w+\|>|\d/
    |> Regex.split(text, include_captures: true, trim: true)
    |> Enum.flat_map(&if(added[&1], do: [added[&1]], else: GPT2.Tokenizer.encode(bpe, &1)))
  end

  defp pieces("", _prefix, _ids), do: []

  defp pieces(word, prefix, ids) do
    String.length(word)..1//-1
    |> Enum.map(&String.split_at(word, &1))
    |> Enum.find_value(["[UNK]"], fn {piece, rest} ->
      ids[prefix <> piece] && [prefix <> piece | pieces(rest, "##", ids)]
    end)
  end

  def decode(tokenizer, [row | _] = rows) when is_list(row),
    do: Enum.map(rows, &decode(tokenizer, &1))

  def decode(tokenizer, ids),
    do:
      GPT2.Tokenizer.decode(tokenizer.bpe, Enum.reject(ids, &(&1 in Map.values(tokenizer.added))))

  def token_to_id(tokenizer, token), do: tokenizer.ids[token]

  def id_to_token(tokenizer, id),
    do: Enum.find_value(tokenizer.ids, fn {token, found} -> found == id && token end)

  def special_tokens(_tokenizer), do: %{}
  def additional_special_tokens(tokenizer), do: MapSet.new(Map.keys(tokenizer.added))
end
