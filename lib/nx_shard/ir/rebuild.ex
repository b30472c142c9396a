defmodule NxShard.IR.Rebuild do
  @moduledoc false
  # Turns a graph back into nodes, so that a pass can replace ops using the frontends' constructors.

  alias NxShard.IR.{Expr, Graph, Linearize, Op}

  @type nodes :: %{Op.value() => term()}

  @typedoc "Maps an op and the nodes made so far to the op's results."
  @type build :: (Op.t(), nodes() -> [term()])

  @typedoc """
  For a pass that keeps values as something other than their nodes. It has to `unpack` the nodes that
  enter a region, `pack` the values that leave it, and make a `plain` node of a predicate.
  """
  @type form :: %{
          :unpack => ([Expr.t()] -> [term()]),
          :pack => ([term()] -> [Expr.t()]),
          optional(:plain) => (term() -> Expr.t())
        }

  @as_they_are %{
    unpack: &Function.identity/1,
    pack: &Function.identity/1,
    plain: &Function.identity/1
  }

  @spec graph(Graph.t(), build(), form()) :: Graph.t()
  def graph(%Graph{body: body} = graph, build, form \\ @as_they_are) do
    params = parameters(graph, body.params)
    rebuilt = Linearize.run(params, form.pack.(region(body, form.unpack.(params), %{}, build)))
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
  @spec same(Op.t(), Graph.t(), nodes(), build()) :: [Expr.t()]
  def same(%Op{regions: []} = op, graph, nodes, _build), do: copy(op, args(op, nodes), graph)
  def same(op, _graph, nodes, build), do: control(op, nodes, build, @as_they_are)

  @doc "A loop or a branch, with its slots in that form. Gives its results packed."
  @spec control(Op.t(), nodes(), build(), form()) :: [Expr.t()]
  def control(%Op{name: :while, regions: [test, body]} = op, nodes, build, form) do
    run = &region(&1, form.unpack.(&2), nodes, build)

    Expr.while(
      form.pack.(args(op, nodes)),
      &form.plain.(hd(run.(test, &1))),
      &form.pack.(run.(body, &1))
    )
  end

  def control(%Op{name: :if, args: [predicate]} = op, nodes, build, form) do
    predicate = form.plain.(Map.fetch!(nodes, predicate))
    since = Expr.next_id()
    [yes, no] = Enum.map(op.regions, &form.pack.(region(&1, [], nodes, build)))
    Expr.branch(predicate, since, yes, no)
  end

  @doc "An op without regions on other operands. Its results have these types, or those in the graph."
  @spec copy(Op.t(), [Expr.t()], [{NxShard.IR.Type.t(), tuple()}] | Graph.t()) :: [Expr.t()]
  def copy(op, args, %Graph{types: types}), do: copy(op, args, Enum.map(op.results, &types[&1]))
  def copy(op, args, [{type, shape}]), do: [Expr.new(op.name, args, type, shape, op.attrs)]
  def copy(op, args, types), do: Expr.new_multiple(op.name, args, types, op.attrs)

  @spec args(Op.t(), nodes()) :: [term()]
  def args(op, nodes), do: Enum.map(op.args, &Map.fetch!(nodes, &1))
end
