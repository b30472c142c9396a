defmodule NxShard.MLIR.Import.Ops.Sorting do
  @moduledoc false
  # Stable sorts of several tensors. A comparator that compares keys, as JAX's do, goes to the
  # runtime's sort. Any other runs in a sorting network.

  import Bitwise

  alias NxShard.IR.Build.{Elementwise, Indexing, Lookups, Loops, Sequences}
  alias NxShard.IR.{Expr, Type}
  alias NxShard.MLIR.Import.Combiner
  alias NxShard.MLIR.Import.Ops.Bits
  alias NxShard.MLIR.Op
  alias NxShard.MLIR.Text.Dense

  @index {:s, 64}
  @directions %{"LT" => :asc, "GT" => :desc}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    top_k = "ordered[*b _] -> ordered[*b k], integer[*b k]"

    %{
      "stablehlo.sort" => "_[*s], _[*s]... -> _[*s], _[*s]... with 1",
      "chlo.top_k" => top_k,
      "@mhlo.topk" => top_k,
      "@ApproxTopK" => "any[*s], any2[*s], _[], _[] -> any[*r], any2[*r] with 1"
    }
  end

  @spec lower(String.t(), Op.t(), [Expr.t()], [Combiner.t()]) :: [Expr.t()]
  def lower("sort", op, [first | _] = inputs, [less]) do
    axis = Op.integer!(op, "dimension", -1)

    Op.check!(
      op,
      axis in -Expr.rank(first)..(Expr.rank(first) - 1)//1,
      "it has no such dimension"
    )

    axis = Integer.mod(axis, Expr.rank(first))
    sort(op, less, inputs, axis, elem(first.shape, axis))
  end

  def lower("@ApproxTopK", %{outputs: [{_, shape}, _]} = op, [x, positions, _, _], [less]) do
    axis = op |> Op.fields!("mhlo.backend_config") |> Op.axis!("reduction_dim", Expr.rank(x))

    Op.fit!(
      op,
      tuple_size(shape) == Expr.rank(x) and
        elem(shape, axis) <= elem(x.shape, axis)
    )

    sort(op, less, [x, positions], axis, elem(shape, axis))
  end

  def lower(_top_k, %{outputs: [{_, shape}, {type, _}]} = op, [x], []) do
    axis = Expr.rank(x) - 1
    Op.check!(op, elem(shape, axis) <= elem(x.shape, axis), "it takes more than the operand has")
    [keys, positions] = Sequences.sort(Bits.total_order(x), axis, :desc, elem(shape, axis))
    [Bits.from_total_order(keys, x.type), Expr.convert(positions, type)]
  end

  defp sort(op, less, inputs, axis, count) do
    Combiner.check!(op, less, Enum.flat_map(inputs, &[&1.type, &1.type]), [{:u, 8}])
    keys = keys(hd(less.form))

    sorted =
      if keys && Enum.all?(keys, &fits_runtime?(&1, inputs)),
        do: keys |> Enum.reverse() |> Enum.reduce(inputs, &by_key(&1, &2, axis)),
        else: network(less, inputs, axis)

    Enum.map(sorted, &Sequences.take(&1, axis, count))
  end

  defp fits_runtime?({input, _order, _direction}, inputs),
    do: elem(Enum.at(inputs, input).type, 0) != :c

  # The keys of a lexicographic comparison, the most significant first, or nil.
  defp keys(
         {{"or", _},
          [{{_, total?}, sides} = first, {{"and", _}, [{{"EQ", total?}, sides}, rest]}]}
       ) do
    with [key] <- keys(first),
         [_ | _] = others <- keys(rest),
         do: [key | others],
         else: (_ -> nil)
  end

  defp keys({{direction, total?}, [left, right]}) when is_map_key(@directions, direction) do
    case {key(left, total?), key(right, total?)} do
      {{a, order}, {b, order}} when rem(a, 2) == 0 and b == a + 1 ->
        [{div(a, 2), order, @directions[direction]}]

      _other ->
        nil
    end
  end

  defp keys(_form), do: nil

  defp key(param, total?) when is_integer(param),
    do: {param, if(total?, do: :total, else: :plain)}

  # JAX makes the zeros equal, and the NaNs equal and last, which is the runtime's own order.
  defp key({{"select", _}, [{{"NE", false}, [x, x]}, %Dense{} = nan, inner]}, true)
       when is_integer(x) do
    with {{"select", _}, [{{"EQ", false}, [^x, %Dense{data: zero}]}, %Dense{data: zero}, ^x]} <-
           inner,
         true <- :binary.decode_unsigned(zero) == 0 and positive_nan?(nan) do
      {x, :plain}
    else
      _ -> nil
    end
  end

  defp key(_form, _total?), do: nil

  # The quiet one: all of the exponent, and the first bit of the fraction.
  defp positive_nan?(%{type: {type, _shape}, data: data}) do
    case Type.table()[type] do
      %{format: {exponent, fraction}} when elem(type, 1) > 8 ->
        :binary.decode_unsigned(data, System.endianness()) ==
          (2 ** (exponent + 1) - 1) * 2 ** (fraction - 1)

      _other ->
        false
    end
  end

  defp by_key({input, order, direction}, inputs, axis) do
    x = Enum.at(inputs, input)
    key = if order == :total, do: Bits.total_order(x), else: x
    [sorted, positions] = Sequences.sort(key, axis, direction, elem(x.shape, axis))

    Enum.with_index(inputs, fn
      _x, ^input -> if order == :total, do: Bits.from_total_order(sorted, x.type), else: sorted
      %{op: :iota, attrs: %{axes: [^axis]}, type: type}, _index -> Expr.convert(positions, type)
      other, _index -> Lookups.take_along(other, positions, axis)
    end)
  end

  # A bitonic network whose every exchange is ascending, so that it can skip partners past the end.
  defp network(_less, [first | _] = inputs, axis) when elem(first.shape, axis) == 1, do: inputs

  defp network(less, [first | _] = inputs, axis) do
    size = elem(first.shape, axis)
    levels = length(Integer.digits(size - 1, 2))

    masks =
      for level <- 1..levels,
          step <- level..1//-1,
          do: if(step == level, do: (1 <<< step) - 1, else: 1 <<< (step - 1))

    table = Expr.integers(masks, @index)
    place = Expr.convert(Expr.iota(first.shape, [axis]), @index)
    f = &Elementwise.compute(&1, &2, @index)

    step = fn round, state ->
      partner = f.(:bitwise_xor, [place, Expr.reshape(Indexing.slice(table, [round], [1]), {})])
      partner = Elementwise.select(f.(:less, [partner, size]), partner, place, @index)
      others = Enum.map(state, &Lookups.take_along(&1, partner, axis))
      sides = [before?(less, state, others), f.(:less, [place, partner])]
      keep? = Elementwise.compute(:equal, sides, {:u, 8})
      Enum.zip_with(state, others, &Elementwise.select(keep?, &1, &2, &1.type))
    end

    tl(Loops.repeat(length(masks), @index, [place | inputs], step))
  end

  # The first places break ties, which keeps the sort stable, even if the comparator is not strict.
  defp before?(less, [i | a], [j | b]) do
    [forth, back] =
      for {x, y} <- [{a, b}, {b, a}],
          do: hd(Combiner.call(less, Enum.concat(Enum.zip_with(x, y, &[&1, &2]))))

    Elementwise.select(
      Elementwise.compute(:equal, [forth, back], {:u, 8}),
      Expr.map(:less, [i, j]),
      forth,
      {:u, 8}
    )
  end
end
