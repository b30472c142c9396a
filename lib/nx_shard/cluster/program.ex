defmodule NxShard.Cluster.Program do
  @moduledoc false
  # A partitioned graph that runs on a mesh of nodes. Each node compiles its own part, when it first
  # needs it.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Compile.{Batch, Distribution, Exchange, NodePartition}
  alias NxShard.Cluster.Run.{Coordinator, Inputs, Remote, Store, Wire, Worker}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Graph, Op, Type}
  alias NxShard.Runtime.{Cache, Collector, Executable, NIF}
  alias NxShard.Sharding.Region

  defstruct [:id, :distribution, :topology, :params, :results, :calls]

  @typep signature :: {Type.t(), tuple(), NxShard.Sharding.PartitionSpec.t()}

  @typedoc """
  `distribution` is a binary, which a cache hit does not copy. `calls` says who has which part of
  their tensors.
  """
  @type t :: %__MODULE__{
          id: reference(),
          distribution: binary(),
          topology: Topology.t(),
          params: [{signature(), donated? :: boolean()}],
          results: [signature()],
          calls: %{integer() => %{operands: list(), results: list()}}
        }

  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(%{body: %{params: params}} = graph, mesh) do
    distribution = Distribution.run(graph, Topology.new(mesh))
    signature = &Tuple.insert_at(graph.types[&1], 2, Graph.pspec(graph, &1))

    %__MODULE__{
      id: make_ref(),
      distribution: :erlang.term_to_binary(Batch.run(distribution)),
      topology: distribution.topology,
      params: Enum.zip(Enum.map(params, signature), Graph.donations(graph, params)),
      results: Enum.map(graph.body.results, signature),
      calls:
        for(
          %Op{attrs: %{callee: callee}} = op <- Graph.ops(distribution.graph),
          into: %{},
          do: {callee, parties(op, distribution)}
        )
    }
  end

  defp parties(op, %{graph: %{types: types}} = distribution) do
    %{
      operands:
        for(
          value <- op.args,
          {type, shape} = types[value],
          do: {type, Region.whole(shape), Exchange.host_sources(distribution, value)}
        ),
      results:
        for(
          value <- op.results,
          op.name == :call,
          {type, shape} = types[value],
          do: {type, Region.whole(shape), Distribution.held(distribution, value)}
        )
    }
  end

  @doc """
  Like `Executable.run/5`. Also returns each partition's report: nil, or with `timed: true` its steps as
  text and its devices' times in them.
  """
  @spec run(t(), [NIF.buffer() | Remote.t()], Mesh.t(), Executable.host() | nil, keyword()) ::
          {[Remote.t()], [term()]}
  def run(program, data, mesh, host, opts) do
    inputs =
      Enum.zip_with(data, program.params, fn data, {{type, shape, pspec}, donated?} ->
        %{
          data: data,
          type: type,
          shape: shape,
          holders: Remote.holders(shape, pspec, mesh),
          donated?: donated?
        }
      end)

    Collector.make_room(
      Enum.sum(for {type, shape, _pspec} <- program.results, do: Type.bytes(type, shape))
    )

    results =
      for {type, shape, pspec} <- program.results, do: Remote.new(type, shape, pspec, mesh)

    order = %{
      program: {program.id, byte_size(program.distribution)},
      results: Enum.map(results, & &1.id),
      opts: Keyword.take(opts, [:memory_limit, :flush_subnormals, :timed])
    }

    tasks =
      program.topology
      |> Topology.hosts(mesh)
      |> Enum.with_index(fn {node, ids}, partition ->
        {node, {__MODULE__, :run_partition, [order, Inputs.sources(inputs, partition), ids]}}
      end)

    try do
      {results, Coordinator.run(tasks, [eager: true] ++ opts, &lead(&1, program, inputs, host))}
    after
      Inputs.release(inputs)
    end
  end

  defp lead(coordinator, program, inputs, host) do
    partitions = Topology.partitions(program.topology)
    Enum.each(partitions, &Inputs.send(inputs, coordinator, &1))

    for partition <- partitions,
        Coordinator.await(coordinator, partition) == :uncompiled,
        do: Coordinator.give(coordinator, partition, [program.distribution])

    Enum.map(partitions, &serve(coordinator, &1, program, host))
  end

  # Only the first partition announces calls, and it ends after the last of them.
  defp serve(coordinator, partition, program, host) do
    case Coordinator.await(coordinator, partition) do
      {:done, report} ->
        report

      {:call, callee} ->
        answer(coordinator, program.calls[callee], &host.(callee, &1))
        serve(coordinator, partition, program, host)
    end
  end

  defp answer(coordinator, %{operands: operands, results: results}, host) do
    answers = host.(Coordinator.take(coordinator, operands))
    Coordinator.tell(coordinator, 0, :served)

    for partition <- 0..(tuple_size(coordinator.senders) - 1) do
      parts =
        for {buffer, {type, whole, held}} <- Enum.zip(answers, results),
            part = Enum.at(held, partition),
            Region.shape(part),
            do: Wire.part(buffer, type, whole, part)

      Coordinator.give(coordinator, partition, parts)
    end
  end

  @doc "What a partition's worker does."
  @spec run_partition(Worker.t(), map(), [Inputs.source()], [non_neg_integer()]) :: term()
  def run_partition(worker, order, sources, device_ids) do
    inputs = Inputs.obtain(sources, worker)
    partition = compiled(worker, order.program)
    host = &exchange(worker, partition.routes[&1], &2)
    opts = [timeout: :infinity] ++ order.opts

    if opts[:timed] do
      {elem(Executable.describe(partition.executable), 0),
       Executable.time(partition.executable, inputs, device_ids, host, opts)}
    else
      [_token | buffers] = Executable.run(partition.executable, inputs, device_ids, host, opts)
      ids = for {id, true} <- Enum.zip(order.results, partition.results), do: id
      Store.put(Enum.zip(ids, buffers), worker.partition)
    end
  end

  defp compiled(worker, {id, size}) do
    key = {:partition, id, worker.partition}

    case Cache.lookup(key) do
      {:ok, partition} ->
        Worker.tell(worker, :compiled)
        partition

      :error ->
        Worker.tell(worker, :uncompiled)
        [distribution] = Worker.take(worker, [Wire.from(:caller, {:u, 8}, {size})])

        Cache.fetch(key, fn ->
          NodePartition.compile(
            :erlang.binary_to_term(Wire.bytes(distribution)),
            worker.partition
          )
        end)
    end
  end

  defp exchange(worker, route, [token | operands]) do
    if route.announce, do: Worker.tell(worker, {:call, route.announce})

    parts = Enum.map(operands, &Wire.bytes/1)

    for {to, parts} <- Enum.group_by(Enum.zip(route.to, parts), &elem(&1, 0), &elem(&1, 1)),
        do: Worker.give(worker, to, parts)

    Collector.owe(:erlang.iolist_size(parts))
    Enum.each(operands, &NIF.deallocate/1)
    Collector.make_room(0)
    if route.announce, do: :served = Worker.await(worker, :caller)

    [
      token
      | Worker.take(
          worker,
          for({from, type, shape} <- route.from, do: Wire.from(from, type, shape))
        )
    ]
  end
end
