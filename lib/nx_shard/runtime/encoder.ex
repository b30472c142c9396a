defmodule NxShard.Runtime.Encoder do
  @moduledoc false
  # Writes a partitioned graph in the runtime's format, which docs/program_format.md describes.
  # That has no regions with results: they become variables and assignments.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Uses}
  alias NxShard.Passes.Effects.Lazy
  alias NxShard.Runtime.{Listing, Seeds}
  alias NxShard.Sharding.PartitionSpec

  defstruct [:graph, :uses, :seeds, listing: %Listing{}]

  @flag {{{:u, 8}, {}}, {[], nil}}

  @spec encode(Graph.t(), PartitionSpec.mesh_shape()) :: {text :: iodata(), constants :: iodata()}
  def encode(graph, mesh), do: Listing.finish(listing(graph, mesh))

  @doc "For each line of the text, the value of the graph that it is about, or nil."
  @spec subjects(Graph.t(), PartitionSpec.mesh_shape()) :: [Op.value() | nil]
  def subjects(graph, mesh) do
    for names <- Listing.subjects(listing(graph, mesh)), do: Enum.find(names, &is_integer/1)
  end

  defp listing(graph, mesh) do
    state = %__MODULE__{graph: graph, uses: Uses.count(graph)}
    graph = Lazy.run(graph)
    state = %{state | seeds: Seeds.find(graph)}
    state = statement(state, [:mesh | Tuple.to_list(mesh)], [])

    inputs =
      for donated? <- Graph.donations(graph, graph.body.params),
          do: if(donated?, do: [:input, 1], else: [:input])

    state = Enum.zip_reduce(graph.body.params, inputs, state, &define(&3, &1, &2, []))
    state = state |> region(graph.body) |> statement([:return], graph.body.results)
    state.listing
  end

  defp region(state, region), do: Enum.reduce(region.ops, state, &op(&2, &1))

  # A flag says whether the op is still due, and variables keep its results.
  defp op(state, %Op{name: :thunk, attrs: %{values: values}}) do
    state = declare(state, kept(values))
    listing = Listing.constant(state.listing, :one, @flag, <<1>>)
    %{state | listing: Listing.define(listing, {:due, values}, @flag, [:variable], [:one])}
  end

  defp op(state, %Op{name: :force, results: values, regions: [once]}) do
    state =
      state |> statement([:if], [{:due, values}]) |> region(once) |> assign(kept(values), values)

    %{state | listing: Listing.constant(state.listing, :zero, @flag, <<0>>)}
    |> statement([:assign], [{:due, values}, :zero])
    |> statement([:end], [])
    |> same_as(values, kept(values))
  end

  defp op(state, %Op{name: :constant, results: [value], attrs: %{data: data}}) do
    %{
      state
      | listing: Listing.constant(state.listing, value, signature(state.graph, value), data)
    }
  end

  defp op(state, %Op{name: :while, regions: [test, body]} = op) do
    state
    |> define_each(body.params, [:variable], op.args)
    |> statement([:loop], [])
    |> region(test)
    |> statement([:break_unless], test.results)
    |> region(body)
    |> assign(body.params, body.results)
    |> statement([:end], [])
    |> same_as(op.results, body.params)
  end

  defp op(state, %Op{name: :if, regions: [yes, no]} = op) do
    {seeded, blank} = Enum.split_with(op.results, &is_map_key(state.seeds, &1))
    seeds = Enum.map(seeded, &state.seeds[&1])
    outside = Enum.map(seeded, &{:seed, &1})

    state
    |> declare(blank)
    |> define_each(seeded, [:variable], seeds)
    |> statement([:if], op.args)
    |> same_as(outside ++ seeds, seeds ++ seeded)
    |> branch(yes, op.results)
    |> statement([:else], [])
    |> branch(no, op.results)
    |> statement([:end], [])
    |> same_as(seeds, outside)
  end

  defp op(state, op) when is(op, :statement) do
    op = without_unused(op, state.uses)
    state |> declare(op.results) |> statement(words(state, op), op.results ++ op.args)
  end

  defp op(state, %Op{name: :tap} = op) do
    state
    |> statement(words(state, op), op.args)
    |> op(%Op{name: :constant, results: op.results, attrs: %{data: <<0>>}})
  end

  defp op(state, %Op{name: :add_dependency, args: [value | _others]} = op),
    do: same_as(state, op.results, [value])

  defp op(state, %Op{results: [value]} = op), do: define(state, value, words(state, op), op.args)

  defp branch(state, region, results) do
    changed =
      for {result, value} <- Enum.zip(results, region.results),
          state.seeds[result] != value,
          do: {result, value}

    {results, values} = Enum.unzip(changed)
    state |> region(region) |> assign(results, values)
  end

  defp without_unused(%Op{attrs: %{name: :sort} = attrs, results: [values, positions]} = op, uses) do
    if Uses.of(uses, positions) == 0,
      do: %{op | attrs: %{attrs | name: :sort_values}, results: [values]},
      else: op
  end

  defp without_unused(op, _uses), do: op

  defp kept(values), do: Enum.map(values, &{:kept, &1})

  defp words(state, op), do: definition(op).words(op, state.graph)

  # A value may be a view of a variable, so all are copied before any is assigned. The runtime
  # removes the copies that it can.
  defp assign(state, variables, values) do
    copies = Enum.map(variables, &{:copy, &1})
    state = define_each(state, copies, [:map, :copy], values)
    Enum.zip_reduce(variables, copies, state, &statement(&3, [:assign], [&1, &2]))
  end

  defp declare(state, names), do: Enum.reduce(names, state, &define(&2, &1, [:variable], []))

  defp define_each(state, names, words, args) do
    Enum.zip_reduce(names, args, state, &define(&3, &1, words, [&2]))
  end

  defp define(state, name, words, args) do
    %{
      state
      | listing: Listing.define(state.listing, name, signature(state.graph, name), words, args)
    }
  end

  defp statement(state, words, args),
    do: %{state | listing: Listing.statement(state.listing, words, args)}

  defp same_as(state, names, others),
    do: %{state | listing: Listing.same_as(state.listing, names, others)}

  defp signature(graph, {_role, name}), do: signature(graph, name)
  defp signature(graph, value), do: {graph.types[value], graph.shardings[value]}
end
