defmodule NxShard.Cluster.Compile.Stage do
  @moduledoc false
  # Restates a partitioned graph's collectives in terms of sites. All that only move data become a
  # `:fetch` of the regions that the sites want, and reductions a `:combine`. A halo says nothing of
  # its width, so it waits for its user, whose reads decide what is fetched.

  alias NxShard.Cluster.Compile.Reads
  alias NxShard.Cluster.{Region, Topology}
  alias NxShard.IR.{Graph, Op}

  # `wanted` has the regions of the values that hold other than their layout says.
  defstruct [:graph, :topology, wanted: %{}, halos: %{}, constants: %{}]

  @type t :: %__MODULE__{
          graph: Graph.t(),
          topology: Topology.t(),
          wanted: %{Op.value() => [Region.t()]}
        }

  @moves [:local_slice, :all_gather, :all_to_all, :collective_permute]

  @spec run(Graph.t(), Topology.t()) :: t()
  def run(graph, topology) do
    {body, stage} = region(graph.body, %__MODULE__{graph: graph, topology: topology})
    %{stage | graph: %{stage.graph | body: body}, halos: %{}, constants: %{}}
  end

  @doc "What each site holds of a value."
  @spec held(t(), Op.value()) :: [Region.t()]
  def held(stage, value), do: Enum.map(Topology.sites(stage.topology), &held(stage, value, &1))

  @spec held(t(), Op.value(), Topology.site()) :: Region.t()
  def held(%{wanted: wanted}, value, site) when is_map_key(wanted, value),
    do: Enum.at(wanted[value], site)

  def held(%{graph: graph} = stage, value, site),
    do:
      Topology.region(stage.topology, Graph.shape(graph, value), Graph.layout(graph, value), site)

  defp region(region, stage) do
    {ops, stage} = Enum.flat_map_reduce(region.ops, stage, &op/2)

    {results, {fetches, stage}} =
      resolve(region.results, stage, fn value, _index -> held(stage, value) end)

    {%{region | ops: ops ++ Enum.reverse(fetches), results: results}, stage}
  end

  defp op(%Op{name: name, args: [value], results: [result]}, stage)
       when name == :halo or (name == :local_slice and is_map_key(stage.halos, value)) do
    {source, cause} = Map.get(stage.halos, value, {value, result})
    {[], put_in(stage.halos[result], {source, if(name == :halo, do: result, else: cause)})}
  end

  defp op(%Op{name: name, args: [value], results: [result]}, stage) when name in @moves do
    {source, _cause} = Map.get(stage.halos, value, {value, nil})

    constants =
      if data = stage.constants[value],
        do: Map.put(stage.constants, result, data),
        else: stage.constants

    {[fetch(source, result, result)], %{stage | constants: constants}}
  end

  defp op(%Op{name: name, args: [value], results: [result]} = op, stage)
       when name in [:all_reduce, :reduce_scatter] do
    {_layout, {kind, axes}} = stage.graph.shardings[value]

    case Topology.group(stage.topology, 0, axes) do
      [_alone] -> {[fetch(value, result, result)], stage}
      _group -> {[%{op | name: :combine, attrs: %{kind: kind, axes: axes, cause: result}}], stage}
    end
  end

  defp op(%Op{name: :constant, results: [result], attrs: %{data: data}} = op, stage),
    do: {[op], put_in(stage.constants[result], data)}

  defp op(op, stage) do
    op = Reads.prepare(op, stage.graph)
    {args, {fetches, stage}} = resolve(op.args, stage, &reads(op, &1, &2, stage))
    {regions, stage} = Enum.map_reduce(op.regions, stage, &region/2)
    # The host's functions stay with the caller.
    {Enum.reverse(fetches, [
       %{op | args: args, regions: regions, attrs: Map.delete(op.attrs, :host)}
     ]), stage}
  end

  # `cause` is the result of the collective that it stands for.
  defp fetch(source, result, cause),
    do: %Op{name: :fetch, args: [source], results: [result], attrs: %{cause: cause}}

  defp resolve(values, stage, reads) do
    values
    |> Enum.with_index()
    |> Enum.map_reduce({[], stage}, fn
      {value, index}, {fetches, stage} when is_map_key(stage.halos, value) ->
        {source, cause} = stage.halos[value]
        {part, graph} = Graph.fresh(stage.graph, value)
        graph = put_in(graph.shardings[part], graph.shardings[value])
        wanted = Map.put(stage.wanted, part, reads.(value, index))
        {part, {[fetch(source, part, cause) | fetches], %{stage | graph: graph, wanted: wanted}}}

      {value, _index}, acc ->
        {value, acc}
    end)
  end

  defp reads(%Op{name: name, results: [result]} = op, _value, index, stage)
       when name == :concatenate or (name in [:view, :pad] and index == 0),
       do: Enum.map(held(stage, result), &Reads.of_region(op, stage.graph, index, &1))

  # A permutation of shards is a lookup whose indices are known.
  defp reads(
         %Op{name: :gather, args: [table, indices], attrs: %{axes: [axis]}} = op,
         table,
         0,
         stage
       )
       when is_map_key(stage.constants, indices) do
    starts = List.to_tuple(for <<start::signed-native-64 <- stage.constants[indices]>>, do: start)
    last = elem(Graph.shape(stage.graph, table), axis) - 1

    if Graph.shape(stage.graph, indices) == {tuple_size(starts), 1} and
         not is_map_key(op.attrs, :shared) and
         elem(Graph.shape(stage.graph, hd(op.results)), axis + 1) == 1 do
      Enum.zip_with(held(stage, table), held(stage, indices), fn region, [rows, _columns] ->
        picks =
          for {a, b} <- rows, row <- a..(b - 1), do: starts |> elem(row) |> max(0) |> min(last)

        List.replace_at(region, axis, Region.set(Enum.map(picks, &{&1, &1 + 1})))
      end)
    else
      held(stage, table)
    end
  end

  defp reads(_op, value, _index, stage), do: held(stage, value)
end
