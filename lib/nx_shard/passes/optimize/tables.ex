defmodule NxShard.Passes.Optimize.Tables do
  @moduledoc false
  # A costly function of many narrow integers, such as an image's gamma, is computed once for each
  # integer that there is, and then looked up.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}
  alias NxShard.Passes.Optimize.Simplify

  # These take longer than a lookup.
  @slow ~w(log log1p expm1 pow cbrt sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh
           erfc erf_inv)a
  @least_uses_of_entry 16
  @highest_rank 8

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)
    functions = Enum.reduce(ops, %{}, &follow(&1, &2, graph))

    if Enum.any?(Map.values(functions), & &1.slow?) do
      regions = [graph.body | Enum.flat_map(ops, & &1.regions)]
      others = Enum.reject(ops, &is_map_key(functions, hd(&1.results)))
      used = Enum.flat_map(regions, & &1.results) ++ Enum.flat_map(others, & &1.args)

      ends =
        for {value, %{slow?: true}} <- Map.take(functions, used), into: %{}, do: {value, true}

      graph
      |> Rebuild.rewrite(
        &(ends[hd(&1.results)] && [look_up(hd(&1.results), &2, functions, graph)])
      )
      |> Simplify.run()
    else
      graph
    end
  end

  # Notes the values that are elementwise functions of one `source`, and of scalars.
  defp follow(%Op{name: :map, results: [value]} = op, functions, graph) do
    arrays = Enum.reject(op.args, &(Graph.shape(graph, &1) == {}))
    known = Enum.map(arrays, &(functions[&1] || as_source(&1, graph)))

    case Enum.uniq_by(known, & &1[:source]) do
      [%{source: source}] ->
        slow? = op.attrs.function in @slow or Enum.any?(known, & &1.slow?)
        Map.put(functions, value, %{source: source, op: op, slow?: slow?})

      _several ->
        functions
    end
  end

  defp follow(_op, functions, _graph), do: functions

  defp as_source(value, graph) do
    with {{family, bits}, shape} when family in [:s, :u] and bits in [8, 16] <- graph.types[value],
         true <- tuple_size(shape) <= @highest_rank,
         true <- Tuple.product(shape) >= @least_uses_of_entry * 2 ** bits do
      %{source: value, slow?: false}
    else
      _other -> nil
    end
  end

  defp look_up(value, nodes, functions, graph) do
    source = functions[value].source
    %{type: {_family, bits}, shape: shape} = x = nodes[source]
    every = Expr.convert(Expr.iota({2 ** bits}, [0]), x.type)
    {table, _made} = evaluate(value, %{source => every}, nodes, functions, graph)

    index = Expr.convert(x, {:u, bits})
    index = if bits == 8, do: index, else: Expr.convert(index, {:s, 32})
    row = Expr.reshape(index, Tuple.insert_at(shape, tuple_size(shape), 1))
    table |> Expr.gather(row, [0], [1]) |> Expr.reshape(shape)
  end

  defp evaluate(value, made, _nodes, _functions, _graph) when is_map_key(made, value),
    do: {made[value], made}

  defp evaluate(value, made, nodes, functions, graph) when is_map_key(functions, value) do
    %{op: op} = functions[value]
    {args, made} = Enum.map_reduce(op.args, made, &evaluate(&1, &2, nodes, functions, graph))
    node = Expr.map(op.attrs.function, args, elem(graph.types[value], 0))
    {node, Map.put(made, value, node)}
  end

  defp evaluate(scalar, made, nodes, _functions, _graph), do: {nodes[scalar], made}
end
