defmodule NxShard.Cluster.Compile.Reads do
  @moduledoc false
  # What part of an operand a view, pad or concatenation reads for part of its result. These are the
  # ops whose indices move, so a partition works out one box of their result at a time.

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Sharding.Region

  @doc "Notes where each operand of a concatenation lies, for the functions below."
  @spec prepare(Op.t(), Graph.t()) :: Op.t()
  def prepare(%Op{name: :concatenate, attrs: %{axis: axis}} = op, graph) do
    sizes = Enum.map(op.args, &elem(Graph.shape(graph, &1), axis))
    {spans, _end} = Enum.map_reduce(sizes, 0, &{{&2, &1}, &2 + &1})
    put_in(op.attrs[:spans], List.to_tuple(spans))
  end

  def prepare(op, _graph), do: op

  @doc "The result's dimensions whose indices are not simply the operand's."
  @spec moving(Op.t(), Graph.t()) :: [non_neg_integer()]
  def moving(%Op{name: :view, args: [x], attrs: view}, graph) do
    for {{dim, _step}, r} <- Enum.with_index(view.dims),
        dim && Enum.at(Graph.pspec(graph, x), dim) == [],
        do: r
  end

  def moving(%Op{name: :pad, args: [x, _fill], results: [result]}, graph) do
    {from, to} = {Graph.shape(graph, x), Graph.shape(graph, result)}
    for dim <- 0..(tuple_size(to) - 1)//1, elem(from, dim) != elem(to, dim), do: dim
  end

  def moving(%Op{name: :concatenate, attrs: %{axis: axis}}, _graph), do: [axis]

  @doc "The region of the operand at `index` that all of `region` needs."
  @spec of_region(Op.t(), Graph.t(), non_neg_integer(), Region.t()) :: Region.t()
  def of_region(op, graph, index, region) do
    if Region.shape(region) do
      op
      |> moving(graph)
      |> Enum.reduce(
        [region],
        &for(box <- &2, range <- Enum.at(box, &1), do: List.replace_at(box, &1, [range]))
      )
      |> Enum.map(&of_box(op, graph, index, &1))
      |> Region.union()
    else
      for _size <- Tuple.to_list(Graph.shape(graph, hd(op.args))), do: []
    end
  end

  @doc "The same for a region that has one range in each moving dimension."
  @spec of_box(Op.t(), Graph.t(), non_neg_integer(), Region.t()) :: Region.t()
  def of_box(%Op{name: :view, args: [x], attrs: view}, graph, 0, box) do
    for {{start, axes}, dim} <- Enum.with_index(Enum.zip(view.starts, Graph.pspec(graph, x))) do
      movers = for {{^dim, step}, set} <- Enum.zip(view.dims, box), do: {step, set}

      case movers do
        [{1, set}] when axes != [] -> set
        _moving -> [Enum.reduce(movers, {start, start + 1}, &widen/2)]
      end
    end
  end

  def of_box(%Op{name: :pad, args: [x, _fill], attrs: attrs}, graph, 0, box) do
    Enum.zip_with([box, attrs.amounts, Tuple.to_list(Graph.shape(graph, x))], fn
      [set, {low, _high, interior}, size] -> unpadded(set, low, interior + 1, size)
    end)
  end

  def of_box(%Op{name: :concatenate, attrs: attrs}, _graph, index, box) do
    {start, size} = elem(attrs.spans, index)
    List.update_at(box, attrs.axis, &unpadded(&1, start, 1, size))
  end

  defp widen({step, [{a, b}]}, {low, high}),
    do: {low + min(step * a, step * (b - 1)), high + max(step * a, step * (b - 1))}

  defp unpadded(set, low, step, size) do
    first_from = &(-Integer.floor_div(low - &1, step))
    Region.set(for {a, b} <- set, do: {max(first_from.(a), 0), min(first_from.(b), size)})
  end
end
