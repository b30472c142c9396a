defmodule NxShard.IR.Ops.Pad do
  @moduledoc false
  # Surrounds and interleaves its operand with a scalar.

  use NxShard.IR.OpDef

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Graph, PerDevice, Rule}
  alias NxShard.Sharding.Region

  @impl true
  def rule(%{attrs: %{amounts: amounts}}, [from, {}], [to]) do
    windows =
      for {{low, _high, interior}, dim} <- Enum.with_index(amounts),
          elem(from, dim) != elem(to, dim),
          into: %{} do
        {dim, [Rule.shifted(low, interior + 1), nil]}
      end

    %{Rule.elementwise([from, {}], [to]) | windows: windows}
  end

  @impl true
  def words(op, _graph), do: [:pad | Enum.flat_map(op.attrs.amounts, &Tuple.to_list/1)]

  @impl true
  def batch(op, [x, fill], lead, [{type, shape}]) do
    x = PerDevice.spread(x, lead)
    pad = &Expr.pad(&1, &2, List.duplicate({0, 0, 0}, length(lead)) ++ op.attrs.amounts)

    if is_struct(fill, PerDevice) do
      inside = pad.(Expr.full(1, {:u, 8}, x.shape), Expr.scalar(0, {:u, 8}))
      fill = PerDevice.broadcast(fill, lead, shape)
      [Elementwise.select(inside, pad.(x, Expr.scalar(0, type)), fill, type)]
    else
      [pad.(x, fill)]
    end
  end

  @impl true
  def moving(%{args: [x, _fill], results: [result]}, graph) do
    {from, to} = {Graph.shape(graph, x), Graph.shape(graph, result)}
    for dim <- Rule.dims(to), elem(from, dim) != elem(to, dim), do: dim
  end

  @impl true
  def reads(%{args: [x, _fill], attrs: attrs}, box, %{graph: graph}) do
    unpad = fn [set, {low, _high, interior}, size] ->
      Region.unpad(set, low, interior + 1, size)
    end

    [Enum.zip_with([box, attrs.amounts, Tuple.to_list(Graph.shape(graph, x))], unpad), []]
  end

  @impl true
  def localize(_op, [{nil, _part}, {fill, []}], [box], _graph),
    do: [Expr.broadcast(fill, Region.shape(box))]

  def localize(op, [{source, part}, {fill, []}], [box], _graph),
    do: [Expr.pad(source, fill, Enum.zip_with([op.attrs.amounts, box, part], &amounts/1))]

  defp amounts([{low, _high, interior}, [{a, b}], [{first, stop}]]),
    do: {low + first * (interior + 1) - a, b - 1 - low - (stop - 1) * (interior + 1), interior}

  defp amounts([_unpadded, _box, _part]), do: {0, 0, 0}
end
