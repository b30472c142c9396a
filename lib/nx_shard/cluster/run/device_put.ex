defmodule NxShard.Cluster.Run.Placing do
  @moduledoc false
  # Jobs that only put a tensor's shards on a mesh's nodes.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Region
  alias NxShard.Cluster.Run.{Inputs, Remote, Store, Team, Wire, Worker}
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Collector, NIF}
  alias NxShard.Sharding.{Layout, Tiles}

  @typedoc "Gets a shard's device, offsets and shape as a last argument, and gives a buffer."
  @type maker :: {module(), atom(), [term()]}

  @doc "Moves a buffer or a remote tensor. The latter goes from node to node."
  @spec place(NIF.buffer() | Remote.t(), Type.t(), tuple(), Layout.t(), Mesh.t()) :: Remote.t()
  def place(data, type, shape, layout, mesh) do
    holders = Remote.holders(shape, layout, mesh)

    if match?(%Remote{holders: ^holders}, data) do
      Remote.share(data)
    else
      inputs = [%{data: data, type: type, shape: shape, holders: holders, donated?: false}]
      task = &{__MODULE__, :keep, [&1, Inputs.sources(inputs, &2)]}

      tap(fill(Remote.new(type, shape, layout, mesh), task, &Inputs.send(inputs, &1, &2)), fn _ ->
        Inputs.release(inputs)
      end)
    end
  end

  @spec keep(Worker.t(), Store.id(), [Inputs.source()]) :: :ok
  def keep(worker, id, sources),
    do: Store.put(for(buffer <- Inputs.obtain(sources, worker), do: {id, buffer}), worker.site)

  @doc "Has each site make its own shards."
  @spec make(maker(), Type.t(), tuple(), Layout.t(), Mesh.t()) :: NIF.buffer() | Remote.t()
  def make(maker, type, shape, layout, mesh) do
    boxes =
      Enum.zip_with(
        mesh.device_ids,
        Tiles.held(layout, mesh.shape),
        &{&1, Tiles.box(shape, layout, mesh.shape, &2)}
      )

    if mesh.nodes do
      remote = Remote.new(type, shape, layout, mesh)
      by_site = Enum.chunk_every(boxes, div(length(boxes), length(remote.holders)))

      fill(remote, &{__MODULE__, :make_here, [&1, maker, type, Enum.at(by_site, &2)]}, fn _team,
                                                                                          _site ->
        :ok
      end)
    else
      assemble(maker, type, boxes)
    end
  end

  @spec make_here(Worker.t(), Store.id(), maker(), Type.t(), [{non_neg_integer(), [Tiles.span()]}]) ::
          :ok
  def make_here(worker, id, maker, type, boxes),
    do:
      Store.put(
        for(buffer <- List.wrap(assemble(maker, type, boxes)), do: {id, buffer}),
        worker.site
      )

  # Calls `maker` once for each distinct box, and joins them. Returns nil if all are empty.
  defp assemble({module, function, args}, type, boxes) do
    parts =
      for {device, box} <- Enum.uniq_by(boxes, &elem(&1, 1)), shape = Tiles.shape(box) do
        entry = %{device_id: device, offsets: Tiles.offsets(box), shape: shape}
        {Region.of_box(box), apply(module, function, args ++ [entry])}
      end

    case parts do
      [] ->
        nil

      [{_region, buffer}] ->
        buffer

      _ ->
        Wire.buffer(
          Wire.join(for {region, buffer} <- parts, do: {region, Wire.bytes(buffer)}),
          type
        )
    end
  end

  defp fill(remote, task, send) do
    Collector.make_room(Type.bytes(remote.type, remote.shape))

    tasks =
      Enum.with_index(remote.holders, fn {node, _region}, site ->
        {node, task.(remote.id, site)}
      end)

    sites = 0..(length(tasks) - 1)

    Team.run(tasks, [timeout: :infinity], fn team ->
      Enum.each(sites, &send.(team, &1))
      for site <- sites, do: {:done, :ok} = Team.await(team, site)
    end)

    remote
  end
end
