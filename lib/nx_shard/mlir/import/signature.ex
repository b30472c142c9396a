defmodule NxShard.MLIR.Import.Signature do
  @moduledoc false
  # What an op takes and gives. It is checked before the op is lowered, so a lowering can rely on it.
  #
  #     "inexact[*b n n], inexact[*b n k] -> inexact[*b n k], i32[*b]"
  #     "_[*], _[*]... -> _[*]... with 1"
  #
  # A tensor is an element type or a class of them, and then its sizes. A name stands for the same
  # thing wherever it appears, so two types of one class are written `any` and `any2`. `*b` is any
  # number of leading sizes. `_` and `*` match anything, and `_` without sizes a tuple too. `...` lets
  # the last pattern match any number of values, or none. `with` gives the number of regions.

  alias NxShard.IR.Type
  alias NxShard.MLIR.{Op, Types}

  defstruct [:operands, :results, :regions]

  @typep pattern ::
           :anything | {String.t(), leading :: String.t() | nil, [String.t() | integer()]}
  @typep patterns :: {[pattern()], repeated :: pattern() | nil}
  @type t :: %__MODULE__{
          operands: patterns(),
          results: patterns(),
          regions: non_neg_integer() | :some
        }

  @integer [:s, :u]
  @float Type.float_families()

  # Each class has families of types, or whole types.
  @classes %{
    "any" => {[:bool, :c | @integer ++ @float], "anything"},
    "number" => {[:c | @integer ++ @float], "numbers"},
    "real" => {@integer ++ @float, "integers or floats"},
    "ordered" => {[:bool | @integer ++ @float], "booleans, integers or floats"},
    "logical" => {[:bool | @integer], "booleans or integers"},
    "integer" => {@integer, "integers"},
    "unsigned" => {[:u], "unsigned integers"},
    "float" => {@float, "floats"},
    "inexact" => {[:c | @float], "floats or complex numbers"},
    "complex" => {[:c], "complex numbers"},
    "part" => {[{:f, 32}, {:f, 64}], "f32 or f64"},
    "i1" => {[:bool], "i1"},
    "i32" => {[{:s, 32}], "i32"},
    "ui32" => {[{:u, 32}], "ui32"},
    "ui64" => {[{:u, 64}], "ui64"},
    "f32" => {[{:f, 32}], "f32"},
    "f64" => {[{:f, 64}], "f64"},
    "c64" => {[{:c, 64}], "complex<f32>"},
    "c128" => {[{:c, 128}], "complex<f64>"}
  }
  @classes Map.merge(@classes, Map.new(~w(any number), &{&1 <> "2", @classes[&1]}))

  @doc "Reads a table from the names of ops to the text of their signatures."
  @spec table(Enumerable.t()) :: %{String.t() => t()}
  def table(texts), do: Map.new(texts, fn {name, text} -> {name, parse(text)} end)

  defp parse(text) do
    [operands, results | regions] = String.split(text, ["->", "with"])

    regions =
      case Enum.map(regions, &String.trim/1) do
        [] -> 0
        ["some"] -> :some
        [count] -> String.to_integer(count)
      end

    %__MODULE__{operands: patterns(operands), results: patterns(results), regions: regions}
  end

  defp patterns(text) do
    patterns =
      for [_all | parts] <- Regex.scan(~r/(\w+)(?:\[(.*?)\])?/, text), do: pattern(parts)

    if text =~ "...", do: {Enum.drop(patterns, -1), List.last(patterns)}, else: {patterns, nil}
  end

  defp pattern(["_"]), do: :anything

  defp pattern([class, sizes]) when class == "_" or is_map_key(@classes, class) do
    sizes =
      for size <- String.split(sizes),
          do: with({n, ""} <- Integer.parse(size), do: n, else: (_ -> size))

    case sizes do
      ["*" <> _ = leading | last] -> {class, leading, last}
      sizes -> {class, nil, sizes}
    end
  end

  @doc "The op's `inputs` must be the types of its operands."
  @spec check!(t(), Op.t()) :: :ok
  def check!(signature, op) do
    count = length(op.regions)

    cond do
      signature.regions == :some -> Op.check!(op, count > 0, "it needs a region")
      signature.regions == count -> :ok
      true -> Op.invalid!(op, "it needs #{signature.regions} region(s), but has #{count}")
    end

    values =
      pair(op, "operand", signature.operands, op.inputs) ++
        pair(op, "result", signature.results, op.outputs)

    Enum.reduce(values, %{}, &match(&1, &2, op))
    :ok
  end

  defp pair(op, role, {fixed, repeated}, types) do
    extra = length(types) - length(fixed)

    if extra < 0 or (extra > 0 and repeated == nil) do
      wanted = "#{if repeated, do: "at least "}#{length(fixed)} #{role}(s)"
      Op.invalid!(op, "it needs #{wanted}, but has #{length(types)}")
    end

    (fixed ++ List.duplicate(repeated, extra))
    |> Enum.zip(types)
    |> Enum.with_index(fn {pattern, type}, index -> {pattern, {role, index + 1, type}} end)
  end

  # `known` has what each name stands for, and the value that decided it.
  defp match({:anything, _value}, known, _op), do: known

  defp match({_pattern, {_role, _number, {:tuple, _types}} = value}, _known, op),
    do: refuse!(op, value, "be a tensor")

  defp match({{class, leading, last}, {_role, _number, {element, shape}} = value}, known, op) do
    extra = tuple_size(shape) - length(last)

    if extra < 0 or (extra > 0 and leading == nil),
      do: refuse!(op, value, "have rank #{length(last)}#{if leading, do: " or more"}")

    if class != "_" do
      {members, description} = @classes[class]
      family = with {family, _bits} <- element, do: family

      if family not in members and element not in members,
        do: refuse!(op, value, "hold #{description}")
    end

    {batch, sizes} = shape |> Tuple.to_list() |> Enum.split(extra)
    known = bind({class, element}, known, value, "element type", op)

    Enum.reduce(
      [{leading, batch} | Enum.zip(last, sizes)],
      known,
      &bind(&1, &2, value, "sizes", op)
    )
  end

  defp bind({name, _actual}, known, _value, _what, _op) when name in [nil, "_", "*"], do: known

  defp bind({size, actual}, known, value, _what, op) when is_integer(size),
    do: if(size == actual, do: known, else: refuse!(op, value, "have the size #{size}"))

  defp bind({name, actual}, known, value, what, op) do
    case known do
      %{^name => {^actual, _first}} ->
        known

      %{^name => {_other, ^value}} ->
        refuse!(op, value, "be square")

      %{^name => {_other, {role, number, type}}} ->
        refuse!(op, value, "fit the #{what} of #{role} #{number}, #{Types.format(type)}")

      %{} ->
        Map.put(known, name, {actual, value})
    end
  end

  @spec refuse!(Op.t(), {String.t(), pos_integer(), Types.t()}, String.t()) :: no_return()
  defp refuse!(op, {role, number, type}, requirement),
    do: Op.invalid!(op, "#{role} #{number} is #{Types.format(type)}, but must #{requirement}")
end
