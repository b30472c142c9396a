defmodule NxShard.IR.LocalOps do
  @moduledoc false
  # An op on a part of its tensors, such as a node holds. One whose indices move is worked out a box at a time.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Expr, Graph, Op, OpDef}
  alias NxShard.Sharding.Region

  @doc "The region of each operand that `region` of the result needs."
  @spec reads(Op.t(), Region.t(), OpDef.local()) :: [Region.t()]
  def reads(op, region, local) do
    read = &definition(op).reads(op, &1, local)

    case {definition(op).moving(op, local.graph), Region.shape(region)} do
      {nil, _shape} -> read.(region)
      {_dims, nil} -> for held <- local.held, do: Enum.map(held, fn _set -> [] end)
      {dims, _shape} -> by_boxes(dims, region, read, &unite/2)
    end
  end

  defp unite(reads, _dim), do: Enum.zip_with(reads, &Region.union/1)

  @doc "`regions` are those of the results, and are not empty."
  @spec build(Op.t(), [OpDef.operand()], [Region.t()], Graph.t()) :: [Expr.t()]
  def build(op, operands, regions, graph) do
    case definition(op).moving(op, graph) do
      nil -> definition(op).localize(op, operands, regions, graph)
      dims -> [by_boxes(dims, hd(regions), &box(op, operands, &1, graph), &Expr.concatenate/2)]
    end
  end

  defp box(op, operands, box, graph) do
    local = %{graph: graph, held: Enum.map(operands, &elem(&1, 1)), constants: %{}}

    parts =
      Enum.zip_with(operands, definition(op).reads(op, box, local), fn {data, held}, part ->
        {Region.shape(part) && OpDef.cut(data, held, part), part}
      end)

    hd(definition(op).localize(op, parts, [box], graph))
  end

  defp by_boxes([], box, fun, _join), do: fun.(box)

  defp by_boxes([dim | dims], region, fun, join) do
    Enum.at(region, dim)
    |> Enum.map(&by_boxes(dims, List.replace_at(region, dim, [&1]), fun, join))
    |> join.(dim)
  end
end
