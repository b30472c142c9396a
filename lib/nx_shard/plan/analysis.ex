defmodule NxShard.Plan.Analysis do
  @moduledoc false
  # Compiles a partitioned graph, to learn its kernels, work and memory.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.{CostAnalysis, Topology}
  alias NxShard.IR.{Graph, Op, Type}
  alias NxShard.Plan.{Kernels, Names}
  alias NxShard.Runtime.Executable

  @typedoc "On a mesh of nodes, `kernels`, `named` and `steps` are those of the first partition."
  @type t :: %{
          kernels: String.t(),
          named: [Kernels.kernel()],
          steps: [NxShard.Runtime.Schedule.step()],
          work: [float()],
          peak_bytes: non_neg_integer(),
          crossing: %{Op.value() => non_neg_integer()} | nil
        }

  @spec run(Graph.t(), Mesh.t(), Names.t()) :: t()
  def run(graph, %{nodes: nil} = mesh, names) do
    executable = Executable.new(graph, mesh.shape)
    {kernels, arena_bytes, work} = Executable.describe(executable)

    held =
      for value <- Enum.uniq(graph.body.params ++ graph.body.results),
          {type, shape} = graph.types[value],
          do: Type.bytes(type, shape)

    %{
      kernels: kernels,
      named: Kernels.list(executable, graph, mesh, names),
      steps: Executable.steps(executable),
      work: work,
      peak_bytes: arena_bytes + Enum.sum(held),
      crossing: nil
    }
  end

  # The first partition holds a part of every tensor. Its program returns a token first.
  def run(graph, mesh, names) do
    {{executable, local}, analysis} = Map.pop!(CostAnalysis.new(graph, mesh), :first)
    local_mesh = %{mesh | shape: Topology.new(mesh).local}
    names = %{names | results: [nil | names.results]}
    named = Kernels.list(executable, local, local_mesh, names)
    Map.merge(analysis, %{named: named, steps: Executable.steps(executable)})
  end
end
