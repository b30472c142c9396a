defmodule NxShard.Cache do
  @moduledoc false
  # A bounded table of compilations. A hit reads ETS and involves no other process. On a miss the
  # caller builds the value itself, under a lock, while others that want the same key wait.
  #
  # Keys can be huge, so they never travel in messages: locks go by a hash of the key. Keys whose
  # hashes collide merely take turns.

  use GenServer

  @default_size 4096

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_args), do: GenServer.start_link(__MODULE__, [], name: __MODULE__)

  @doc "Returns the value under `key`, which `build` makes if it is missing. Keys match strictly."
  @spec fetch(term(), (-> value)) :: value when value: term()
  def fetch(key, build) do
    case lookup(key) do
      {:ok, value} -> value
      :error -> build_once(key, build)
    end
  end

  @doc "Stores `value` under `key`, and returns what was there, or nil."
  @spec swap(term(), term()) :: term()
  def swap(key, value) do
    previous = lookup(key)
    insert(key, value, limit!())
    with {:ok, value} <- previous, do: value, else: (:error -> nil)
  end

  @spec size() :: non_neg_integer()
  def size, do: :ets.info(__MODULE__, :size)

  defp lookup(key) do
    {value, last_use} = :ets.lookup_element(__MODULE__, key, 2)
    touch(last_use)
    {:ok, value}
  rescue
    ArgumentError -> if :ets.whereis(__MODULE__) == :undefined, do: not_started!(), else: :error
  end

  @spec not_started!() :: no_return()
  defp not_started! do
    raise "NxShard is not started. Call Application.ensure_all_started(:nx_shard) first"
  end

  defp touch(last_use), do: :atomics.put(last_use, 1, System.unique_integer([:monotonic]))

  defp build_once(key, build) do
    limit = limit!()
    lock = :erlang.phash2(key, 0x100000000)
    locked? = GenServer.call(__MODULE__, {:lock, lock}, :infinity)

    try do
      case lookup(key) do
        {:ok, value} -> value
        :error -> insert(key, build.(), limit)
      end
    after
      if locked?, do: GenServer.cast(__MODULE__, {:unlock, lock, self()})
    end
  end

  defp limit! do
    case Application.get_env(:nx_shard, :cache_size, @default_size) do
      size when is_integer(size) and size > 0 ->
        size

      other ->
        raise ArgumentError,
              "expected :nx_shard's :cache_size to be a positive integer, got: #{inspect(other)}"
    end
  end

  defp insert(key, value, limit) do
    last_use = :atomics.new(1, signed: true)
    touch(last_use)
    :ets.insert(__MODULE__, {key, {value, last_use}})
    if size() > limit, do: GenServer.call(__MODULE__, {:evict, limit}, :infinity)
    value
  end

  @impl true
  def init([]) do
    :ets.new(__MODULE__, [:set, :public, :named_table, read_concurrency: true])
    {:ok, %{}}
  end

  @impl true
  def handle_call({:lock, lock}, {pid, _tag} = from, locks) do
    case locks do
      %{^lock => {^pid, _monitor, _waiting}} ->
        {:reply, false, locks}

      %{^lock => {owner, monitor, waiting}} ->
        {:noreply, %{locks | lock => {owner, monitor, waiting ++ [from]}}}

      %{} ->
        {:noreply, grant(locks, lock, [from])}
    end
  end

  # An eighth goes at a time, so that the scan is shared among many insertions.
  def handle_call({:evict, limit}, _from, locks) do
    if size() > limit do
      stale =
        :ets.select(__MODULE__, [{{:_, {:_, :"$1"}}, [], [:"$1"]}])
        |> Enum.sort_by(&:atomics.get(&1, 1), :desc)
        |> Enum.drop(limit - div(limit, 8))
        |> Map.from_keys([])

      guard = {:is_map_key, :"$1", {:const, stale}}
      :ets.select_delete(__MODULE__, [{{:_, {:_, :"$1"}}, [guard], [true]}])
    end

    {:reply, :ok, locks}
  end

  @impl true
  def handle_cast({:unlock, lock, pid}, locks), do: {:noreply, release(locks, lock, pid)}

  @impl true
  def handle_info({{:owner_down, lock}, _monitor, :process, pid, _reason}, locks) do
    {:noreply, release(locks, lock, pid)}
  end

  defp release(locks, lock, pid) do
    case locks do
      %{^lock => {^pid, monitor, waiting}} ->
        Process.demonitor(monitor, [:flush])
        grant(locks, lock, waiting)

      %{} ->
        locks
    end
  end

  defp grant(locks, lock, []), do: Map.delete(locks, lock)

  defp grant(locks, lock, [{pid, _tag} = from | waiting]) do
    monitor = :erlang.monitor(:process, pid, tag: {:owner_down, lock})
    GenServer.reply(from, true)
    Map.put(locks, lock, {pid, monitor, waiting})
  end
end
