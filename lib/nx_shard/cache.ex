defmodule NxShard.Cache do
  @moduledoc false
  # A bounded table of compilations. A hit reads ETS and involves no other process. On a miss the
  # caller builds the value itself, under a lock, while others that want the same key wait.
  #
  # Each process also keeps the last few light entries that it fetched, since hashing a key and
  # copying a value out of ETS take as long as a tiny run.
  #
  # Keys can be huge, so they never travel in messages: locks go by a hash of the key. Keys whose
  # hashes collide merely take turns.

  use GenServer

  alias NxShard.Runtime.{Footprint, Limits}

  @default_size 4096
  # Lighter entries are bounded well enough by their number.
  @heavy_bytes 64 * 1024
  # However heavy, so many stay: the traces and plans of the last four functions.
  @always_kept 8
  # A call fetches up to three.
  @recent 6

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_args), do: GenServer.start_link(__MODULE__, [], name: __MODULE__)

  @doc "Returns the value under `key`, which `build` makes if it is missing. Keys match strictly."
  @spec fetch(term(), (-> value)) :: value when value: term()
  def fetch(key, build) do
    recent = Process.get(__MODULE__, [])

    case find(recent, key) || remember(recent, key, entry(key)) do
      nil -> build_once(key, build)
      entry -> use_entry(entry)
    end
  end

  defp find([{key, entry} | _older], key), do: entry
  defp find([_other | older], key), do: find(older, key)
  defp find([], _key), do: nil

  defp remember(recent, key, entry) do
    with {_value, _last_use, 0} <- entry,
         do: Process.put(__MODULE__, [{key, entry} | Enum.take(recent, @recent - 1)])

    entry
  end

  @doc "Stores `value` under `key`, and returns what was there, or nil."
  @spec swap(term(), term()) :: term()
  def swap(key, value) do
    previous = lookup(key)
    insert(key, value, limits!())
    with {:ok, value} <- previous, do: value, else: (:error -> nil)
  end

  @spec size() :: non_neg_integer()
  def size, do: :ets.info(__MODULE__, :size)

  @spec lookup(term()) :: {:ok, term()} | :error
  def lookup(key), do: if(entry = entry(key), do: {:ok, use_entry(entry)}, else: :error)

  defp entry(key) do
    :ets.lookup_element(__MODULE__, key, 2)
  rescue
    ArgumentError -> if :ets.whereis(__MODULE__) == :undefined, do: not_started!()
  end

  defp use_entry({value, last_use, _bytes}) do
    touch(last_use)
    value
  end

  @spec not_started!() :: no_return()
  defp not_started! do
    raise "NxShard is not started. Call Application.ensure_all_started(:nx_shard) first"
  end

  defp touch(last_use), do: :atomics.put(last_use, 1, System.unique_integer([:monotonic]))

  defp build_once(key, build) do
    limits = limits!()
    lock = :erlang.phash2(key, 0x100000000)
    locked? = GenServer.call(__MODULE__, {:lock, lock}, :infinity)

    try do
      case lookup(key) do
        {:ok, value} -> value
        :error -> insert(key, build.(), limits)
      end
    after
      if locked?, do: GenServer.cast(__MODULE__, {:unlock, lock, self()})
    end
  end

  defp limits! do
    case Application.get_env(:nx_shard, :cache_size, @default_size) do
      size when is_integer(size) and size > 0 ->
        {size, Limits.fetch!(:cache_bytes)}

      other ->
        raise ArgumentError,
              "expected :nx_shard's :cache_size to be a positive integer, got: #{inspect(other)}"
    end
  end

  defp insert(key, value, limits) do
    last_use = :atomics.new(1, signed: true)
    touch(last_use)
    footprint = Footprint.bytes({key, value})
    bytes = if footprint < @heavy_bytes, do: 0, else: footprint
    :ets.insert(__MODULE__, {key, {value, last_use, bytes}})
    GenServer.call(__MODULE__, {:added, bytes, limits}, :infinity)
    value
  end

  # `bytes` may count entries twice that have been replaced, until the next eviction.
  @impl true
  def init([]) do
    :ets.new(__MODULE__, [:set, :public, :named_table, read_concurrency: true])
    {:ok, %{locks: %{}, bytes: 0}}
  end

  @impl true
  def handle_call({:lock, lock}, {pid, _tag} = from, %{locks: locks} = state) do
    case locks do
      %{^lock => {^pid, _monitor, _waiting}} ->
        {:reply, false, state}

      %{^lock => {owner, monitor, waiting}} ->
        {:noreply, put_in(state.locks[lock], {owner, monitor, waiting ++ [from]})}

      %{} ->
        {:noreply, %{state | locks: grant(locks, lock, [from])}}
    end
  end

  def handle_call({:added, added, {most_entries, most_bytes}}, _from, state) do
    bytes = state.bytes + added
    full? = size() > most_entries or bytes > most_bytes
    {:reply, :ok, %{state | bytes: if(full?, do: evict(most_entries, most_bytes), else: bytes)}}
  end

  @impl true
  def handle_cast({:unlock, lock, pid}, state),
    do: {:noreply, update_in(state.locks, &release(&1, lock, pid))}

  @impl true
  def handle_info({{:owner_down, lock}, _monitor, :process, pid, _reason}, state),
    do: handle_cast({:unlock, lock, pid}, state)

  # An eighth goes at a time, so that the scan is shared among many insertions. Returns the bytes left.
  defp evict(most_entries, most_bytes) do
    {newer, older} =
      :ets.select(__MODULE__, [{{:_, {:_, :"$1", :"$2"}}, [], [{{:"$1", :"$2"}}]}])
      |> Enum.sort_by(&:atomics.get(elem(&1, 0), 1), :desc)
      |> Enum.split(seven_eighths(most_entries))

    {excess, bytes} =
      newer
      |> Enum.reject(&match?({_last_use, 0}, &1))
      |> Enum.with_index()
      |> Enum.flat_map_reduce(0, fn {{_last_use, bytes} = entry, age}, total ->
        if age < @always_kept or total + bytes <= seven_eighths(most_bytes),
          do: {[], total + bytes},
          else: {[entry], total}
      end)

    guard = {:is_map_key, :"$1", {:const, Map.new(excess ++ older)}}
    :ets.select_delete(__MODULE__, [{{:_, {:_, :"$1", :_}}, [guard], [true]}])
    bytes
  end

  defp seven_eighths(:infinity), do: :infinity
  defp seven_eighths(limit), do: limit - div(limit, 8)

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
