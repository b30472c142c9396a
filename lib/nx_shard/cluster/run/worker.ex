defmodule NxShard.Cluster.Run.Worker do
  @moduledoc false
  # The process that does one partition's part of a job. It ends with its sender, and the runtime then
  # cancels its run.

  alias NxShard.Cluster.Run.{Coordinator, Leases, Wire}

  defstruct [:tag, :partition, :peers, :monitors]

  @type t :: %__MODULE__{
          tag: reference(),
          partition: non_neg_integer(),
          peers: tuple(),
          monitors: %{reference() => node()}
        }

  @typedoc "The function gets the worker before its arguments. The caller gets `{:done, result}`."
  @type task :: {module(), atom(), [term()]}

  @spec version() :: String.t()
  def version do
    Application.load(:nx_shard)
    to_string(Application.spec(:nx_shard, :vsn))
  end

  # Other versions call this too, so its name, its first argument and that refusal must never change.
  @spec start(String.t(), map()) :: :ok
  def start(version, job) do
    if version != version(), do: exit({:version, version()})
    work(job)
  end

  defp work(%{sender: sender, tag: tag, partition: partition, task: {module, function, args}}) do
    watcher = end_with(sender)
    send(tag, {tag, partition, self()})

    if Process.whereis(Leases) == nil,
      do: {:ok, _started} = Application.ensure_all_started(:nx_shard)

    peers = receive do: ({^tag, :caller, peers} -> peers)

    monitors =
      for peer <- Tuple.to_list(peers),
          node(peer) != node(),
          into: %{},
          do: {Process.monitor(peer), node(peer)}

    worker = %__MODULE__{tag: tag, partition: partition, peers: peers, monitors: monitors}
    result = apply(module, function, [worker | args])

    # The sender ends as soon as it has said to keep the results. Only this process sees the two in
    # order.
    Process.exit(watcher, :kill)
    monitor = Process.monitor(sender)
    tell(worker, {:done, result})

    receive do
      {^tag, :caller, :keep} -> :ok
      {:DOWN, ^monitor, :process, _pid, _reason} -> exit(:abandoned)
    end
  catch
    kind, reason -> exit({:raised, kind, reason, __STACKTRACE__})
  end

  # The worker may be waiting in a `receive` that is not its own, so another process watches.
  defp end_with(sender) do
    worker = self()

    spawn(fn ->
      watched = Process.monitor(sender)
      Process.monitor(worker)

      receive do: ({:DOWN, monitor, _, _, _} ->
                     if(monitor == watched, do: Process.exit(worker, :kill)))
    end)
  end

  @spec tell(t(), term()) :: term()
  def tell(worker, message), do: send(worker.tag, {worker.tag, worker.partition, message})

  @spec give(t(), non_neg_integer() | :caller, [binary()]) :: :ok
  def give(worker, :caller, binaries),
    do: Wire.send(worker.tag, worker.tag, worker.partition, binaries)

  def give(worker, partition, binaries),
    do: Wire.send(elem(worker.peers, partition), worker.tag, worker.partition, binaries)

  @spec take(t(), non_neg_integer() | :caller, [pos_integer()]) :: [binary()]
  def take(worker, from, sizes), do: Wire.read(sizes, fn -> await(worker, from) end)

  @doc "The next message from a partition or the caller. The caller sees any other failure of a peer itself."
  @spec await(t(), non_neg_integer() | :caller) :: term()
  def await(%{tag: tag, monitors: monitors}, from) do
    receive do
      {^tag, ^from, message} ->
        message

      {:DOWN, monitor, :process, _pid, :noconnection} when is_map_key(monitors, monitor) ->
        Coordinator.fail!(monitors[monitor], :noconnection)
    end
  end
end
