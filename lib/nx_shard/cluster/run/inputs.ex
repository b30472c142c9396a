defmodule NxShard.Cluster.Run.Inputs do
  @moduledoc false
  # How each partition of a job comes by its region of an input: it has it already, or pulls it from
  # the nodes that do, or the caller sends it.

  alias NxShard.Cluster.Run.{Coordinator, Leases, Remote, Store, Wire, Worker}
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Buffer, NIF}
  alias NxShard.Sharding.Region

  @typedoc "`holders` says what the partitions need."
  @type input :: %{
          data: NIF.buffer() | Remote.t(),
          type: Type.t(),
          shape: tuple(),
          holders: [{node(), Region.t()}],
          donated?: boolean()
        }

  @type source ::
          {:stored, Store.id(), take? :: boolean()}
          | {:pulled, Remote.t(), Region.t()}
          | {:sent, Type.t(), tuple()}

  @doc "Leaves out the inputs that the partition holds nothing of."
  @spec sources([input()], non_neg_integer()) :: [source()]
  def sources(inputs, partition) do
    uses = Enum.frequencies(for %{data: %Remote{id: id}} <- inputs, do: id)

    for input <- inputs,
        region = region(input, partition),
        Region.shape(region),
        do: source(input, region, uses)
  end

  defp region(input, partition), do: elem(Enum.at(input.holders, partition), 1)

  defp source(%{data: %Remote{} = remote} = input, region, uses) do
    Remote.check!(remote)

    if remote.holders == input.holders,
      do:
        {:stored, remote.id, input.donated? and uses[remote.id] == 1 and Leases.only?(remote.id)},
      else: {:pulled, %{remote | lease: nil}, region}
  end

  defp source(input, region, _uses), do: {:sent, input.type, Region.shape(region)}

  @doc "The caller's half of `obtain/2`."
  @spec send([input()], Coordinator.t(), non_neg_integer()) :: term()
  def send(inputs, coordinator, partition) do
    parts =
      for %{data: buffer} = input when is_reference(buffer) <- inputs,
          region = region(input, partition),
          Region.shape(region),
          do: Wire.part(buffer, input.type, Region.whole(input.shape), region)

    Coordinator.give(coordinator, partition, parts)
  end

  @spec obtain([source()], Worker.t()) :: [NIF.buffer()]
  def obtain(sources, worker) do
    sent =
      Worker.take(
        worker,
        for({:sent, type, shape} <- sources, do: Wire.from(:caller, type, shape))
      )

    {buffers, []} = Enum.map_reduce(sources, sent, &buffer(&1, &2, worker.partition))
    buffers
  end

  defp buffer({:stored, id, true}, sent, partition), do: {Store.fetch!(id, partition), sent}

  defp buffer({:stored, id, false}, sent, partition),
    do: {Buffer.share(Store.fetch!(id, partition)), sent}

  defp buffer({:pulled, remote, region}, sent, _partition),
    do: {Remote.pull(remote, region, timeout: :infinity), sent}

  defp buffer({:sent, _type, _shape}, [buffer | sent], _partition), do: {buffer, sent}

  @doc "Call once the job is over. It ends the donated inputs, and until then keeps all from being collected."
  @spec release([input()]) :: :ok
  def release(inputs) do
    for %{donated?: true, data: data} <- inputs,
        do: if(is_reference(data), do: NIF.deallocate(data), else: Remote.deallocate(data))

    :ok
  end
end
