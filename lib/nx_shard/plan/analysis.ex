defmodule NxShard.Plan.Analysis do
  @moduledoc false
  # Compiles a partitioned graph, to learn its kernels, work and memory.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.{CostAnalysis, Topology}
  alias NxShard.IR.{Graph, Op}
  alias NxShard.Plan.{Kernels, Names}
  alias NxShard.Runtime.Executable

  @typedoc """
  Where there are several partitions, `kernels`, `named` and `steps` are those of the first. `costs` has
  the kernels of each stage's first.
  """
  @type t :: %{
          kernels: String.t(),
          named: [Kernels.kernel()],
          costs: [Kernels.kernel()],
          stage_bytes: [non_neg_integer()] | nil,
          steps: [NxShard.Runtime.Schedule.step()],
          work: [float()],
          peak_bytes: non_neg_integer(),
          crossing: %{Op.value() => non_neg_integer()} | nil
        }

  @spec run(Graph.t(), Mesh.t(), Names.t()) :: t()
  def run(%{pipeline: nil} = graph, %{nodes: nil} = mesh, names) do
    executable = Executable.new(graph, mesh.shape)
    {kernels, arena_bytes, work} = Executable.describe(executable)

    held =
      for value <- Enum.uniq(graph.body.params ++ graph.body.results),
          do: Graph.bytes(graph, value)

    named = Kernels.list(executable, graph, mesh, names)

    %{
      kernels: kernels,
      named: named,
      costs: named,
      stage_bytes: nil,
      steps: Executable.steps(executable),
      work: work,
      peak_bytes: arena_bytes + Enum.sum(held),
      crossing: nil
    }
  end

  def run(graph, mesh, names) do
    [%{first: {executable, _local}} = first | _] = stages = CostAnalysis.stages(graph, mesh)
    named = Enum.map(stages, &named(&1, %{mesh | shape: Topology.new(mesh).local}, names))
    bytes = Enum.map(stages, & &1.peak_bytes)

    %{
      kernels: first.kernels,
      named: hd(named),
      costs: Enum.concat(named),
      stage_bytes: graph.pipeline && bytes,
      steps: Executable.steps(executable),
      work: Enum.flat_map(stages, & &1.work),
      peak_bytes: Enum.sum(bytes),
      crossing: mesh.nodes && Enum.reduce(stages, %{}, &Map.merge(&2, &1.crossing))
    }
  end

  # The first partition holds a part of every tensor. Its program returns a token first.
  defp named(%{first: {executable, local}, stage: stage}, mesh, names) do
    {inputs, results} =
      {List.to_tuple(names.inputs), Map.new(Enum.with_index(names.results, &{&2, &1}))}

    inputs = Enum.map(stage.params, &elem(inputs, &1))
    results = [nil | Enum.map(stage.results, &results[&1])]
    Kernels.list(executable, local, mesh, %{names | inputs: inputs, results: results})
  end
end
