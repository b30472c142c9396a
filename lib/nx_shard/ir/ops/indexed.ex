defmodule NxShard.IR.Ops.Indexed do
  @moduledoc false
  # Gathers and scatters, which read or write a window of a table for each row of indices.
  #
  # A `separable` scatter adds to zeros, so devices may each take some rows, and leave a partial sum.

  use NxShard.IR.OpDef

  alias NxShard.IR.Build.{Elementwise, Indexing}
  alias NxShard.IR.{Expr, Graph, Rule}
  alias NxShard.Sharding.Region

  @index {:s, 64}

  # Each device looks up what it holds of a split table, and the parts add up to the result.
  @impl true
  def rule(%{name: :gather, attrs: %{axes: axes} = attrs}, [source, indices], [result]) do
    {rows, windows, single} = indexed(attrs, source, indices, result)

    %Rule{
      operands: [Rule.parallel(source, axes), rows ++ [[]]],
      results: [rows ++ for(dim <- windows, do: if(dim in single, do: [], else: [dim]))],
      reductions: Map.from_keys(single, :sum),
      whole: axes -- single,
      searched: single,
      sparse?: true,
      volume: Tuple.product(result)
    }
  end

  def rule(%{name: :scatter, attrs: %{axes: axes} = attrs}, [target, indices, updates], _results) do
    {rows, windows, single} = indexed(attrs, target, indices, updates)
    summed = for [factor] <- rows, factor < 0, is_map_key(attrs, :separable), do: factor
    rows = for [factor] <- rows, do: if(factor < 0 and summed == [], do: [], else: [factor])
    update = rows ++ for dim <- windows, do: if(dim in axes, do: [], else: [dim])

    %Rule{
      operands: [Rule.parallel(target, axes), rows ++ [[]], update],
      results: [Rule.parallel(target, axes)],
      reductions: Map.from_keys(summed, :sum),
      whole: axes -- single,
      searched: if(summed == [], do: [], else: single),
      sparse?: true,
      volume: Tuple.product(updates)
    }
  end

  # The rows' factors, the dimensions of `whole` that windows span, and those where they have size 1.
  defp indexed(attrs, whole, indices, windows) do
    shared = Map.get(attrs, :shared, 0)

    rows =
      for dim <- Enum.drop(Rule.dims(indices), -1),
          do: [if(dim < shared, do: dim, else: dim - tuple_size(indices))]

    shift = tuple_size(windows) - tuple_size(whole)

    {rows, Enum.drop(Rule.dims(whole), shared),
     Enum.filter(attrs.axes, &(elem(windows, &1 + shift) == 1))}
  end

  @impl true
  def words(op, _graph), do: [op.name | List.wrap(op.attrs[:function])] ++ op.attrs.axes

  @impl true
  def updates(op), do: if(op.name == :scatter, do: [[hd(op.args)]], else: [])

  @impl true
  def batch_attrs(attrs, rank),
    do:
      Map.update(%{attrs | axes: Enum.map(attrs.axes, &(&1 + rank))}, :shared, rank, &(&1 + rank))

  # A permutation of shards is a lookup whose indices are known.
  @impl true
  def reads(%{name: :gather, args: [table, indices], attrs: %{axes: [axis]}} = op, _region, local)
      when is_map_key(local.constants, indices) and not is_map_key(op.attrs, :shared) do
    starts = List.to_tuple(for <<start::signed-native-64 <- local.constants[indices]>>, do: start)
    shape = &Graph.shape(local.graph, &1)
    last = elem(shape.(table), axis) - 1

    if local.graph.types[indices] == {@index, {tuple_size(starts), 1}} and
         elem(shape.(hd(op.results)), axis + 1) == 1 do
      [held, [rows, _columns] = held_indices] = local.held

      picks =
        for {a, b} <- rows, row <- a..(b - 1), do: starts |> elem(row) |> max(0) |> min(last)

      [List.replace_at(held, axis, Region.set(Enum.map(picks, &{&1, &1 + 1}))), held_indices]
    else
      local.held
    end
  end

  def reads(_op, _region, local), do: local.held

  @impl true
  def localize(op, [{table, held}, {indices, rows} | rest] = operands, [region], graph) do
    {type, whole} = graph.types[hd(op.args)]
    with_indices = &OpDef.shrink(op, [{table, held}, {&1, rows} | rest], [region], graph)

    cond do
      List.keymember?(operands, nil, 0) ->
        [Expr.broadcast(Indexing.nothing(type), Region.shape(region))]

      Enum.all?(op.attrs.axes, &(elem(table.shape, &1) == elem(whole, &1))) ->
        with_indices.(indices)

      op.name == :gather ->
        local =
          local_indices(op, indices, held, &Elementwise.clamp(&1, 0, elem(whole, &2) - 1, @index))

        [mask(hd(with_indices.(local)), local)]

      true ->
        with_indices.(local_indices(op, indices, held, fn starts, _axis -> starts end))
    end
  end

  defp local_indices(op, indices, held, adjust) do
    last = Expr.rank(indices) - 1

    op.attrs.axes
    |> Enum.with_index(fn axis, column ->
      starts = Expr.slice_axes(indices, %{last => {column, 1, 1}})
      local_index(adjust.(starts, axis), Enum.at(held, axis))
    end)
    |> Expr.concatenate(last)
  end

  # -1 for an index that another partition holds.
  defp local_index(starts, set) do
    Enum.reduce(set, -1, fn {a, b}, otherwise ->
      offset = Elementwise.compute(:subtract, [starts, a], @index)
      position = Elementwise.compute(:add, [offset, Region.position(set, a)], @index)
      here = Elementwise.compute(:less, [offset, b - a], {:u, 64})
      Elementwise.select(here, position, otherwise, @index)
    end)
  end

  defp mask(windows, local) do
    lowest = Expr.reduce(:min, local, [Expr.rank(local) - 1])
    here = Elementwise.compute(:greater_equal, [lowest, 0], @index)
    here = Expr.broadcast(here, windows.shape, Expr.axes(here))
    Elementwise.select(here, windows, Indexing.nothing(windows.type), windows.type)
  end
end
