defmodule NxShard.Cluster.Compile.NodePartition do
  @moduledoc false
  # One partition's program: the graph on the data that the partition holds. Its values keep their shardings,
  # so the partitioner then gives it the collectives that stay within the partition.

  import NxShard.IR.OpTable

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Compile.{Distribution, Exchange, LocalOps}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Expr, Graph, Linearize, Op}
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
    context = {distribution, partition}
    params = Enum.map(body.params, &parameter(&1, context))
    {results, token} = region(body, params, %{}, Expr.scalar(0, {:u, 8}), context)
    local = Linearize.run(present(params), [token | present(results)])
    inputs = held_of(body.params, params)

    donated =
      for {param, true} <- Enum.zip(local.body.params, Graph.donations(graph, inputs)), do: param

    partitioned =
      Compiler.partition(
        Simplify.run(%{local | donated: donated}),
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

  defp parameter(value, {distribution, partition}) do
    shape = Region.shape(Distribution.held(distribution, value, partition))
    shape && Expr.parameter(elem(distribution.graph.types[value], 0), shape)
  end

  defp present(nodes), do: Enum.filter(nodes, & &1)

  defp held_of(entries, nodes),
    do: for({entry, node} <- Enum.zip(entries, nodes), node, do: entry)

  # Puts nils back where `model` has them.
  defp refill(nodes, model) do
    {filled, []} = Enum.map_reduce(model, nodes, &if(&1, do: {hd(&2), tl(&2)}, else: {nil, &2}))
    filled
  end

  defp region(region, params, nodes, token, context) do
    {nodes, token} =
      Enum.reduce(region.ops, {define(nodes, region.params, params, context), token}, fn op,
                                                                                         {nodes,
                                                                                          token} ->
        {results, token} = op(op, nodes, token, context)

        values =
          if op.name == :exchange, do: Enum.flat_map(op.attrs.ops, & &1.results), else: op.results

        {define(nodes, values, results, context), token}
      end)

    {Enum.map(region.results, &Map.fetch!(nodes, &1)), token}
  end

  defp define(nodes, values, results, {distribution, _partition}) do
    Enum.zip_reduce(values, results, nodes, fn value, node, nodes ->
      {pspec, partial} = distribution.graph.shardings[value]

      free? =
        node == nil or partial != nil or pspec == [] or is_map_key(distribution.wanted, value)

      Map.put(nodes, value, if(free?, do: node, else: Expr.constrain(node, pspec)))
    end)
  end

  defp op(%Op{name: :exchange} = op, nodes, token, {distribution, partition}),
    do: Exchange.run(op.attrs.ops, nodes, token, distribution, partition)

  defp op(%Op{name: name} = op, nodes, token, {distribution, partition})
       when name in [:fetch, :combine],
       do: Exchange.run([op], nodes, token, distribution, partition)

  defp op(op, nodes, token, {distribution, partition}) when is(op, :host),
    do: Exchange.to_host(op, nodes, token, distribution, partition)

  # The partition's own token already keeps every call alive.
  defp op(%Op{name: :add_dependency, args: [value | _others]}, nodes, token, _context),
    do: {[nodes[value]], token}

  defp op(%Op{name: :while, regions: [test, body]} = op, nodes, token, context) do
    initial = Enum.map(op.args, &nodes[&1])

    run = fn region, [token | state] ->
      region(region, refill(state, initial), nodes, token, context)
    end

    going_on = fn state ->
      {[predicate], token} = run.(test, state)
      elem(decide(op, predicate, token, context), 0)
    end

    step = fn state ->
      {next, token} = run.(body, state)
      # A loop whose token never changed could be dropped, though others wait for its test.
      [if(op.attrs.communicates?, do: Expr.map(:copy, [token]), else: token) | present(next)]
    end

    [token | results] = Expr.while([token | present(initial)], going_on, step)
    {refill(results, initial), token}
  end

  defp op(%Op{name: :if, args: [predicate]} = op, nodes, token, context) do
    {predicate, token} = decide(op, nodes[predicate], token, context)
    since = Expr.next_id()

    [{yes, yes_token}, {no, no_token}] =
      Enum.map(op.regions, &region(&1, [], nodes, token, context))

    [token | results] =
      Expr.branch(predicate, since, [yes_token | present(yes)], [no_token | present(no)])

    {refill(results, yes), token}
  end

  defp op(op, nodes, token, {distribution, partition}) do
    regions = Enum.map(op.results, &Distribution.held(distribution, &1, partition))
    operands = Enum.map(op.args, &{nodes[&1], Distribution.held(distribution, &1, partition)})

    if Region.shape(hd(regions)),
      do: {LocalOps.build(op, operands, regions, distribution.graph), token},
      else: {Enum.map(regions, fn _ -> nil end), token}
  end

  defp decide(op, predicate, token, {distribution, partition}) do
    if op.attrs.communicates?,
      do: Exchange.agree(predicate, token, distribution, partition),
      else: {predicate, token}
  end
end
