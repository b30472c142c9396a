defmodule NxShard.Passes.Optimize.Layout do
  @moduledoc false
  # Vectors run along the last dimension, so a short one, as in `{n, 3}`, leaves them mostly empty.
  # Such values are computed with a long dimension last, and seen through a view that puts it back.
  # Between two such ops the views cancel.

  alias NxShard.IR.{Expr, Graph, Op, Rebuild, View}
  alias NxShard.Passes.Optimize.Layout.{Choice, Pairwise}
  alias NxShard.Passes.Optimize.Simplify

  @rereads 3

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    case Map.merge(Pairwise.orders(graph), Choice.orders(graph)) do
      orders when orders == %{} -> graph
      orders -> graph |> Rebuild.graph(&build(&1, &2, graph, orders)) |> Simplify.run()
    end
  end

  defp build(%Op{name: :view, args: [x], results: [value], attrs: view}, nodes, graph, orders) do
    seen = Expr.view(nodes[x], Graph.shape(graph, value), view)
    [if(order = orders[value], do: with_dense_source(seen, List.last(order)), else: seen)]
  end

  defp build(%Op{regions: [_ | _]} = op, nodes, graph, orders) do
    each = fn values, fun ->
      Enum.zip_with(values, op.results, &if(orders[&2], do: fun.(&1, orders[&2]), else: &1))
    end

    turn = fn values -> each.(values, &Expr.transpose/2) end
    back = fn values -> each.(values, &Expr.untranspose/2) end
    form = %{pack: turn, unpack: back, plain: & &1}
    back.(Rebuild.control(op, nodes, &build(&1, &2, graph, orders), form))
  end

  defp build(%Op{name: :reduce, args: [x], attrs: attrs}, nodes, _graph, orders)
       when is_map_key(orders, x) do
    {reduced, kept} =
      orders[x] |> Enum.with_index() |> Enum.split_with(&(elem(&1, 0) in attrs.axes))

    result =
      Expr.reduce(
        attrs.kind,
        Expr.transpose(nodes[x], orders[x]),
        Enum.map(reduced, &elem(&1, 1))
      )

    [Expr.transpose(result, View.argsort(Enum.map(kept, &elem(&1, 0))))]
  end

  defp build(%Op{name: name, results: [value]} = op, nodes, graph, orders)
       when name in [:map, :concatenate, :pad, :dot] and is_map_key(orders, value) do
    {type, shape} = graph.types[value]
    order = orders[value]
    turned = List.to_tuple(Enum.map(order, &elem(shape, &1)))

    args =
      for x <- Rebuild.args(op, nodes),
          do: if(name == :dot or x.shape == {}, do: x, else: Expr.transpose(x, order))

    [Expr.untranspose(Expr.new(name, args, type, turned, attrs(op, order)), order)]
  end

  defp build(op, nodes, graph, orders),
    do: Rebuild.same(op, graph, nodes, &build(&1, &2, graph, orders))

  # What is read many times over is worth a copy in which it runs along the long dimension.
  defp with_dense_source(%Expr{op: :view, args: [source], attrs: view} = seen, long) do
    with {dim, _step} when dim != nil <- Enum.at(view.dims, long),
         true <- Enum.any?(Enum.drop(Tuple.to_list(source.shape), dim + 1), &(&1 > 1)),
         true <- Tuple.product(seen.shape) >= @rereads * Tuple.product(source.shape) do
      last = Expr.rank(source) - 1
      copy = Expr.map(:copy, [Expr.move_axis(source, dim, last)])
      copy |> Expr.move_axis(last, dim) |> Expr.view(seen.shape, view)
    else
      _dense -> seen
    end
  end

  defp with_dense_source(seen, _long), do: seen

  defp attrs(%Op{name: :map, attrs: attrs}, _order), do: attrs
  defp attrs(%Op{name: :concatenate, attrs: attrs}, order), do: %{axis: moved(attrs.axis, order)}

  defp attrs(%Op{name: :pad, attrs: attrs}, order),
    do: %{amounts: Enum.map(order, &Enum.at(attrs.amounts, &1))}

  defp attrs(%Op{name: :dot, attrs: attrs}, order),
    do: %{attrs | labels: for(labels <- attrs.labels, do: Enum.map(labels, &moved(&1, order)))}

  defp moved(dim, order), do: Enum.find_index(order, &(&1 == dim)) || dim
end
