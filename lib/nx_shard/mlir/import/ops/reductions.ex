defmodule NxShard.MLIR.Import.Ops.Reductions do
  @moduledoc false
  # Reductions of one tensor or several, whole or by windows. StableHLO leaves their order open, so
  # a function that the runtime lacks is applied to neighbours, in a tree.

  alias NxShard.IR.Build.{Elementwise, Reductions, Sequences, Windows, WindowScatter}
  alias NxShard.IR.{Expr, Type}
  alias NxShard.MLIR.Import.Combiner
  alias NxShard.MLIR.Import.Ops.Contractions
  alias NxShard.MLIR.{Op, Types}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    %{
      "stablehlo.map" => "_[*s], _[*s]... -> _[*s] with 1",
      "stablehlo.reduce" => "_[*], _[*], _[*]... -> _[*r], _[*r]... with 1",
      "stablehlo.reduce_window" => "_[*], _[*], _[*]... -> _[*r], _[*r]... with 1",
      "stablehlo.select_and_scatter" => "_[*s], any[*], any[] -> _[*s] with 2"
    }
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], [Combiner.t()]) :: Expr.t() | [Expr.t()]
  def lower("map", %{outputs: [{element, _shape}]} = op, args, [function]) do
    Combiner.check!(op, function, Combiner.types(args), [Types.storage(element)])
    Combiner.call(function, args)
  end

  def lower(name, op, args, [function]) when name in ["reduce", "reduce_window"] do
    {[first | _] = inputs, initials} = Enum.split(args, div(length(args), 2))

    Op.check!(
      op,
      Enum.all?(inputs, &(&1.shape == first.shape)) and Enum.all?(initials, &(&1.shape == {})) and
        Combiner.types(inputs) == Combiner.types(initials),
      "it needs tensors of one shape, and then a scalar of the type of each"
    )

    Combiner.check_reduces!(op, function, length(inputs))

    cond do
      first.op == :empty ->
        Enum.zip_with(initials, op.outputs, &Expr.broadcast(&1, elem(&2, 1)))

      name == "reduce" ->
        reduce(function, inputs, initials, Op.axes!(op, "dimensions", Expr.rank(first)))

      true ->
        reduce_windows(op, function, inputs, initials)
    end
  end

  def lower("select_and_scatter", _op, [x, %{op: :empty}, initial], _combiners),
    do: Expr.broadcast(initial, x.shape)

  def lower("select_and_scatter", op, [x, source, initial], [select, scatter]) do
    Combiner.check!(op, select, [x.type, x.type], [{:u, 8}])
    Combiner.check_reduces!(op, scatter, 1)
    Op.check!(op, Combiner.kind(scatter) == :sum, "NxShard can only scatter by addition")
    slides = slides(op, x, Enum.map(Expr.axes(x), fn _ -> 1 end))
    windows = Windows.windows(x, Expr.scalar(0, x.type), slides)

    Op.fit!(
      op,
      Enum.drop(Tuple.to_list(windows.shape), Expr.rank(x)) == Tuple.to_list(source.shape)
    )

    wide = Expr.convert(source, Type.wide(source.type))
    spread = WindowScatter.spread(wide, chosen(select, x, windows, slides), slides, x.shape)
    Elementwise.compute(:add, [spread, initial], source.type)
  end

  @doc "Reduces over `axes`, from the `initials` unless those are nil."
  @spec reduce(Combiner.t(), [Expr.t()], [Expr.t()] | nil, [non_neg_integer()]) :: [Expr.t()]
  def reduce(function, inputs, initials, axes) do
    # The function may take wider types than the operands have.
    types = Combiner.types(function.results)
    promote = &Enum.zip_with(&1, types, fn x, type -> Expr.convert(x, type) end)
    [x | _] = inputs = promote.(inputs)

    reduced =
      cond do
        kind = Combiner.kind(function) -> [Reductions.reduce(kind, x, axes, x.type)]
        kind = positioned?(inputs) && extreme(function.form) -> with_position(kind, inputs, axes)
        true -> tree(inputs, axes, &Combiner.call(function, &1 ++ &2))
      end

    if initials == nil or neutral?(function, initials),
      do: reduced,
      else: Combiner.call(function, promote.(initials) ++ reduced)
  end

  defp neutral?(function, [initial | _]) do
    kind = Combiner.kind(function)

    value =
      with {:ok, number} <- Expr.to_number(initial), do: number, else: (_ -> initial.attrs[:data])

    case kind do
      :sum -> value == 0 or value == <<0, 0>>
      :product -> value == 1
      :max -> value == <<0xFF800000::native-32>> and initial.type == {:f, 32}
      :min -> value == <<0x7F800000::native-32>> and initial.type == {:f, 32}
      _other -> false
    end
  end

  # JAX's argmax and argmin: the first NaN wins, or else the first extreme.
  defp extreme([{{"select", _}, [wins, 0, 2]}, {{"select", _}, [{{"or", _}, [wins, tie]}, 1, 3]}]) do
    with {{"and", _}, [{{"EQ", false}, [0, 2]}, {{"LT", false}, [1, 3]}]} <- tie,
         {{"or", _}, [{{direction, false}, [0, 2]}, {{"NE", false}, [0, 0]}]} <- wins do
      %{"GT" => :max, "LT" => :min}[direction]
    else
      _ -> nil
    end
  end

  defp extreme(_form), do: nil

  defp positioned?([%{type: {values, _}}, %{type: {positions, _}}]),
    do: values != :c and positions in [:s, :u]

  defp positioned?(_inputs), do: false

  defp with_position(kind, [x, positions], axes) do
    best = Reductions.reduce(kind, x, axes, x.type)
    repeated = Expr.broadcast(best, x.shape, Expr.axes(x) -- axes)
    equal? = Elementwise.compute(:equal, [x, repeated], x.type)
    wins? = Elementwise.select(equal?, 1, Elementwise.nan?(x), {:u, 8})

    candidates =
      Elementwise.select(wins?, positions, Type.range(positions.type).last, positions.type)

    [best, Reductions.reduce(:min, candidates, axes, positions.type)]
  end

  defp tree([first | _] = inputs, axes, combine) do
    kept = List.to_tuple(for dim <- Expr.axes(first) -- axes, do: elem(first.shape, dim))
    reduced = axes |> Enum.sort(:desc) |> Enum.reduce(inputs, &halve(&2, &1, combine))
    Enum.map(reduced, &Expr.reshape(&1, kept))
  end

  defp halve([first | _] = inputs, axis, _combine) when elem(first.shape, axis) == 1, do: inputs

  defp halve([first | _] = inputs, axis, combine) do
    size = elem(first.shape, axis)
    take = fn range -> Enum.map(inputs, &Expr.slice_axes(&1, %{axis => range})) end

    reduced =
      halve(combine.(take.({0, div(size, 2), 2}), take.({1, div(size, 2), 2})), axis, combine)

    if rem(size, 2) == 0, do: reduced, else: combine.(reduced, take.({size - 1, 1, 1}))
  end

  defp reduce_windows(op, function, [x | _] = inputs, initials) do
    dilations = Op.sized!(op, "base_dilations", Expr.rank(x), 1, 1)
    slides = slides(op, x, dilations)
    gaps = for dilation <- dilations, do: {0, 0, dilation - 1}
    kind = Combiner.kind(function)

    # The padding counts once for each place that it fills, so it must not matter how often.
    with true <- kind in [:max, :min] or neutral?(function, initials),
         true <- Enum.all?(gaps, &(&1 == {0, 0, 0})),
         {axis, reverse?} <- running(slides, x) do
      reduce(function, [Sequences.cumulate(kind, x, axis, reverse?, x.type)], initials, [])
    else
      _ ->
        windows =
          Enum.zip_with(inputs, initials, &Windows.windows(Expr.pad(&1, &2, gaps), &2, slides))

        reduce(function, windows, initials, Expr.axes(x))
    end
  end

  # JAX spells a cumulative op as windows that are as long as the dimension.
  defp running(slides, x) do
    still = %{size: 1, stride: 1, dilation: 1, padding: {0, 0}}

    case Enum.reject(Enum.with_index(slides), &(elem(&1, 0) == still)) do
      [{%{size: size, stride: 1, dilation: 1, padding: padding}, axis}]
      when size == elem(x.shape, axis) and padding in [{size - 1, 0}, {0, size - 1}] ->
        {axis, elem(padding, 0) == 0}

      _other ->
        nil
    end
  end

  defp slides(op, x, dilations) do
    sizes = Op.sized!(op, "window_dimensions", Expr.rank(x), 1, 1)
    moves = Contractions.slides(op, Expr.rank(x), "window_dilations")
    slides = Enum.zip_with(moves, sizes, &Map.put(&1, :size, &2))
    Contractions.check_windows!(op, slides, Tuple.to_list(x.shape), dilations)
    slides
  end

  # The offset within each window that `select` prefers. Padding has the offset -1, and never wins.
  defp chosen(select, x, windows, slides) do
    %{type: type} = offsets = Expr.iota(windows.shape, Expr.axes(x))
    [no, yes] = for flag <- 0..1, do: Expr.scalar(flag, {:u, 8})
    inside? = Windows.windows(Expr.broadcast(yes, x.shape), no, slides)
    padding? = &Elementwise.compute(:less, [&1, 0], type)

    prefer = fn [a, i], [b, j] ->
      [preferred?] = Combiner.call(select, [a, b])
      {second_out?, first_out?} = {padding?.(j), padding?.(i)}
      preferred? = Elementwise.select(first_out?, no, preferred?, yes.type)
      keep? = Elementwise.select(second_out?, yes, preferred?, yes.type)
      [Elementwise.select(keep?, a, b, a.type), Elementwise.select(keep?, i, j, type)]
    end

    offsets = Elementwise.select(inside?, offsets, -1, type)
    List.last(tree([windows, offsets], Expr.axes(x), prefer))
  end
end
