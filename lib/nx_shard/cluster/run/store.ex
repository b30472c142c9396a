defmodule NxShard.Cluster.Run.Store do
  @moduledoc false
  # The shards that this node holds of tensors on meshes of nodes. They go when their owner, which is
  # the `NxShard.Cluster.Run.Leases` of the node with the tensor, says so or is lost.

  use GenServer

  alias NxShard.NodeError
  alias NxShard.Runtime.NIF

  @typedoc "A tensor's owner, and its number there."
  @type id :: {pid(), pos_integer()}

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_args), do: GenServer.start_link(__MODULE__, [], name: __MODULE__)

  @doc "Keeps a partition's buffers, unless the calling process then fails."
  @spec put([{id(), NIF.buffer()}], non_neg_integer()) :: :ok
  def put([], _partition), do: :ok

  def put(entries, partition) do
    GenServer.call(__MODULE__, {:expect, Enum.map(entries, &elem(&1, 0))}, :infinity)
    :ets.insert(__MODULE__, for({id, buffer} <- entries, do: {{id, partition}, buffer}))
    :ok
  end

  @spec fetch!(id(), non_neg_integer()) :: NIF.buffer()
  def fetch!(id, partition) do
    :ets.lookup_element(__MODULE__, {id, partition}, 2)
  rescue
    ArgumentError -> reraise NodeError, [node: node(), reason: :lost_shards], __STACKTRACE__
  end

  @spec drop(node(), [id()]) :: :ok
  def drop(node, ids), do: GenServer.cast({__MODULE__, node}, {:drop, ids})

  @impl true
  def init([]) do
    :ets.new(__MODULE__, [:ordered_set, :public, :named_table, read_concurrency: true])
    {:ok, %{owners: MapSet.new(), writers: %{}}}
  end

  @impl true
  def handle_call({:expect, [{owner, _number} | _] = ids}, {writer, _tag}, state) do
    if owner not in state.owners, do: Process.monitor(owner)
    writers = Map.put(state.writers, Process.monitor(writer), ids)
    {:reply, :ok, %{owners: MapSet.put(state.owners, owner), writers: writers}}
  end

  @impl true
  def handle_cast({:drop, ids}, state) do
    Enum.each(ids, &delete/1)
    {:noreply, state}
  end

  @impl true
  def handle_info({:DOWN, monitor, :process, pid, reason}, state) do
    case Map.pop(state.writers, monitor) do
      {nil, _writers} ->
        delete({pid, :_})
        {:noreply, %{state | owners: MapSet.delete(state.owners, pid)}}

      {[{owner, _number} | _] = ids, writers} ->
        if reason != :normal or owner not in state.owners, do: Enum.each(ids, &delete/1)
        {:noreply, %{state | writers: writers}}
    end
  end

  defp delete(id), do: :ets.match_delete(__MODULE__, {{id, :_}, :_})
end
