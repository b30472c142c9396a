defmodule NxShard.MLIR.Op do
  @moduledoc false
  # An operation in MLIR's generic form, whichever way it was written, and checked access to it.

  alias NxShard.MLIR.{Source, Types}
  alias NxShard.MLIR.Text.Dense

  # `inputs` and `outputs` are the types that the text declares. A short form may omit the first.
  defstruct [:name, :at, :inputs, outputs: [], results: [], operands: [], attrs: %{}, regions: []]

  @typedoc "`%name#index`, and where it is written."
  @type operand :: {{String.t(), non_neg_integer()}, Source.position()}
  @type param :: {String.t(), Types.t()}
  @type region :: %{params: [param()], ops: [t()]}

  @type t :: %__MODULE__{
          name: String.t(),
          at: Source.position(),
          inputs: [Types.t()] | nil,
          outputs: [Types.t()],
          results: [{String.t(), non_neg_integer()}],
          operands: [operand()],
          attrs: %{String.t() => term()},
          regions: [region()]
        }

  @doc "The op, and all those in its regions."
  @spec all(t(), [t()]) :: [t()]
  def all(op, rest \\ []) do
    [op | List.foldr(op.regions, rest, &List.foldr(&1.ops, &2, fn op, rest -> all(op, rest) end))]
  end

  @spec invalid!(t(), String.t()) :: no_return()
  def invalid!(op, reason) do
    Source.fail!(op, "invalid #{op.name}: #{reason}. Correct it, or export the program again")
  end

  @spec check!(t(), as_boolean(term()), String.t()) :: :ok
  def check!(op, holds?, reason), do: if(holds?, do: :ok, else: invalid!(op, reason))

  @doc "The op with the fields of one of its attributes as its attributes."
  @spec fields!(t(), String.t()) :: t()
  def fields!(op, key),
    do: %{op | attrs: fetch!(op, key, nil, "a dictionary", &(is_map(&1) and not is_struct(&1)))}

  @spec integer!(t(), String.t(), integer() | nil) :: integer()
  def integer!(op, key, default \\ nil), do: fetch!(op, key, default, "an integer", &is_integer/1)

  @doc "An absent one is false."
  @spec boolean!(t(), String.t()) :: boolean()
  def boolean!(op, key), do: fetch!(op, key, false, "true or false", &is_boolean/1)

  @spec string!(t(), String.t()) :: String.t()
  def string!(op, key), do: fetch!(op, key, nil, "a name", &is_binary/1)

  @doc "What `choices` has for the word under `key`."
  @spec choice!(t(), String.t(), %{term() => value}) :: value when value: term()
  def choice!(op, key, choices) do
    what = "one of #{Enum.join(Map.keys(choices), ", ")}"
    choices[fetch!(op, key, nil, what, &is_map_key(choices, &1))]
  end

  @doc "A list, an array or a dense constant, flattened. Booleans count as 0 and 1."
  @spec integers!(t(), String.t(), [integer()] | nil) :: [integer()]
  def integers!(op, key, default \\ nil) do
    numbers =
      case Map.get(op.attrs, key, default) do
        %Dense{} = dense ->
          Dense.integers(dense)

        list when is_list(list) ->
          Enum.map(List.flatten(list), &Map.get(%{true: 1, false: 0}, &1, &1))

        _other ->
          nil
      end

    check!(op, numbers && Enum.all?(numbers, &is_integer/1), "#{key} must be a list of integers")
    numbers
  end

  @doc "`count` integers of at least `least`. If they are absent, each is `default`."
  @spec sized!(t(), String.t(), non_neg_integer(), integer(), integer() | nil) :: [integer()]
  def sized!(op, key, count, least, default \\ nil) do
    numbers = integers!(op, key, default && List.duplicate(default, count))
    check!(op, length(numbers) == count, "#{key} must have #{count} integer(s)")
    check!(op, Enum.all?(numbers, &(&1 in least..(2 ** 44)//1)), "#{key} is out of range")
    numbers
  end

  @doc "Like `sized!/5`, for amounts of padding, which may be negative."
  @spec amounts!(t(), String.t(), non_neg_integer()) :: [integer()]
  def amounts!(op, key, count), do: sized!(op, key, count, -(2 ** 44), 0)

  @doc "A slice's start, limit and stride in each of `rank` dimensions."
  @spec ranges!(t(), non_neg_integer()) :: [{non_neg_integer(), non_neg_integer(), pos_integer()}]
  def ranges!(op, rank) do
    keys = [{"start_indices", 0}, {"limit_indices", 0}, {"strides", 1}]
    Enum.zip(for {key, least} <- keys, do: sized!(op, key, rank, least))
  end

  @doc "Distinct dimensions of a tensor of that rank."
  @spec axes!(t(), String.t(), non_neg_integer(), [integer()] | nil) :: [non_neg_integer()]
  def axes!(op, key, rank, default \\ nil) do
    axes = integers!(op, key, default)
    check!(op, distinct?(axes, rank), "#{key} must be distinct dimensions below #{rank}")
    axes
  end

  @spec axis!(t(), String.t(), non_neg_integer()) :: non_neg_integer()
  def axis!(op, key, rank) do
    axis = integer!(op, key)
    check!(op, axis in 0..(rank - 1)//1, "#{key} must be a dimension below #{rank}")
    axis
  end

  @spec distinct?([integer()], non_neg_integer()) :: boolean()
  def distinct?(axes, rank), do: axes -- Enum.to_list(0..(rank - 1)//1) == []

  @spec fetch!(t(), String.t(), term(), String.t(), (term() -> as_boolean(term()))) :: term()
  def fetch!(op, key, default, what, valid?) do
    value = Map.get(op.attrs, key, default)
    if valid?.(value), do: value, else: invalid!(op, "#{key} must be #{what}")
  end

  @spec misfit!(t()) :: no_return()
  def misfit!(op) do
    invalid!(
      op,
      "its operands, attributes and regions do not fit " <>
        "#{Types.format(op.inputs || [])} -> #{Types.format(op.outputs)}"
    )
  end

  @spec fit!(t(), as_boolean(term())) :: :ok
  def fit!(op, holds?), do: if(holds?, do: :ok, else: misfit!(op))
end
