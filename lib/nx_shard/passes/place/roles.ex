defmodule NxShard.Passes.Place.Roles do
  @moduledoc false
  # Tells a graph's data from its weights. Weights are the arrays of floats that it reads, unless they
  # have the batch. Optimizer state counts as weights, in a group with those that it updates.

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

    weights =
      for {param, at} <- inputs,
          Uses.of(uses, param) > 0,
          !dims[param],
          weight?(graph.types[param], size),
          do: at

    %__MODULE__{
      batch_size: size,
      batched: for({param, at} <- inputs, dims[param], do: at),
      groups: groups(weights, Updates.mixed(graph)),
      trains?:
        Enum.any?(ops, &(&1.name == :dot and dims[hd(&1.args)] != nil and !dims[hd(&1.results)]))
    }
  end

  defp weight?({{family, _bits}, shape}, batch_size) do
    batch_of_one? = batch_size == 1 and tuple_size(shape) > 1 and elem(shape, 0) == 1
    family not in [:s, :u] and shape != {} and not batch_of_one?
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
