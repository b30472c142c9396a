defmodule NxShard.Cluster.Compile.LocalOps do
  @moduledoc false
  # An op on one partition's data. Most do not care which indices those are, and only get smaller. The
  # others are told here. An operand is `{data, region}`, and its data is nil if the region is empty.

  alias NxShard.Cluster.Compile.{Exchange, Reads}
  alias NxShard.IR.Build.{Elementwise, Reductions}
  alias NxShard.IR.{Expr, Graph, Op, Rebuild, Type}
  alias NxShard.Sharding.Region

  @type operand :: {Expr.t() | nil, Region.t()}

  @index {:s, 64}

  @doc "`regions` are those of the results, and are not empty."
  @spec build(Op.t(), [operand()], [Region.t()], Graph.t()) :: [Expr.t()]
  def build(%Op{name: name} = op, operands, [region], graph)
      when name in [:view, :pad, :concatenate] do
    [by_boxes(Reads.moving(op, graph), region, &box(op, operands, &1, graph))]
  end

  def build(op, operands, regions, graph) do
    types = Enum.zip_with(op.results, regions, &{elem(graph.types[&1], 0), Region.shape(&2)})

    cond do
      Enum.any?(operands, &match?({nil, _region}, &1)) ->
        [nothing(op, hd(types))]

      op.name in [:gather, :scatter] ->
        [indexed(op, operands, hd(types), Graph.shape(graph, hd(op.args)))]

      true ->
        Rebuild.copy(op, Enum.map(operands, &elem(&1, 0)), types)
    end
  end

  # A partition that holds none of what is reduced still owes its part.
  defp nothing(%Op{name: :gather}, {type, shape}), do: Expr.broadcast(absent(type), shape)

  defp nothing(op, {type, shape}),
    do: op.attrs |> Map.get(:kind, :sum) |> Reductions.neutral(type) |> Expr.broadcast(shape)

  # What leaves any element as it is when the parts of a lookup are added.
  defp absent({family, bits} = type) when family in [:f, :c] and bits >= 32,
    do: Expr.map(:negate, [Expr.scalar(0, type)])

  defp absent(type), do: Expr.constant(<<0::size(8 * Type.width(type))>>, type, {})

  defp by_boxes([], box, build), do: build.(box)

  defp by_boxes([dim | dims], region, build) do
    for(
      range <- Enum.at(region, dim),
      do: by_boxes(dims, List.replace_at(region, dim, [range]), build)
    )
    |> Expr.concatenate(dim)
  end

  defp box(%Op{name: :view, attrs: view} = op, [operand], box, graph) do
    {source, _part} = read(op, operand, 0, box, graph)

    # What is read starts at 0, so a dimension that runs backward starts at its end.
    starts =
      for dim <- Expr.axes(source) do
        Enum.sum(
          for {{^dim, step}, set} <- Enum.zip(view.dims, box),
              step < 0,
              do: -step * (Region.count(set) - 1)
        )
      end

    Expr.view(source, Region.shape(box), %{view | starts: starts})
  end

  defp box(%Op{name: :pad, attrs: attrs} = op, [operand, {fill, []}], box, graph) do
    case read(op, operand, 0, box, graph) do
      {nil, _part} ->
        Expr.broadcast(fill, Region.shape(box))

      {source, part} ->
        Expr.pad(source, fill, Enum.zip_with([attrs.amounts, box, part], &amounts/1))
    end
  end

  defp box(%Op{name: :concatenate} = op, operands, box, graph) do
    operands
    |> Enum.with_index(&elem(read(op, &1, &2, box, graph), 0))
    |> Enum.filter(& &1)
    |> Expr.concatenate(op.attrs.axis)
  end

  defp read(op, {data, held}, index, box, graph) do
    part = Reads.of_box(op, graph, index, box)
    {Region.shape(part) && Region.cut(data, held, part, Exchange.tools()), part}
  end

  defp amounts([{low, _high, interior}, [{a, b}], [{first, stop}]]),
    do: {low + first * (interior + 1) - a, b - 1 - low - (stop - 1) * (interior + 1), interior}

  defp amounts([_unpadded, _box, _part]), do: {0, 0, 0}

  defp indexed(
         %Op{attrs: %{axes: axes}} = op,
         [{table, held}, {indices, _} | rest],
         {type, shape},
         whole
       ) do
    last = Expr.rank(indices) - 1

    apply_to =
      &Expr.new(
        op.name,
        [table, &1 | Enum.map(rest, fn {data, _region} -> data end)],
        type,
        shape,
        op.attrs
      )

    if Enum.all?(axes, &(elem(table.shape, &1) == elem(whole, &1))) do
      apply_to.(indices)
    else
      local =
        axes
        |> Enum.with_index(fn axis, column ->
          starts = Expr.slice_axes(indices, %{last => {column, 1, 1}})
          starts = if op.name == :gather, do: clamp(starts, elem(whole, axis) - 1), else: starts
          local_index(starts, Enum.at(held, axis))
        end)
        |> Expr.concatenate(last)

      if op.name == :gather, do: mask(apply_to.(local), local), else: apply_to.(local)
    end
  end

  defp clamp(starts, last),
    do: Elementwise.compute(:min, [Elementwise.compute(:max, [starts, 0], @index), last], @index)

  # -1 for an index that another partition holds.
  defp local_index(starts, set) do
    Enum.reduce(set, -1, fn {a, b}, otherwise ->
      offset = Elementwise.compute(:subtract, [starts, a], @index)
      position = Elementwise.compute(:add, [offset, Region.position(set, a)], @index)

      Elementwise.select(
        Elementwise.compute(:less, [offset, b - a], {:u, 64}),
        position,
        otherwise,
        @index
      )
    end)
  end

  defp mask(windows, local) do
    lowest = Expr.reduce(:min, local, [Expr.rank(local) - 1])
    here = Elementwise.compute(:greater_equal, [lowest, 0], @index)

    Elementwise.select(
      Expr.broadcast(here, windows.shape, Expr.axes(here)),
      windows,
      absent(windows.type),
      windows.type
    )
  end
end
