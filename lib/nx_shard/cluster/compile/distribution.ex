defmodule NxShard.Cluster.Compile.Distribution do
  @moduledoc false
  # Restates a partitioned graph's collectives in terms of partitions. All that only move data
  # become a `:fetch` of the regions that the partitions want, and reductions a `:combine`. A halo
  # says nothing of its width, so it waits for its user, whose reads decide what is fetched.

  import NxShard.IR.OpTable

  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Graph, LocalOps, Op}
  alias NxShard.Sharding.Region

  # `wanted` has the regions of the values that hold other than their partition spec says.
  defstruct [:graph, :topology, wanted: %{}, halos: %{}, constants: %{}]

  @type t :: %__MODULE__{
          graph: Graph.t(),
          topology: Topology.t(),
          wanted: %{Op.value() => [Region.t()]}
        }

  @spec run(Graph.t(), Topology.t()) :: t()
  def run(graph, topology) do
    {body, distribution} =
      region(graph.body, %__MODULE__{graph: graph, topology: topology})

    %{distribution | graph: %{distribution.graph | body: body}, halos: %{}, constants: %{}}
  end

  @doc "What each partition holds of a value."
  @spec held(t(), Op.value()) :: [Region.t()]
  def held(distribution, value),
    do: Enum.map(Topology.partitions(distribution.topology), &held(distribution, value, &1))

  @spec held(t(), Op.value(), Topology.partition()) :: Region.t()
  def held(%{wanted: wanted}, value, partition) when is_map_key(wanted, value),
    do: Enum.at(wanted[value], partition)

  def held(%{graph: graph, topology: topology}, value, partition),
    do: Topology.region(topology, Graph.shape(graph, value), Graph.pspec(graph, value), partition)

  defp region(region, distribution) do
    {ops, distribution} = Enum.flat_map_reduce(region.ops, distribution, &op/2)

    {results, {fetches, distribution}} = resolve(region.results, distribution, & &1)

    {%{region | ops: ops ++ Enum.reverse(fetches), results: results}, distribution}
  end

  defp op(%Op{name: name, args: [value], results: [result]}, distribution)
       when name == :halo or (name == :local_slice and is_map_key(distribution.halos, value)) do
    {source, cause} = Map.get(distribution.halos, value, {value, result})
    {[], put_in(distribution.halos[result], {source, if(name == :halo, do: result, else: cause)})}
  end

  defp op(%Op{args: [value], results: [result]} = op, distribution) when is(op, :moves) do
    {source, _cause} = Map.get(distribution.halos, value, {value, nil})

    constants =
      if data = distribution.constants[value],
        do: Map.put(distribution.constants, result, data),
        else: distribution.constants

    {[fetch(source, result, result)], %{distribution | constants: constants}}
  end

  defp op(%Op{args: [value], results: [result]} = op, distribution) when is(op, :combines) do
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

  # Where the pieces of a reshape's operand and result do not end at the same elements, some move.
  defp op(%Op{args: [value], results: [result], attrs: %{uneven: _}} = op, distribution) do
    [wanted] = reads(op, [held(distribution, value)], distribution)
    source = Map.get(distribution.halos, value, {value, result})
    {part, {fetches, distribution}} = fetch_part(value, source, wanted, {[], distribution})
    {fetches ++ [%{op | args: [part]}], distribution}
  end

  defp op(op, distribution) do
    {args, {fetches, distribution}} = resolve(op.args, distribution, &reads(op, &1, distribution))
    {regions, distribution} = Enum.map_reduce(op.regions, distribution, &region/2)
    # The host's functions stay with the caller.
    op = %{op | args: args, regions: regions, attrs: Map.delete(op.attrs, :host)}
    {Enum.reverse(fetches, [op]), distribution}
  end

  # `cause` is the result of the collective that it stands for.
  defp fetch(source, result, cause),
    do: %Op{name: :fetch, args: [source], results: [result], attrs: %{cause: cause}}

  # Fetches the halos among `values`. `reads` narrows what the partitions hold of each.
  defp resolve(values, distribution, reads) do
    if Enum.any?(values, &is_map_key(distribution.halos, &1)) do
      wanted = reads.(Enum.map(values, &held(distribution, &1)))
      Enum.map_reduce(Enum.zip(values, wanted), {[], distribution}, &fetch_halo/2)
    else
      {values, {[], distribution}}
    end
  end

  defp fetch_halo({value, regions}, {_fetches, %{halos: halos}} = acc) do
    if halos[value], do: fetch_part(value, halos[value], regions, acc), else: {value, acc}
  end

  defp fetch_part(value, {source, cause}, regions, {fetches, distribution}) do
    {part, graph} = Graph.fresh(distribution.graph, value)
    graph = put_in(graph.shardings[part], graph.shardings[value])
    wanted = Map.put(distribution.wanted, part, regions)

    {part,
     {[fetch(source, part, cause) | fetches], %{distribution | graph: graph, wanted: wanted}}}
  end

  defp reads(op, held, %{graph: graph, constants: constants} = distribution) do
    [held(distribution, hd(op.results)) | held]
    |> Enum.zip_with(fn [region | held] ->
      LocalOps.reads(op, region, %{graph: graph, held: held, constants: constants})
    end)
    |> Enum.zip_with(& &1)
  end
end
