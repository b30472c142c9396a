defmodule NxShard.Passes.Optimize.Accumulate do
  @moduledoc false
  # The gradient of many slices or lookups of one array is a sum of arrays that are zero but for a
  # piece. Building each of them takes time and memory for the whole array, so this adds the pieces
  # to one accumulator, in place.

  alias NxShard.IR.Build.Indexing
  alias NxShard.IR.{Expr, Graph, Op, Rebuild, Uses, View}
  alias NxShard.Passes.Optimize.Simplify

  # Fewer terms fuse into one loop, and so do a stencil's, whose pieces are nearly whole.
  @fewest_small 4
  @fewest_large 32

  @spec run(Graph.t()) :: Graph.t()
  def run(graph) do
    ops = Graph.ops(graph)
    repeated = repeated(graph.body, false, %{})
    fewest = if repeated == %{}, do: @fewest_small, else: 1

    with true <-
           Enum.count(ops, &(&1.name in [:pad, :scatter])) >= fewest and adds_piece?(ops, %{}),
         sums when sums != %{} <- sparse_sums(ops, graph, repeated) do
      graph |> Rebuild.rewrite(&build(&1, &2, graph, sums)) |> Simplify.run()
    else
      _none -> graph
    end
  end

  # The additions in loops.
  defp repeated(region, in_loop?, found) do
    Enum.reduce(region.ops, found, fn
      %Op{name: :map, attrs: %{function: :add}, results: [value]}, found when in_loop? ->
        Map.put(found, value, true)

      op, found ->
        Enum.reduce(op.regions, found, &repeated(&1, in_loop? or op.name == :while, &2))
    end)
  end

  defp adds_piece?([], _pieces), do: false

  defp adds_piece?([%Op{name: name, results: [value | _]} = op | ops], pieces) do
    reads? = Enum.any?(op.args, &is_map_key(pieces, &1))

    if name in [:pad, :scatter] or (reads? and name in [:reshape, :view]),
      do: adds_piece?(ops, Map.put(pieces, value, true)),
      else: (reads? and op.attrs[:function] == :add) or adds_piece?(ops, pieces)
  end

  # The terms of each sum that has enough pieces, by the value of the whole sum.
  defp sparse_sums(ops, graph, repeated) do
    uses = Uses.count(graph)
    made_by = for %Op{results: [value]} = op <- ops, into: %{}, do: {value, op}

    adds =
      for {value, %Op{attrs: %{function: :add}, name: :map} = op} <- made_by, do: {value, op.args}

    added =
      for {_value, args} <- adds, arg <- args, Uses.of(uses, arg) == 1, into: %{}, do: {arg, true}

    {inner, whole} = Enum.split_with(adds, &is_map_key(added, elem(&1, 0)))
    inner = Map.new(inner)

    sums =
      for {value, args} <- whole do
        terms =
          for term <- terms(args, inner, []),
              do: {term, piece_size(made_by[term], made_by, graph)}

        {pieces, dense} = Enum.split_with(terms, &elem(&1, 1))
        {pieces, sizes} = Enum.unzip(pieces)
        shares = Enum.map(sizes, &(&1 / Graph.size(graph, value)))
        %{value: value, pieces: pieces, dense: Enum.map(dense, &elem(&1, 0)), shares: shares}
      end

    # A loop may add one piece in each round, also once it is unrolled.
    unrolled? = Enum.count(sums, &tiny?(&1.shares)) >= @fewest_large

    for sum <- sums,
        many?(sum.shares) or (unrolled? and tiny?(sum.shares)) or
          (is_map_key(repeated, sum.value) and small?(sum.shares)),
        into: %{},
        do: {sum.value, sum}
  end

  defp terms(values, inner, later) do
    List.foldr(values, later, fn value, later ->
      if args = inner[value], do: terms(args, inner, later), else: [value | later]
    end)
  end

  defp many?(shares) do
    count = length(shares)
    count >= @fewest_large or (count >= @fewest_small and 2 * Enum.sum(shares) <= count)
  end

  defp small?(shares), do: shares != [] and Enum.sum(shares) <= 1 / @fewest_small
  defp tiny?(shares), do: shares != [] and Enum.max(shares) <= 1 / @fewest_large

  defp piece_size(%Op{name: :pad, args: [piece, fill]}, made_by, graph),
    do: zero?(made_by[fill], made_by) && Graph.size(graph, piece)

  defp piece_size(%Op{name: :scatter, args: [target, _indices, piece]}, made_by, graph),
    do: zero?(made_by[target], made_by) && Graph.size(graph, piece)

  defp piece_size(%Op{name: name, args: [x]}, made_by, graph) when name in [:reshape, :view],
    do: piece_size(made_by[x], made_by, graph)

  defp piece_size(_op, _made_by, _graph), do: nil

  defp zero?(%Op{name: :view, args: [x]}, made_by), do: zero?(made_by[x], made_by)

  defp zero?(%Op{name: :constant, attrs: %{data: data}}, _made_by),
    do: data == <<0::size(bit_size(data))>>

  defp zero?(_op, _made_by), do: false

  defp build(%Op{results: [value]}, nodes, graph, sums) when is_map_key(sums, value) do
    {type, shape} = graph.types[value]
    %{pieces: pieces, dense: dense} = sums[value]

    start =
      case Enum.map(dense, &nodes[&1]) do
        [] -> Expr.scalar(0, type)
        terms -> Enum.reduce(terms, &Expr.map(:add, [&2, &1]))
      end

    add = &(add_piece(&2, nodes[&1]) || Expr.map(:add, [&2, nodes[&1]]))
    [Enum.reduce(pieces, Expr.broadcast(start, shape), add)]
  end

  defp build(_op, _nodes, _graph, _sums), do: nil

  # Gives nil for a term that is not a piece in zeros.
  defp add_piece(%{shape: shape} = accumulator, %{shape: shape} = term),
    do: add(accumulator, term)

  defp add_piece(_accumulator, _scalar), do: nil

  defp add(accumulator, %Expr{op: :pad, args: [piece, fill], attrs: %{amounts: amounts}}) do
    if Indexing.zero?(fill) do
      spread = Expr.pad(piece, fill, for({_low, _high, gap} <- amounts, do: {0, 0, gap}))
      Indexing.add_slice(accumulator, Enum.map(amounts, &elem(&1, 0)), spread)
    end
  end

  # Several windows that are copied may overlap, and then only the last counts.
  defp add(accumulator, %Expr{op: :scatter, args: [target, indices, windows], attrs: attrs}) do
    if Indexing.zero?(target) and (attrs.function == :add or Expr.rank(indices) == 1),
      do:
        Expr.new(
          :scatter,
          [accumulator, indices, windows],
          accumulator.type,
          accumulator.shape,
          Map.delete(%{attrs | function: :add}, :separable)
        )
  end

  defp add(accumulator, %Expr{op: :reshape, args: [x]}) do
    with %Expr{} = sum <- add(Expr.reshape(accumulator, x.shape), x),
         do: Expr.reshape(sum, accumulator.shape)
  end

  defp add(accumulator, %Expr{op: :view, args: [x], attrs: view}) do
    with %{} = back <- View.inverse(view, x.shape, accumulator.shape),
         %Expr{} = sum <- add(Expr.view(accumulator, x.shape, back), x),
         do: Expr.view(sum, accumulator.shape, view)
  end

  defp add(_accumulator, _dense), do: nil
end
