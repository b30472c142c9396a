defmodule NxShard.Passes.Effects.Lazy do
  @moduledoc false
  # Moves each op that `NxShard.Passes.Effects.Deferral` finds into every region that needs it. If
  # running it twice would show, a `:thunk` stays in its place, and each copy stands in a `:force`.
  # Only the first of those runs, and the others get its results.
  #
  # The copies define the same values, so this is the last pass before a graph is run.

  alias NxShard.IR.{Graph, Op, Regions}
  alias NxShard.Passes.Effects.Deferral

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    case Deferral.find(graph) do
      none when none == %{} ->
        graph

      deferred ->
        state = %{deferred: deferred, captures: Regions.captures(graph), waiting: %{}, ops: []}
        %{graph | body: region(graph.body, state)}
    end
  end

  # `waiting` has the deferred ops that this region has not written yet, by result.
  defp region(region, outer) do
    inner = region.ops |> Enum.reduce(%{outer | ops: []}, &visit/2) |> force(region.results)
    %{region | ops: Enum.reverse(inner.ops)}
  end

  defp visit(%Op{results: [first | _]} = op, state) when is_map_key(state.deferred, first) do
    thunks =
      if state.deferred[first],
        do: [%Op{name: :thunk, attrs: %{key: first, values: op.results}}],
        else: []

    %{state | waiting: Enum.into(op.results, state.waiting, &{&1, op}), ops: thunks ++ state.ops}
  end

  defp visit(op, state), do: write(op, state)

  defp force(state, values) do
    Enum.reduce(values, state, fn value, state ->
      case state.waiting do
        %{^value => op} -> write(op, %{state | waiting: Map.drop(state.waiting, op.results)})
        %{} -> state
      end
    end)
  end

  defp write(op, state) do
    state = force(state, needs(op, state))
    op = %{op | regions: Enum.map(op.regions, &region(&1, state))}
    %{state | ops: [if(state.deferred[hd(op.results)], do: once(op), else: op) | state.ops]}
  end

  # Nx evaluates all that a loop uses before it starts.
  defp needs(%Op{name: :while} = op, state),
    do: op.args ++ Enum.sort(state.captures[hd(op.results)])

  defp needs(op, _state), do: op.args

  defp once(%Op{results: results} = op) do
    region = %{params: [], ops: [op], results: results}
    %Op{name: :force, results: results, attrs: %{key: hd(results)}, regions: [region]}
  end
end
