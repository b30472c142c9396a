defmodule NxShard.Passes.Pipeline.Labels do
  @moduledoc false
  # Gives a stage to each value that depends on a stage's input, so that the fewest bytes cross. Weights
  # and their gradients cost more than all other values together, so it is activations that do.
  # Calls to the host are made by the first stage. Any other value is free: each stage that needs it
  # computes it.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.Pipeline.MinCut

  @type stage :: non_neg_integer()

  @doc "`inputs` and `outputs` have the stage of each of the graph's, or nil."
  @spec run(Graph.t(), [stage() | nil], [stage() | nil]) :: %{Op.value() => stage()}
  def run(graph, inputs, outputs) do
    ops = Graph.ops(graph)
    weights = for {param, stage} <- Enum.zip(graph.body.params, inputs), stage, do: {param, stage}
    homed = for {value, stage} <- Enum.zip(graph.body.results, outputs), stage, do: {value, stage}
    hosts = for op <- ops, is(op, :host), do: {hd(op.results), 0}

    # A vertex is an input, an op, a slot of a loop or a branch, or the place of a stage's results.
    vertices =
      for op <- ops, {values, _} <- vertices(op), value <- values, do: {value, hd(values)}

    vertices = Map.new(vertices ++ for({param, _stage} <- weights, do: {param, param}))
    uses = for op <- ops, {[vertex | _], operands} <- vertices(op), x <- operands, do: {x, vertex}

    users =
      Enum.group_by(
        uses ++ for({value, stage} <- homed, do: {value, {:home, stage}}),
        &elem(&1, 0),
        &elem(&1, 1)
      )

    pins = Map.new(weights ++ hosts ++ for({_value, stage} <- homed, do: {{:home, stage}, stage}))
    values = Enum.group_by(vertices, &elem(&1, 1), &elem(&1, 0))
    next = &for(value <- Map.get(values, &1, []), user <- Map.get(users, value, []), do: user)
    staged = Graph.reach(Map.keys(pins), next)
    cost = costs(graph, ops, Enum.map(weights, &elem(&1, 0)), Enum.map(homed, &elem(&1, 0)))

    nets =
      for vertex <- staged,
          value <- Map.get(values, vertex, []),
          do: {[vertex | Map.get(users, value, [])], cost.(value)}

    labels = peel(Enum.sort(Enum.uniq(Map.values(pins))), MapSet.to_list(staged), nets, pins)
    for {value, vertex} <- vertices, vertex in staged, into: %{}, do: {value, labels[vertex]}
  end

  @doc "The values that an op makes in one place, and their operands. A slot's result comes first."
  @spec vertices(Op.t()) :: [{[Op.value()], [Op.value()]}]
  def vertices(%Op{name: :while} = op),
    do:
      for(
        [result, first, param, next] <- definition(op).slots(op),
        do: {[result, param], [first, next]}
      )

  def vertices(%Op{name: name} = op) when name in [:if, :add_dependency],
    do: for([result | sources] <- definition(op).slots(op), do: {[result], sources})

  def vertices(%Op{name: :force, regions: [once]} = op),
    do: Enum.zip_with(op.results, once.results, &{[&1], [&2]})

  def vertices(%Op{name: :thunk}), do: []
  def vertices(op), do: [{op.results, op.args}]

  defp costs(graph, ops, weights, homed) do
    bytes = &Graph.bytes(graph, &1)
    total = graph.types |> Map.keys() |> Enum.map(bytes) |> Enum.sum()
    kinds = Enum.reduce(ops, Map.from_keys(weights, :weight), &forward(&1, &2, graph))

    updated =
      for %Op{name: :while, regions: [_test, body]} <- ops,
          {param, next} <- Enum.zip(body.params, body.results),
          kinds[param] == :weight,
          do: next

    gradients = List.foldr(ops, MapSet.new(homed ++ updated), &backward(&1, &2, graph))

    fn value ->
      cond do
        kinds[value] == :weight -> bytes.(value) + total * length(ops)
        value in gradients -> bytes.(value) + total
        true -> bytes.(value)
      end
    end
  end

  # What is made of weights, constants and scalars alone counts as a weight.
  defp forward(%Op{name: :while, regions: [_test, body]} = op, kinds, _graph) do
    for {first, param, result} <- Enum.zip([op.args, body.params, op.results]),
        kinds[first] == :weight,
        value <- [param, result],
        into: kinds,
        do: {value, :weight}
  end

  defp forward(op, kinds, _graph) when op.regions != [] or is(op, :host), do: kinds

  defp forward(op, kinds, graph) do
    operands = for x <- op.args, do: kinds[x] || if(Graph.shape(graph, x) == {}, do: :constant)
    kind = if :weight in operands, do: :weight, else: :constant
    if nil in operands, do: kinds, else: Enum.into(op.results, kinds, &{&1, kind})
  end

  # What reaches a stage's result with its size unchanged counts as a gradient.
  defp backward(%Op{results: [result]} = op, gradients, graph) when is(op, :pass_through) do
    size = &Graph.size(graph, &1)
    alike = for value <- op.args, result in gradients, size.(value) == size.(result), do: value
    Enum.into(alike, gradients)
  end

  defp backward(_op, gradients, _graph), do: gradients

  # Each stage in turn is cut from those after it.
  defp peel([], [], _nets, _pins), do: %{}
  defp peel([last], vertices, _nets, _pins), do: Map.from_keys(vertices, last)

  defp peel([stage | later], vertices, nets, pins) do
    side = fn vertex ->
      case pins do
        %{^vertex => ^stage} -> :source
        %{^vertex => _later} -> :sink
        %{} -> vertex
      end
    end

    taken =
      MapSet.new(
        MinCut.source_side(for {members, cost} <- nets, do: {Enum.map(members, side), cost})
      )

    taken? = &(side.(&1) in taken)
    {own, others} = Enum.split_with(vertices, taken?)
    nets = for {members, cost} <- nets, do: {Enum.reject(members, taken?), cost}
    Map.merge(peel(later, others, nets, pins), Map.from_keys(own, stage))
  end
end
