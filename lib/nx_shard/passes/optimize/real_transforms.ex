defmodule NxShard.Passes.Optimize.RealTransforms do
  @moduledoc false
  # A Fourier transform of which only the real part is used computes just that, in half the time.

  alias NxShard.IR.{Graph, Op}

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)

    case Enum.filter(ops, &complex_transform?(&1, graph)) do
      [] -> graph
      transforms -> retype(graph, transforms, users(ops, graph))
    end
  end

  defp complex_transform?(%Op{name: :routine, attrs: %{name: :fft}} = op, graph) do
    [{input, _}, {output, shape}] = Enum.map(op.args ++ op.results, &graph.types[&1])
    whole? = elem(shape, op.attrs.batch) == Enum.at(op.attrs.options, 1)
    input == output and whole?
  end

  defp complex_transform?(_op, _graph), do: false

  defp users(ops, graph) do
    regions = [graph.body | Enum.flat_map(ops, & &1.regions)]
    returned = for region <- regions, value <- region.results, do: {value, :returned}
    read = for op <- ops, value <- op.args, do: {value, op}
    Enum.group_by(returned ++ read, &elem(&1, 0), &elem(&1, 1))
  end

  defp retype(graph, transforms, users) do
    values =
      Enum.flat_map(transforms, fn %Op{results: [value]} ->
        values = carriers(value, users, graph)
        if :whole in values, do: [], else: values
      end)

    types = Enum.reduce(values, graph.types, &Map.update!(&2, &1, fn type -> real(type) end))

    %{graph | types: types}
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
