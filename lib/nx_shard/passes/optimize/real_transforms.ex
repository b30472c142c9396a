defmodule NxShard.Passes.Optimize.RealTransforms do
  @moduledoc false
  # A Fourier transform whose real part alone is used computes just that, in half the time.

  alias NxShard.IR.{Edit, Graph, Op, View}

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    case for(%Op{name: :routine, attrs: %{name: :fft}} = op <- Graph.ops(graph), do: op) do
      [] ->
        graph

      transforms ->
        users = Graph.users(graph)

        transforms
        |> Enum.reduce(graph, &(as_real(&1, users, &2) || &2))
        |> Edit.flat_map(&Edit.put(&2, unless_idle(&1, elem(&2, 1))))
    end
  end

  # What took the real part may have nothing left to do, and a view costs nothing.
  defp unless_idle(
         %Op{name: :map, attrs: %{function: :convert}, args: [x], results: [y]} = op,
         graph
       ) do
    if graph.types[x] == graph.types[y],
      do: %{op | name: :view, attrs: View.identity(Graph.shape(graph, y))},
      else: op
  end

  defp unless_idle(op, _graph), do: op

  defp as_real(%Op{args: [x], results: [value], attrs: attrs}, users, graph) do
    {{input, _}, {output, shape}} = {graph.types[x], graph.types[value]}
    values = carriers(value, users, graph)

    if match?({{:c, _}, {:c, _}}, {input, output}) and :whole not in values and
         elem(shape, attrs.batch) == Enum.at(attrs.options, 1),
       do: Enum.reduce(values, graph, &put_in(&2.types[&1], real(&2.types[&1])))
  end

  # The complex values that only pass `value` on, with `:whole` for any use of an imaginary part.
  defp carriers(value, users, graph) do
    case graph.types[value] do
      {{:c, _bits}, _shape} ->
        [value | Enum.flat_map(Map.get(users, value, []), &carried(&1, users, graph))]

      _real ->
        []
    end
  end

  defp carried(%Op{name: name, results: [value]}, users, graph) when name in [:view, :reshape],
    do: carriers(value, users, graph)

  defp carried(%Op{name: :map, attrs: %{function: :convert}, results: [value]}, users, graph),
    do: carriers(value, users, graph)

  defp carried(_user, _users, _graph), do: [:whole]

  defp real({{:c, bits}, shape}), do: {{:f, div(bits, 2)}, shape}
end
