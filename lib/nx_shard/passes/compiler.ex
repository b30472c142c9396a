defmodule NxShard.Passes.Compiler do
  @moduledoc false
  # The way from a simplified graph to an SPMD program, for any frontend.

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.Manual

  alias NxShard.Passes.Optimize.{
    Accumulate,
    Attention,
    Broadcasts,
    Channels,
    Hoist,
    InPlace,
    Layout,
    Loops,
    Prefixes,
    RealTransforms,
    Reductions,
    Siblings,
    Simplify,
    Slices,
    Stencils,
    Tables
  }

  alias NxShard.Passes.Pipeline.{Crossings, Microbatches, Order}

  alias NxShard.Passes.Sharding.{
    Auto,
    BatchDimension,
    Blocks,
    Expand,
    Generated,
    Partition,
    Propagate,
    Regather
  }

  alias NxShard.Sharding.{Annotation, NodeBox, Spec}

  @doc """
  `inputs` and `outputs` have an entry for each of the graph's, which is nil if it is free.

  With `constraints: false` the specs that users wrote inside the graph are ignored. With
  `auto: false` the mesh axes that nothing mentions stay unused. With a `:pipeline`, which is a
  `t:Graph.pipeline/0`, the mesh is that of one stage.
  """
  @spec partition(Graph.t(), Mesh.t(), [annotation], [annotation], keyword()) :: Graph.t()
        when annotation: Spec.annotation() | Annotation.t() | nil
  def partition(graph, mesh, inputs, outputs, opts \\ []) do
    context = %{mesh: mesh, inputs: inputs, constraints?: Keyword.get(opts, :constraints, true)}

    graph = graph |> optimize() |> constrain_outputs(outputs)

    if opts[:pipeline],
      do: pipeline(graph, context, opts[:pipeline]),
      else: plan(graph, context, if(opts[:auto] == false, do: []))
  end

  @spec optimize(Graph.t()) :: Graph.t()
  def optimize(graph) do
    graph
    |> Loops.run()
    |> Attention.run()
    |> Accumulate.run()
    |> Broadcasts.run()
    |> Slices.run()
    |> Stencils.run()
    |> Tables.run()
    |> RealTransforms.run()
    |> Prefixes.run()
    |> Reductions.run()
    |> Channels.run()
    |> Layout.run()
    |> Hoist.run()
    |> Siblings.run()
    |> InPlace.run()
  end

  defp pipeline(graph, context, %{inputs: inputs} = pipeline) do
    graph = graph |> lift(context.mesh) |> Crossings.run(inputs, pipeline.outputs)
    data = for {param, nil} <- Enum.zip(graph.body.params, inputs), do: param
    graph = graph |> Microbatches.run(data, pipeline.microbatches) |> plan(context, nil)
    Order.run(%{graph | pipeline: pipeline})
  end

  @doc "The mesh for a graph that was given none."
  @spec default_mesh(Graph.t()) :: Mesh.t()
  def default_mesh(graph),
    do: if(Auto.worthwhile?(graph), do: all_cores(), else: Mesh.new(cores: 1))

  @spec all_cores() :: Mesh.t()
  def all_cores, do: Mesh.new(cores: NxShard.Runtime.Cores.devices())

  # An expansion may bring in manual regions, or further ops to expand. The shardings that it fixes
  # are not the user's, so the same axes stay free.
  defp plan(graph, %{mesh: mesh} = context, free) do
    graph = graph |> lift(mesh) |> Blocks.mark(mesh.blocks)
    propagated = propagate(graph, context)
    free = free || free_axes(propagated, context.inputs)

    crossing = NodeBox.crossing_axes(mesh)
    pspecs = Auto.run(propagated, graph, free, crossing)

    case Expand.run(graph, pspecs, mesh) || Generated.run(graph, pspecs, crossing) do
      nil ->
        graph |> Partition.run(pspecs, mesh.shape, free -- crossing) |> Regather.run(crossing)

      expanded ->
        expanded |> Simplify.run() |> plan(context, free)
    end
  end

  @doc "Turns manual regions into ordinary ops."
  @spec lift(Graph.t(), Mesh.t()) :: Graph.t()
  def lift(graph, mesh) do
    case Manual.mesh(graph) do
      nil ->
        graph

      %{shape: shape, axis_names: names}
      when shape == mesh.shape and
             (names == mesh.axis_names or names == nil or mesh.axis_names == nil) ->
        graph |> Manual.run() |> Simplify.run()

      other ->
        raise ArgumentError,
              "NxShard.shard_map/4 was given the #{Mesh.describe(other)}, but the function " <>
                "runs on the #{Mesh.describe(mesh)}. Give both the same mesh"
    end
  end

  @spec propagate(Graph.t(), %{mesh: Mesh.t(), inputs: list(), constraints?: boolean()}) ::
          Propagate.t()
  def propagate(graph, %{inputs: inputs} = context) do
    given =
      for {value, annotation} <- Enum.zip(graph.body.params, inputs),
          annotation,
          do: {value, annotation}

    late = gathered(graph, given, NodeBox.crossing_axes(context.mesh))

    params =
      for {value, spec} <- given,
          do: {value, Annotation.new(spec, if(value in late, do: 1, else: 0))}

    constraints =
      for %Op{name: :constrain, results: [value], attrs: attrs} <- Graph.ops(graph),
          annotation = annotation(attrs.spec, context),
          do: {value, Annotation.new(annotation, attrs.priority)}

    Propagate.run(graph, Map.new(params ++ constraints), context.mesh.shape)
  end

  # Weights that are split among the same nodes as the batch are to be gathered, so the batch spreads first.
  defp gathered(graph, given, crossing) do
    axes =
      for {value, spec} <- given,
          is_list(spec),
          axis <- Enum.concat(Spec.close(spec)),
          axis in crossing,
          do: {value, axis}

    with [_, _ | _] <- axes, %{dims: dims} <- BatchDimension.find(graph, graph.body.params) do
      taken =
        for {value, [[_ | _] = rows | _]} <- given,
            dims[value],
            axis <- rows,
            uniq: true,
            do: axis

      for {value, axis} <- axes, !dims[value], axis in taken, into: MapSet.new(), do: value
    else
      _no_batch -> []
    end
  end

  # Where the user has fixed every input, the runtime still divides large replicated work.
  defp free_axes(propagated, inputs) do
    if inputs == [] or Enum.any?(inputs, &(&1 == nil or :open in &1)),
      do: Auto.free_axes(propagated),
      else: []
  end

  defp annotation({spec, names}, %{mesh: mesh, constraints?: constraints?}) do
    if constraints?, do: Spec.resolve!(spec, names, mesh, "spec given to NxShard.constrain/3")
  end

  defp annotation(resolved, _context), do: resolved

  # An annotated output gets a value of its own, since its source may be an input or another output.
  defp constrain_outputs(graph, outputs) do
    {results, {ops, graph}} =
      graph.body.results
      |> Enum.zip(outputs)
      |> Enum.map_reduce({[], graph}, fn
        {value, nil}, acc ->
          {value, acc}

        {value, annotation}, {ops, graph} ->
          {result, graph} = Graph.fresh(graph, value)
          attrs = %{spec: annotation, priority: 0}

          {result,
           {[%Op{name: :constrain, args: [value], results: [result], attrs: attrs} | ops], graph}}
      end)

    %{graph | body: %{graph.body | ops: graph.body.ops ++ Enum.reverse(ops), results: results}}
  end
end
