defmodule NxShard.Plan.Names do
  @moduledoc false
  # What a plan calls a program's inputs: their paths in the arguments' containers.

  defstruct inputs: [], results: []

  @typedoc "The argument's number, from 1, and the keys and indices that lead to a tensor in it."
  @type path :: {pos_integer(), [term()]}

  @typedoc """
  Weights tend to lie deeper than data, so `rank` is 0 for a bare argument, 1 for a path of
  indices, 2 for a path with one key, and 3 for one with more.
  """
  @type name :: %{text: String.t(), rank: 0..3}

  @typedoc "A result has the name of the input whose path ends its own, as a gradient's does."
  @type t :: %__MODULE__{inputs: [name()], results: [name() | nil]}

  @longest_key 100

  @spec new([path()], [[term()]]) :: t()
  def new(input_paths, result_paths \\ []) do
    owners =
      for({argument, [key | _]} <- input_paths, uniq: true, do: {key, argument})
      |> Enum.frequencies_by(&elem(&1, 0))

    inputs = Enum.map(input_paths, &name(&1, owners))

    by_keys =
      for {{_argument, keys}, %{rank: rank} = name} <- Enum.zip(input_paths, inputs),
          rank > 1,
          reduce: %{},
          do: (known -> Map.put_new(known, keys, name))

    %__MODULE__{inputs: inputs, results: Enum.map(result_paths, &ending(&1, by_keys))}
  end

  defp name({argument, keys}, owners) do
    text =
      case keys do
        [key | rest] when not is_integer(key) and :erlang.map_get(key, owners) == 1 ->
          [text(key) | Enum.map(rest, &step/1)]

        _unnamed_or_ambiguous ->
          ["argument #{argument}" | Enum.map(keys, &step/1)]
      end

    rank = if keys == [], do: 0, else: 1 + min(Enum.count(keys, &(not is_integer(&1))), 2)
    %{text: Enum.join(text), rank: rank}
  end

  defp step(index) when is_integer(index), do: "[#{index}]"
  defp step(key), do: "." <> text(key)

  defp text(key) when is_atom(key), do: text(Atom.to_string(key))

  # A key is the user's, so it must not break a line or steer the terminal.
  defp text(key) do
    if is_binary(key) and String.valid?(key) and key =~ ~r/\A\P{C}+\z/u,
      do: shorten(key),
      else: shorten(inspect(key, limit: 8, charlists: :as_lists))
  end

  defp shorten(text) do
    with {start, rest} when rest != "" <- String.split_at(text, @longest_key),
         do: start <> "...",
         else: (_short -> text)
  end

  defp ending([], _by_keys), do: nil
  defp ending(keys, by_keys), do: by_keys[keys] || ending(tl(keys), by_keys)
end
