defmodule NxShard.Cluster.Run.Inputs do
  @moduledoc false
  # How each partition of a job comes by its region of an input: it has it already, or pulls it from
  # the nodes that do, or the caller sends it.

  alias NxShard.Cluster.Run.{Leases, Remote, Store, Wire, Worker}
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Buffer, NIF}
  alias NxShard.Sharding.Region

  @typedoc "`holders` says what the partitions need. With `take?` they get the data itself, and may overwrite it."
  @type input :: %{
          data: NIF.buffer() | Remote.t(),
          type: Type.t(),
          shape: tuple(),
          holders: [{node(), Region.t()}],
          take?: boolean()
        }

  @type source ::
          {:stored, Store.id(), partition :: non_neg_integer(), take? :: boolean()}
          | {:here, NIF.buffer(), take? :: boolean()}
          | {:pulled, Remote.t(), Region.t()}
          | {:sent, Type.t(), tuple()}

  @doc "The data that is donated, and that nothing else refers to."
  @spec takeable([NIF.buffer() | Remote.t()], [boolean()]) :: MapSet.t(NIF.buffer() | Remote.t())
  def takeable(data, donations) do
    key = &if(is_reference(&1), do: &1, else: &1.id)
    uses = Enum.frequencies_by(data, key)

    for {one, true} <- Enum.zip(data, donations),
        uses[key.(one)] == 1 and (is_reference(one) or Leases.only?(Remote.check!(one).id)),
        into: MapSet.new(),
        do: one
  end

  @doc "Leaves out the inputs that the partition holds nothing of."
  @spec sources([input()], non_neg_integer()) :: [source()]
  def sources(inputs, partition) do
    for input <- inputs, Region.shape(region(input, partition)), do: source(input, partition)
  end

  defp region(input, partition), do: elem(Enum.at(input.holders, partition), 1)

  defp source(%{data: %Remote{} = remote} = input, partition) do
    if Remote.check!(remote).holders == input.holders,
      do: {:stored, remote.id, partition, input.take?},
      else: {:pulled, %{remote | lease: nil}, region(input, partition)}
  end

  defp source(input, partition) do
    here = {node(), Region.whole(input.shape)}

    if Enum.at(input.holders, partition) == here,
      do: {:here, input.data, input.take? and input.holders == [here]},
      else: {:sent, input.type, Region.shape(region(input, partition))}
  end

  @doc "What the caller must give the partition for `obtain/2`."
  @spec parts([input()], non_neg_integer()) :: [Wire.part()]
  def parts(inputs, partition) do
    for %{data: buffer} = input when is_reference(buffer) <- inputs,
        region = region(input, partition),
        Region.shape(region) && match?({:sent, _type, _shape}, source(input, partition)),
        do: Wire.part(buffer, input.type, Region.whole(input.shape), region)
  end

  @spec obtain([source()], Worker.t()) :: [NIF.buffer()]
  def obtain(sources, worker) do
    sent =
      Worker.take(
        worker,
        for({:sent, type, shape} <- sources, do: Wire.from(:caller, type, shape))
      )

    {buffers, []} = Enum.map_reduce(sources, sent, &buffer/2)
    buffers
  end

  defp buffer({:stored, id, partition, take?}, sent),
    do: buffer({:here, Store.fetch!(id, partition), take?}, sent)

  defp buffer({:here, buffer, take?}, sent),
    do: {if(take?, do: buffer, else: Buffer.share(buffer)), sent}

  defp buffer({:pulled, remote, region}, sent),
    do: {Remote.pull(remote, region, timeout: :infinity), sent}

  defp buffer({:sent, _type, _shape}, [buffer | sent]), do: {buffer, sent}

  @doc "Call once the job is over. It ends the donated inputs, and until then keeps all from being collected."
  @spec release([{NIF.buffer() | Remote.t(), donated? :: boolean()}]) :: :ok
  def release(inputs) do
    for {data, true} <- inputs,
        do: if(is_reference(data), do: NIF.deallocate(data), else: Remote.deallocate(data))

    :ok
  end
end
