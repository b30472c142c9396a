defmodule NxShard.Cluster.Run.DevicePut do
  @moduledoc false
  # Jobs that only put a tensor's shards on a mesh's nodes.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Run.{Coordinator, Inputs, Remote, Store, Wire, Worker}
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Collector, NIF}
  alias NxShard.Sharding.{PartitionSpec, Region, Tiles}

  @typedoc "Gets a shard's device, offsets and shape as a last argument, and gives a buffer."
  @type maker :: {module(), atom(), [term()]}

  @doc "Moves a buffer or a remote tensor. The latter goes from node to node."
  @spec place(
          NIF.buffer() | Remote.t(),
          Type.t(),
          tuple(),
          PartitionSpec.t(),
          Mesh.t(),
          keyword()
        ) ::
          Remote.t()
  def place(data, type, shape, pspec, mesh, opts) do
    holders = Remote.holders(shape, pspec, mesh)

    if match?(%Remote{holders: ^holders}, data) do
      Remote.share(data)
    else
      inputs = [%{data: data, type: type, shape: shape, holders: holders, take?: false}]
      task = &{__MODULE__, :keep, [&1, Inputs.sources(inputs, &2)]}
      fill(Remote.new(type, shape, pspec, mesh), task, inputs, opts)
    end
  end

  @spec keep(Worker.t(), Store.id(), [Inputs.source()]) :: :ok
  def keep(worker, id, sources), do: store(worker, id, Inputs.obtain(sources, worker))

  @doc "Has each partition make its own shards."
  @spec make(maker(), Type.t(), tuple(), PartitionSpec.t(), Mesh.t(), keyword()) ::
          NIF.buffer() | Remote.t()
  def make(maker, type, shape, pspec, mesh, opts) do
    boxes =
      Enum.zip_with(
        mesh.device_ids,
        Tiles.held(pspec, mesh.shape),
        &{&1, Tiles.box(shape, pspec, mesh, &2)}
      )

    if mesh.nodes do
      remote = Remote.new(type, shape, pspec, mesh)
      by_partition = Enum.chunk_every(boxes, div(length(boxes), length(remote.holders)))
      task = &{__MODULE__, :make_here, [&1, maker, type, Enum.at(by_partition, &2)]}
      fill(remote, task, [], opts)
    else
      assemble(maker, type, boxes)
    end
  end

  @spec make_here(Worker.t(), Store.id(), maker(), Type.t(), [{non_neg_integer(), [Tiles.span()]}]) ::
          :ok
  def make_here(worker, id, maker, type, boxes),
    do: store(worker, id, List.wrap(assemble(maker, type, boxes)))

  defp store(worker, id, buffers), do: Store.put(Enum.map(buffers, &{id, &1}), worker.partition)

  # Calls `maker` once for each distinct box, and joins them. Returns nil if all are empty.
  defp assemble({module, function, args}, type, boxes) do
    parts =
      for {device, box} <- Enum.uniq_by(boxes, &elem(&1, 1)), shape = Tiles.shape(box) do
        {%{device_id: device, offsets: Tiles.offsets(box), shape: shape}, Region.of_box(box)}
      end

    make = &apply(module, function, args ++ [&1])

    case parts do
      [] -> nil
      [{entry, _region}] -> make.(entry)
      _ -> Wire.join(type, Region.union(Enum.map(parts, &elem(&1, 1))), parts, make)
    end
  end

  defp fill(remote, task, inputs, opts) do
    Collector.make_room(Type.bytes(remote.type, remote.shape))

    tasks =
      Enum.with_index(remote.holders, fn {node, _region}, partition ->
        {node, task.(remote.id, partition)}
      end)

    partitions = 0..(length(tasks) - 1)

    Coordinator.run(tasks, opts, fn coordinator ->
      Enum.each(partitions, &Coordinator.give(coordinator, &1, Inputs.parts(inputs, &1)))
      for partition <- partitions, do: {:done, :ok} = Coordinator.await(coordinator, partition)
    end)

    Inputs.release(for input <- inputs, do: {input.data, false})
    remote
  end
end
