defmodule NxShard.Passes.Manual.FreeAxes do
  @moduledoc false
  # A partly manual region leaves the other mesh axes to propagation. Lifting fixes the sharding of
  # every value in it, so this opens those again, for the free axes alone.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild}
  alias NxShard.Sharding.{Annotation, PartitionSpec}

  @doc "The axes that some manual region of the graph does not take."
  @spec find(Graph.t()) :: PartitionSpec.axes()
  def find(graph),
    do: for(%Op{attrs: %{free: axes}} <- Graph.ops(graph), axis <- axes, uniq: true, do: axis)

  @spec open(Graph.t(), PartitionSpec.axes(), PartitionSpec.mesh_shape()) :: Graph.t()
  def open(lifted, [], _mesh), do: lifted

  def open(lifted, free, mesh),
    do: Rebuild.rewrite(lifted, &reopen(&1, &2, PartitionSpec.all_axes(mesh) -- free))

  defp reopen(
         %Op{name: :constrain, args: [value], attrs: %{spec: [axes | _] = pspec}},
         nodes,
         barred
       )
       when is_list(axes) do
    annotation = %Annotation{dims: Enum.map(pspec, &{&1, true, 0}), barred: barred}
    [Expr.constrain(nodes[value], annotation)]
  end

  defp reopen(_op, _nodes, _barred), do: nil
end
