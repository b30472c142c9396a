defmodule NxShard.Cluster.Compile.NodePartition do
  @moduledoc false
  # One node partition's program: the graph on the data that it holds. Its values keep their
  # shardings, so the partitioner then gives it the collectives that stay within it.

  import NxShard.Cluster.Compile.Exchange, only: [refill: 2]
  import NxShard.IR.OpTable

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Compile.{Distribution, Exchange}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Expr, Graph, Linearize, LocalOps, Op}
  alias NxShard.Passes.Compiler
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Runtime.Executable
  alias NxShard.Sharding.Region

  defstruct [:executable, :routes, :results]

  @typedoc "It takes the inputs that it holds something of. `results` says which of those it gives."
  @type t :: %__MODULE__{
          executable: Executable.t(),
          routes: %{integer() => Exchange.route()},
          results: [boolean()]
        }

  @spec compile(Distribution.t(), Topology.partition()) :: t()
  def compile(distribution, partition), do: elem(with_graph(distribution, partition), 0)

  @doc "Also returns the graph that the executable was compiled from."
  @spec with_graph(Distribution.t(), Topology.partition()) :: {t(), Graph.t()}
  def with_graph(%{graph: %{body: body} = graph, topology: topology} = distribution, partition) do
    # `thunks` has, by a lazy op's key, a flag that says whether it is due, and its results.
    scope = %{
      distribution: distribution,
      partition: partition,
      nodes: %{},
      thunks: %{},
      under_way: [],
      token: flag(0)
    }

    params = Enum.map(body.params, fn value -> make(value, scope, &Expr.parameter/2) end)
    {results, %{token: token}} = region(body, params, scope)
    local = Linearize.run(present(params), [token | present(results)])
    inputs = held_of(body.params, params)

    partitioned =
      Compiler.partition(
        local |> Graph.donate(Graph.donations(graph, inputs)) |> Simplify.run(),
        Mesh.new(topology.local),
        Enum.map(inputs, &Graph.pspec(graph, &1)),
        Enum.map(local.body.results, fn _ -> nil end),
        auto: false
      )

    compiled = %__MODULE__{
      executable: Executable.new(partitioned, topology.local),
      routes: Graph.callees(partitioned),
      results: Enum.map(results, &(&1 != nil))
    }

    {compiled, partitioned}
  end

  defp held(value, scope), do: Distribution.held(scope.distribution, value, scope.partition)

  defp make(value, scope, node) do
    shape = Region.shape(held(value, scope))
    shape && node.(elem(scope.distribution.graph.types[value], 0), shape)
  end

  defp flag(value), do: Expr.scalar(value, {:u, 8})

  defp present(nodes), do: Enum.filter(nodes, & &1)

  defp held_of(entries, nodes),
    do: for({entry, node} <- Enum.zip(entries, nodes), node, do: entry)

  defp region(region, params, outer) do
    inner =
      Enum.reduce(region.ops, define(outer, region.params, params), fn op, scope ->
        {results, scope} = op(op, scope)
        define(scope, op.results, results)
      end)

    {Enum.map(region.results, &Map.fetch!(inner.nodes, &1)), inner}
  end

  defp define(%{distribution: distribution} = scope, values, results) do
    Enum.zip_reduce(values, results, scope, fn value, node, scope ->
      {pspec, partial} = distribution.graph.shardings[value]

      free? =
        node == nil or partial != nil or pspec == [] or is_map_key(distribution.wanted, value)

      put_in(scope.nodes[value], if(free?, do: node, else: Expr.constrain(node, pspec)))
    end)
  end

  defp op(%Op{name: :exchange} = op, scope), do: exchange(&Exchange.run/5, op.attrs.ops, scope)

  defp op(%Op{name: :start} = op, scope) do
    {batch, scope} = exchange(&Exchange.start/5, op.attrs.ops, scope)
    {[], %{scope | under_way: scope.under_way ++ [batch]}}
  end

  defp op(%Op{name: :advance} = op, %{under_way: [oldest | others]} = scope) do
    {batch, token} = Exchange.advance(oldest, scope.token, scope.partition)

    if op.results == [],
      do: {[], %{scope | token: token, under_way: others ++ [batch]}},
      else: {batch, %{scope | token: token, under_way: others}}
  end

  defp op(%Op{name: name} = op, scope) when name in [:fetch, :combine],
    do: exchange(&Exchange.run/5, [op], scope)

  defp op(%Op{name: name} = op, scope) when name in [:send, :receive],
    do: exchange(&Exchange.cross/5, op, scope)

  defp op(op, scope) when is(op, :host), do: exchange(&Exchange.to_host/5, op, scope)

  # The partition's own token already keeps every call alive.
  defp op(%Op{name: :add_dependency, args: [value | _others]}, scope),
    do: {[scope.nodes[value]], scope}

  defp op(%Op{name: :while, regions: [test, body]} = op, scope) do
    initial = Enum.map(op.args, &scope.nodes[&1])

    run = fn region, [token | state] ->
      region(region, refill(state, initial), %{scope | token: token})
    end

    going_on = fn state ->
      {[predicate], inner} = run.(test, state)
      elem(decide(op, predicate, inner), 0)
    end

    step = fn state ->
      {next, %{token: token}} = run.(body, state)
      # A loop whose token never changed could be dropped, though others wait for its test.
      [if(op.attrs.communicates?, do: Expr.map(:copy, [token]), else: token) | present(next)]
    end

    [token | results] = Expr.while([scope.token | present(initial)], going_on, step)
    {refill(results, initial), %{scope | token: token}}
  end

  defp op(%Op{name: :if, args: [predicate], regions: [yes, no]} = op, scope) do
    {predicate, scope} = decide(op, scope.nodes[predicate], scope)
    branch(predicate, scope, &region(yes, [], &1), &region(no, [], &1))
  end

  defp op(%Op{name: :thunk, attrs: %{key: key, values: values}}, scope) do
    zeros = for value <- values, do: make(value, scope, &Expr.full(0, &1, &2))
    {[], put_in(scope.thunks[key], [flag(1) | zeros])}
  end

  defp op(%Op{name: :force, attrs: %{key: key}, regions: [once]}, scope) do
    [due | earlier] = scope.thunks[key]
    {results, scope} = branch(due, scope, &region(once, [], &1), &{earlier, &1})
    {results, put_in(scope.thunks[key], [flag(0) | results])}
  end

  defp op(op, scope) do
    regions = Enum.map(op.results, &held(&1, scope))
    operands = Enum.map(op.args, &{scope.nodes[&1], held(&1, scope)})

    if Region.shape(hd(regions)),
      do: {LocalOps.build(op, operands, regions, scope.distribution.graph), scope},
      else: {Enum.map(regions, fn _ -> nil end), scope}
  end

  # The token passes through a branch, and so does each thunk that either side forces.
  defp branch(predicate, scope, yes, no) do
    since = Expr.next_id()
    [{_, left}, {_, right}] = sides = [yes.(scope), no.(scope)]

    forced =
      for {key, _} <- scope.thunks, hd(left.thunks[key]).id != hd(right.thunks[key]).id, do: key

    [yes, no] =
      for {results, side} <- sides,
          do: [side.token | Enum.flat_map(forced, &side.thunks[&1])] ++ results

    [token | rest] = predicate |> Expr.branch(since, present(yes), present(no)) |> refill(yes)
    {thunks, results} = Enum.map_reduce(forced, rest, &Enum.split(&2, length(scope.thunks[&1])))
    {results, %{scope | token: token, thunks: Enum.into(Enum.zip(forced, thunks), scope.thunks)}}
  end

  defp exchange(fun, what, scope) do
    {results, token} = fun.(what, scope.nodes, scope.token, scope.distribution, scope.partition)
    {results, %{scope | token: token}}
  end

  defp decide(%{attrs: %{communicates?: false}}, predicate, scope), do: {predicate, scope}

  defp decide(_op, predicate, scope) do
    {agreed, token} = Exchange.agree(predicate, scope.token, scope.distribution, scope.partition)
    {agreed, %{scope | token: token}}
  end
end
