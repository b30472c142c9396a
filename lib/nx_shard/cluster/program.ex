defmodule NxShard.Cluster.Program do
  @moduledoc false
  # A partitioned graph that runs on a mesh of nodes. Each node compiles its own part, when it first
  # needs it.

  alias Nx.Defn.Mesh
  alias NxShard.Runtime.Cache

  alias NxShard.Cluster.Compile.{Batch, Exchange, Site, Stage}
  alias NxShard.Cluster.{Region, Topology}
  alias NxShard.Cluster.Run.{Inputs, Remote, Store, Team, Wire, Worker}

  alias NxShard.IR.{Graph, Op, Type}
  alias NxShard.Runtime.{Collector, Executable, NIF}

  defstruct [:id, :stage, :topology, :params, :results, :calls]

  @typep signature :: {Type.t(), tuple(), NxShard.Sharding.Layout.t()}

  @typedoc "`stage` is a binary, which a cache hit does not copy. `calls` says who has which part of their tensors."
  @type t :: %__MODULE__{
          id: reference(),
          stage: binary(),
          topology: Topology.t(),
          params: [{signature(), donated? :: boolean()}],
          results: [signature()],
          calls: %{integer() => %{operands: list(), results: list()}}
        }

  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(%{body: %{params: params}} = graph, mesh) do
    stage = Stage.run(graph, Topology.new(mesh))
    signature = &Tuple.insert_at(graph.types[&1], 2, Graph.layout(graph, &1))

    %__MODULE__{
      id: make_ref(),
      stage: :erlang.term_to_binary(Batch.run(stage)),
      topology: stage.topology,
      params: Enum.zip(Enum.map(params, signature), Graph.donations(graph, params)),
      results: Enum.map(graph.body.results, signature),
      calls:
        for(
          %Op{attrs: %{callee: callee}} = op <- Graph.ops(stage.graph),
          into: %{},
          do: {callee, parties(op, stage)}
        )
    }
  end

  defp parties(op, %{graph: %{types: types}} = stage) do
    %{
      operands:
        for(value <- op.args, do: {elem(types[value], 0), Exchange.host_sources(stage, value)}),
      results:
        for(
          value <- op.results,
          op.name == :call,
          do: {Region.whole(elem(types[value], 1)), Stage.held(stage, value)}
        )
    }
  end

  @doc """
  Like `Executable.run/5`. Also returns each site's report: nil, or with `timed: true` its steps as
  text and its devices' times in them.
  """
  @spec run(t(), [NIF.buffer() | Remote.t()], Mesh.t(), Executable.host() | nil, keyword()) ::
          {[Remote.t()], [term()]}
  def run(program, data, mesh, host, opts) do
    inputs =
      Enum.zip_with(data, program.params, fn data, {{type, shape, layout}, donated?} ->
        %{
          data: data,
          type: type,
          shape: shape,
          holders: Remote.holders(shape, layout, mesh),
          donated?: donated?
        }
      end)

    Collector.make_room(
      Enum.sum(for {type, shape, _layout} <- program.results, do: Type.bytes(type, shape))
    )

    results =
      for {type, shape, layout} <- program.results, do: Remote.new(type, shape, layout, mesh)

    order = %{
      program: {program.id, byte_size(program.stage)},
      results: Enum.map(results, & &1.id),
      opts: Keyword.take(opts, [:memory_limit, :timed])
    }

    tasks =
      program.topology
      |> Topology.hosts(mesh)
      |> Enum.with_index(fn {node, ids}, site ->
        {node, {__MODULE__, :run_site, [order, Inputs.sources(inputs, site), ids]}}
      end)

    try do
      {results, Team.run(tasks, opts, &lead(&1, program, inputs, host))}
    after
      Inputs.release(inputs)
    end
  end

  defp lead(team, program, inputs, host) do
    sites = Topology.sites(program.topology)
    Enum.each(sites, &Inputs.send(inputs, team, &1))

    for site <- sites,
        Team.await(team, site) == :uncompiled,
        do: Team.give(team, site, [program.stage])

    Enum.map(sites, &serve(team, &1, program, host))
  end

  # Only the first site announces calls, and it ends after the last of them.
  defp serve(team, site, program, host) do
    case Team.await(team, site) do
      {:done, report} ->
        report

      {:call, callee} ->
        answer(team, program.calls[callee], &host.(callee, &1))
        serve(team, site, program, host)
    end
  end

  defp answer(team, %{operands: operands, results: results}, host) do
    parts =
      for(
        {{type, sources}, index} <- Enum.with_index(operands),
        {site, part} <- sources,
        do: {site, {index, part, Type.bytes(type, Region.shape(part))}}
      )
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
      |> Enum.flat_map(fn {site, parts} ->
        Enum.zip_with(parts, Team.take(team, site, Enum.map(parts, &elem(&1, 2))), fn {index,
                                                                                       part,
                                                                                       _size},
                                                                                      bytes ->
          {index, {part, bytes}}
        end)
      end)
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))

    answers =
      operands
      |> Enum.with_index(fn {type, _sources}, index ->
        Wire.buffer(Wire.join(parts[index]), type)
      end)
      |> host.()

    Team.tell(team, 0, :served)

    for site <- 0..(tuple_size(team.couriers) - 1) do
      parts =
        for {buffer, {whole, held}} <- Enum.zip(answers, results),
            part = Enum.at(held, site),
            Region.shape(part),
            do: Wire.cut(Wire.bytes(buffer), whole, part)

      Team.give(team, site, parts)
    end
  end

  @doc "What a site's worker does."
  @spec run_site(Worker.t(), map(), [Inputs.source()], [non_neg_integer()]) :: term()
  def run_site(worker, order, sources, device_ids) do
    inputs = Inputs.obtain(sources, worker)
    site = compiled(worker, order.program)
    host = &exchange(worker, site.errands[&1], &2)
    opts = [timeout: :infinity] ++ order.opts

    if opts[:timed] do
      {elem(Executable.describe(site.executable), 0),
       Executable.time(site.executable, inputs, device_ids, host, opts)}
    else
      [_token | buffers] = Executable.run(site.executable, inputs, device_ids, host, opts)
      ids = for {id, true} <- Enum.zip(order.results, site.results), do: id
      Store.put(Enum.zip(ids, buffers), worker.site)
    end
  end

  defp compiled(worker, {id, size}) do
    key = {:site, id, worker.site}

    case Cache.lookup(key) do
      {:ok, site} ->
        Worker.tell(worker, :compiled)
        site

      :error ->
        Worker.tell(worker, :uncompiled)
        [stage] = Worker.take(worker, :caller, [size])
        Cache.fetch(key, fn -> Site.compile(:erlang.binary_to_term(stage), worker.site) end)
    end
  end

  defp exchange(worker, errand, [token | operands]) do
    if errand.announce, do: Worker.tell(worker, {:call, errand.announce})

    for {to, buffers} <- Enum.group_by(Enum.zip(errand.to, operands), &elem(&1, 0), &elem(&1, 1)),
        do: Worker.give(worker, to, Enum.map(buffers, &Wire.bytes/1))

    if errand.announce, do: :served = Worker.await(worker, :caller)

    received =
      errand.from
      |> Enum.with_index()
      |> Enum.group_by(fn {{from, _type, _shape}, _index} -> from end)
      |> Enum.flat_map(fn {from, entries} ->
        sizes = for {{_from, type, shape}, _index} <- entries, do: Type.bytes(type, shape)

        Enum.zip_with(entries, Worker.take(worker, from, sizes), fn {{_from, type, _shape}, index},
                                                                    bytes ->
          {index, Wire.buffer(bytes, type)}
        end)
      end)

    Collector.make_room(0)
    [token | received |> List.keysort(0) |> Enum.map(&elem(&1, 1))]
  end
end
