defmodule NxShard.Defn.Call do
  @moduledoc false
  # Calls with Nx's tensors and telemetry. A trace is compiled once for each placement.

  alias NxShard.{Backend, Plan, Profile, Sharding}
  alias NxShard.Defn.{Changes, Host, Leaves, Placement, Trace}
  alias NxShard.Dispatch.{Data, Runner, Span}
  alias NxShard.IR.{Graph, Updates}
  alias NxShard.Passes.Compiler
  alias NxShard.Runtime.Heap
  alias NxShard.Sharding.{PartitionSpec, Spec}

  @doc "Compiles what the placement needs, unless that has been done. Its `info` is the origin."
  @spec prepare(Trace.t(), Placement.t()) :: Runner.t()
  def prepare(trace, %{mesh: mesh} = placement) do
    Runner.fetch(key(trace, placement), mesh, fn ->
      Heap.with_room(2 * byte_size(trace.source), fn -> compile(trace, placement) end)
    end)
  end

  @doc "What a compilation depends on, besides the mesh's shape."
  @spec key(Trace.t(), Placement.t()) :: term()
  def key(trace, %{mesh: mesh} = placement),
    do:
      {trace.id, mesh && {mesh.axis_names, mesh.blocks}, placement.inputs, placement.outputs,
       placement.keeps?}

  defp compile(trace, placement) do
    %{graph: graph} = source = Trace.source(trace)

    report_compile(trace.function, Changes.record(trace, source, placement), fn ->
      graph = update_in(graph.body.params, &Trace.take_used(&1, trace))
      {graph, mesh} = partition(graph, placement.inputs, placement)
      Runner.new(graph, mesh, Placement.origin(placement, trace))
    end)
  end

  @spec report_compile(mfa(), [Changes.change()], (-> Runner.t())) :: Runner.t()
  def report_compile(function, changes, compile) do
    metadata = %{function: function, changes: changes}

    :telemetry.span([:nx_shard, :compile], metadata, fn ->
      with runner <- compile.(), do: {runner, Map.put(metadata, :mesh, runner.mesh)}
    end)
  end

  @doc "`inputs` are the used ones, on any backend. Returns the result, in its container."
  @spec run(Trace.t(), Placement.t(), [Nx.Tensor.t()], %{atom() => function()}, keyword()) ::
          term()
  def run(trace, placement, inputs, hooks, opts \\ []) do
    runner = prepare(trace, placement)
    inputs = Enum.map(inputs, &Backend.data/1)
    buffers = Span.run(trace.function, runner, inputs, &Host.serve(&1, &2, hooks), opts)
    results(trace.output, buffers, runner, placement.binding?, runner.info)
  end

  @doc "Fills a container of templates with a run's results."
  @spec results(term(), [Data.t()], Runner.t(), boolean(), Placement.origin() | nil) :: term()
  def results(templates, buffers, %{mesh: mesh} = runner, placed?, origin) do
    Leaves.zip(templates, Enum.zip(buffers, runner.pspecs), fn template, {buffer, pspec} ->
      sharding = Sharding.from_pspec(pspec, mesh)
      data = %Backend{buffer: buffer, sharding: sharding, origin: origin, placed?: placed?}
      %{template | data: data}
    end)
  end

  @doc "Runs the program once, and drops its result."
  @spec profile(Trace.t(), Placement.t(), [Nx.Tensor.t()], %{atom() => function()}, keyword()) ::
          Profile.t()
  def profile(trace, placement, inputs, hooks, opts) do
    runner = prepare(trace, placement)
    %{graph: graph} = source = Trace.source(trace)
    names = update_in(Trace.names(trace, source).inputs, &Trace.take_used(&1, trace))
    graph = update_in(graph.body.params, &Trace.take_used(&1, trace))
    {graph, mesh} = partition(graph, placement.inputs, placement)

    runner
    |> Runner.profile(Enum.map(inputs, &Backend.data/1), &Host.serve(&1, &2, hooks), opts)
    |> Profile.name(graph, mesh, names)
  end

  @doc "Unused inputs stay in the plan, so that its inputs line up with the arguments."
  @spec explain(Trace.t(), Placement.t()) :: Plan.t()
  def explain(trace, placement) do
    %{graph: graph} = source = Trace.source(trace)
    {graph, mesh} = partition(graph, all_inputs(trace, placement, graph), placement)
    Plan.new(graph, mesh, Trace.names(trace, source))
  end

  @doc "The annotation of each input of the trace's graph. An unused one is whole."
  @spec all_inputs(Trace.t(), Placement.t(), Graph.t()) :: [Spec.annotation() | nil]
  def all_inputs(trace, placement, graph) do
    used = Map.new(Enum.zip(trace.used, placement.inputs))

    Enum.with_index(graph.body.params, fn param, position ->
      Map.get(used, position, PartitionSpec.replicated(Graph.shape(graph, param)))
    end)
  end

  @spec partition(Graph.t(), [Spec.annotation() | nil], Placement.t(), keyword()) ::
          {Graph.t(), Nx.Defn.Mesh.t()}
  def partition(graph, inputs, placement, opts \\ []) do
    mesh = placement.mesh || Compiler.default_mesh(graph)
    outputs = placement.outputs || Enum.map(graph.body.results, fn _ -> nil end)

    outputs =
      if placement.keeps?, do: keep_placed(outputs, List.to_tuple(inputs), graph), else: outputs

    {Compiler.partition(
       graph,
       mesh,
       inputs,
       outputs,
       [constraints: placement.mesh != nil] ++ opts
     ), mesh}
  end

  defp keep_placed(outputs, inputs, graph),
    do: Enum.zip_with(outputs, Updates.find(graph), &(&1 || (&2 && elem(inputs, &2))))
end
