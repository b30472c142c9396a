defmodule NxShard.IR.Rebuild do
  @moduledoc false
  # Turns a graph back into nodes, so that a pass can replace ops using the frontends' constructors.

  alias NxShard.IR.{Expr, Graph, Linearize, Op}

  @type nodes :: %{Op.value() => term()}

  @doc "`build` maps an op and the nodes made so far to the op's results."
  @spec graph(Graph.t(), (Op.t(), nodes() -> [Expr.t()])) :: Graph.t()
  def graph(%Graph{body: body} = graph, build) do
    params = parameters(graph, body.params)
    rebuilt = Linearize.run(params, region(body, params, %{}, build))
    Graph.donate(rebuilt, Graph.donations(graph, body.params))
  end

  @spec parameters(Graph.t(), [Op.value()]) :: [Expr.t()]
  def parameters(graph, values),
    do: for(value <- values, {type, shape} = graph.types[value], do: Expr.parameter(type, shape))

  @doc "Like `graph/2`, but an op for which `replace` gives nil is built as it was."
  @spec rewrite(Graph.t(), (Op.t(), nodes() -> [Expr.t()] | nil)) :: Graph.t()
  def rewrite(graph, replace), do: graph(graph, &or_same(&1, &2, graph, replace))

  defp or_same(op, nodes, graph, replace),
    do: replace.(op, nodes) || same(op, graph, nodes, &or_same(&1, &2, graph, replace))

  @spec region(Op.region(), [node], nodes(), (Op.t(), nodes() -> [node])) :: [node]
        when node: term()
  def region(region, params, nodes, build) do
    nodes = bind(nodes, region.params, params)
    nodes = Enum.reduce(region.ops, nodes, &bind(&2, &1.results, build.(&1, &2)))
    Enum.map(region.results, &nodes[&1])
  end

  defp bind(nodes, values, made), do: Enum.zip_reduce(values, made, nodes, &Map.put(&3, &1, &2))

  @doc "The op as it was, but with `build` for the ops in its regions."
  @spec same(Op.t(), Graph.t(), nodes(), (Op.t(), nodes() -> [Expr.t()])) :: [Expr.t()]
  def same(%Op{name: :while, regions: [test, body]} = op, _graph, nodes, build) do
    Expr.while(
      args(op, nodes),
      &hd(region(test, &1, nodes, build)),
      &region(body, &1, nodes, build)
    )
  end

  def same(%Op{name: :if} = op, _graph, nodes, build) do
    since = Expr.next_id()
    [yes, no] = Enum.map(op.regions, &region(&1, [], nodes, build))
    Expr.branch(hd(args(op, nodes)), since, yes, no)
  end

  def same(op, graph, nodes, _build),
    do: copy(op, args(op, nodes), Enum.map(op.results, &graph.types[&1]))

  @doc "An op without regions, on other operands and with other result types."
  @spec copy(Op.t(), [Expr.t()], [{NxShard.IR.Type.t(), tuple()}]) :: [Expr.t()]
  def copy(op, args, [{type, shape}]), do: [Expr.new(op.name, args, type, shape, op.attrs)]
  def copy(op, args, types), do: Expr.new_multiple(op.name, args, types, op.attrs)

  @spec args(Op.t(), nodes()) :: [term()]
  def args(op, nodes), do: Enum.map(op.args, &Map.fetch!(nodes, &1))
end
