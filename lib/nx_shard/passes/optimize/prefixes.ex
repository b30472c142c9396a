defmodule NxShard.Passes.Optimize.Prefixes do
  @moduledoc false
  # A Fourier transform or a sort stops at the last result that is read. The first half is all that
  # the spectrum of a real signal has to tell, and the start of a sort is a top-k.

  alias NxShard.IR.{Box, Graph, Op}

  # A whole sort has quicker kernels than a longer part of one.
  @least_gain %{fft: 1, sort: 8}

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    case Enum.filter(Graph.ops(graph), &can_stop?(&1, graph)) do
      [] ->
        graph

      ops ->
        with users <- Graph.users(graph), do: Enum.reduce(ops, graph, &shorten(&1, users, &2))
    end
  end

  defp can_stop?(%Op{name: :routine, attrs: %{name: :fft}, results: [value]}, graph),
    do: match?({{:c, _bits}, _shape}, graph.types[value])

  defp can_stop?(op, _graph), do: match?(%Op{name: :routine, attrs: %{name: :sort}}, op)

  defp shorten(%Op{results: values, attrs: %{name: name, batch: axis}}, users, graph) do
    ends =
      for value <- values, user <- Map.get(users, value, []), do: last_read(user, axis, graph)

    with false <- nil in ends,
         count = Enum.max([0 | ends]) + 1,
         true <- @least_gain[name] * count <= elem(Graph.shape(graph, hd(values)), axis) do
      for value <- values, reduce: graph do
        graph ->
          update_in(graph.types[value], fn {type, shape} ->
            {type, put_elem(shape, axis, count)}
          end)
      end
    else
      _whole -> graph
    end
  end

  defp last_read(%Op{name: :view, attrs: view, results: [value]}, axis, graph),
    do: view |> Box.read_by(Graph.shape(graph, value)) |> Enum.at(axis) |> elem(1)

  defp last_read(_user, _axis, _graph), do: nil
end
