defmodule NxShard.Passes.Sharding.Reshard do
  @moduledoc false
  # The collectives that lead from one sharding of a value to another. There is only one, besides a
  # reduction, and no device gets more from it than its new shard.

  alias NxShard.IR.Graph
  alias NxShard.Sharding.PartitionSpec

  @typedoc "An op, the mesh axes that it communicates over, and the partition spec that it leaves."
  @type step :: {atom(), PartitionSpec.axes(), PartitionSpec.t()}

  @spec steps(
          tuple(),
          {PartitionSpec.t(), Graph.partial()},
          PartitionSpec.t(),
          PartitionSpec.mesh_shape()
        ) :: [step()]
  def steps(_shape, {same, nil}, same, _mesh), do: []

  def steps(shape, {from, nil}, to, mesh) do
    {source, target} = {effective(from, mesh), effective(to, mesh)}
    kept = kept(shape, source, target, mesh)
    dropped = Enum.concat(source) -- Enum.concat(kept)
    added = Enum.concat(target) -- Enum.concat(kept)

    cond do
      dropped == [] ->
        [{:local_slice, [], to}]

      added == [] ->
        [{:all_gather, dropped, to}]

      parts(source, mesh) == parts(target, mesh) ->
        [{:collective_permute, Enum.uniq(dropped ++ added), to}]

      both = added -- dropped == added && overlay(source, target, kept) ->
        [{:local_slice, [], both}, {:all_gather, dropped, to}]

      true ->
        [{:all_to_all, Enum.uniq(dropped ++ added), to}]
    end
  end

  def steps(shape, {from, {_kind, axes}}, to, mesh) do
    scatters? = Enum.any?(Enum.concat(to), &(&1 in axes))

    if scatters? and match?([{:local_slice, _, _}], steps(shape, {from, nil}, to, mesh)),
      do: [{:reduce_scatter, axes, to}],
      else: [{:all_reduce, axes, from} | steps(shape, {from, nil}, to, mesh)]
  end

  # The partition spec that is split both ways at once, if each dimension only gains or only loses
  # axes.
  defp overlay(source, target, kept) do
    if Enum.all?(
         Enum.zip_with([source, target, kept], fn [from, to, kept] -> kept in [from, to] end)
       ) do
      Enum.zip_with(source, target, &Enum.max_by([&1, &2], fn axes -> length(axes) end))
    end
  end

  # In each dimension, the longest run of leading axes along which no data moves.
  defp kept(shape, source, target, mesh) do
    Enum.zip_with([Tuple.to_list(shape), source, target], fn [size, from, to] ->
      common = from |> Enum.zip(to) |> Enum.take_while(fn {a, b} -> a == b end) |> length()

      common..0//-1
      |> Enum.map(&Enum.take(from, &1))
      |> Enum.find(
        &(PartitionSpec.nested?(size, &1, from, mesh) and
            PartitionSpec.nested?(size, &1, to, mesh))
      )
    end)
  end

  defp effective(pspec, mesh), do: Enum.map(pspec, &PartitionSpec.effective(&1, mesh))
  defp parts(pspec, mesh), do: Enum.map(pspec, &PartitionSpec.parts(&1, mesh))
end
