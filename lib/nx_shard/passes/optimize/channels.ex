defmodule NxShard.Passes.Optimize.Channels do
  @moduledoc false
  # A cheap function of one array that is repeated for a pixel's few channels, such as `1 - alpha`,
  # is computed for each channel. That saves a loop, and its users all read the same repeated array.

  alias NxShard.IR.{Expr, Functions, Graph, Op, Rebuild}
  alias NxShard.Passes.Optimize.Simplify

  @most_channels 4
  @most_ops 8
  @fewest_elements 4096

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    with [_ | _] = views <- Enum.filter(ops, &repeats_for_channels?(&1, graph)),
         chains = Enum.reduce(ops, %{}, &follow(&1, &2, graph)),
         [_ | _] = views <- Enum.filter(views, &is_map_key(chains, hd(&1.args))) do
      chosen = MapSet.new(views, & &1.results)

      graph
      |> Rebuild.rewrite(&if(&1.results in chosen, do: [recompute(&1, &2, chains, graph)]))
      |> Simplify.run()
    else
      [] -> graph
    end
  end

  defp repeats_for_channels?(%Op{name: :view, args: [x], results: [value]} = op, graph) do
    {shape, size} = {Graph.shape(graph, value), Graph.size(graph, value)}

    size >= @fewest_elements and match?({nil, _step}, List.last(op.attrs.dims)) and
      elem(shape, tuple_size(shape) - 1) in 2..@most_channels and
      size <= @most_channels * Graph.size(graph, x)
  end

  defp repeats_for_channels?(_op, _graph), do: false

  # Notes the maps that lead to each value, last first, where each has one array among its operands.
  defp follow(%Op{name: :map, attrs: %{function: function}, results: [value]} = op, chains, graph) do
    with false <- function == :divide or Functions.costly?(function),
         [x] <- op.args |> Enum.reject(&(Graph.shape(graph, &1) == {})) |> Enum.uniq(),
         chain when length(chain) < @most_ops <- Map.get(chains, x, []) do
      Map.put(chains, value, [{op, x} | chain])
    else
      _other -> chains
    end
  end

  defp follow(_op, chains, _graph), do: chains

  defp recompute(%Op{args: [x], results: [value], attrs: view}, nodes, chains, graph) do
    {_first, source} = List.last(chains[x])
    repeated = Expr.view(nodes[source], Graph.shape(graph, value), view)

    List.foldr(chains[x], repeated, fn {%Op{results: [result]} = op, array}, node ->
      args = for arg <- op.args, do: if(arg == array, do: node, else: nodes[arg])
      Expr.map(op.attrs.function, args, elem(graph.types[result], 0))
    end)
  end
end
