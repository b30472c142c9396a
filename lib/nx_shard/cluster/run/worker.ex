defmodule NxShard.Cluster.Run.Worker do
  @moduledoc false
  # The process that does one partition's part of a job. It ends with its sender, and the runtime then
  # cancels its run.
  #
  # What it gives to another party goes through an outbox, a process that waits for the connection
  # and for the reader, so that the worker's program can go on.

  alias NxShard.Cluster.Run.{Coordinator, Leases, Wire}
  alias NxShard.Runtime.NIF

  # The MiB that may be unread. A peer reads only when its program needs the data.
  @to_peer 32
  @to_caller 4

  defstruct [:tag, :partition]

  @type t :: %__MODULE__{tag: reference(), partition: non_neg_integer()}
  @type party :: non_neg_integer() | :caller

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

  defp work(
         %{sender: sender, tag: tag, partition: partition, task: {module, function, args}} = job
       ) do
    watcher = end_with(sender)
    send(tag, {tag, partition, self()})

    if Process.whereis(Leases) == nil,
      do: {:ok, _started} = Application.ensure_all_started(:nx_shard)

    worker = %__MODULE__{tag: tag, partition: partition}
    if not job.eager?, do: peers(worker)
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

  # They are known once all have started, which an eager worker need not wait for.
  defp peers(worker) do
    with nil <- Process.get({__MODULE__, :peers}) do
      peers = await(worker, :peers)
      for peer <- Tuple.to_list(peers), node(peer) != node(), do: Process.monitor(peer)
      Process.put({__MODULE__, :peers}, peers)
      peers
    end
  end

  @doc "A program that has more exchanges than this under way could wait for ever to send the last."
  @spec most_unsent() :: pos_integer()
  def most_unsent, do: 4

  @doc "Returns at once, unless `most_unsent/0` earlier calls for that party are still being sent."
  @spec give(t(), party(), [Wire.part()]) :: :ok
  def give(worker, to, parts) do
    {outbox, unsent} = Process.get({__MODULE__, to}) || {outbox(worker, to), 0}
    full? = unsent == most_unsent()
    if full?, do: :sent = await(worker, {:outbox, to})
    send(outbox, {:parts, parts})
    Process.put({__MODULE__, to}, {outbox, if(full?, do: unsent, else: unsent + 1)})
    :ok
  end

  defp outbox(%{tag: tag} = worker, to) do
    wire =
      if to == :caller,
        do: Wire.open(tag, tag, worker.partition, @to_caller),
        else: Wire.open(elem(peers(worker), to), tag, worker.partition, @to_peer)

    owner = self()

    spawn_link(fn ->
      Process.monitor(owner)
      post(wire, fn -> send(owner, {tag, {:outbox, to}, :sent}) end)
    end)
  end

  defp post(wire, report) do
    receive do
      {:parts, parts} ->
        wire = Wire.send(wire, parts)
        report.()
        # The parts would keep their buffers from being used again.
        :erlang.garbage_collect()
        post(wire, report)

      {:DOWN, _monitor, :process, _owner, _reason} ->
        :ok
    end
  end

  @spec take(t(), [Wire.whole(party())]) :: [NIF.buffer()]
  def take(worker, wholes) do
    Wire.read(wholes, fn from ->
      if from != :caller, do: peers(worker)
      await(worker, {:data, from})
    end)
  end

  @doc "The next message from a source. The caller sees any other failure of a peer itself."
  @spec await(t(), term()) :: term()
  def await(%{tag: tag}, source) do
    receive do
      {^tag, ^source, message} ->
        message

      {:DOWN, _monitor, :process, peer, :noconnection} ->
        Coordinator.fail!(node(peer), :noconnection)
    end
  end
end
