defmodule NxShard.Defn.Call do
  @moduledoc false
  # The second level of the compile cache, and the run itself.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.{Backend, Plan, Profile, Sharding}
  alias NxShard.Defn.{Changes, Host, Placement, Trace}
  alias NxShard.Dispatch.Runner
  alias NxShard.IR.{Graph, Updates}
  alias NxShard.Passes.Compiler
  alias NxShard.Runtime.Cache
  alias NxShard.Sharding.PartitionSpec

  @typep compiled :: %{
           executable: Runner.t(),
           mesh: Mesh.t(),
           pspecs: [PartitionSpec.t()],
           origin: Placement.origin(),
           callees: map()
         }

  @doc "Compiles what the placement needs, unless that has been done."
  @spec prepare(Trace.t(), Placement.t()) :: compiled()
  def prepare(trace, %{mesh: mesh} = placement) do
    where = if mesh, do: {Runner.key(mesh), mesh.axis_names}, else: System.schedulers_online()
    key = {:plan, trace.id, where, placement.inputs, placement.outputs, placement.keeps?}
    compiled = Cache.fetch(key, fn -> compile(trace, placement) end)
    %{compiled | mesh: mesh || compiled.mesh}
  end

  defp compile(trace, placement) do
    %{graph: graph} = source = Trace.source(trace)
    metadata = %{function: trace.function, changes: Changes.record(trace, source, placement)}

    :telemetry.span([:nx_shard, :compile], metadata, fn ->
      graph = update_in(graph.body.params, &Trace.take_used(&1, trace))
      {graph, mesh} = partition(graph, placement.inputs, placement)
      pspecs = Enum.map(graph.body.results, &Graph.pspec(graph, &1))
      executable = Runner.new(graph, mesh)

      compiled = %{
        executable: executable,
        mesh: mesh,
        pspecs: pspecs,
        origin: Placement.origin(placement, trace),
        callees: Graph.callees(graph)
      }

      {compiled, Map.put(metadata, :mesh, mesh)}
    end)
  end

  @doc "`inputs` are the used ones, on any backend. Returns the result, in its container."
  @spec run(Trace.t(), Placement.t(), [Nx.Tensor.t()], %{atom() => function()}, keyword()) ::
          term()
  def run(trace, placement, inputs, hooks, opts \\ []) do
    %{executable: executable, mesh: mesh, pspecs: pspecs} = compiled = prepare(trace, placement)
    inputs = Enum.map(inputs, &Backend.data/1)
    host = &Host.serve(compiled.callees[&1], &2, hooks)
    metadata = %{function: trace.function, mesh: mesh}

    buffers =
      :telemetry.span([:nx_shard, :run], metadata, fn ->
        {Runner.run(executable, inputs, mesh, host, opts), metadata}
      end)

    {result, {[], []}} =
      Composite.traverse(trace.output, {buffers, pspecs}, fn
        template, {[buffer | buffers], [pspec | pspecs]} ->
          sharding = Sharding.from_pspec(pspec, mesh)

          data = %Backend{
            buffer: buffer,
            sharding: sharding,
            origin: compiled.origin,
            placed?: placement.binding?
          }

          {%{template | data: data}, {buffers, pspecs}}
      end)

    result
  end

  @doc "Runs the program once, and drops its result."
  @spec profile(Trace.t(), Placement.t(), [Nx.Tensor.t()], %{atom() => function()}, keyword()) ::
          Profile.t()
  def profile(trace, placement, inputs, hooks, opts) do
    %{executable: executable, mesh: mesh, callees: callees} = prepare(trace, placement)
    host = &Host.serve(callees[&1], &2, hooks)
    Runner.profile(executable, Enum.map(inputs, &Backend.data/1), mesh, host, opts)
  end

  @doc "Unused inputs stay in the plan, so that its inputs line up with the arguments."
  @spec explain(Trace.t(), Placement.t()) :: Plan.t()
  def explain(trace, placement) do
    %{graph: graph} = Trace.source(trace)
    used = Map.new(Enum.zip(trace.used, placement.inputs))

    inputs =
      Enum.with_index(graph.body.params, fn param, position ->
        Map.get(used, position, PartitionSpec.replicated(Graph.shape(graph, param)))
      end)

    {graph, mesh} = partition(graph, inputs, placement)
    Plan.new(graph, mesh)
  end

  defp partition(graph, inputs, placement) do
    mesh = placement.mesh || Compiler.default_mesh(graph)
    outputs = placement.outputs || Enum.map(graph.body.results, fn _ -> nil end)

    outputs =
      if placement.keeps?, do: keep_placed(outputs, List.to_tuple(inputs), graph), else: outputs

    {Compiler.partition(graph, mesh, inputs, outputs, constraints: placement.mesh != nil), mesh}
  end

  defp keep_placed(outputs, inputs, graph),
    do: Enum.zip_with(outputs, Updates.find(graph), &(&1 || (&2 && elem(inputs, &2))))
end
