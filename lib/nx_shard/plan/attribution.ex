defmodule NxShard.Plan.Attribution do
  @moduledoc false
  # Names each value of a graph after the nearest input. Axon marks a layer's result with its kind
  # only, and its name is a key of its parameters, so the data flow is all that there is to go by.
  # It also needs no pass to carry names along.
  #
  #   w        the op reads the input w, or a function of w alone
  #   for w    it leads, element for element, to a result that updates w or is w's gradient
  #   after w  of the ops that lead to it, the last to read an input read w

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Updates}
  alias NxShard.Plan.Names

  # `role` is `:only` if the value depends on no other input, and else `:reads` or `:after`.
  @typep mark :: %{role: atom(), input: map(), time: integer()}

  @doc "A value that depends on no input has no name."
  @spec run(Graph.t(), Names.t()) :: %{Op.value() => String.t()}
  def run(graph, names) do
    inputs =
      for {value, name} <- Enum.zip(graph.body.params, names.inputs), into: %{} do
        {{family, _bits}, shape} = graph.types[value]
        facts = %{float?: family not in [:s, :u], scalar?: Tuple.product(shape) == 1}
        {value, %{role: :only, input: Map.merge(name, facts), time: 0}}
      end

    {marks, _time} = forward(graph.body, {inputs, 1})
    targets = backward(graph.body, seeds(graph, names), graph)
    targets = Map.drop(targets, graph.body.params)
    for {value, mark} <- marks, mark, into: %{}, do: {value, text(mark, targets[value])}
  end

  defp text(%{role: role, input: input}, target) do
    cond do
      target && target.rank > input.rank -> "for " <> target.text
      role == :reads && target && target.text == input.text -> "for " <> target.text
      role != :after -> input.text
      target && target.rank == input.rank -> "for " <> target.text
      true -> "after " <> input.text
    end
  end

  defp forward(region, acc), do: Enum.reduce(region.ops, acc, &visit/2)

  defp visit(%Op{regions: []} = op, {marks, time}) do
    mark = mark(op, for(value <- op.args, mark = marks[value], do: mark), time)
    {Enum.into(op.results, marks, &{&1, mark}), time + 1}
  end

  defp visit(op, {marks, time}) do
    marks = Enum.zip_reduce(hd(op.regions).params, op.args, marks, &Map.put(&3, &1, &3[&2]))
    {marks, time} = Enum.reduce(op.regions, {marks, time}, &forward/2)
    yielding = if op.name == :while, do: tl(op.regions), else: op.regions

    results =
      Enum.zip_with([op.results | Enum.map(yielding, & &1.results)], fn [result | values] ->
        {result, latest(for value <- values, mark = marks[value], do: mark)}
      end)

    {Enum.into(results, marks), time}
  end

  @spec mark(Op.t(), [mark()], integer()) :: mark() | nil
  defp mark(op, [mark], _time) when is(op, :free) or is(op, :moves) or is(op, :combines), do: mark

  defp mark(op, operands, time) do
    # A scalar, such as a learning rate or a position, is read all over a model.
    operands = with [] <- Enum.reject(operands, & &1.input.scalar?), do: operands
    {direct, mixed} = Enum.split_with(operands, &(&1.role == :only))
    earlier = latest(mixed)
    read = Enum.max_by(Enum.reverse(direct), &{&1.input.float?, &1.input.rank}, fn -> nil end)

    cond do
      read == nil -> earlier && %{earlier | role: :after}
      mixed == [] and Enum.all?(direct, &(&1.input == read.input)) -> read
      takes_over?(op, read.input, earlier) -> %{read | role: :reads, time: time}
      true -> %{earlier | role: :after}
    end
  end

  # A mask that every layer applies must not hide the layers' own names.
  defp takes_over?(op, input, earlier) do
    earlier == nil or op.name == :dot or (input.float? and input.rank >= earlier.input.rank)
  end

  defp latest(marks), do: Enum.max_by(marks, &{&1.input.rank, &1.time}, fn -> nil end)

  defp seeds(graph, names) do
    inputs = List.to_tuple(names.inputs)
    by_path = Stream.concat(names.results, Stream.cycle([nil]))

    [graph.body.results, by_path, Updates.find(graph)]
    |> Enum.zip()
    |> Enum.reduce(%{}, fn {value, name, updated}, targets ->
      aim(targets, value, name || (updated && elem(inputs, updated)))
    end)
  end

  defp backward(region, targets, graph) do
    size = &Graph.size(graph, &1)

    List.foldr(region.ops, targets, fn
      %Op{name: name, regions: [], results: [result]} = op, targets
      when is_map_key(targets, result) and name not in [:dot, :attention, :gather] ->
        for value <- op.args,
            size.(value) == size.(result),
            reduce: targets,
            do: (targets -> aim(targets, value, targets[result]))

      _op, targets ->
        targets
    end)
  end

  # A gradient also leads to the optimizer's state, whose paths are the weight's and more.
  defp aim(targets, _value, nil), do: targets

  defp aim(targets, value, name),
    do: Map.update(targets, value, name, &Enum.min_by([&1, name], fn n -> byte_size(n.text) end))
end
