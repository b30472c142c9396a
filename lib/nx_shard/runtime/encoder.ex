defmodule NxShard.Runtime.Encoder do
  @moduledoc false
  # Writes a partitioned graph in the runtime's format, which docs/program_format.md describes.
  # That has no regions with results: they become variables and assignments.

  import NxShard.IR.OpTable
  import NxShard.Runtime.Listing, only: [constant: 3, define: 4, same_as: 3, statement: 3]

  alias NxShard.IR.{Graph, Op, Uses}
  alias NxShard.Passes.Effects.Lazy
  alias NxShard.Runtime.{Listing, Seeds}
  alias NxShard.Sharding.PartitionSpec

  @spec encode(Graph.t(), PartitionSpec.mesh_shape()) :: {text :: iodata(), constants :: iodata()}
  def encode(graph, mesh), do: Listing.finish(listing(graph, mesh))

  @doc "For each line of the text, the value of the graph that it is about, or nil."
  @spec subjects(Graph.t(), PartitionSpec.mesh_shape()) :: [Op.value() | nil]
  def subjects(graph, mesh) do
    for names <- Listing.subjects(listing(graph, mesh)), do: Enum.find(names, &is_integer/1)
  end

  defp listing(graph, mesh) do
    uses = Uses.count(graph)
    %{body: body} = graph = Lazy.run(graph)
    context = %{graph: graph, uses: uses, seeds: Seeds.find(graph)}

    inputs =
      for donated? <- Graph.donations(graph, body.params),
          do: if(donated?, do: [:input, 1], else: [:input])

    listing = statement(%Listing{graph: graph}, [:mesh | Tuple.to_list(mesh)], [])

    Enum.zip_reduce(body.params, inputs, listing, &define(&3, &1, &2, []))
    |> region(body, context)
    |> statement([:return], body.results)
  end

  defp region(listing, region, context),
    do: Enum.reduce(region.ops, listing, &op(&2, &1, context))

  # A flag says whether the op is still due, and variables keep its results.
  defp op(listing, %Op{name: :thunk, attrs: %{values: values}}, _context) do
    listing
    |> declare(kept(values))
    |> constant({:flag, 1}, <<1>>)
    |> define({:flag, values}, [:variable], [{:flag, 1}])
  end

  defp op(listing, %Op{name: :force, results: values, regions: [once]}, context) do
    listing
    |> statement([:if], [{:flag, values}])
    |> region(once, context)
    |> assign(kept(values), values)
    |> constant({:flag, 0}, <<0>>)
    |> statement([:assign], [{:flag, values}, {:flag, 0}])
    |> statement([:end], [])
    |> same_as(values, kept(values))
  end

  defp op(listing, %Op{name: :constant, results: [value], attrs: %{data: data}}, _context),
    do: constant(listing, value, data)

  defp op(listing, %Op{name: :while, regions: [test, body]} = op, context) do
    listing
    |> define_each(body.params, [:variable], op.args)
    |> statement([:loop], [])
    |> region(test, context)
    |> statement([:break_unless], test.results)
    |> region(body, context)
    |> assign(body.params, body.results)
    |> statement([:end], [])
    |> same_as(op.results, body.params)
  end

  defp op(listing, %Op{name: :if, regions: [yes, no]} = op, context) do
    {seeded, blank} = Enum.split_with(op.results, &is_map_key(context.seeds, &1))
    seeds = Enum.map(seeded, &context.seeds[&1])
    outside = Enum.map(seeded, &{:seed, &1})

    listing
    |> declare(blank)
    |> define_each(seeded, [:variable], seeds)
    |> statement([:if], op.args)
    |> same_as(outside ++ seeds, seeds ++ seeded)
    |> branch(yes, op.results, context)
    |> statement([:else], [])
    |> branch(no, op.results, context)
    |> statement([:end], [])
    |> same_as(seeds, outside)
  end

  defp op(listing, op, context) when is(op, :statement) do
    op = without_unused(op, context.uses)
    listing |> declare(op.results) |> statement(words(op, context), op.results ++ op.args)
  end

  defp op(listing, %Op{name: :tap, results: [token]} = op, context),
    do: listing |> statement(words(op, context), op.args) |> constant(token, <<0>>)

  defp op(listing, %Op{name: :add_dependency, args: [value | _others]} = op, _context),
    do: same_as(listing, op.results, [value])

  defp op(listing, %Op{results: [value]} = op, context),
    do: define(listing, value, words(op, context), op.args)

  defp branch(listing, region, results, context) do
    changed =
      for {result, value} <- Enum.zip(results, region.results),
          context.seeds[result] != value,
          do: {result, value}

    {results, values} = Enum.unzip(changed)
    listing |> region(region, context) |> assign(results, values)
  end

  defp without_unused(%Op{attrs: %{name: :sort} = attrs, results: [values, positions]} = op, uses) do
    if Uses.of(uses, positions) == 0,
      do: %{op | attrs: %{attrs | name: :sort_values}, results: [values]},
      else: op
  end

  defp without_unused(op, _uses), do: op

  defp kept(values), do: Enum.map(values, &{:kept, &1})

  defp words(op, context), do: definition(op).words(op, context.graph)

  # A value may be a view of a variable, so all are copied before any is assigned. The runtime
  # removes the copies that it can.
  defp assign(listing, variables, values) do
    copies = Enum.map(variables, &{:copy, &1})
    listing = define_each(listing, copies, [:map, :copy], values)
    Enum.zip_reduce(variables, copies, listing, &statement(&3, [:assign], [&1, &2]))
  end

  defp declare(listing, names), do: Enum.reduce(names, listing, &define(&2, &1, [:variable], []))

  defp define_each(listing, names, words, args) do
    Enum.zip_reduce(names, args, listing, &define(&3, &1, words, [&2]))
  end
end
