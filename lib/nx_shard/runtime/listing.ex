defmodule NxShard.Runtime.Listing do
  @moduledoc false
  # A program in the runtime's format as it is being written, with its constants. It numbers the
  # values. The writer names them as its graph does, or as `{role, value}` for another of that type.
  # The role `:flag` is a u8 scalar.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Sharding.PartitionSpec

  defstruct graph: nil,
            text: "",
            numbers: %{},
            count: 0,
            constants: [],
            constant_bytes: 0,
            subjects: [],
            signatures: %{}

  @type t :: %__MODULE__{
          graph: Graph.t(),
          text: binary(),
          numbers: %{term() => non_neg_integer()},
          count: non_neg_integer(),
          constants: iodata(),
          constant_bytes: non_neg_integer(),
          subjects: [[term()]],
          signatures: %{signature() => binary()}
        }

  @type signature :: {{Type.t(), tuple()}, {PartitionSpec.t(), Graph.partial()}}
  @type word :: atom() | integer()

  @alignment 16

  @spec finish(t()) :: {text :: iodata(), constants :: iodata()}
  def finish(listing), do: {listing.text, listing.constants}

  @doc "For each line, the name that it defines, if any, and its operands."
  @spec subjects(t()) :: [[term()]]
  def subjects(listing), do: Enum.reverse(listing.subjects)

  @spec statement(t(), [word()], [term()]) :: t()
  def statement(listing, words, args),
    do: add(listing, call(listing, words, args), args)

  @spec define(t(), term(), [word()], [term()]) :: t()
  def define(%{count: number} = listing, name, words, args) do
    signature = signature(listing.graph, name)
    text = listing.signatures[signature] || IO.iodata_to_binary([" : " | format(signature)])
    line = [?%, Integer.to_string(number), " = ", call(listing, words, args) | text]

    %{
      add(listing, line, [name | args])
      | numbers: Map.put(listing.numbers, name, number),
        signatures: Map.put(listing.signatures, signature, text),
        count: number + 1
    }
  end

  @spec constant(t(), term(), binary()) :: t()
  def constant(listing, name, data) do
    padding = Integer.mod(-byte_size(data), @alignment)

    %{
      define(listing, name, [:constant, listing.constant_bytes], [])
      | constants: [listing.constants, data, <<0::size(padding * 8)>>],
        constant_bytes: listing.constant_bytes + byte_size(data) + padding
    }
  end

  @doc "Makes each of `names` stand for one of `others`."
  @spec same_as(t(), [term()], [term()]) :: t()
  def same_as(listing, names, others) do
    numbers = Enum.zip_with(names, others, &{&1, Map.fetch!(listing.numbers, &2)})
    %{listing | numbers: Enum.into(numbers, listing.numbers)}
  end

  defp add(listing, line, subject) do
    text = listing.text <> IO.iodata_to_binary([line, ?\n])
    %{listing | text: text, subjects: [subject | listing.subjects]}
  end

  defp call(listing, [word | words], args), do: [word(word) | rest(words, args, listing.numbers)]

  defp rest([], [], _numbers), do: []
  defp rest([word | words], args, numbers), do: [?\s, word(word) | rest(words, args, numbers)]

  defp rest([], [name | args], numbers),
    do: [" %", Integer.to_string(Map.fetch!(numbers, name)) | rest([], args, numbers)]

  defp word(word) when is_integer(word), do: Integer.to_string(word)
  defp word(word), do: Atom.to_string(word)

  defp signature(_graph, {:flag, _name}), do: {{{:u, 8}, {}}, {[], nil}}
  defp signature(graph, {_role, name}), do: signature(graph, name)
  defp signature(graph, value), do: {graph.types[value], graph.shardings[value]}

  defp format({{type, shape}, {pspec, partial}}) do
    dims = Enum.zip_with(Tuple.to_list(shape), pspec, &[Integer.to_string(&1), split(&2)])
    pending = if partial, do: [" partial", split(elem(partial, 1))], else: []
    [Type.name(type), ?[, Enum.intersperse(dims, ?\s), ?], pending]
  end

  defp split(axes), do: for(axis <- axes, do: [?/, Integer.to_string(axis)])
end
