defmodule NxShard.Runtime.MemoryMonitor do
  @moduledoc false
  # A process that only receives tensors never comes by the `Collector`, and nothing tells which
  # processes those are. So when live memory has grown by a margin, all are asked to collect.
  #
  # It also stops the runtime's threads when the application stops.

  use GenServer

  alias NxShard.Runtime
  alias NxShard.Runtime.{Limits, NIF}

  # So many collect at once, and a process that is busy in a dirty NIF is awaited for so long.
  @batch 64
  @patience_ms 100

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_args), do: GenServer.start_link(__MODULE__, [], name: __MODULE__)

  @impl true
  def init([]) do
    Process.flag(:trap_exit, true)
    {:ok, watch(0)}
  end

  @impl true
  def handle_info({:grown, lowest}, margin) do
    freed? =
      Enum.any?([:minor, :major], fn type ->
        Process.list() |> Enum.chunk_every(@batch) |> Enum.each(&collect(&1, type))
        # Destructors only run once their scheduler has a pause.
        Process.sleep(1)
        Runtime.memory().live < lowest + div(margin, 2)
      end)

    # Memory that is really in use would otherwise set off sweep after sweep.
    next = if freed?, do: 0, else: min(2 * margin, div(Limits.machine_memory(), 8))
    {:noreply, watch(next)}
  end

  def handle_info(_late_reply, margin), do: {:noreply, margin}

  @impl true
  def terminate(:shutdown, _margin), do: NIF.stop()
  def terminate(_crash, _margin), do: :ok

  defp watch(margin) do
    with least when is_integer(least) <- Limits.fetch!(:sweep_bytes) do
      tap(max(margin, least), &NIF.watch/1)
    end
  end

  defp collect(pids, type) do
    batch = make_ref()
    Enum.each(pids, &:erlang.garbage_collect(&1, type: type, async: batch))

    Enum.all?(pids, fn _pid ->
      receive do
        {:garbage_collect, ^batch, _alive?} -> true
      after
        @patience_ms -> false
      end
    end)
  end
end
