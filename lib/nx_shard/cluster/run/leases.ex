defmodule NxShard.Cluster.Run.Leases do
  @moduledoc false
  # A tensor on other nodes holds a lease, which tells this process when it is collected or ended.
  # After a tensor's last lease, its nodes are told to drop their shards.

  use GenServer

  alias NxShard.Cluster.Run.Store
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, NIF}

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_args), do: GenServer.start_link(__MODULE__, [], name: __MODULE__)

  @doc "Names a new tensor of `bytes` on these nodes, and returns its first lease."
  @spec open([node()], non_neg_integer()) :: {Store.id(), reference()}
  def open(nodes, bytes) do
    {owner, number} = {Process.whereis(__MODULE__), System.unique_integer([:positive])}
    # If the caller is killed in between, a lease without an entry is harmless.
    lease = NIF.lease(owner, number)
    :ets.insert(__MODULE__, {number, 1, nodes, bytes})
    Collector.add_remote(bytes)
    {{owner, number}, lease}
  end

  @doc "Another lease on the same tensor, which ends separately."
  @spec share(Store.id(), reference()) :: reference()
  def share({owner, number} = id, lease) do
    check!(id, lease)
    :ets.update_counter(__MODULE__, number, 1)
    tap(NIF.lease(owner, number), fn _new -> check!(id, lease) end)
  end

  @spec check!(Store.id(), reference()) :: :ok
  def check!(id, lease),
    do: Runtime.unwrap!(if held?(id, lease), do: {:ok, :ok}, else: {:error, :deallocated})

  @spec held?(Store.id(), reference()) :: boolean()
  def held?({owner, _number}, lease),
    do: owner == Process.whereis(__MODULE__) and NIF.lease_held?(lease)

  @spec only?(Store.id()) :: boolean()
  def only?({_owner, number}), do: :ets.lookup_element(__MODULE__, number, 2) == 1

  @impl true
  def init([]) do
    :ets.new(__MODULE__, [:set, :public, :named_table])
    Collector.reset_remote()
    {:ok, nil}
  end

  @impl true
  def handle_info({:lease_ended, number}, state) do
    with [{_number, _count, nodes, bytes}] <- :ets.lookup(__MODULE__, number),
         0 <- :ets.update_counter(__MODULE__, number, -1) do
      :ets.delete(__MODULE__, number)
      Collector.add_remote(-bytes)
      Enum.each(nodes, &Store.drop(&1, [{self(), number}]))
    end

    {:noreply, state}
  end
end
