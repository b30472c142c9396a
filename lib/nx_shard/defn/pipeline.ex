defmodule NxShard.Defn.Pipeline do
  @moduledoc false
  # What the `:pipeline` option adds to a call. That is planned for one stage's mesh, and always runs
  # as a program of several partitions, also on one node.

  alias NxShard.Defn.{Counterparts, Placement, Prepared, StageMeshes, Trace}
  alias NxShard.Dispatch.Runner
  alias NxShard.IR.{Graph, Updates}
  alias NxShard.Passes.Pipeline.Homes
  alias NxShard.Plan

  @doc "`inputs` are all of the trace's, since a gradient belongs with a weight that it may not read."
  @spec placement(Trace.t(), [term()], [Nx.Tensor.t()], keyword()) :: Placement.t()
  def placement(trace, vars, inputs, opts) do
    meshes = StageMeshes.new!(opts)
    stages = Enum.map(inputs, &StageMeshes.stage_of(meshes, &1))

    if not Enum.any?(stages) do
      raise ArgumentError,
            "no argument is placed on a stage of the pipeline. NxShard.place/3 does that, " <>
              "or NxShard.shard/3 with Nx.Defn.Mesh.submesh(mesh, [{#{inspect(meshes.axis)}, stage}])"
    end

    used = Trace.take(inputs, trace.used)
    placement = Placement.new(trace, vars, used, Keyword.put(opts, :mesh, hd(meshes.stages)))
    blocked = for mesh <- meshes.stages, do: %{mesh | blocks: placement.mesh.blocks}
    %{placement | pipeline: %{meshes: %{meshes | stages: blocked}, stages: stages}}
  end

  @doc "The compiler's `:pipeline` option. `take` picks the inputs that the program has."
  @spec option(Placement.pipeline(), Trace.t(), Trace.source(), (list() -> list())) ::
          Graph.pipeline()
  def option(%{meshes: meshes, stages: stages}, trace, source, take) do
    %{
      axis: meshes.axis,
      stages: length(meshes.stages),
      microbatches: meshes.microbatches,
      inputs: take.(stages),
      outputs: homes(trace, source, stages)
    }
  end

  defp homes(trace, %{graph: %{body: body} = graph} = source, stages) do
    {input_paths, result_paths} = Trace.paths(trace, source)
    by_position = List.to_tuple(stages)

    weights =
      for {value, {_argument, path}, stage} <- Enum.zip([body.params, input_paths, stages]),
          stage,
          do: {{Graph.shape(graph, value), path}, stage}

    Enum.zip_with(body.results, result_paths, &{Graph.shape(graph, &1), &2})
    |> Counterparts.match(weights)
    |> Enum.zip_with(Updates.find(graph), &((&2 && elem(by_position, &2)) || &1))
  end

  @doc "Only a result that belongs on a stage counts as placed, so that others can meet in later calls."
  @spec places(Runner.t(), StageMeshes.t()) :: [Prepared.place()]
  def places(%{executable: program, info: homes}, meshes),
    do:
      Enum.zip_with(
        program.results,
        homes,
        &{Enum.at(meshes.stages, elem(&1, 1)), &2 != nil, nil}
      )

  @doc "Restates the plan of one stage's mesh for that of all."
  @spec spread(Plan.t(), Graph.t(), StageMeshes.t()) :: Plan.t()
  def spread(plan, graph, meshes) do
    homes = Homes.find(graph)
    on_stage = &%{&1 | mesh: Enum.at(meshes.stages, Map.get(homes, &2, 0))}
    work = Map.new(Enum.zip(StageMeshes.in_a_row(meshes).device_ids, plan.work))

    %{
      plan
      | mesh: meshes.mesh,
        inputs: Enum.zip_with(plan.inputs, graph.body.params, on_stage),
        outputs: Enum.zip_with(plan.outputs, graph.body.results, on_stage),
        work: Enum.map(meshes.mesh.device_ids, &work[&1])
    }
  end
end
