defmodule NxShard.IR.Updates do
  @moduledoc false
  # Finds the results that are new values of inputs, as a training step's weights are.

  import NxShard.IR.OpTable

  alias NxShard.IR.Graph

  # An update mixes a few inputs, such as a weight and its moments. Beyond that it updates none.
  @most_sources 8

  @doc "For each result, the position of the input that it updates, or nil."
  @spec find(Graph.t()) :: [non_neg_integer() | nil]
  def find(graph) do
    candidates = Enum.with_index(mixed(graph), &{&2, &1})
    pairs = pair(candidates, %{})
    for {result, _inputs} <- candidates, do: pairs[result]
  end

  @doc "For each result, the positions of the inputs of its type that reach it element for element."
  @spec mixed(Graph.t()) :: [[non_neg_integer()]]
  def mixed(%Graph{body: body, types: types} = graph) do
    own = body.params |> Enum.with_index(&{&1, [{&2, types[&1]}]}) |> Map.new()
    sources = follow(body, own, graph)

    for value <- body.results,
        do: for({input, type} <- Map.get(sources, value, []), type == types[value], do: input)
  end

  # The inputs that reach each value with every element in its place.
  defp follow(region, sources, graph) do
    Enum.reduce(region.ops, sources, fn op, sources ->
      sources = Enum.reduce(op.regions, sources, &follow(&1, &2, graph))

      Enum.zip_reduce(op.results, definition(op).updates(op), sources, fn result,
                                                                          values,
                                                                          sources ->
        inputs =
          for value <- values,
              Graph.shape(graph, value) == Graph.shape(graph, result),
              input <- Map.get(sources, value, []),
              uniq: true,
              do: input

        Map.put(
          sources,
          result,
          if(length(inputs) > @most_sources, do: [], else: Enum.sort(inputs))
        )
      end)
    end)
  end

  # Results that share their inputs, and are as many, take them in order. That may settle others.
  defp pair(candidates, pairs) do
    new =
      for {inputs, results} <- Enum.group_by(candidates, &elem(&1, 1), &elem(&1, 0)),
          length(inputs) == length(results),
          pair <- Enum.zip(results, inputs),
          into: %{},
          do: pair

    taken = MapSet.new(Map.values(new))

    left =
      for {result, inputs} <- candidates,
          not is_map_key(new, result),
          do: {result, Enum.reject(inputs, &(&1 in taken))}

    if new == %{}, do: pairs, else: pair(left, Map.merge(pairs, new))
  end
end
