defmodule NxShard.Defn.Call do
  @moduledoc false
  # The second level of the compile cache, and the run itself.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.{Backend, Cache, Compiler, Plan, Sharding}
  alias NxShard.Defn.{Changes, Host, Placement, Trace}
  alias NxShard.IR.Graph
  alias NxShard.Passes.Auto
  alias NxShard.Runtime.Executable
  alias NxShard.Sharding.Layout

  # Telemetry may be installed without the debug information that Dialyzer needs.
  @dialyzer :no_unknown

  @doc "Compiles what the placement needs, unless that has been done."
  @spec prepare(Trace.t(), Placement.t()) :: {Executable.t(), Mesh.t(), [Layout.t()]}
  def prepare(trace, placement) do
    where = if placement.mesh, do: placement.mesh.shape, else: System.schedulers_online()
    key = {:plan, trace.id, where, placement.inputs, placement.outputs}
    {executable, mesh, layouts} = Cache.fetch(key, fn -> compile(trace, placement) end)
    {executable, placement.mesh || mesh, layouts}
  end

  defp compile(trace, placement) do
    %{graph: graph} = source = Trace.source(trace)
    metadata = %{function: trace.function, changes: Changes.record(trace, source, placement)}

    :telemetry.span([:nx_shard, :compile], metadata, fn ->
      graph = update_in(graph.body.params, &Trace.take_used(&1, trace))
      {graph, mesh} = partition(graph, placement.inputs, placement)
      layouts = Enum.map(graph.body.results, &Graph.layout(graph, &1))
      {{Executable.new(graph, mesh.shape), mesh, layouts}, Map.put(metadata, :mesh, mesh)}
    end)
  end

  @doc "`inputs` are the used ones, on any backend. Returns the result, in its container."
  @spec run(Trace.t(), Placement.t(), [Nx.Tensor.t()], %{atom() => function()}) :: term()
  def run(trace, placement, inputs, hooks) do
    {executable, mesh, layouts} = prepare(trace, placement)
    inputs = Enum.map(inputs, &Backend.buffer/1)
    host = &Host.serve(trace.callees[&1], &2, hooks)
    metadata = %{function: trace.function, mesh: mesh}

    buffers =
      :telemetry.span([:nx_shard, :run], metadata, fn ->
        {Executable.run(executable, inputs, mesh.device_ids, host), metadata}
      end)

    {result, []} =
      Composite.traverse(trace.output, Enum.zip(buffers, layouts), fn
        template, [{buffer, layout} | rest] ->
          sharding = Sharding.from_layout(layout, mesh)
          data = %Backend{buffer: buffer, sharding: sharding, placed?: placement.mesh != nil}
          {%{template | data: data}, rest}
      end)

    result
  end

  @doc "Unused inputs stay in the plan, so that its inputs line up with the arguments."
  @spec explain(Trace.t(), Placement.t()) :: Plan.t()
  def explain(trace, placement) do
    %{graph: graph} = Trace.source(trace)
    used = Map.new(Enum.zip(trace.used, placement.inputs))

    inputs =
      Enum.with_index(graph.body.params, fn param, position ->
        Map.get(used, position, Layout.replicated(Graph.shape(graph, param)))
      end)

    {graph, mesh} = partition(graph, inputs, placement)
    Plan.new(graph, mesh)
  end

  defp partition(graph, inputs, placement) do
    mesh = placement.mesh || default_mesh(graph)
    outputs = placement.outputs || Enum.map(graph.body.results, fn _ -> nil end)
    {Compiler.partition(graph, mesh.shape, inputs, outputs), mesh}
  end

  defp default_mesh(graph),
    do: if(Auto.worthwhile?(graph), do: all_cores(), else: Mesh.new(cores: 1))

  @spec all_cores() :: Mesh.t()
  def all_cores, do: Mesh.new(cores: min(System.schedulers_online(), 256))
end
