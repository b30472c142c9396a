defmodule NxShard.Passes.Place.Roles do
  @moduledoc false
  # Tells a graph's data from its weights. Weights are the arrays of floats that it reads and the matrices
  # of integers that it multiplies, unless they have the batch. Optimizer state counts as weights, in a
  # group with those that it updates.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Updates, Uses}
  alias NxShard.Passes.Sharding.BatchDimension

  defstruct [:batch_size, :batched, :groups, :trains?]

  @typedoc "Inputs go by position. With `trains?`, a matmul sums over the batch, as for a weight's gradient."
  @type t :: %__MODULE__{
          batch_size: pos_integer(),
          batched: [non_neg_integer()],
          groups: [[non_neg_integer(), ...]],
          trains?: boolean()
        }

  @spec find(Graph.t()) :: t()
  def find(%Graph{body: %{params: params}} = graph) do
    {ops, uses} = {Graph.ops(graph), Uses.count(graph)}
    %{size: size, dims: dims} = BatchDimension.find(graph, params) || %{size: 1, dims: %{}}
    inputs = Enum.with_index(params)
    multiplied = List.foldr(ops, MapSet.new(), &multiplied(&1, &2, graph))

    weights =
      for {param, at} <- inputs,
          Uses.of(uses, param) > 0,
          !dims[param],
          weight?(graph.types[param], size, param in multiplied),
          do: at

    %__MODULE__{
      batch_size: size,
      batched: for({param, at} <- inputs, dims[param], do: at),
      groups: groups(weights, Updates.mixed(graph)),
      trains?:
        Enum.any?(ops, &(&1.name == :dot and dims[hd(&1.args)] != nil and !dims[hd(&1.results)]))
    }
  end

  # A matmul's operands, and what becomes one without changing its size, as by dequantizing.
  defp multiplied(%{name: :dot, args: args}, values, _graph), do: Enum.into(args, values)

  defp multiplied(%{results: [result], regions: []} = op, values, graph)
       when is(op, :pass_through) do
    size = &Graph.size(graph, &1)
    for value <- op.args, result in values, size.(value) == size.(result), into: values, do: value
  end

  defp multiplied(_op, values, _graph), do: values

  defp weight?({{family, _bits}, shape}, batch_size, multiplied?) do
    batch_of_one? = batch_size == 1 and tuple_size(shape) > 1 and elem(shape, 0) == 1
    fits? = if family in [:s, :u], do: multiplied? and tuple_size(shape) > 1, else: shape != {}
    fits? and not batch_of_one?
  end

  defp groups(weights, mixed) do
    leaders =
      for inputs <- Enum.sort_by(mixed, &length/1),
          input <- inputs,
          into: %{},
          do: {input, hd(inputs)}

    weights |> Enum.group_by(&Map.get(leaders, &1, &1)) |> Map.values() |> Enum.sort()
  end

  @doc "The bytes of each input, as a tuple."
  @spec bytes(Graph.t()) :: tuple()
  def bytes(graph), do: List.to_tuple(Enum.map(graph.body.params, &Graph.bytes(graph, &1)))
end
