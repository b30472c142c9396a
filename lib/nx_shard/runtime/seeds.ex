defmodule NxShard.Runtime.Seeds do
  @moduledoc false
  # A result of an `if` that a branch passes on from outside, or updates, starts as that value: its
  # seed. The branches then work on the result, so the runtime need copy nothing.

  alias NxShard.IR.{Graph, Op}

  @doc "By result. No `if` has a seed twice."
  @spec find(Graph.t()) :: %{Op.value() => Op.value()}
  def find(graph) do
    ops = Graph.ops(graph)

    case for %Op{name: :if} = op <- ops, do: op do
      [] ->
        %{}

      branches ->
        # These have no memory that a result could take over.
        free = for op <- ops, op.name in [:constant, :iota, :view], do: hd(op.results)
        borrowed = MapSet.new((graph.body.params -- graph.donated) ++ free)
        # What is outside one copy of a lazy `if` may be computed inside another.
        copies = Enum.frequencies_by(branches, & &1.results)

        branches
        |> Enum.filter(&(copies[&1.results] == 1))
        |> List.foldr(%{}, &add(&1, &2, graph, borrowed))
    end
  end

  defp add(%Op{results: results, regions: regions}, seeds, graph, borrowed) do
    pairs =
      for region <- regions,
          origins = Enum.reduce(region.ops, %{}, &trace(&1, &2, seeds)),
          {result, value} <- Enum.zip(results, region.results),
          seed = Map.get(origins, value, value),
          seed not in borrowed and Graph.size(graph, seed) > 1,
          graph.types[seed] == graph.types[result] and
            graph.shardings[seed] == graph.shardings[result],
          do: {result, seed}

    pairs |> Enum.uniq_by(&elem(&1, 0)) |> Enum.uniq_by(&elem(&1, 1)) |> Enum.into(seeds)
  end

  # For each value of a region, the one from outside that it is an update of, or nil.
  defp trace(op, origins, seeds) do
    sources =
      case op.name do
        :if -> Enum.map(op.results, &seeds[&1])
        :while -> op.args
        name when name in [:scatter, :reshape, :add_dependency] -> [hd(op.args)]
        _other -> Enum.map(op.results, fn _ -> nil end)
      end

    Enum.zip_reduce(op.results, sources, origins, &Map.put(&3, &1, Map.get(origins, &2, &2)))
  end
end
