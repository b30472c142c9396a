defmodule NxShard.Defn.Moves do
  @moduledoc false
  # Places many tensors, one at a time. The meshes take turns, so that each node gains about as fast as
  # it loses what is donated. A tensor that occurs twice is still held once.

  alias Nx.Defn.Mesh
  alias NxShard.Backend
  alias NxShard.Cluster.Run.Remote
  alias NxShard.Defn.Shards
  alias NxShard.Dispatch.Data
  alias NxShard.Runtime.Limits
  alias NxShard.Sharding.PartitionSpec

  @type target :: {PartitionSpec.t(), Mesh.t()} | nil

  @doc "A template, or a tensor without a target, stays as it is. `opts` may have `:donate` and `:timeout`."
  @spec run([(-> Nx.Tensor.t())], [target()], [non_neg_integer()], keyword()) :: [Nx.Tensor.t()]
  def run(thunks, targets, bytes, opts) do
    donate? = Limits.boolean!(opts, :donate)

    {turns, _sums} =
      Enum.map_reduce(Enum.zip(targets, bytes), %{}, fn {target, bytes}, sums ->
        key = target && elem(target, 1).device_ids
        sums = Map.update(sums, key, bytes, &(&1 + bytes))
        {sums[key], sums}
      end)

    state = %{
      known: %{},
      left: if(donate?, do: Enum.frequencies_by(thunks, &identity(&1.())), else: %{}),
      handles: %{},
      opts: Shards.options!(Keyword.take(opts, [:timeout]))
    }

    [turns, 0..length(thunks), thunks, targets]
    |> Enum.zip()
    |> Enum.sort()
    |> Enum.map_reduce(state, fn {_turn, at, thunk, target}, state ->
      with {tensor, state} <- move(thunk.(), target, state), do: {{at, tensor}, state}
    end)
    |> elem(0)
    |> List.keysort(0)
    |> Enum.map(&elem(&1, 1))
  end

  defp move(tensor, nil, state), do: {tensor, state}
  defp move(%{data: %Nx.TemplateBackend{}} = template, _target, state), do: {template, state}

  defp move(tensor, {pspec, mesh} = target, state) do
    id = identity(tensor)
    key = {id || make_ref(), tensor.type, tensor.shape, target}
    source = if copy = state.known[key], do: %{tensor | data: copy}, else: tensor
    placed = Shards.place(source, pspec, mesh, state.opts)
    {placed, release(put_in(state.known[key], placed.data), id, tensor)}
  end

  defp release(%{left: left} = state, id, tensor) when id != nil and is_map_key(left, id) do
    handles = [Backend.data(tensor) | Map.get(state.handles, id, [])]
    if left[id] == 1, do: Enum.each(handles, &Data.deallocate/1)
    %{state | left: %{left | id => left[id] - 1}, handles: Map.put(state.handles, id, handles)}
  end

  defp release(state, _id, _tensor), do: state

  # It must not keep the data alive, since a lazy tensor is read only to be moved.
  defp identity(%{data: %Backend{buffer: %Remote{id: id}}}), do: id
  defp identity(%{data: %Backend{buffer: buffer}}), do: :erlang.ref_to_list(buffer)
  defp identity(_elsewhere), do: nil
end
