defmodule NxShard.Cluster.CostAnalysis do
  @moduledoc false
  # What a plan says of a graph on a mesh of nodes, or of a pipeline. It compiles every partition's program here.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Compile.{Batch, Distribution, NodePartition, Stages, Transfers}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.{Graph, Op}
  alias NxShard.Runtime.Executable

  @typedoc """
  What one stage costs. `first` has the program of its first partition. `crossing` has, by a
  collective's result, the most bytes that a node sends to others for it.
  """
  @type t :: %{
          stage: Stages.stage(),
          first: {Executable.t(), Graph.t()},
          kernels: String.t(),
          work: [float()],
          peak_bytes: non_neg_integer(),
          crossing: %{Op.value() => non_neg_integer()}
        }

  @spec stages(Graph.t(), Mesh.t()) :: [t()]
  def stages(graph, mesh), do: Enum.map(Stages.cut(graph), &stage(&1, Topology.new(mesh)))

  @doc "The memory of a run on the fullest partition. That need not be the one with the largest shards."
  @spec most_bytes(Graph.t(), Mesh.t()) :: non_neg_integer()
  def most_bytes(graph, mesh) do
    topology = Topology.new(mesh)

    Enum.max(
      for stage <- Stages.cut(graph),
          batched = stage.graph |> Distribution.run(topology) |> Batch.run(),
          partition <- Topology.partitions(topology),
          do: NodePartition.compile(batched, partition).executable.run_bytes
    )
  end

  defp stage(stage, topology) do
    distribution = Distribution.run(stage.graph, topology)
    batched = Batch.run(distribution)

    [first | others] = Topology.partitions(topology)
    {%{executable: executable}, local} = NodePartition.with_graph(batched, first)
    executables = [executable | Enum.map(others, &NodePartition.compile(batched, &1).executable)]
    descriptions = Enum.map(executables, &Executable.describe/1)

    %{
      stage: stage,
      first: {executable, local},
      kernels: elem(hd(descriptions), 0),
      work: Enum.flat_map(descriptions, &elem(&1, 2)),
      peak_bytes: executables |> Enum.map(& &1.run_bytes) |> Enum.sum(),
      crossing: crossing(distribution)
    }
  end

  defp crossing(%{topology: topology} = distribution) do
    for op <- Graph.ops(distribution.graph),
        {from, to, bytes} <- Transfers.bytes(op, distribution),
        not Topology.same_node?(topology, from, to),
        reduce: %{} do
      sent ->
        Map.update(
          sent,
          {op.attrs.cause, div(from, topology.partitions_per_node)},
          bytes,
          &(&1 + bytes)
        )
    end
    |> Enum.reduce(%{}, fn {{cause, _node}, bytes}, most ->
      Map.update(most, cause, bytes, &max(&1, bytes))
    end)
  end
end
