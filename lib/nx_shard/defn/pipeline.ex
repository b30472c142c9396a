defmodule NxShard.Defn.Pipeline do
  @moduledoc false
  # A call with the `:pipeline` option. It is planned for one stage's mesh, and always runs as a
  # program of several partitions, also on one node.

  alias NxShard.{Backend, Plan, Profile, Sharding}
  alias NxShard.Defn.{Call, Changes, Counterparts, Host, Leaves, Placement, StageMeshes, Trace}
  alias NxShard.Dispatch.{Data, Runner, Span}
  alias NxShard.IR.{Graph, Updates}
  alias NxShard.Passes.Pipeline.Homes

  @typedoc "`stages` has the one that each input of the trace is on, or nil."
  @type call :: %{
          trace: Trace.t(),
          placement: Placement.t(),
          meshes: StageMeshes.t(),
          stages: [non_neg_integer() | nil]
        }

  @doc "`inputs` are all of the trace's, since a gradient belongs with a weight that it may not read."
  @spec call(Trace.t(), [term()], [Nx.Tensor.t()], keyword()) :: term()
  def call(trace, vars, inputs, opts) do
    meshes = StageMeshes.new!(opts)
    stages = Enum.map(inputs, &StageMeshes.stage_of(meshes, &1))

    if not Enum.any?(stages) do
      raise ArgumentError,
            "no argument is placed on a stage of the pipeline. NxShard.place/3 does that, " <>
              "or NxShard.shard/3 with Nx.Defn.Mesh.submesh(mesh, [{#{inspect(meshes.axis)}, stage}])"
    end

    used = Trace.take_used(inputs, trace)
    placement = Placement.new(trace, vars, used, Keyword.put(opts, :mesh, hd(meshes.stages)))

    meshes =
      update_in(
        meshes.stages,
        &Enum.map(&1, fn mesh -> %{mesh | blocks: placement.mesh.blocks} end)
      )

    call = %{trace: trace, placement: placement, meshes: meshes, stages: stages}
    host = &Host.serve(&1, &2, opts[:hooks] || %{})

    case opts[:nx_shard_mode] do
      nil -> run(call, prepare(call), Enum.map(used, &Backend.data/1), host, opts)
      :profile -> profile(call, Enum.map(used, &Backend.data/1), host, opts)
      :explain -> explain(call)
    end
  end

  defp prepare(%{trace: trace, placement: placement, meshes: meshes} = call) do
    key = {Call.key(trace, placement), meshes.microbatches, call.stages}
    mesh = StageMeshes.in_a_row(meshes)

    Runner.fetch(key, mesh, fn ->
      source = Trace.source(trace)

      Call.report_compile(trace.function, Changes.record(trace, source, placement), fn ->
        {graph, homes} = partition(call, source, &Trace.take_used(&1, trace))
        Runner.new(graph, placement.mesh, homes)
      end)
    end)
  end

  @doc "`take` picks the inputs that the program has. Also gives the stage that each result belongs on."
  @spec partition(call(), Trace.source(), (list() -> list())) ::
          {Graph.t(), [non_neg_integer() | nil]}
  def partition(%{trace: trace, placement: placement} = call, %{graph: graph} = source, take) do
    homes = homes(call, source)
    %{axis: axis, stages: meshes, microbatches: count} = call.meshes

    pipeline = %{
      axis: axis,
      stages: length(meshes),
      microbatches: count,
      inputs: take.(call.stages),
      outputs: homes
    }

    inputs = take.(Call.all_inputs(trace, placement, graph))

    {graph, _mesh} =
      Call.partition(update_in(graph.body.params, take), inputs, placement, pipeline: pipeline)

    {graph, homes}
  end

  defp homes(%{trace: trace, stages: stages}, %{graph: %{body: body} = graph} = source) do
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

  # Only a result that belongs on a stage counts as placed, so that others can meet in later calls.
  defp run(%{trace: trace, meshes: meshes}, runner, data, host, opts) do
    results = Span.run(trace.function, runner, data, host, opts)
    entries = Enum.zip([results, runner.executable.results, runner.info])

    Leaves.zip(trace.output, entries, fn template, {remote, {{_, _, pspec}, stage}, home} ->
      mesh = Enum.at(meshes.stages, stage)
      sharding = Sharding.from_pspec(pspec, mesh)

      buffer =
        if mesh.nodes,
          do: remote,
          else: tap(Data.here(remote), fn _ -> Data.deallocate(remote) end)

      %{template | data: %Backend{buffer: buffer, sharding: sharding, placed?: home != nil}}
    end)
  end

  defp profile(%{trace: trace} = call, data, host, opts) do
    source = Trace.source(trace)
    names = update_in(Trace.names(trace, source).inputs, &Trace.take_used(&1, trace))
    {graph, _homes} = partition(call, source, &Trace.take_used(&1, trace))

    call
    |> prepare()
    |> Runner.profile(data, host, opts)
    |> Profile.name(graph, call.placement.mesh, names)
  end

  defp explain(%{trace: trace, meshes: meshes} = call) do
    source = Trace.source(trace)
    {graph, _homes} = partition(call, source, & &1)
    plan = Plan.new(graph, call.placement.mesh, Trace.names(trace, source))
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
