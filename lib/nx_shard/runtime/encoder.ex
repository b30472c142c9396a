defmodule NxShard.Runtime.Encoder do
  @moduledoc false
  # Writes a partitioned graph in the runtime's format, which docs/program_format.md describes.
  # That has no regions with results: they become variables and assignments.

  alias NxShard.IR.{Graph, Op, Type}
  alias NxShard.Sharding.Layout

  defstruct [:graph, lines: [], numbers: %{}, count: 0, constants: [], constant_bytes: 0]

  @combiners %{sum: :add, product: :multiply, max: :max, min: :min}
  @constant_alignment 16

  @spec encode(Graph.t(), Layout.mesh_shape()) :: {text :: iodata(), constants :: iodata()}
  def encode(graph, mesh) do
    state = statement(%__MODULE__{graph: graph}, [:mesh | Tuple.to_list(mesh)], [])
    input = &if(&1 in graph.donated, do: [:input, 1], else: [:input])
    state = Enum.reduce(graph.body.params, state, &define(&2, &1, input.(&1), []))
    state = state |> ops(graph.body) |> statement([:return], graph.body.results)
    {Enum.reverse(state.lines), state.constants}
  end

  defp ops(state, region), do: Enum.reduce(region.ops, state, &op/2)

  defp op(%Op{name: :constant, results: [value], attrs: %{data: data}}, state) do
    padding = Integer.mod(-byte_size(data), @constant_alignment)

    %{
      define(state, value, [:constant, state.constant_bytes], [])
      | constants: [state.constants, data, <<0::size(padding * 8)>>],
        constant_bytes: state.constant_bytes + byte_size(data) + padding
    }
  end

  defp op(%Op{name: :while, regions: [test, body]} = op, state) do
    state =
      state
      |> define_each(body.params, [:variable], op.args)
      |> statement([:loop], [])
      |> ops(test)
      |> statement([:break_unless], test.results)
      |> assign_results(body, body.params)
      |> statement([:end], [])

    same_as(state, op.results, body.params)
  end

  defp op(%Op{name: :if, regions: [yes, no]} = op, state) do
    state
    |> declare(op.results)
    |> statement([:if], op.args)
    |> assign_results(yes, op.results)
    |> statement([:else], [])
    |> assign_results(no, op.results)
    |> statement([:end], [])
  end

  defp op(%Op{name: :routine, attrs: attrs} = op, state) do
    state
    |> declare(op.results)
    |> statement([:routine, attrs.name | attrs.options], op.results ++ op.args)
  end

  defp op(%Op{name: :call, attrs: %{callee: callee}} = op, state) do
    state
    |> declare(op.results)
    |> statement([:call, callee, length(op.results)], op.results ++ op.args)
  end

  defp op(%Op{name: :tap, attrs: %{callee: callee}} = op, state) do
    state |> statement([:call, callee, 0], op.args) |> same_as(op.results, op.args)
  end

  defp op(%Op{results: [value]} = op, state) do
    define(state, value, [op.name | attributes(op.name, op.attrs, op, state.graph)], op.args)
  end

  # A result may be a view of a variable, so all are copied before any is assigned. The runtime
  # removes the copies that it can.
  defp assign_results(state, region, variables) do
    copies = Enum.map(variables, &{:copy, &1})
    state = state |> ops(region) |> define_each(copies, [:map, :copy], region.results)
    Enum.zip_reduce(variables, copies, state, &statement(&3, [:assign], [&1, &2]))
  end

  defp attributes(:view, view, _op, _graph) do
    view.starts ++ Enum.flat_map(view.dims, fn {dim, step} -> [dim || -1, step] end)
  end

  defp attributes(name, _attrs, %{args: [value]}, graph)
       when name in [:all_reduce, :reduce_scatter] do
    {_layout, {kind, _axes}} = graph.shardings[value]
    [@combiners[kind]]
  end

  defp attributes(:reduce, attrs, _op, _graph), do: [@combiners[attrs.kind] | attrs.axes]
  defp attributes(:dot, attrs, _op, _graph), do: Enum.concat(attrs.labels)
  defp attributes(:pad, attrs, _op, _graph), do: Enum.flat_map(attrs.amounts, &Tuple.to_list/1)

  defp attributes(_name, attrs, _op, _graph) do
    Enum.flat_map([:function, :axis, :axes], &List.wrap(attrs[&1]))
  end

  defp declare(state, values), do: Enum.reduce(values, state, &define(&2, &1, [:variable], []))

  defp same_as(state, values, others) do
    numbers = Enum.zip_with(values, others, &{&1, state.numbers[&2]})
    %{state | numbers: Enum.into(numbers, state.numbers)}
  end

  defp define_each(state, values, words, args) do
    Enum.zip_reduce(values, args, state, &define(&3, &1, words, [&2]))
  end

  defp define(state, value, words, args) do
    line = ["%#{state.count} = ", call(state, words, args), " : ", type(state.graph, value), ?\n]
    numbers = Map.put(state.numbers, value, state.count)
    %{state | lines: [line | state.lines], numbers: numbers, count: state.count + 1}
  end

  defp statement(state, words, args) do
    %{state | lines: [[call(state, words, args), ?\n] | state.lines]}
  end

  defp call(state, words, args) do
    operands = for value <- args, do: [" %", Integer.to_string(Map.fetch!(state.numbers, value))]
    [Enum.map_intersperse(words, ?\s, &to_string/1), operands]
  end

  defp type(graph, {:copy, value}), do: type(graph, value)

  defp type(graph, value) do
    {type, shape} = graph.types[value]
    {layout, partial} = graph.shardings[value]
    dims = Enum.zip_with(Tuple.to_list(shape), layout, &[Integer.to_string(&1), split(&2)])
    pending = if partial, do: [" partial", split(elem(partial, 1))], else: []
    [Type.name(type), ?[, Enum.intersperse(dims, ?\s), ?], pending]
  end

  defp split(axes), do: for(axis <- axes, do: [?/, Integer.to_string(axis)])
end
