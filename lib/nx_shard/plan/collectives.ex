defmodule NxShard.Plan.Collectives do
  @moduledoc false
  # The collectives of a partitioned graph, with their sizes and the tensors that they are for.

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op, Printer, Type}
  alias NxShard.Passes.Pipeline.Homes
  alias NxShard.Plan.{Kernels, Undone}
  alias NxShard.Sharding

  @typedoc "`type` is the operand's. Only a collective that undoes a split has a `reason`."
  @type entry :: %{
          :kind => NxShard.Plan.kind(),
          :axes => [Mesh.axis()],
          :bytes => pos_integer(),
          optional(:crossing_bytes) => non_neg_integer(),
          :name => String.t(),
          :type => String.t(),
          :in_loop? => boolean(),
          :reason => String.t() | nil
        }

  @doc "In program order, each with its result. `crossing` is nil on one node."
  @spec list(Graph.t(), Mesh.t(), %{Op.value() => String.t()}, map() | nil) :: [
          {Op.value(), entry()}
        ]
  def list(graph, mesh, places, crossing) do
    {reasons, looped} = {Undone.reasons(graph, mesh), Kernels.in_loops(graph)}
    homes = Homes.find(graph)

    for %Op{args: [operand], results: [result]} = op <- Graph.ops(graph),
        [_ | _] = axes <- [axes(op, graph, mesh, homes)] do
      entry = %{
        kind: if(op.name in [:halo, :add_dependency], do: :collective_permute, else: op.name),
        axes: axes,
        bytes: bytes(op, graph, mesh),
        name: Map.get(places, operand, ""),
        type: Printer.type(graph, Mesh.axes(mesh), operand),
        in_loop?: result in looped,
        reason: reasons[result]
      }

      sent = crossing && op.name != :add_dependency && (crossing[result] || 0)
      {result, if(sent, do: Map.put(entry, :crossing_bytes, sent), else: entry)}
    end
  end

  defp axes(op, graph, mesh, homes) do
    if Homes.crossing(op, homes),
      do: [graph.pipeline.axis],
      else: Sharding.name_axes(Map.get(op.attrs, :over, []), mesh)
  end

  defp bytes(%Op{results: [result], attrs: %{elements: count}}, graph, _mesh),
    do: count * Type.width(elem(graph.types[result], 0))

  defp bytes(%Op{results: [result]}, graph, mesh),
    do: Graph.shard_bytes(graph, result, mesh.shape)
end
