defmodule NxShard.Defn.Call do
  @moduledoc false
  # Prepares, profiles and explains the call of a trace. It is compiled once for each placement.

  alias NxShard.{Plan, Profile}
  alias NxShard.Defn.{Changes, Host, Pipeline, Placement, Prepared, StageMeshes, Trace}
  alias NxShard.Dispatch.{Data, Runner}
  alias NxShard.IR.{Graph, Updates}
  alias NxShard.Passes.Compiler
  alias NxShard.Runtime.Heap

  @doc "Compiles what the placement needs, unless that has been done."
  @spec prepare(Trace.t(), Placement.t(), keyword()) :: Prepared.t()
  def prepare(trace, %{pipeline: nil} = placement, opts) do
    runner = fetch(trace, placement, nil, placement.mesh)
    places = List.duplicate({runner.mesh, placement.binding?, runner.info}, length(runner.pspecs))
    Prepared.new(trace.function, runner, trace.output, places, opts)
  end

  def prepare(trace, %{pipeline: %{meshes: meshes, stages: stages}} = placement, opts) do
    runner = fetch(trace, placement, {meshes.microbatches, stages}, StageMeshes.in_a_row(meshes))
    Prepared.new(trace.function, runner, trace.output, Pipeline.places(runner, meshes), opts)
  end

  defp fetch(trace, %{mesh: mesh} = placement, pipeline, devices) do
    key =
      {trace.id, mesh && {mesh.axis_names, mesh.blocks}, placement.inputs, placement.outputs,
       placement.keeps?, pipeline}

    Runner.fetch(key, devices, fn ->
      Heap.with_room(2 * byte_size(trace.source), fn -> compile(trace, placement) end)
    end)
  end

  # The runner's `info` is the stage that each result of a pipeline belongs on, or else their origin.
  defp compile(trace, placement) do
    source = Trace.source(trace)

    report_compile(trace.function, Changes.record(trace, source, placement), fn ->
      {graph, mesh} = partition(trace, source, placement)
      Runner.new(graph, mesh, graph.pipeline[:outputs] || Placement.origin(placement, trace))
    end)
  end

  @spec report_compile(mfa(), [Changes.change()], (-> Runner.t())) :: Runner.t()
  def report_compile(function, changes, compile) do
    metadata = %{function: function, changes: changes}

    :telemetry.span([:nx_shard, :compile], metadata, fn ->
      with runner <- compile.(), do: {runner, Map.put(metadata, :mesh, runner.mesh)}
    end)
  end

  @doc "Runs the program once on the used `inputs`, and drops its result."
  @spec profile(Trace.t(), Placement.t(), [Data.t()], keyword()) :: Profile.t()
  def profile(trace, placement, inputs, opts) do
    %{runner: runner} = prepare(trace, placement, opts)
    source = Trace.source(trace)
    names = update_in(Trace.names(trace, source).inputs, &Trace.take(&1, trace.used))
    {graph, mesh} = partition(trace, source, placement)

    runner
    |> Runner.profile(inputs, &Host.serve(&1, &2, opts[:hooks]), opts)
    |> Profile.name(graph, mesh, names)
  end

  @doc "Unused inputs stay in the plan, so that its inputs line up with the arguments."
  @spec explain(Trace.t(), Placement.t()) :: Plan.t()
  def explain(trace, placement) do
    source = Trace.source(trace)
    {graph, mesh} = partition(trace, source, placement, & &1)
    plan = Plan.new(graph, mesh, Trace.names(trace, source))
    if placement.pipeline, do: Pipeline.spread(plan, graph, placement.pipeline.meshes), else: plan
  end

  @doc "The program of the used inputs, and its mesh."
  @spec partition(Trace.t(), Trace.source(), Placement.t()) :: {Graph.t(), Nx.Defn.Mesh.t()}
  def partition(trace, source, placement),
    do: partition(trace, source, placement, &Trace.take(&1, trace.used))

  defp partition(trace, %{graph: graph} = source, placement, take) do
    inputs = take.(Placement.all_inputs(placement, trace, graph))
    pipeline = placement.pipeline && Pipeline.option(placement.pipeline, trace, source, take)
    graph = update_in(graph.body.params, take)
    mesh = placement.mesh || Compiler.default_mesh(graph)
    outputs = placement.outputs || Enum.map(graph.body.results, fn _ -> nil end)

    outputs =
      if placement.keeps?, do: keep_placed(outputs, List.to_tuple(inputs), graph), else: outputs

    opts = [constraints: placement.mesh != nil, pipeline: pipeline]
    {Compiler.partition(graph, mesh, inputs, outputs, opts), mesh}
  end

  defp keep_placed(outputs, inputs, graph),
    do: Enum.zip_with(outputs, Updates.find(graph), &(&1 || (&2 && elem(inputs, &2))))
end
