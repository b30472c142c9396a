defmodule NxShard.MLIR.Refine.Folding do
  @moduledoc false
  # Computes the small tensors of integers and booleans that a program's sizes are made of.

  alias NxShard.IR.{Functions, Type}
  alias NxShard.MLIR.Import.Ops.Arithmetic
  alias NxShard.MLIR.Import.Shardings
  alias NxShard.MLIR.{Op, Refine, Source, Types}
  alias NxShard.MLIR.Text.Dense

  @typedoc """
  The elements in row-major order, or nil. A sum is some known numbers added to the named value,
  which is how a slice of known size gets its limits when its start is not known.
  """
  @type known :: [integer()] | {:sum, Op.operand(), [integer()]} | nil

  # The padding of each dimension, at both ends.
  @max_elements 2 * Types.max_rank()

  @copies ~w(stablehlo.convert stablehlo.reshape) ++ Shardings.names()

  @doc "What is known of the op's only result. Its types must be static."
  @spec fold(Op.t(), [Refine.fact()]) :: known()
  def fold(%{outputs: [{element, shape}]} = op, args)
      when element == :bool or elem(element, 0) in [:s, :u] do
    count = Tuple.product(shape)

    case count <= @max_elements and elements(op, Enum.map(args, &elem(&1, 1)), count) do
      {:sum, _name, _numbers} = sum -> sum
      list when length(list) == count -> if nil not in list, do: wrap(list, element)
      _unknown -> nil
    end
  end

  def fold(_op, _args), do: nil

  @doc "An op that defines `result` as these integers or booleans."
  @spec constant([integer()], Types.tensor(), {String.t(), integer()}, Source.position()) ::
          Op.t()
  def constant(numbers, {element, _shape} = type, result, at) do
    data = for n <- numbers, into: <<>>, do: elem(Type.encode(n, Types.storage(element)), 1)
    attrs = %{"value" => %Dense{type: type, data: data}}
    %Op{name: "stablehlo.constant", at: at, results: [result], outputs: [type], attrs: attrs}
  end

  defp wrap(numbers, element), do: Enum.map(numbers, &Types.wrap(&1, element))

  defp elements(%{attrs: %{"value" => %Dense{type: type} = dense}, outputs: [type]}, [], _count),
    do: Dense.integers(dense)

  defp elements(%{name: "stablehlo.get_dimension_size", inputs: [{_, shape}]} = op, _args, _count)
       when is_tuple(shape),
       do: [elem(shape, Op.axis!(op, "dimension", tuple_size(shape)))]

  defp elements(
         %{name: "stablehlo.add", operands: [a, b], inputs: [type, type]},
         [left, right],
         _count
       )
       when is_list(left) != is_list(right),
       do: if(is_list(left), do: {:sum, b, left}, else: {:sum, a, right})

  defp elements(op, args, count),
    do: if(args != [] and Enum.all?(args, &is_list/1), do: compute(op, args, count))

  defp compute(%{name: name}, [x], _count) when name in @copies, do: x

  defp compute(%{name: "stablehlo.broadcast_in_dim"}, [x], count),
    do: with([one] <- x, do: List.duplicate(one, count), else: (_several -> nil))

  defp compute(%{name: "stablehlo.concatenate", attrs: %{"dimension" => 0}}, parts, _count),
    do: Enum.concat(parts)

  defp compute(%{name: "stablehlo.slice", inputs: [{_element, {_size}}]} = op, [x], _count) do
    [{start, limit, stride}] = Op.ranges!(op, 1)
    x |> Enum.take(limit) |> Enum.drop(start) |> Enum.take_every(stride)
  end

  # The bounds of a clamp and the predicate of a select may be scalars.
  defp compute(%{name: "stablehlo." <> name} = op, args, count) do
    args
    |> Enum.map(&with([one] <- &1, do: List.duplicate(one, count)))
    |> Enum.zip_with(&element(name, &1, op))
  end

  defp compute(_op, _args, _count), do: nil

  defp element("divide", args, _op), do: Functions.evaluate(:quotient, args)
  defp element("select", args, _op), do: Functions.evaluate(:select, args)
  defp element("not", [a], %{outputs: [{:bool, _shape}]}), do: 1 - a
  defp element("clamp", [low, a, high], _op), do: a |> max(low) |> min(high)
  defp element(_name, args, op), do: Functions.evaluate(Arithmetic.function!(op), args)
end
