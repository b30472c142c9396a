defmodule NxShard.Defn.Call do
  @moduledoc false
  # The second level of the compile cache, and the run itself.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.{Backend, Cache, Compiler, Plan, Sharding}
  alias NxShard.Defn.{Placement, Trace}
  alias NxShard.IR.Graph
  alias NxShard.Passes.Auto
  alias NxShard.Runtime.Executable

  @doc "Compiles what the placement needs, unless that has been done."
  @spec prepare(Trace.t(), Placement.t()) :: {Executable.t(), Mesh.t(), [Sharding.t()]}
  def prepare(trace, placement) do
    where = if placement.mesh, do: placement.mesh.shape, else: System.schedulers_online()

    {executable, mesh, layouts} =
      Cache.fetch({:plan, trace.id, where, placement.inputs, placement.outputs}, fn ->
        graph = Trace.graph(trace)
        graph = update_in(graph.body.params, &Trace.take_used(&1, trace))
        {graph, mesh} = partition(graph, placement.inputs, placement)

        {Executable.new(graph, mesh.shape), mesh,
         Enum.map(graph.body.results, &Graph.layout(graph, &1))}
      end)

    mesh = placement.mesh || mesh
    {executable, mesh, Enum.map(layouts, &Sharding.from_layout(&1, mesh))}
  end

  @doc "`inputs` are the used ones, on any backend. Returns the result, in its container."
  @spec run(Trace.t(), Placement.t(), [Nx.Tensor.t()]) :: term()
  def run(trace, placement, inputs) do
    {executable, mesh, shardings} = prepare(trace, placement)
    buffers = Executable.run(executable, Enum.map(inputs, &Backend.buffer/1), mesh.device_ids)
    placed? = placement.mesh != nil

    {result, []} =
      Composite.traverse(trace.output, Enum.zip(buffers, shardings), fn
        template, [{buffer, sharding} | rest] ->
          {%{template | data: %Backend{buffer: buffer, sharding: sharding, placed?: placed?}},
           rest}
      end)

    result
  end

  @doc "Unused inputs stay in the plan, so that its inputs line up with the arguments."
  @spec explain(Trace.t(), Placement.t()) :: Plan.t()
  def explain(trace, placement) do
    graph = Trace.graph(trace)
    used = Map.new(Enum.zip(trace.used, placement.inputs))

    inputs =
      Enum.with_index(graph.body.params, fn param, position ->
        Map.get(used, position, Sharding.Layout.replicated(Graph.shape(graph, param)))
      end)

    {graph, mesh} = partition(graph, inputs, placement)
    Plan.new(graph, mesh)
  end

  defp partition(graph, inputs, placement) do
    mesh = placement.mesh || default_mesh(graph)
    outputs = placement.outputs || Enum.map(graph.body.results, fn _ -> nil end)
    {Compiler.partition(graph, mesh.shape, inputs, outputs), mesh}
  end

  defp default_mesh(graph) do
    Mesh.new(
      cores: if(Auto.worthwhile?(graph), do: min(System.schedulers_online(), 256), else: 1)
    )
  end
end
