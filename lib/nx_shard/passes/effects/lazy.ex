defmodule NxShard.Passes.Effects.Guards do
  @moduledoc false
  # Puts the waiting of `NxShard.Passes.Effects.Lazy` into the graph itself, for a mesh of nodes, where
  # every exchange that stands in the graph is made. An op that must wait is written wherever it is
  # needed. If running it twice would show, a flag and its results pass through the branches.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild, Regions}
  alias NxShard.Passes.Effects.Lazy
  alias NxShard.Passes.Optimize.Simplify

  # `waiting` has the ops that the current region has not written, by result. `kept` has, by an op's
  # results, a flag that says whether it is still due, and then those results.
  defstruct [:graph, :deferred, :captures, nodes: %{}, waiting: %{}, kept: %{}]

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    state = %__MODULE__{
      graph: graph,
      deferred: Lazy.deferred(graph),
      captures: Regions.captures(graph)
    }

    if state.deferred == %{},
      do: graph,
      else:
        graph |> Rebuild.from_params(&elem(region(graph.body, &1, state), 0)) |> Simplify.run()
  end

  defp region(region, params, outer) do
    inner = Enum.reduce(region.ops, define(outer, region.params, params), &visit/2)
    inner = force(inner, region.results)
    {Enum.map(region.results, &inner.nodes[&1]), Map.take(inner.kept, Map.keys(outer.kept))}
  end

  defp visit(op, state) do
    cond do
      not is_map_key(state.deferred, hd(op.results)) ->
        build(op, state)

      state.deferred[hd(op.results)] ->
        defer(
          put_in(state.kept[op.results], [
            flag(1) | Enum.map(op.results, &zeros(state.graph.types[&1]))
          ]),
          op
        )

      true ->
        defer(state, op)
    end
  end

  defp defer(state, op), do: %{state | waiting: Enum.into(op.results, state.waiting, &{&1, op})}
  defp flag(value), do: Expr.scalar(value, {:u, 8})
  defp zeros({type, shape}), do: Expr.broadcast(Expr.scalar(0, type), shape)

  defp force(state, values) do
    Enum.reduce(values, state, fn value, state ->
      case state.waiting do
        %{^value => op} -> once(op, %{state | waiting: Map.drop(state.waiting, op.results)})
        %{} -> state
      end
    end)
  end

  defp once(%Op{results: results} = op, %{kept: kept} = state) when is_map_key(kept, results) do
    state = force(state, op.args)
    [due | earlier] = state.kept[results]

    run = fn ->
      done = build(op, state)
      {Enum.map(results, &done.nodes[&1]), done.kept}
    end

    state = branch(state, due, results, run, fn -> {earlier, state.kept} end)
    put_in(state.kept[results], [flag(0) | Enum.map(results, &state.nodes[&1])])
  end

  defp once(op, state), do: build(op, state)

  defp build(%Op{name: :if, args: [predicate], regions: [yes, no]} = op, state) do
    state = force(state, op.args)

    branch(state, state.nodes[predicate], op.results, fn -> region(yes, [], state) end, fn ->
      region(no, [], state)
    end)
  end

  # Nx evaluates all that a loop uses before it starts.
  defp build(%Op{name: :while, regions: [test, body]} = op, state) do
    state = force(state, op.args ++ Enum.sort(state.captures[hd(op.results)]))
    run = &elem(region(&1, &2, state), 0)

    define(
      state,
      op.results,
      Expr.while(Rebuild.args(op, state.nodes), &hd(run.(test, &1)), &run.(body, &1))
    )
  end

  defp build(op, state) do
    state = force(state, op.args)
    op = if op.attrs[:callee], do: put_in(op.attrs.callee, Expr.callee()), else: op

    define(
      state,
      op.results,
      Rebuild.copy(
        op,
        Rebuild.args(op, state.nodes),
        Enum.map(op.results, &state.graph.types[&1])
      )
    )
  end

  defp branch(state, predicate, results, yes, no) do
    keys = Map.keys(state.kept)
    since = Expr.next_id()

    [yes, no] =
      for arm <- [yes, no], {nodes, kept} = arm.(), do: nodes ++ Enum.flat_map(keys, &kept[&1])

    {nodes, carried} = predicate |> Expr.branch(since, yes, no) |> Enum.split(length(results))
    {kept, []} = Enum.map_reduce(keys, carried, &Enum.split(&2, length(&1) + 1))
    define(%{state | kept: Map.new(Enum.zip(keys, kept))}, results, nodes)
  end

  defp define(state, values, nodes),
    do: %{state | nodes: Enum.into(Enum.zip(values, nodes), state.nodes)}
end
