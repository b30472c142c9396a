defmodule NxShard.Passes.Optimize.Attention do
  @moduledoc false
  # Finds a dot, a softmax of its scaled, biased and masked result, and a dot of that, and makes
  # them one op that never holds the scores. Nothing else may use what lies between the dots.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}
  alias NxShard.Passes.Optimize.Attention.{Groups, Scores, Softmax, Term}
  alias NxShard.Passes.Optimize.Simplify

  # In 16 bits, with a conversion before and after each, there are about 30.
  @most_ops 64
  @longest_vector 512
  @most_keys 2 ** 30

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    with true <- Enum.any?(ops, &exp?/1),
         candidates when candidates != %{} <- candidates(ops, graph) do
      graph |> Rebuild.rewrite(&replace(&1, &2, graph, candidates)) |> Simplify.run()
    else
      _none -> graph
    end
  end

  defp exp?(op), do: match?(%Op{name: :map, attrs: %{function: :exp}}, op)

  # By the result of the second dot, the values from the first one up to there.
  defp candidates(ops, graph) do
    users = Graph.users(graph)

    for %Op{name: :dot, results: [scores]} <- ops,
        match?({{:f, 32}, _shape}, graph.types[scores]),
        {%Op{results: [result]}, between} <- [follow(users[scores], users, %{}, nil)],
        Enum.any?(Map.values(between), &exp?/1),
        into: %{},
        do: {result, [scores | Map.keys(between)]}
  end

  defp follow([%Op{name: :dot} = dot | ops], users, between, last) when last in [nil, dot],
    do: follow(ops, users, between, dot)

  defp follow([%Op{results: [value]} | ops], users, between, last)
       when is_map_key(between, value),
       do: follow(ops, users, between, last)

  defp follow([%Op{name: name, results: [value]} = op | ops], users, between, last)
       when name in [:map, :view, :reduce] and map_size(between) < @most_ops,
       do: follow(Map.get(users, value, []) ++ ops, users, Map.put(between, value, op), last)

  defp follow([], _users, between, last), do: {last, between}
  defp follow(_ops, _users, _between, _last), do: nil

  defp replace(%Op{results: [result]} = op, nodes, graph, candidates)
       when is_map_key(candidates, result) do
    inner = MapSet.new(candidates[result], &nodes[&1].id)
    operands = Enum.zip(Rebuild.args(op, nodes), op.attrs.labels)

    case Enum.split_with(operands, &Term.from?(elem(&1, 0), inner)) do
      {[weights], [values]} -> fuse(weights, values, Graph.shape(graph, result), inner)
      _both -> nil
    end
  end

  defp replace(_op, _nodes, _graph, _candidates), do: nil

  defp fuse({weights, labels}, {values, value_labels}, shape, inner) do
    {rows, summed} = labels |> Enum.sort() |> Enum.split_with(&(&1 < tuple_size(shape)))

    with {[key], [column]} <- {summed, value_labels -- labels},
         weights = arrange(weights, labels, rows ++ [key], shape),
         values = arrange(values, value_labels, rows ++ [key, column], shape),
         {scores, steps} <- Softmax.match(weights, inner),
         {queries, keys} <- factors(scores),
         true <- fits?(keys, values),
         {[queries, keys], scaling} = Enum.map_reduce([queries, keys], [], &unscaled/2),
         {operands, attrs} <- Scores.operands(scaling ++ steps, weights.shape) do
      result = List.to_tuple(Enum.map(rows ++ [column], &elem(shape, &1)))

      {operands, grouped} =
        Groups.split(Enum.map([queries, keys, values], &stored/1) ++ operands, result)

      operands = Enum.map(operands, &Term.compact(&1, tuple_size(grouped) - 1))

      fused = Expr.new(:attention, operands, {:f, 32}, grouped, attrs)
      [fused |> Expr.reshape(result) |> Expr.untranspose(rows ++ [column])]
    else
      _other -> nil
    end
  end

  # Gives an operand of a dot a dimension for each label of `order`.
  defp arrange(x, labels, order, result) do
    dims = Enum.map(order, fn label -> Enum.find_index(labels, &(&1 == label)) end)
    sizes = Enum.zip_with(dims, order, &if(&1, do: elem(x.shape, &1), else: elem(result, &2)))
    view = %{starts: Enum.map(labels, fn _ -> 0 end), dims: Enum.map(dims, &move(&1, 1))}
    Expr.view(x, List.to_tuple(sizes), view)
  end

  defp move(nil, _step), do: {nil, 0}
  defp move(dim, step), do: {dim, step}

  # The queries and the keys, if the scores are a view of a dot with one contraction.
  defp factors(scores) do
    with {%Expr{op: :dot, attrs: %{labels: [left, _right] = labels}} = dot, view} <-
           Term.source(scores),
         [depth] <- left -- Expr.axes(dot),
         sides = Enum.zip_with(dot.args, labels, &factor(&1, &2, depth, view, scores.shape)),
         key = Expr.rank(scores) - 1,
         {[keys], [queries]} <- Enum.split_with(sides, &(key in Term.moved(&1))) do
      queries = Expr.slice_axes(queries, %{key => {0, 1, 1}})
      {Expr.reshape(queries, Tuple.delete_at(queries.shape, key)), keys}
    else
      _other -> nil
    end
  end

  # The operand's vector for each score.
  defp factor(x, labels, depth, view, shape) do
    position = fn label -> Enum.find_index(labels, &(&1 == label)) end

    Expr.view(x, Tuple.insert_at(shape, tuple_size(shape), elem(x.shape, position.(depth))), %{
      starts: Enum.map(labels, &Enum.at(view.starts, &1, 0)),
      dims: for({label, step} <- view.dims ++ [{depth, 1}], do: move(position.(label), step))
    })
  end

  defp fits?(keys, values) do
    [depth, count | _rows] = Enum.reverse(Tuple.to_list(keys.shape))
    width = elem(values.shape, Expr.rank(values) - 1)
    max(depth, width) <= @longest_vector and count <= @most_keys and Expr.rank(keys) <= 16
  end

  # Scaling the keys would copy a whole cache.
  defp unscaled(x, steps) do
    case x |> Term.unrounded() |> Term.open() do
      {function, [a, b]} when function in [:multiply, :divide] ->
        cond do
          scalar = Expr.uniform(b) -> {a, [{function, scalar} | steps]}
          scalar = function == :multiply && Expr.uniform(a) -> {b, [{function, scalar} | steps]}
          true -> {x, steps}
        end

      _other ->
        {x, steps}
    end
  end

  defp stored(x) do
    case Term.open(x) do
      {:convert, [%Expr{type: type} = narrow]} when type in [{:f, 16}, {:bf, 16}] -> narrow
      _other -> x
    end
  end
end
