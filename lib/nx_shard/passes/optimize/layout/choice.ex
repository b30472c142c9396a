defmodule NxShard.Passes.Optimize.Layout.Choice do
  @moduledoc false
  # Narrow values that meet in an op change their layout together, if the ops that treat their short
  # dimensions apart gain more than it costs to read and write the other layout at the edges.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Rules}

  @fewest_elements 4096
  @long 16
  @short_run 128
  # A row of this length runs well in vectors, unless it is reduced.
  @vector 8

  # What an element gains or costs, in strided reads.
  @reduced 4
  @repeated 2
  @joined 3
  @sliced 1
  @read -1
  @written -2
  # A loop is taken to go round this often.
  @rounds 8

  @adaptable [:map, :reduce, :concatenate, :pad, :dot, :view, :while, :if]

  @doc "The order of dimensions for each value that changes its layout."
  @spec orders(Graph.t()) :: %{Op.value() => [non_neg_integer()]}
  def orders(graph) do
    narrow =
      for {value, {_type, shape}} <- graph.types,
          dim = long_dimension(shape),
          into: %{},
          do: {value, dim}

    if narrow == %{} do
      %{}
    else
      state = %{graph: graph, narrow: narrow, free: %{}, links: %{}, scores: %{}}
      state = region(graph.body, 1, state)
      state = Enum.reduce(graph.body.results, state, &leave(&2, &1, 1))

      for group <- groups(Map.keys(state.scores), state.links, MapSet.new()),
          Enum.sum(for value <- group, do: Map.get(state.scores, value, 0)) > 0,
          value <- group,
          into: %{},
          do: {value, order(Graph.shape(graph, value), narrow[value])}
    end
  end

  # A long dimension that makes only a short run takes the one before it along, unless that is the first.
  defp order(shape, long) do
    moved = if long > 1 and elem(shape, long) < @short_run, do: [long - 1, long], else: [long]
    (Enum.to_list(0..(tuple_size(shape) - 1)) -- moved) ++ moved
  end

  # The last long dimension, if those after it hold a few elements.
  defp long_dimension(shape) when tuple_size(shape) < 2, do: nil

  defp long_dimension(shape) do
    {short, others} =
      shape |> Tuple.to_list() |> Enum.reverse() |> Enum.split_while(&(&1 < @long))

    most = if Enum.find(short, &(&1 > 1)) < @vector, do: 48, else: 12

    if others != [] and Enum.product(short) in 2..most and
         Tuple.product(shape) >= @fewest_elements,
       do: length(others) - 1
  end

  defp region(region, weight, state), do: Enum.reduce(region.ops, state, &visit(&1, weight, &2))

  # A value is `free` if its layout is ours to choose, and `:any` if it is in no memory worth counting.
  defp visit(%Op{regions: [_ | _]} = op, weight, state) do
    slots = definition(op).slots(op)

    state =
      if op.name == :while, do: Enum.reduce(op.args, state, &enter(&2, &1, weight)), else: state

    state = Enum.reduce(slots, state, &link(&2, &1))
    state = mark(state, op.results ++ hd(op.regions).params, true)

    Enum.reduce(
      op.regions,
      state,
      &region(
        &1,
        if(op.name == :while, do: min(weight * @rounds, @rounds ** 3), else: weight),
        &2
      )
    )
  end

  defp visit(
         %Op{name: :view, args: [x], results: [value]} = op,
         weight,
         %{narrow: narrow} = state
       ) do
    small? =
      size(state, x) * 4 <= size(state, value) or
        (not is_map_key(narrow, x) and size(state, x) < size(state, value))

    state = state |> link([x, value]) |> mark([value], if(small?, do: :any, else: state.free[x]))

    cond do
      is_map_key(narrow, value) ->
        if contiguous?(op, state) or fills_vector?(state, value),
          do: state,
          else: score(state, value, @repeated * weight)

      state.free[x] == true and runs_along?(op, narrow[x]) ->
        score(state, x, @sliced * weight * size(state, value) / size(state, x))

      true ->
        state
    end
  end

  defp visit(%Op{name: name} = op, weight, state) do
    cond do
      name in [:constant, :iota] ->
        mark(state, op.results, name == :iota && :any)

      name in @adaptable and (name != :dot or cheap?(op, state)) ->
        state = op.args |> Enum.reduce(state, &enter(&2, &1, weight)) |> mark(op.results, true)
        state |> link(op.args ++ op.results) |> gain(op, weight)

      true ->
        Enum.reduce(op.args, state, &leave(&2, &1, weight))
    end
  end

  defp cheap?(dot, state) do
    narrow =
      for value <- dot.args ++ dot.results,
          is_map_key(state.narrow, value),
          do: size(state, value)

    narrow != [] and Rules.for_op(dot, state.graph).volume <= 4 * Enum.max(narrow)
  end

  defp gain(state, %Op{name: :reduce, args: [x], attrs: %{axes: axes}}, weight)
       when is_map_key(state.narrow, x) do
    reduced = state |> trailing(x) |> Enum.map(&(&1 in axes))

    # Short rows that lie end to end in memory are reduced down their columns in whole vectors.
    as_one_row? = true not in tl(reduced) and !state.free[x]

    if true in reduced and false in reduced and not as_one_row? and
         (List.last(reduced) or not fills_vector?(state, x)),
       do: score(state, x, @reduced * weight),
       else: state
  end

  defp gain(state, %Op{name: :dot} = op, weight),
    do: Enum.reduce(op.args ++ op.results, state, &score(&2, &1, @reduced * weight))

  defp gain(state, %Op{name: name, args: [x | _], results: [value]}, weight)
       when name in [:concatenate, :pad] and is_map_key(state.narrow, value) do
    [from, to] = for y <- [x, value], do: Graph.shape(state.graph, y)

    if Enum.any?(tl(trailing(state, value)), &(elem(from, &1) != elem(to, &1))),
      do: score(state, value, @joined * weight),
      else: state
  end

  defp gain(state, _op, _weight), do: state

  defp runs_along?(%Op{attrs: %{dims: dims}}, dim),
    do: match?({^dim, _step}, dims |> Enum.reject(&match?({nil, _step}, &1)) |> List.last())

  # Whether the long dimension and those after it are one run of the operand, or all repeat.
  defp contiguous?(%Op{args: [x], results: [value], attrs: %{dims: dims}}, state) do
    [from, to] = for y <- [x, value], do: Graph.shape(state.graph, y)
    moves = for dim <- trailing(state, value), do: {Enum.at(dims, dim), elem(to, dim)}

    last =
      for dim <- (tuple_size(from) - 1)..0//-1,
          elem(from, dim) > 1,
          do: {{dim, 1}, elem(from, dim)}

    [{long, _size} | short] = moves

    Enum.all?(moves, &match?({{_dim, 0}, _size}, &1)) or
      match?([{^long, _size} | ^short], last |> Enum.take(length(moves)) |> Enum.reverse())
  end

  defp fills_vector?(state, value),
    do: elem(Graph.shape(state.graph, value), List.last(trailing(state, value))) >= @vector

  defp trailing(state, value) do
    shape = Graph.shape(state.graph, value)
    for dim <- state.narrow[value]..(tuple_size(shape) - 1), elem(shape, dim) > 1, do: dim
  end

  defp enter(state, value, weight),
    do: if(state.free[value], do: state, else: score(state, value, @read * weight))

  defp leave(state, value, weight),
    do: if(state.free[value], do: score(state, value, @written * weight), else: state)

  defp mark(state, values, freedom),
    do: %{state | free: Enum.into(values, state.free, &{&1, freedom})}

  defp score(state, value, each) when is_map_key(state.narrow, value) do
    amount = each * size(state, value)
    %{state | scores: Map.update(state.scores, value, amount, &(&1 + amount))}
  end

  defp score(state, _wide, _each), do: state

  defp link(state, values) do
    case Enum.filter(values, &is_map_key(state.narrow, &1)) do
      [first | [_ | _] = others] ->
        add = &Map.update(&1, &2, &3, fn known -> &3 ++ known end)

        %{
          state
          | links: Enum.reduce(others, add.(state.links, first, others), &add.(&2, &1, [first]))
        }

      _alone ->
        state
    end
  end

  defp groups([], _links, _seen), do: []

  defp groups([value | values], links, seen) do
    group = if value in seen, do: [], else: Graph.reach([value], &Map.get(links, &1, []))
    [group | groups(values, links, Enum.into(group, seen))]
  end

  defp size(state, value), do: Graph.size(state.graph, value)
end
