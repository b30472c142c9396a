defmodule NxShard.Cluster.Program do
  @moduledoc false
  # A partitioned graph that runs on a mesh of nodes, or as a pipeline with a mesh for each stage. Each
  # partition compiles its own part, when it first needs it.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Compile.{Batch, Distribution, Exchange, NodePartition, Stages}
  alias NxShard.Cluster.Run.{Coordinator, Inputs, Remote, Store, Wire, Worker}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Graph, Op, Type}
  alias NxShard.Runtime.{Cache, Collector, Executable, NIF}
  alias NxShard.Sharding.Region

  defstruct [:stages, :topology, :params, :results, :calls]

  @typep signature :: {Type.t(), tuple(), NxShard.Sharding.PartitionSpec.t()}

  @typedoc """
  `distribution` is a binary, which a cache hit does not copy. `params` and `results` are positions
  among the program's.
  """
  @type stage :: %{
          id: reference(),
          distribution: binary(),
          params: [non_neg_integer()],
          results: [non_neg_integer()]
        }

  @typedoc "`topology` is that of each stage. `calls` says who has which part of their tensors."
  @type t :: %__MODULE__{
          stages: [stage()],
          topology: Topology.t(),
          params: [{signature(), donated? :: boolean()}],
          results: [{signature(), stage :: non_neg_integer()}],
          calls: %{integer() => %{operands: list(), results: list()}}
        }

  @doc "`mesh` is that of one stage."
  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(%{body: %{params: params, results: results}} = graph, mesh) do
    {topology, stages} = {Topology.new(mesh), Stages.cut(graph)}
    [first | _] = distributions = Enum.map(stages, &Distribution.run(&1.graph, topology))
    signature = &Tuple.insert_at(graph.types[&1], 2, Graph.pspec(graph, &1))
    ends = for {stage, number} <- Enum.with_index(stages), at <- stage.results, do: {at, number}

    %__MODULE__{
      stages: Enum.zip_with(stages, distributions, &stage/2),
      topology: topology,
      params: Enum.zip(Enum.map(params, signature), Graph.donations(graph, params)),
      results: Enum.zip_with(results, Enum.sort(ends), &{signature.(&1), elem(&2, 1)}),
      calls:
        for(
          %Op{attrs: %{callee: callee}} = op <- Graph.ops(first.graph),
          into: %{},
          do: {callee, parties(op, first)}
        )
    }
  end

  defp stage(stage, distribution) do
    %{
      id: make_ref(),
      distribution: :erlang.term_to_binary(Batch.run(distribution)),
      params: stage.params,
      results: stage.results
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
  Like `Executable.run/5`, on a mesh that lists its nodes, and has one stage's devices after another's.
  Also returns each partition's report: nil, or with `timed: true` its steps as text and its devices'
  times in them.
  """
  @spec run(t(), [NIF.buffer() | Remote.t()], Mesh.t(), Executable.host() | nil, keyword()) ::
          {[Remote.t()], [term()]}
  def run(program, data, mesh, host, opts) do
    meshes = Topology.stages(program.topology, mesh)
    given = List.to_tuple(Enum.zip(data, program.params))
    takeable = Inputs.takeable(data, Enum.map(program.params, &elem(&1, 1)))

    Collector.make_room(
      Enum.sum(
        for {{type, shape, _pspec}, _stage} <- program.results, do: Type.bytes(type, shape)
      )
    )

    results =
      for {{type, shape, pspec}, stage} <- program.results,
          do: Remote.new(type, shape, pspec, Enum.at(meshes, stage))

    ids = List.to_tuple(Enum.map(results, & &1.id))
    kept = Keyword.take(opts, [:memory_limit, :flush_subnormals, :timed])

    partitions =
      for {stage, mesh} <- Enum.zip(program.stages, meshes),
          inputs = Enum.map(stage.params, &input(elem(given, &1), mesh, takeable)),
          {{node, devices}, number} <- Enum.with_index(Topology.hosts(program.topology, mesh)) do
        order = %{
          program: {stage.id, byte_size(stage.distribution)},
          partition: number,
          results: Enum.map(stage.results, &elem(ids, &1)),
          opts: kept
        }

        task = {__MODULE__, :run_partition, [order, Inputs.sources(inputs, number), devices]}
        %{task: {node, task}, inputs: inputs, number: number, stage: stage}
      end

    try do
      tasks = Enum.map(partitions, & &1.task)

      {results,
       Coordinator.run(tasks, [eager: true] ++ opts, &lead(&1, program, partitions, host))}
    after
      Inputs.release(
        for {data, {_signature, donated?}} <- Tuple.to_list(given), do: {data, donated?}
      )
    end
  end

  defp input({data, {{type, shape, pspec}, _donated?}}, mesh, takeable) do
    holders = Remote.holders(shape, pspec, mesh)
    %{data: data, type: type, shape: shape, holders: holders, take?: data in takeable}
  end

  defp lead(coordinator, program, partitions, host) do
    partitions = Enum.with_index(partitions)

    for {%{inputs: inputs, number: number}, at} <- partitions,
        do: Coordinator.give(coordinator, at, Inputs.parts(inputs, number))

    for {%{stage: stage}, at} <- partitions,
        Coordinator.await(coordinator, at) == :uncompiled,
        do: Coordinator.give(coordinator, at, [stage.distribution])

    for {_partition, at} <- partitions, do: serve(coordinator, at, program, host)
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
    partition = compiled(worker, order)
    host = &exchange(worker, partition.routes[&1], worker.partition - order.partition, &2)
    opts = [timeout: :infinity] ++ order.opts

    if opts[:timed] do
      {elem(Executable.describe(partition.executable), 0),
       Executable.time(partition.executable, inputs, device_ids, host, opts)}
    else
      [_token | buffers] = Executable.run(partition.executable, inputs, device_ids, host, opts)
      ids = for {id, true} <- Enum.zip(order.results, partition.results), do: id
      Store.put(Enum.zip(ids, buffers), order.partition)
    end
  end

  defp compiled(worker, %{program: {id, size}, partition: number}) do
    key = {:partition, id, number}

    case Cache.lookup(key) do
      {:ok, partition} ->
        Worker.tell(worker, :compiled)
        partition

      :error ->
        Worker.tell(worker, :uncompiled)
        [distribution] = Worker.take(worker, [Wire.from(:caller, {:u, 8}, {size})])

        Cache.fetch(key, fn ->
          NodePartition.compile(:erlang.binary_to_term(Wire.bytes(distribution)), number)
        end)
    end
  end

  # `first` is the first partition of this one's stage.
  defp exchange(worker, route, first, [token | operands]) do
    party = &if(&1 == :caller, do: :caller, else: first + &1)
    if route.announce, do: Worker.tell(worker, {:call, route.announce})

    parts = Enum.map(operands, &Wire.bytes/1)

    for {to, parts} <- Enum.group_by(Enum.zip(route.to, parts), &elem(&1, 0), &elem(&1, 1)),
        do: Worker.give(worker, party.(to), parts)

    Collector.owe(:erlang.iolist_size(parts))
    Enum.each(operands, &NIF.deallocate/1)
    Collector.make_room(0)
    if route.announce, do: :served = Worker.await(worker, :caller)

    [
      token
      | Worker.take(
          worker,
          for({from, type, shape} <- route.from, do: Wire.from(party.(from), type, shape))
        )
    ]
  end
end
