defmodule NxShard.Cluster.Compile.Distribution do
  @moduledoc false
  # Restates a partitioned graph's collectives in terms of partitions. All that only move data become a
  # `:fetch` of the regions that the partitions want, and reductions a `:combine`. A halo says nothing of
  # its width, so it waits for its user, whose reads decide what is fetched.

  alias NxShard.Cluster.Compile.Reads
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Graph, Op}
  alias NxShard.Sharding.Region

  # `wanted` has the regions of the values that hold other than their partition spec says.
  defstruct [:graph, :topology, wanted: %{}, halos: %{}, constants: %{}]

  @type t :: %__MODULE__{
          graph: Graph.t(),
          topology: Topology.t(),
          wanted: %{Op.value() => [Region.t()]}
        }

  @moves [:local_slice, :all_gather, :all_to_all, :collective_permute]

  @spec run(Graph.t(), Topology.t()) :: t()
  def run(graph, topology) do
    {body, distribution} = region(graph.body, %__MODULE__{graph: graph, topology: topology})
    %{distribution | graph: %{distribution.graph | body: body}, halos: %{}, constants: %{}}
  end

  @doc "What each partition holds of a value."
  @spec held(t(), Op.value()) :: [Region.t()]
  def held(distribution, value),
    do: Enum.map(Topology.partitions(distribution.topology), &held(distribution, value, &1))

  @spec held(t(), Op.value(), Topology.partition()) :: Region.t()
  def held(%{wanted: wanted}, value, partition) when is_map_key(wanted, value),
    do: Enum.at(wanted[value], partition)

  def held(%{graph: graph} = distribution, value, partition),
    do:
      Topology.region(
        distribution.topology,
        Graph.shape(graph, value),
        Graph.pspec(graph, value),
        partition
      )

  defp region(region, distribution) do
    {ops, distribution} = Enum.flat_map_reduce(region.ops, distribution, &op/2)

    {results, {fetches, distribution}} =
      resolve(region.results, distribution, fn value, _index -> held(distribution, value) end)

    {%{region | ops: ops ++ Enum.reverse(fetches), results: results}, distribution}
  end

  defp op(%Op{name: name, args: [value], results: [result]}, distribution)
       when name == :halo or (name == :local_slice and is_map_key(distribution.halos, value)) do
    {source, cause} = Map.get(distribution.halos, value, {value, result})
    {[], put_in(distribution.halos[result], {source, if(name == :halo, do: result, else: cause)})}
  end

  defp op(%Op{name: name, args: [value], results: [result]}, distribution) when name in @moves do
    {source, _cause} = Map.get(distribution.halos, value, {value, nil})

    constants =
      if data = distribution.constants[value],
        do: Map.put(distribution.constants, result, data),
        else: distribution.constants

    {[fetch(source, result, result)], %{distribution | constants: constants}}
  end

  defp op(%Op{name: name, args: [value], results: [result]} = op, distribution)
       when name in [:all_reduce, :reduce_scatter] do
    {_pspec, {kind, axes}} = distribution.graph.shardings[value]

    case Topology.group(distribution.topology, 0, axes) do
      [_alone] ->
        {[fetch(value, result, result)], distribution}

      _group ->
        {[%{op | name: :combine, attrs: %{kind: kind, axes: axes, cause: result}}], distribution}
    end
  end

  defp op(%Op{name: :constant, results: [result], attrs: %{data: data}} = op, distribution),
    do: {[op], put_in(distribution.constants[result], data)}

  defp op(op, distribution) do
    op = Reads.prepare(op, distribution.graph)

    {args, {fetches, distribution}} =
      resolve(op.args, distribution, &reads(op, &1, &2, distribution))

    {regions, distribution} = Enum.map_reduce(op.regions, distribution, &region/2)
    # The host's functions stay with the caller.
    {Enum.reverse(fetches, [
       %{op | args: args, regions: regions, attrs: Map.delete(op.attrs, :host)}
     ]), distribution}
  end

  # `cause` is the result of the collective that it stands for.
  defp fetch(source, result, cause),
    do: %Op{name: :fetch, args: [source], results: [result], attrs: %{cause: cause}}

  defp resolve(values, distribution, reads) do
    values
    |> Enum.with_index()
    |> Enum.map_reduce({[], distribution}, fn
      {value, index}, {fetches, distribution} when is_map_key(distribution.halos, value) ->
        {source, cause} = distribution.halos[value]
        {part, graph} = Graph.fresh(distribution.graph, value)
        graph = put_in(graph.shardings[part], graph.shardings[value])
        wanted = Map.put(distribution.wanted, part, reads.(value, index))

        {part,
         {[fetch(source, part, cause) | fetches], %{distribution | graph: graph, wanted: wanted}}}

      {value, _index}, acc ->
        {value, acc}
    end)
  end

  defp reads(%Op{name: name, results: [result]} = op, _value, index, distribution)
       when name == :concatenate or (name in [:view, :pad] and index == 0),
       do:
         Enum.map(held(distribution, result), &Reads.of_region(op, distribution.graph, index, &1))

  # A permutation of shards is a lookup whose indices are known.
  defp reads(
         %Op{name: :gather, args: [table, indices], attrs: %{axes: [axis]}} = op,
         table,
         0,
         distribution
       )
       when is_map_key(distribution.constants, indices) do
    starts =
      List.to_tuple(for <<start::signed-native-64 <- distribution.constants[indices]>>, do: start)

    last = elem(Graph.shape(distribution.graph, table), axis) - 1

    if Graph.shape(distribution.graph, indices) == {tuple_size(starts), 1} and
         not is_map_key(op.attrs, :shared) and
         elem(Graph.shape(distribution.graph, hd(op.results)), axis + 1) == 1 do
      Enum.zip_with(held(distribution, table), held(distribution, indices), fn region,
                                                                               [rows, _columns] ->
        picks =
          for {a, b} <- rows, row <- a..(b - 1), do: starts |> elem(row) |> max(0) |> min(last)

        List.replace_at(region, axis, Region.set(Enum.map(picks, &{&1, &1 + 1})))
      end)
    else
      held(distribution, table)
    end
  end

  defp reads(_op, value, _index, distribution), do: held(distribution, value)
end
