defmodule NxShard.Passes.Place.Fit do
  @moduledoc false
  # Splits weights over all nodes, largest first, until a run fits each node's memory. A matmul then
  # gathers its weights just before it needs them. This is also called fully sharded data parallelism.

  alias Nx.Defn.Mesh
  alias NxShard.IR.Graph
  alias NxShard.Passes.Place.Roles
  alias NxShard.Sharding.{NodeBox, PartitionSpec}

  # Each try is a compilation, so the weights are split an eighth of their bytes at a time.
  @steps 8

  @typep pspecs :: [PartitionSpec.t()]

  @doc "`needs` gives the bytes of a run on the fullest node. Only the `groups` of inputs may change."
  @spec run(pspecs(), Graph.t(), [[non_neg_integer()]], Mesh.t(), non_neg_integer(), (pspecs() ->
                                                                                        non_neg_integer())) ::
          pspecs()
  def run(pspecs, graph, groups, mesh, limit, needs) do
    bytes = Roles.bytes(graph)

    sized =
      groups
      |> Enum.map(&{Enum.sum(for at <- &1, do: elem(bytes, at)), &1})
      |> List.keysort(0, :desc)

    {starts, total} =
      Enum.map_reduce(sized, 0, fn {size, group}, sum -> {{sum, group}, sum + size} end)

    with_split = fn steps ->
      chosen =
        for {start, group} <- starts,
            start * @steps < steps * total,
            at <- group,
            into: MapSet.new(),
            do: at

      for {{param, pspec}, at} <- Enum.with_index(Enum.zip(graph.body.params, pspecs)),
          do: if(at in chosen, do: split(pspec, Graph.shape(graph, param), mesh), else: pspec)
    end

    cond do
      needs.(pspecs) <= limit ->
        pspecs

      (least = needs.(with_split.(@steps))) > limit ->
        raise NxShard.MemoryLimitError, needed: least, limit: limit

      true ->
        with_split.(fewest(0, @steps, &(needs.(with_split.(&1)) <= limit)))
    end
  end

  defp fewest(too_few, enough, _fits?) when enough - too_few == 1, do: enough

  defp fewest(too_few, enough, fits?) do
    middle = div(too_few + enough, 2)
    if fits?.(middle), do: fewest(too_few, middle, fits?), else: fewest(middle, enough, fits?)
  end

  # The first dimension that leaves the smallest shard takes the axes.
  defp split(pspec, shape, mesh) do
    axes = NodeBox.crossing_axes(mesh) -- Enum.concat(pspec)

    for(
      {own, dim} <- Enum.with_index(pspec),
      do: {own != [], List.replace_at(pspec, dim, own ++ axes)}
    )
    |> Enum.min_by(fn {split?, pspec} ->
      {Tuple.product(PartitionSpec.local_shape(shape, pspec, mesh.shape)), split?}
    end)
    |> elem(1)
  end
end
