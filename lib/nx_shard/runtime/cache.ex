defmodule NxShard.Runtime.Cache do
  @moduledoc false
  # A bounded table of compilations. A hit reads ETS and involves no other process. On a miss the
  # caller builds the value itself, under a lock, while others that want the same key wait.
  #
  # Each process also keeps the last few light entries that it fetched, since hashing a key and
  # copying a value out of ETS take as long as a tiny run. So it does with a few values that it has
  # made of those.
  #
  # Keys can be huge, so they never travel in messages: locks go by a hash of the key. Keys whose
  # hashes collide merely take turns.

  use GenServer

  alias NxShard.Runtime.{Footprint, Limits}

  @default_size 4096
  @heavy_bytes 64 * 1024
  # So many heavy entries stay, and so many light ones: the traces and plans of the last four
  # functions.
  @always_kept 8
  # A call fetches up to three.
  @recent 6
  @derived 8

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
    with {_value, _last_use, bytes} when bytes < @heavy_bytes <- entry,
         do: Process.put(__MODULE__, [{key, entry} | Enum.take(recent, @recent - 1)])

    entry
  end

  @doc """
  Returns `value`, which was made of these `sources` from the cache. If this process holds on to
  them all, and `key` is light, it does to `value` too. It need not hold the `others` that went into it.
  """
  @spec derive(term(), value, [term()], [term()]) :: value when value: term()
  def derive(key, value, sources, others \\ []) do
    recent = Process.get(__MODULE__, [])
    uses = &for(source <- &1, {_key, {^source, last_use, _bytes}} <- recent, do: last_use)

    if length(uses.(sources)) == length(sources) and Footprint.bytes(key) < @heavy_bytes do
      older = Enum.take(Process.get(__MODULE__.Derived, []), @derived - 1)
      Process.put(__MODULE__.Derived, [{key, {value, uses.(sources ++ others)}} | older])
    end

    value
  end

  @doc "What `derive/4` has kept under `key`, or nil. It counts as a use of the sources."
  @spec recall(term()) :: term()
  def recall(key) do
    with {value, uses} <- find(Process.get(__MODULE__.Derived, []), key) do
      touch_all(uses, System.unique_integer([:monotonic]))
      value
    end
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

  defp touch(last_use), do: touch_all([last_use], System.unique_integer([:monotonic]))

  defp touch_all([], _now), do: :ok

  defp touch_all([last_use | others], now) do
    :atomics.put(last_use, 1, now)
    touch_all(others, now)
  end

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
    bytes = Footprint.bytes({key, value})
    :ets.insert(__MODULE__, {key, {value, last_use, bytes}})
    :atomics.add(tally(), 1, bytes)
    if full?(limits), do: GenServer.call(__MODULE__, {:evict, limits}, :infinity)
    value
  end

  defp full?({most_entries, most_bytes}),
    do: size() > most_entries or :atomics.get(tally(), 1) > most_bytes

  # The bytes of all entries. It may count those twice that have been replaced, until the next eviction.
  defp tally, do: :persistent_term.get(__MODULE__)

  @impl true
  def init([]) do
    :persistent_term.put(__MODULE__, :atomics.new(1, signed: true))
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

  # What is added meanwhile stays in the tally.
  def handle_call({:evict, {most_entries, most_bytes} = limits}, _from, locks) do
    before = :atomics.get(tally(), 1)
    if full?(limits), do: :atomics.sub(tally(), 1, before - evict(most_entries, most_bytes))
    {:reply, :ok, locks}
  end

  @impl true
  def handle_cast({:unlock, lock, pid}, locks), do: {:noreply, release(locks, lock, pid)}

  @impl true
  def handle_info({{:owner_down, lock}, _monitor, :process, pid, _reason}, locks),
    do: handle_cast({:unlock, lock, pid}, locks)

  # An eighth goes at a time, so that the scan is shared among many insertions. Returns the bytes
  # left.
  defp evict(most_entries, most_bytes) do
    {newer, older} =
      :ets.select(__MODULE__, [{{:_, {:_, :"$1", :"$2"}}, [], [{{:"$1", :"$2"}}]}])
      |> Enum.sort_by(&:atomics.get(elem(&1, 0), 1), :desc)
      |> Enum.split(most_entries - div(most_entries, 8))

    {heavy, light} = Enum.split_with(newer, &(elem(&1, 1) >= @heavy_bytes))
    kept = Enum.take(heavy, @always_kept) ++ Enum.take(light, @always_kept)

    # The others get an eighth in any case, or one huge function would have every eager op compiled
    # anew.
    {excess, bytes} = fit(newer -- kept, room(most_bytes, total(kept)))

    guard = {:is_map_key, :"$1", {:const, Map.new(excess ++ older)}}
    :ets.select_delete(__MODULE__, [{{:_, {:_, :"$1", :_}}, [guard], [true]}])
    bytes + total(kept)
  end

  defp total(entries), do: entries |> Enum.map(&elem(&1, 1)) |> Enum.sum()

  defp room(:infinity, _taken), do: :infinity
  defp room(limit, taken), do: max(limit - div(limit, 8) - taken, div(limit, 8))

  # Returns the entries that there is no room for, and the bytes of the others.
  defp fit(entries, room) do
    Enum.flat_map_reduce(entries, 0, fn {_last_use, bytes} = entry, taken ->
      if taken + bytes <= room, do: {[], taken + bytes}, else: {[entry], taken}
    end)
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
