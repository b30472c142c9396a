defmodule NxShard.IR.Ops.Concatenate do
  @moduledoc false
  # Joins its operands along an axis.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Expr, Graph, Rule}
  alias NxShard.Sharding.Region

  @impl true
  def rule(%{attrs: %{axis: axis}}, operands, [shape]) do
    {reaches, _end} = Enum.map_reduce(operands, 0, &{Rule.shifted(&2, 1), &2 + elem(&1, axis)})

    %{Rule.elementwise(operands, [shape]) | windows: %{axis => reaches}}
  end

  @impl true
  def words(op, _graph), do: [:concatenate, op.attrs.axis]

  @impl true
  def batch_attrs(attrs, rank), do: %{attrs | axis: attrs.axis + rank}

  @impl true
  def moving(op, _graph), do: [op.attrs.axis]

  @impl true
  def reads(%{args: args, attrs: %{axis: axis}}, box, %{graph: graph}) do
    {parts, _end} =
      Enum.map_reduce(args, 0, fn value, start ->
        size = elem(Graph.shape(graph, value), axis)
        {List.update_at(box, axis, &Region.unpad(&1, start, 1, size)), start + size}
      end)

    parts
  end

  @impl true
  def localize(op, operands, _boxes, _graph),
    do: [Expr.concatenate(for({data, _part} <- operands, data, do: data), op.attrs.axis)]
end
