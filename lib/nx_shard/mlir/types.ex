defmodule NxShard.MLIR.Types do
  @moduledoc false
  # MLIR's types: how to read them, print them and hold them in the IR.

  import NxShard.MLIR.Scanner

  alias NxShard.IR.Type
  alias NxShard.MLIR.Source

  @type element :: Type.t() | :bool
  @type tensor :: {element(), tuple()}

  @typedoc "A token holds nothing, so it counts as an empty tensor."
  @type t :: tensor() | {:tuple, [t()]}

  @max_rank 32
  @max_elements 2 ** 44

  @elements [
              {"i1", :bool},
              {"f16", {:f, 16}},
              {"bf16", {:bf, 16}},
              {"f32", {:f, 32}},
              {"f64", {:f, 64}},
              {"f8E5M2", {:f, 8}},
              {"f8E4M3FN", {:f8_e4m3fn, 8}}
            ] ++
              for(
                {prefix, family} <- [{"i", :s}, {"ui", :u}, {"si", :s}],
                bits <- [2, 4, 8, 16, 32, 64],
                do: {"#{prefix}#{bits}", {family, bits}}
              ) ++ [{"index", {:s, 64}}]

  @by_name Map.new(@elements)

  @spec parse(binary(), non_neg_integer()) :: {t(), binary()}
  def parse(text, depth \\ 0) do
    cond do
      rest = accept(text, "tensor") ->
        tensor(expect(rest, "<"), [], text)

      rest = accept(text, "!stablehlo.token") ->
        {{:bool, {0}}, rest}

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

  defp tensor(<<c, _::binary>> = text, _sizes, _start) when c in ~c"?*" do
    Source.fail!(text, "NxShard needs static shapes. Export the function with concrete sizes")
  end

  defp tensor(text, sizes, start) do
    if length(sizes) > @max_rank or Enum.product(Enum.map(sizes, &max(&1, 1))) > @max_elements do
      Source.fail!(start, "a tensor has at most #{@max_rank} dimensions and 2^44 elements")
    end

    {element, rest} = element(text)
    {{element, sizes |> Enum.reverse() |> List.to_tuple()}, expect(rest, ">")}
  end

  defp element(text) do
    case word(text) do
      {"complex", rest} ->
        case word(expect(rest, "<")) do
          {"f32", rest} -> {{:c, 64}, expect(rest, ">")}
          {"f64", rest} -> {{:c, 128}, expect(rest, ">")}
          _other -> expected!(rest, "<f32> or <f64>")
        end

      {name, rest} when is_map_key(@by_name, name) ->
        {@by_name[name], rest}

      {name, _rest} ->
        Source.fail!(
          text,
          "NxShard has no element type #{Source.excerpt(name)}. Compute in another, such as f32"
        )
    end
  end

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
  def empty?({_element, shape}), do: Tuple.product(shape) == 0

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

  defp element_name({:c, bits}), do: "complex<f#{div(bits, 2)}>"
  defp element_name(element), do: elem(List.keyfind(@elements, element, 1), 0)
end
