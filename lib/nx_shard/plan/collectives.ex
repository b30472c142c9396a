defmodule NxShard.Plan.Collectives do
  @moduledoc false
  # The collectives of a partitioned graph, with their sizes and the tensors that they are for.

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op, Printer, Type}
  alias NxShard.Plan.{Kernels, Undone}
  alias NxShard.Sharding
  alias NxShard.Sharding.PartitionSpec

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

    for %Op{attrs: %{over: [_ | _] = axes}, args: [operand], results: [result]} = op <-
          Graph.ops(graph) do
      entry = %{
        kind: if(op.name == :halo, do: :collective_permute, else: op.name),
        axes: Sharding.name_axes(axes, mesh),
        bytes: bytes(op, graph, mesh),
        name: Map.get(places, operand, ""),
        type: Printer.type(graph, Mesh.axes(mesh), operand),
        in_loop?: result in looped,
        reason: reasons[result]
      }

      {result,
       if(crossing, do: Map.put(entry, :crossing_bytes, crossing[result] || 0), else: entry)}
    end
  end

  defp bytes(%Op{results: [result]} = op, graph, mesh) do
    {type, shape} = graph.types[result]
    local = PartitionSpec.local_shape(shape, Graph.pspec(graph, result), mesh.shape)
    (op.attrs[:elements] || Tuple.product(local)) * Type.width(type)
  end
end
