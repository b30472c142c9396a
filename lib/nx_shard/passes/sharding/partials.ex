defmodule NxShard.Passes.Sharding.Partials do
  @moduledoc false
  # Decides which ops work on partial values as they are. That is sound for any op that is linear in
  # them, but it is only done on the way to an op that merges or shrinks them, and so saves traffic.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Type, Uses}
  alias NxShard.Passes.Sharding.Split

  # A sum in one of these is rounded only once, at the end.
  @rounded for {{_family, bits} = type, %{format: _}} <- Type.table(), bits in 16..32, do: type

  @doc "Returns the values that are to stay partial for their one user. `splits` go by first result."
  @spec pending(Graph.t(), %{Op.value() => Split.t()}) :: %{Op.value() => Graph.partial()}
  def pending(graph, splits) do
    if Enum.any?(splits, fn {_value, split} -> split.partial end) do
      uses = Uses.count(graph)
      constants = moderate_constants(graph)
      regions = Graph.regions(graph)
      Enum.reduce(regions, %{}, &Map.merge(&2, in_region(&1, graph, splits, uses, constants)))
    else
      %{}
    end
  end

  defp in_region(region, graph, splits, uses, constants) do
    # `could` has what each value would leave pending if every linear op carried it on.
    {carriers, could} =
      Enum.reduce(region.ops, {[], %{}}, fn op, {carriers, could} ->
        with %Op{results: [result]} <- op, %Split{} = split <- splits[result] do
          carried =
            for {value, pspec, reaches} <- Enum.zip([op.args, split.operands, split.reaches]) do
              if could[value] && Uses.of(uses, value) == 1 && splits[value].results == [pspec] &&
                   not needs_halo?(pspec, reaches),
                 do: could[value]
            end

          cond do
            split.partial ->
              {carriers,
               if(wide?(graph, result), do: Map.put(could, result, split.partial), else: could)}

            partial =
                Enum.any?(carried) &&
                  op |> carries(carried, constants, graph) |> unless_split(split) ->
              {[{op, carried} | carriers], Map.put(could, result, partial)}

            true ->
              {carriers, could}
          end
        else
          _ -> {carriers, could}
        end
      end)

    Enum.reduce(carriers, %{}, fn {%{results: [result]} = op, carried}, pending ->
      values = for {value, partial} <- Enum.zip(op.args, carried), partial, do: value
      saves? = length(values) > 1 or splits[result].rule.reductions != %{}

      if saves? or is_map_key(pending, result),
        do: Map.merge(pending, Map.take(could, values)),
        else: pending
    end)
  end

  # Only a finished value can be read from another device.
  defp needs_halo?(pspec, reaches), do: Enum.any?(reaches, &(Enum.at(pspec, elem(&1, 0)) != []))

  defp carries(%Op{args: [operand | _], results: [result]} = op, carried, constants, graph) do
    size = &Graph.size(graph, &1)

    grows? =
      Enum.any?(Enum.zip(op.args, carried), fn {value, partial} ->
        partial && size.(value) < size.(result)
      end)

    cond do
      rounds?(op, graph) ->
        hd(carried)

      operand && not grows? && scales_safely?(op, carried, constants, graph) ->
        definition(op).linear(op, carried)

      true ->
        nil
    end
  end

  defp carries(_source, _carried, _constants, _graph), do: nil

  # A view can add a dimension of length 1, which may be split along the axis that has the parts.
  defp unless_split(nil, _split), do: nil

  defp unless_split({_kind, axes} = partial, split),
    do: if(axes -- List.flatten(split.results) == axes, do: partial)

  # The parts of a narrow lookup are bit patterns, which no arithmetic may touch.
  defp wide?(graph, value), do: elem(elem(graph.types[value], 0), 1) >= 32

  defp rounds?(%Op{name: :map, attrs: %{function: :convert}} = op, graph) do
    Enum.all?(op.args ++ op.results, &(elem(graph.types[&1], 0) in @rounded))
  end

  defp rounds?(_op, _graph), do: false

  # A factor that is 0, infinite or huge could turn a part into NaN where the whole is a number.
  defp scales_safely?(
         %Op{name: :map, args: [_, _] = args, results: [result]},
         carried,
         constants,
         graph
       ) do
    {{family, _bits}, _shape} = graph.types[result]
    family in [:s, :u] or Enum.all?(Enum.zip_with(args, carried, &(&2 != nil or &1 in constants)))
  end

  defp scales_safely?(_op, _carried, _constants, _graph), do: true

  defp moderate_constants(graph) do
    for %Op{name: :constant, results: [value], attrs: %{data: data}} <- Graph.ops(graph),
        {type, {}} <- [graph.types[value]],
        {:ok, number} when abs(number) >= 1.0e-9 and abs(number) <= 1.0e9 <- [
          Type.decode(data, type)
        ],
        into: MapSet.new(),
        do: value
  end
end
