defmodule NxShard.Runtime.Collector do
  @moduledoc false
  # The VM sees a tensor as a few words, so it has no reason to collect dropped ones. Each process
  # counts the bytes that it is handed, and collects its own garbage when they add up.

  alias NxShard.Runtime

  @minor_bytes 4 * 1024 * 1024
  @major_bytes 64 * 1024 * 1024

  @doc "Call before the runtime allocates `bytes` for this process, so that it can reuse the dead."
  @spec make_room(non_neg_integer()) :: :ok
  def make_room(bytes) do
    {owed, floor} = Process.get(__MODULE__, {0, 0})

    if owed < @minor_bytes,
      do: Process.put(__MODULE__, {owed + bytes, floor}),
      else: Process.put(__MODULE__, {bytes, collect(floor)})

    :ok
  end

  @doc "Counts bytes that this process was handed, which the next `make_room/1` takes into account."
  @spec owe(non_neg_integer()) :: :ok
  def owe(bytes) do
    {owed, floor} = Process.get(__MODULE__, {0, 0})
    Process.put(__MODULE__, {owed + bytes, floor})
    :ok
  end

  @doc "Starts the count of the bytes that this node's tensors hold on other nodes at 0."
  @spec reset_remote() :: :ok
  def reset_remote, do: :persistent_term.put(__MODULE__, :atomics.new(1, signed: true))

  @spec add_remote(integer()) :: :ok
  def add_remote(bytes), do: :atomics.add(remote(), 1, bytes)

  defp remote, do: :persistent_term.get(__MODULE__)

  # Tensors that outlive two minor collections need a major one. `floor` is the least memory that
  # was live since the last of those.
  defp collect(floor) do
    live = collect_and_measure(:minor)

    if live > floor + max(div(floor, 2), @major_bytes),
      do: collect_and_measure(:major),
      else: min(live, floor)
  end

  defp collect_and_measure(type) do
    :erlang.garbage_collect(self(), type: type)
    # Destructors only run once the process has been scheduled out.
    :erlang.yield()
    Runtime.memory().live + :atomics.get(remote(), 1)
  end
end
