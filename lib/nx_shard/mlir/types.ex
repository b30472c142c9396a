defmodule NxShard.MLIR.Types do
  @moduledoc false
  # MLIR's types: how to read them, print them and hold them in the IR.

  import Bitwise
  import NxShard.MLIR.Text.Scanner

  alias NxShard.IR.Type
  alias NxShard.MLIR.Source

  @type element :: Type.t() | :bool

  @typedoc "A symbolic size is its name, such as \"2*b\", or \"?\"."
  @type size :: non_neg_integer() | String.t()
  @type tensor :: {element(), tuple()}

  @typedoc "A token holds nothing, so it counts as an empty tensor."
  @type t :: tensor() | {:tuple, [t()]}

  @max_rank 32
  @max_elements 2 ** 44

  @elements [{"i1", :bool} | for({type, facts} <- Type.table(), do: {facts.mlir, type})]
  @synonyms [
    {"index", {:s, 64}} | for({name, {:s, _} = type} <- @elements, do: {"s#{name}", type})
  ]
  @by_name Map.new(@elements ++ @synonyms)

  @spec parse(binary(), non_neg_integer()) :: {t(), binary()}
  def parse(text, depth \\ 0) do
    cond do
      rest = accept(text, "tensor") ->
        tensor(expect(rest, "<"), [], text)

      rest = accept(text, "!stablehlo.token") ->
        {token(), rest}

      rest = accept(text, "tuple") ->
        {types, rest} = list(rest, "<", ">", &parse(&1, deeper(depth, text)))
        {{:tuple, types}, rest}

      true ->
        expected!(text, "a type like tensor<2x3xf32>")
    end
  end

  defp tensor(<<c, _::binary>> = text, sizes, start)
       when is_digit(c) and length(sizes) <= @max_rank do
    case integer(text) do
      {size, "x" <> rest} -> tensor(skip(rest), [size | sizes], start)
      {_size, rest} -> expected!(rest, "`x`")
    end
  end

  defp tensor("?" <> rest, sizes, start) when length(sizes) <= @max_rank do
    case rest do
      "x" <> rest -> tensor(skip(rest), ["?" | sizes], start)
      _other -> expected!(rest, "`x`")
    end
  end

  defp tensor("*" <> _ = text, _sizes, _start),
    do:
      Source.fail!(text, "NxShard needs each tensor's rank. Export the function with jax.export")

  defp tensor(text, sizes, start) do
    shape = shape!(Enum.reverse(sizes), start)
    {element, rest} = parse_element(text)
    {{element, shape}, expect(rest, ">")}
  end

  defp parse_element(text) do
    case word(text) do
      {"complex", rest} ->
        case word(expect(rest, "<")) do
          {part, rest} when part in ~w(f32 f64) ->
            {element("complex<#{part}>"), expect(rest, ">")}

          _other ->
            expected!(rest, "<f32> or <f64>")
        end

      {name, rest} ->
        {element!(name, text), rest}
    end
  end

  @doc "The element type of that name, or nil if NxShard lacks it."
  @spec element(String.t()) :: element() | nil
  def element(name), do: if(byte_size(name) <= 16, do: @by_name[name])

  @spec element!(String.t(), Source.where()) :: element()
  def element!(name, where) do
    element(name) ||
      Source.fail!(
        where,
        "NxShard has no element type #{Source.excerpt(name)}. Compute in another, such as f32"
      )
  end

  @spec shape!([integer() | String.t()], Source.where()) :: tuple()
  def shape!(sizes, where) do
    numbers = Enum.filter(sizes, &is_integer/1)

    if length(sizes) > @max_rank or Enum.product(Enum.map(numbers, &max(&1, 1))) > @max_elements,
      do: Source.fail!(where, "a tensor has at most #{@max_rank} dimensions and 2^44 elements")

    if Enum.any?(numbers, &(&1 < 0)),
      do: Source.fail!(where, "a tensor cannot have the size #{Enum.min(numbers)}")

    List.to_tuple(sizes)
  end

  @spec max_rank() :: pos_integer()
  def max_rank, do: @max_rank

  @spec token() :: t()
  def token, do: {:bool, {0}}

  @doc "One type, or a list of them in parentheses."
  @spec results(binary()) :: {[t()], binary()}
  def results("(" <> _ = text), do: list(text, "(", ")", &parse/1)
  def results(text), do: with({type, rest} <- parse(text), do: {[type], rest})

  @spec function(binary()) :: {{[t()], [t()]}, binary()}
  def function(text) do
    {inputs, rest} = list(text, "(", ")", &parse/1)
    {outputs, rest} = results(expect(rest, "->"))
    {{inputs, outputs}, rest}
  end

  @doc "A boolean is a u8 that is 0 or 1."
  @spec storage(element()) :: Type.t()
  def storage(:bool), do: {:u, 8}
  def storage(type), do: type

  @spec empty?(t()) :: boolean()
  def empty?({:tuple, _types}), do: false
  def empty?({_element, shape}), do: 0 in Tuple.to_list(shape)

  @spec static?(t()) :: boolean()
  def static?({:tuple, types}), do: Enum.all?(types, &static?/1)
  def static?({_element, shape}), do: Enum.all?(Tuple.to_list(shape), &is_integer/1)

  @doc "Whether a type is the declared one, with any numbers for its symbolic sizes."
  @spec fits?(t(), t()) :: boolean()
  def fits?(same, same), do: true
  def fits?({:tuple, types}, {:tuple, declared}), do: all?(types, declared, &fits?/2)

  def fits?({element, shape}, {element, declared}),
    do: all?(Tuple.to_list(shape), Tuple.to_list(declared), &(&1 == &2 or is_binary(&2)))

  def fits?(_type, _declared), do: false

  defp all?(left, right, test),
    do: length(left) == length(right) and Enum.all?(Enum.zip_with(left, right, test))

  @doc "The number that a boolean or an integer of that type holds, after any overflow."
  @spec wrap(integer(), element()) :: integer()
  def wrap(number, :bool), do: min(abs(number), 1)
  def wrap(number, {:u, bits}), do: number &&& (1 <<< bits) - 1

  def wrap(number, {:s, bits}),
    do: wrap(number + (1 <<< (bits - 1)), {:u, bits}) - (1 <<< (bits - 1))

  @doc "`values` has one for each type that is not empty. `empty` makes the others."
  @spec fill_in([value], [t()], (t() -> value)) :: [value] when value: term()
  def fill_in(values, types, empty) do
    {all, []} =
      Enum.map_reduce(
        types,
        values,
        &if(empty?(&1), do: {empty.(&1), &2}, else: {hd(&2), tl(&2)})
      )

    all
  end

  @spec format(t() | [t()]) :: String.t()
  def format(types) when is_list(types), do: "(#{Enum.map_join(types, ", ", &format/1)})"
  def format({:tuple, types}), do: "tuple<#{Enum.map_join(types, ", ", &format/1)}>"

  def format({element, shape}),
    do: "tensor<#{Enum.map_join(Tuple.to_list(shape), &"#{&1}x")}#{element_name(element)}>"

  defp element_name(element), do: elem(List.keyfind(@elements, element, 1), 0)
end
