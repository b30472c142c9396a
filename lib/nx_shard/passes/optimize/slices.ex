defmodule NxShard.Passes.Optimize.Slices do
  @moduledoc false
  # Moves slices up, so that an op computes only the part of its result that is read. A language
  # model's head, for one, is written for every position, of which the last is kept.
  #
  # A walk from the end finds the box that each value's users need. Then the ops are restated on
  # those boxes.

  alias NxShard.IR.{Box, Edit, Graph, Op, Rules, View}

  # Each operand gets a slice, which may have to move between devices, so the gain must be clear.
  @least_gain 2

  # Apart from views and reshapes, which have their own clauses, their rules say what they read.
  @narrowable [:view, :reshape, :map, :reduce, :dot, :gather, :pad, :concatenate]

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    case visit(graph.body, {%{}, %{}}, graph) do
      {_needs, narrowed} when narrowed == %{} -> graph
      {_needs, narrowed} -> Edit.flat_map(graph, &restate(&1, &2, narrowed))
    end
  end

  # `narrowed` has the box that is left of a value, and the views of its operands that give that.
  defp visit(region, {needs, narrowed}, graph) do
    List.foldr(region.ops, {need_whole(needs, region.results), narrowed}, fn op, acc ->
      {needs, narrowed} = Enum.reduce(op.regions, acc, &visit(&1, &2, graph))

      case {narrow(op, needs, graph), op} do
        {{_box, reads} = plan, _op} ->
          {Enum.zip_reduce(op.args, reads, needs, &need(&3, &1, &2)),
           Map.put(narrowed, hd(op.results), plan)}

        {nil, %Op{name: :view, args: [x], results: [y]}} ->
          {need(needs, x, {op.attrs, Graph.shape(graph, y)}), narrowed}

        {nil, _op} ->
          {need_whole(needs, op.args), narrowed}
      end
    end)
  end

  defp need_whole(needs, values), do: Enum.reduce(values, needs, &Map.put(&2, &1, :whole))

  defp need(needs, value, {view, shape}) do
    case needs do
      %{^value => :whole} -> needs
      %{^value => box} -> %{needs | value => Box.hull(box, Box.read_by(view, shape))}
      %{} -> Map.put(needs, value, Box.read_by(view, shape))
    end
  end

  defp narrow(%Op{name: name, results: [value]} = op, needs, graph) when name in @narrowable do
    shape = Graph.shape(graph, value)
    gains? = &(@least_gain * Tuple.product(Box.shape(&1)) <= Tuple.product(shape))

    with [_ | _] = needed <- needs[value],
         true <- gains?.(needed),
         {box, _reads} = plan <- reads(op, needed, shape, graph),
         true <- gains?.(box) do
      plan
    else
      _whole -> nil
    end
  end

  defp narrow(_op, _needs, _graph), do: nil

  defp reads(%Op{name: :view, attrs: view}, box, _shape, _graph),
    do: {box, [{View.compose(view, Box.view(box)), Box.shape(box)}]}

  defp reads(%Op{name: :reshape, args: [x]}, box, shape, graph) do
    {box, source} = Box.reshape(box, shape, Graph.shape(graph, x))
    {box, [read(source)]}
  end

  defp reads(op, box, shape, graph) do
    rule = Rules.for_op(op, graph)

    ranges =
      for {[factor], range} <- Enum.zip(hd(rule.results), box),
          factor not in rule.whole and not is_map_key(rule.windows, factor),
          into: %{},
          do: {[factor], range}

    part = fn tensor, shape ->
      Enum.zip_with(tensor, Box.whole(shape), &Map.get(ranges, &1, &2))
    end

    {part.(hd(rule.results), shape),
     Enum.zip_with(rule.operands, op.args, &read(part.(&1, Graph.shape(graph, &2))))}
  end

  defp read(box), do: {Box.view(box), Box.shape(box)}

  defp restate(%Op{results: [value]} = op, {ops, graph}, narrowed)
       when is_map_key(narrowed, value) do
    {box, reads} = narrowed[value]
    graph = update_in(graph.types[value], fn {type, _shape} -> {type, Box.shape(box)} end)

    reads =
      Enum.zip_with(op.args, reads, fn x, {view, shape} -> {x, shape, of(view, x, narrowed)} end)

    case {op.name, reads} do
      {:view, [{_x, shape, view}]} ->
        Edit.put({ops, graph}, %{op | attrs: View.canonical(view, shape)})

      _computes ->
        {args, edit} =
          Enum.map_reduce(reads, {ops, graph}, fn {x, shape, view}, edit ->
            Edit.view(edit, x, shape, view)
          end)

        Edit.put(edit, %{op | args: args})
    end
  end

  # Only a view can be whole and read a value that is not.
  defp restate(%Op{name: :view, args: [x]} = op, edit, narrowed),
    do: Edit.put(edit, %{op | attrs: of(op.attrs, x, narrowed)})

  defp restate(op, edit, _narrowed), do: Edit.put(edit, op)

  defp of(view, value, narrowed) do
    case narrowed do
      %{^value => {box, _reads}} -> Box.within(view, box)
      %{} -> view
    end
  end
end
