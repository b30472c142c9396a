defmodule NxShard.Cluster.Run.Coordinator do
  @moduledoc false
  # The caller's side of a job on a mesh's nodes: a `NxShard.Cluster.Run.Worker` for each partition.
  # Whatever goes wrong, it raises in the caller, and the workers end.
  #
  # Starting a worker, or sending to it, blocks while its node is stalled. So a sender does that for
  # each, and the caller stays free to see its deadline. A worker lives as long as its sender.

  alias NxShard.Cluster.Run.{Wire, Worker}
  alias NxShard.NodeError
  alias NxShard.Runtime.{Limits, NIF}

  @unread_mib 4

  defstruct [:tag, :senders, :monitors, :timeout, :deadline]

  @typedoc "`tag` is an alias of the caller, so that late messages are dropped."
  @type t :: %__MODULE__{
          tag: reference(),
          senders: tuple(),
          monitors: %{reference() => node()},
          timeout: timeout(),
          deadline: integer() | nil
        }

  @doc """
  Starts a worker for each `{node, task}`, and calls `lead`. What they stored stays only if it returns.

  `opts` may have a `:timeout`. With `eager: true` a task begins before the other nodes have answered.
  """
  @spec run([{node(), Worker.task()}], keyword(), (t() -> result)) :: result when result: term()
  def run(tasks, opts, lead) do
    timeout = Limits.fetch!(:timeout, opts)
    deadline = if timeout != :infinity, do: System.monotonic_time(:millisecond) + timeout
    tag = :erlang.alias()

    {caller, eager?} = {self(), opts[:eager] == true}

    {senders, monitors} =
      tasks
      |> Enum.with_index(fn {node, task}, partition ->
        {pid, monitor} =
          spawn_monitor(fn ->
            sender(caller, node, %{tag: tag, partition: partition, task: task, eager?: eager?})
          end)

        {pid, {monitor, node}}
      end)
      |> Enum.unzip()

    coordinator = %__MODULE__{
      tag: tag,
      senders: List.to_tuple(senders),
      monitors: Map.new(monitors),
      timeout: timeout,
      deadline: deadline
    }

    partitions = 0..(length(tasks) - 1)

    try do
      workers = partitions |> Enum.map(&await(coordinator, &1)) |> List.to_tuple()
      Enum.each(senders, &send(&1, {tag, :peers, workers}))

      tap(lead.(coordinator), fn _result ->
        Enum.each(partitions, &tell(coordinator, &1, :keep))
      end)
    catch
      kind, reason ->
        Enum.each(senders, &Process.exit(&1, :kill))
        :erlang.raise(kind, reason, __STACKTRACE__)
    after
      disband(coordinator)
    end
  end

  defp sender(caller, node, job) do
    Process.monitor(caller)

    :erlang.spawn_request(
      node,
      Worker,
      :start,
      [Worker.version(), Map.put(job, :sender, self())],
      [:monitor]
    )

    receive do
      {:spawn_reply, _request, :ok, worker} ->
        forward(Wire.open(worker, job.tag, :caller, @unread_mib))

      {:spawn_reply, _request, :error, reason} ->
        exit(reason)
    end
  end

  defp forward(%{to: worker, tag: tag} = wire) do
    receive do
      {^tag, :caller, :keep} = last -> send(worker, last)
      {^tag, :parts, parts} -> forward(Wire.send(wire, parts))
      {^tag, _source, _message} = next -> send(worker, next) && forward(wire)
      {:DOWN, _monitor, :process, _caller_or_worker, reason} -> exit(reason)
    end
  end

  defp disband(%{tag: tag} = coordinator) do
    :erlang.unalias(tag)
    for {monitor, _node} <- coordinator.monitors, do: Process.demonitor(monitor, [:flush])
    flush(tag)
  end

  defp flush(tag) do
    receive do
      {^tag, _partition, _message} -> flush(tag)
    after
      0 -> :ok
    end
  end

  @spec tell(t(), non_neg_integer(), term()) :: term()
  def tell(coordinator, partition, message),
    do: send(elem(coordinator.senders, partition), {coordinator.tag, :caller, message})

  @spec give(t(), non_neg_integer(), [Wire.part()]) :: term()
  def give(coordinator, partition, parts),
    do: send(elem(coordinator.senders, partition), {coordinator.tag, :parts, parts})

  @spec take(t(), [Wire.whole(non_neg_integer())]) :: [NIF.buffer()]
  def take(coordinator, wholes), do: Wire.read(wholes, &await(coordinator, {:data, &1}))

  @doc "The partition's next message."
  @spec await(t(), non_neg_integer() | {:data, non_neg_integer()}) :: term()
  def await(%{tag: tag, monitors: monitors} = coordinator, partition) do
    left =
      if coordinator.deadline,
        do: coordinator.deadline - System.monotonic_time(:millisecond),
        else: :infinity

    if is_integer(left) and left < 0,
      do: raise(NxShard.TimeoutError, timeout: coordinator.timeout)

    receive do
      {^tag, ^partition, message} ->
        message

      {:DOWN, monitor, :process, _pid, reason} when is_map_key(monitors, monitor) ->
        fail!(monitors[monitor], reason)
    after
      left -> raise NxShard.TimeoutError, timeout: coordinator.timeout
    end
  end

  @doc "Raises for the exit of a process on `node`."
  @spec fail!(node(), term()) :: no_return()
  def fail!(node, {:raised, :error, %NxShard.MemoryLimitError{} = error, stacktrace}),
    do: reraise(%{error | node: node}, stacktrace)

  def fail!(node, {:raised, :error, :undef, [{fun, _args, _location} | _]}) when is_function(fun),
    do: raise(NodeError, node: node, reason: {:no_code, elem(Function.info(fun, :module), 1)})

  def fail!(node, {:raised, :error, :undef, [{module, _name, _args, _location} | _]}),
    do: raise(NodeError, node: node, reason: {:no_code, module})

  def fail!(node, {:raised, :error, {:badfun, fun}, _stacktrace}) when is_function(fun),
    do: raise(NodeError, node: node, reason: {:no_code, elem(Function.info(fun, :module), 1)})

  def fail!(_node, {:raised, kind, reason, stacktrace}),
    do: :erlang.raise(kind, reason, stacktrace)

  def fail!(node, :noconnection), do: raise(NodeError, node: node, reason: :down)
  def fail!(node, {:undef, _stacktrace}), do: raise(NodeError, node: node, reason: :not_installed)
  def fail!(node, {:version, _theirs} = reason), do: raise(NodeError, node: node, reason: reason)
  def fail!(node, reason), do: raise(NodeError, node: node, reason: {:exit, reason})
end
