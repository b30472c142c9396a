defmodule NxShard.Defn.Place do
  @moduledoc false
  # What `NxShard.place/3` does: plans where a function's inputs go, and has them moved.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.CostAnalysis
  alias NxShard.Defn.{Call, Leaves, Moves, Placement, StageMeshes, Trace}
  alias NxShard.Passes.Place.{Axes, Fit, Layers, Roles}
  alias NxShard.Runtime.Limits

  @doc "Gives an argument for each of `vars`."
  @spec call(Trace.t(), [term()], [(-> Nx.Tensor.t())], keyword()) :: [term()]
  def call(trace, vars, thunks, opts) do
    opts[:mesh] || raise ArgumentError, "NxShard.place/3 needs the :mesh option"
    meshes = if opts[:pipeline], do: StageMeshes.new!(opts)
    mesh = %{if(meshes, do: hd(meshes.stages), else: Mesh.normalize!(opts[:mesh])) | blocks: nil}

    %{graph: graph} = source = Trace.source(trace)
    given = Placement.new(trace, vars, trace.used, Keyword.put(opts, :mesh, mesh))
    inputs = Placement.all_inputs(given, trace, graph)
    roles = Roles.find(graph)
    {pspecs, mesh} = Axes.plan(graph, roles, mesh, inputs)
    stages = meshes && stages(trace, source, roles, meshes)

    pspecs =
      if opts[:memory_limit] in [nil, :infinity] do
        pspecs
      else
        pipeline = meshes && %{meshes: meshes, stages: stages}
        placement = %{given | mesh: mesh, keeps?: true, pipeline: pipeline}
        groups = for group <- roles.groups, Enum.all?(group, &(!Enum.at(inputs, &1))), do: group
        limit = Limits.fetch!(:memory_limit, opts)
        Fit.run(pspecs, graph, groups, mesh, limit, &needs(trace, source, placement, &1))
      end

    used = MapSet.new(trace.used)

    targets =
      for {pspec, at} <- Enum.with_index(pspecs),
          do: if(at in used, do: target(pspec, mesh, meshes, stages && Enum.at(stages, at)))

    Leaves.arguments(vars, Moves.run(thunks, targets, Tuple.to_list(Roles.bytes(graph)), opts))
  end

  defp stages(trace, %{graph: graph} = source, roles, meshes) do
    {paths, _results} = Trace.paths(trace, source)
    names = for {_argument, keys} <- paths, do: Enum.flat_map(keys, &words/1)
    stages = Layers.stages(graph, roles, names, length(meshes.stages))
    Enum.with_index(names, fn _name, at -> stages[at] end)
  end

  # Axon joins the names of nested layers with dots.
  defp words(key), do: if(is_binary(key), do: String.split(key, "."), else: [key])

  defp needs(trace, source, placement, pspecs) do
    placement = %{placement | inputs: Trace.take(pspecs, trace.used)}
    {graph, mesh} = Call.partition(trace, source, placement)
    CostAnalysis.most_bytes(graph, mesh)
  end

  defp target(pspec, mesh, nil, nil), do: {pspec, mesh}

  # A pipeline's data is on no stage. It is only placed if it is split.
  defp target(pspec, mesh, meshes, nil) do
    skipped = Mesh.axis_index(meshes.mesh, meshes.axis)
    pspec = for axes <- pspec, do: Enum.map(axes, &if(&1 < skipped, do: &1, else: &1 + 1))
    if Enum.concat(pspec) != [], do: {pspec, %{meshes.mesh | blocks: mesh.blocks}}
  end

  defp target(pspec, mesh, meshes, stage),
    do: {pspec, %{Enum.at(meshes.stages, stage) | blocks: mesh.blocks}}
end
