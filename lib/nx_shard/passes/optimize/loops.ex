defmodule NxShard.Passes.Optimize.Loops do
  @moduledoc false
  # Unrolls short loops of elementwise work, whose rounds then fuse, and gives the gradient of a loop
  # the states that it would compute again.

  alias NxShard.IR.{Graph, Op, Rebuild}
  alias NxShard.Passes.Optimize.Loops.{Constants, Replay, Tape, TripCount, Twins}
  alias NxShard.Passes.Optimize.Simplify

  @fusing [:constant, :iota, :map, :view, :reshape, :gather]
  @most_rounds 8
  @most_ops 512
  # A loop on less becomes native code as it is.
  @fewest_elements 32

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    with [_ | _] = loops <- Enum.filter(ops, &(&1.name == :while)),
         made_by = Graph.makers(ops),
         short = List.foldr(loops, %{}, &add_if_short(&1, &2, graph, made_by)),
         replays = Replay.find(loops, graph, made_by),
         true <- short != %{} or replays != %{} do
      context = %{graph: graph, short: short, replays: replays, folds?: false}
      graph = graph |> Rebuild.graph(&build(&1, &2, context)) |> Simplify.run()
      if replays == %{}, do: graph, else: graph |> Twins.run() |> Simplify.run()
    else
      _nothing -> graph
    end
  end

  defp add_if_short(%Op{regions: [_test, body]} = loop, short, graph, made_by) do
    with rounds when rounds in 1..@most_rounds <- TripCount.rounds(loop, graph, made_by),
         true <-
           Enum.any?(loop.args, &(Graph.size(graph, &1) >= @fewest_elements)),
         true <- Enum.all?(body.ops, &(&1.name in @fusing or is_map_key(short, hd(&1.results)))),
         ops when ops <= @most_ops <-
           rounds * Enum.sum(for op <- body.ops, do: short[hd(op.results)][:ops] || 1) do
      Map.put(short, hd(loop.results), %{rounds: rounds, ops: ops})
    else
      _long -> short
    end
  end

  defp build(op, nodes, context),
    do:
      replace(op, nodes, context) ||
        Rebuild.same(op, context.graph, nodes, &build(&1, &2, context))

  defp replace(%Op{name: :while, results: [key | _], regions: [_test, body]} = op, nodes, context) do
    case context do
      %{short: %{^key => %{rounds: rounds}}} ->
        Enum.reduce(1..rounds, Rebuild.args(op, nodes), fn _round, state ->
          Rebuild.region(body, state, nodes, &build(&1, &2, %{context | folds?: true}))
        end)

      %{replays: %{^key => replay}} ->
        results = fn values, state ->
          Rebuild.region(%{body | results: values}, state, nodes, &build(&1, &2, context))
        end

        Tape.build(replay, Rebuild.args(op, nodes), results)

      %{} ->
        nil
    end
  end

  defp replace(op, nodes, %{folds?: true, graph: graph}),
    do: Constants.fold(op, Rebuild.args(op, nodes), graph.types[hd(op.results)])

  defp replace(_op, _nodes, _context), do: nil
end
