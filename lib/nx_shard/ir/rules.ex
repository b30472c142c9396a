defmodule NxShard.IR.Rules do
  @moduledoc false
  # The sharding rule of each op. A rule describes the op and never looks at a mesh.
  # Factor `d` is usually dimension `d` of the result, and smaller factors are outer loops.

  alias NxShard.IR.{Graph, Op, Rule, View}

  @doc "Regions and calls to the host have no loops. They take values in whatever partition spec."
  @spec has_rule?(Op.t()) :: boolean()
  def has_rule?(op), do: op.name not in [:while, :if, :call, :tap, :add_dependency]

  @spec for_op(Op.t(), Graph.t()) :: Rule.t()
  def for_op(op, graph) do
    operands = Enum.map(op.args, &Graph.shape(graph, &1))
    results = Enum.map(op.results, &Graph.shape(graph, &1))
    with_sizes(rule(op.name, op.attrs, operands, results), operands ++ results)
  end

  @doc """
  Pairs each op with `fun.(op)`, which is called once for ops that have the same rule and `detail`.
  The layers of a model repeat, and the garbage collector has far less to copy if they share.
  """
  @spec map_alike([Op.t()], Graph.t(), (Op.t() -> term()), (Op.t() -> value)) :: [{Op.t(), value}]
        when value: term()
  def map_alike(ops, graph, detail \\ fn _op -> nil end, fun) do
    {pairs, _known} =
      Enum.map_reduce(ops, %{}, fn op, known ->
        shapes = Enum.map(op.results ++ op.args, &Graph.shape(graph, &1))
        key = {op.name, op.args != [] && has_rule?(op) && op.attrs, shapes, detail.(op)}

        case known do
          %{^key => value} -> {{op, value}, known}
          %{} -> with value = fun.(op), do: {{op, value}, Map.put(known, key, value)}
        end
      end)

    pairs
  end

  @doc "The rule that ties together values of one shape, such as those in one slot of a loop."
  @spec identity(tuple(), pos_integer()) :: Rule.t()
  def identity(shape, operand_count) do
    operands = List.duplicate(shape, operand_count)
    with_sizes(rule(:map, %{}, operands, [shape]), operands ++ [shape])
  end

  defp with_sizes(rule, shapes) do
    sizes =
      for {tensor, shape} <- Enum.zip(rule.operands ++ rule.results, shapes),
          {[factor], size} <- Enum.zip(tensor, Tuple.to_list(shape)),
          into: %{},
          do: {factor, size}

    sizes = Map.merge(sizes, rule.sizes)
    volume = Enum.max([Enum.product(Map.values(sizes)) | Enum.map(shapes, &Tuple.product/1)])
    %{rule | sizes: sizes, volume: rule.volume || volume}
  end

  # Every device can have all of these for nothing, so they never tie their users together.
  defp rule(name, _attrs, [], [shape]) when name in [:constant, :iota] do
    %Rule{results: [unsplit(shape)]}
  end

  defp rule(name, _attrs, operands, [shape]) when name in [:map, :constrain, :permute] do
    %Rule{operands: Enum.map(operands, &parallel/1), results: [parallel(shape)]}
  end

  defp rule(:view, view, [from], [to]) do
    sources = View.sources(view, from, to)

    movers =
      for dim <- dims(from), do: for({{^dim, _step}, r} <- Enum.with_index(view.dims), do: r)

    # A dimension that is sliced, or slid along, passes its split to the longest that moves it.
    operand =
      for {rs, dim} <- Enum.with_index(movers) do
        List.wrap(
          Enum.find_index(sources, &(&1 == dim)) ||
            Enum.max_by(rs, &{elem(to, &1), &1}, fn -> nil end)
        )
      end

    windows =
      for {[r], dim} <- Enum.with_index(operand), Enum.at(sources, r) == nil, into: %{} do
        spans =
          for other <- Enum.at(movers, dim) -- [r], do: step(view, other) * (elem(to, other) - 1)

        {back, forth} = Enum.split_with(spans, &(&1 < 0))
        start = Enum.at(view.starts, dim)

        {r,
         [
           %{
             step: step(view, r),
             low: start + Enum.sum(back),
             high: start + Enum.sum(forth),
             scale: 1
           }
         ]}
      end

    %Rule{
      operands: [operand],
      results: [parallel(to)],
      windows: windows,
      picked: for({[], dim} <- Enum.with_index(movers), elem(from, dim) > 1, do: dim),
      volume: Tuple.product(to)
    }
  end

  defp rule(:reshape, _attrs, [from], [to]) do
    factors =
      from |> long_dimensions() |> shared_factors(long_dimensions(to)) |> Enum.with_index()

    of = fn side, dim -> for {shared, factor} <- factors, shared[side] == dim, do: factor end

    %Rule{
      operands: [Enum.map(dims(from), &of.(:from, &1))],
      results: [Enum.map(dims(to), &of.(:to, &1))],
      sizes: Map.new(factors, fn {shared, factor} -> {factor, shared.size} end),
      exact:
        for(
          {%{size: size} = shared, factor} <- factors,
          size != elem(from, shared.from) or size != elem(to, shared.to),
          do: factor
        )
    }
  end

  defp rule(:reduce, %{kind: kind, axes: axes}, [shape], _results) do
    %Rule{
      operands: [parallel(shape)],
      results: [for(dim <- dims(shape) -- axes, do: [dim])],
      reductions: Map.from_keys(axes, kind)
    }
  end

  defp rule(:dot, %{labels: labels}, _operands, [shape]) do
    %Rule{
      operands: Enum.map(labels, &Enum.map(&1, fn label -> [label] end)),
      results: [parallel(shape)],
      reductions: Map.from_keys(hd(labels) -- dims(shape), :sum)
    }
  end

  defp rule(:concatenate, %{axis: axis}, operands, [shape]) do
    {reaches, _end} = Enum.map_reduce(operands, 0, &{shifted(&2, 1), &2 + elem(&1, axis)})

    %Rule{
      operands: Enum.map(operands, &parallel/1),
      results: [parallel(shape)],
      windows: %{axis => reaches}
    }
  end

  defp rule(:pad, %{amounts: amounts}, [from, {}], [to]) do
    windows =
      for {{low, _high, interior}, dim} <- Enum.with_index(amounts),
          elem(from, dim) != elem(to, dim),
          into: %{} do
        {dim, [shifted(low, interior + 1), nil]}
      end

    %Rule{operands: [parallel(from), []], results: [parallel(to)], windows: windows}
  end

  # Each device looks up what it holds of a split table, and the parts add up to the result.
  defp rule(:gather, %{axes: axes} = attrs, [source, indices], [result]) do
    {rows, windows, single} = indexed(attrs, source, indices, result)

    %Rule{
      operands: [parallel(source, axes), rows ++ [[]]],
      results: [rows ++ for(dim <- windows, do: if(dim in single, do: [], else: [dim]))],
      reductions: Map.from_keys(single, :sum),
      whole: axes -- single,
      volume: Tuple.product(result)
    }
  end

  defp rule(:scatter, %{axes: axes} = attrs, [target, indices, updates], _results) do
    {rows, windows, single} = indexed(attrs, target, indices, updates)
    rows = for [factor] <- rows, do: if(factor < 0, do: [], else: [factor])
    update = rows ++ for dim <- windows, do: if(dim in axes, do: [], else: [dim])

    %Rule{
      operands: [parallel(target, axes), rows ++ [[]], update],
      results: [parallel(target, axes)],
      whole: axes -- single,
      volume: Tuple.product(updates)
    }
  end

  defp rule(:block, %{rule: rule}, _operands, _results), do: rule

  defp rule(:routine, %{batch: batch}, operands, results) do
    along(Enum.to_list(batch..(batch + 1)), operands, results)
  end

  defp step(view, r), do: elem(Enum.at(view.dims, r), 1)
  defp shifted(offset, scale), do: %{step: 1, low: -offset, high: -offset, scale: scale}

  # The rows' factors, the dimensions of `whole` that windows span, and those where they have size 1.
  defp indexed(attrs, whole, indices, windows) do
    shared = Map.get(attrs, :shared, 0)

    rows =
      for dim <- Enum.drop(dims(indices), -1),
          do: [if(dim < shared, do: dim, else: dim - tuple_size(indices))]

    shift = tuple_size(windows) - tuple_size(whole)

    {rows, Enum.drop(dims(whole), shared),
     Enum.filter(attrs.axes, &(elem(windows, &1 + shift) == 1))}
  end

  # An op that needs `axes` whole, and is elementwise in the other dimensions.
  defp along(axes, operands, results) do
    %Rule{
      operands: Enum.map(operands, &parallel(&1, axes)),
      results: Enum.map(results, &parallel(&1, axes)),
      whole: axes
    }
  end

  defp parallel(shape, whole \\ []) do
    for dim <- dims(shape), do: if(dim in whole and elem(shape, dim) == 1, do: [], else: [dim])
  end

  defp unsplit(shape), do: Enum.map(dims(shape), fn _ -> [] end)

  defp dims(shape), do: Enum.to_list(0..(tuple_size(shape) - 1)//1)

  defp long_dimensions(shape) do
    for dim <- dims(shape), elem(shape, dim) > 1, do: {dim, elem(shape, dim)}
  end

  # Peels off what the two outermost dimensions have in common. {6, 4} and {4, 6} share a factor of
  # 2 and then nothing, until the shapes line up again.
  defp shared_factors([], []), do: []

  defp shared_factors([{from, a} | from_rest], [{to, b} | to_rest]) do
    size = Integer.gcd(a, b)
    rest = fn dim, left, rest -> if left == 1, do: rest, else: [{dim, left} | rest] end

    minor =
      if size in [a, b],
        do:
          shared_factors(rest.(from, div(a, size), from_rest), rest.(to, div(b, size), to_rest)),
        else: realign(a, from_rest, b, to_rest)

    if size > 1, do: [%{from: from, to: to, size: size} | minor], else: minor
  end

  defp realign(same, from, same, to), do: shared_factors(from, to)
  defp realign(a, [{_dim, size} | from], b, to) when a < b, do: realign(a * size, from, b, to)
  defp realign(a, from, b, [{_dim, size} | to]), do: realign(a, from, b * size, to)
end
