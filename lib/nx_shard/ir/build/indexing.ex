defmodule NxShard.IR.Build.Indexing do
  @moduledoc false
  # Slices with run-time positions, in terms of views, gathers and scatters.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Type}

  @type start :: Expr.t() | integer()

  @index {:s, 64}

  @doc "Takes `lengths` from `starts`, which are clamped so that it fits."
  @spec slice(Expr.t(), [start()], [pos_integer()]) :: Expr.t()
  def slice(x, starts, lengths) do
    {known, unknown} = x |> windows(starts, lengths) |> Enum.split_with(&is_integer(&1.start))
    x = Expr.slice_axes(x, Map.new(known, &{&1.axis, {&1.start, &1.length, 1}}))

    if unknown == [],
      do: x,
      else:
        Expr.gather(
          x,
          index_row(unknown),
          Enum.map(unknown, & &1.axis),
          Enum.map(unknown, & &1.length)
        )
  end

  @doc "Overwrites `x` from `starts`, which are clamped so that `update` fits."
  @spec put_slice(Expr.t(), [start()], Expr.t()) :: Expr.t()
  def put_slice(x, starts, update) do
    case windows(x, starts, Tuple.to_list(update.shape)) do
      [] ->
        update

      windows ->
        if Expr.uniform(x) && Enum.all?(windows, &is_integer(&1.start)),
          do: embed(update, Expr.uniform(x), x.shape, Map.new(windows, &{&1.axis, &1.start})),
          else: Expr.scatter(:copy, x, index_row(windows), update, Enum.map(windows, & &1.axis))
    end
  end

  @doc "Like `put_slice/3`, but adds. The type must be a wide one."
  @spec add_slice(Expr.t(), [start()], Expr.t()) :: Expr.t()
  def add_slice(x, starts, update) do
    case windows(x, starts, Tuple.to_list(update.shape)) do
      [] -> Expr.map(:add, [x, update])
      windows -> Expr.scatter(:add, x, index_row(windows), update, Enum.map(windows, & &1.axis))
    end
  end

  @doc "Pads `x` to `shape`, so that it lies at the given start of each dimension."
  @spec embed(Expr.t(), Expr.t(), tuple(), %{non_neg_integer() => integer()}) :: Expr.t()
  def embed(x, fill, shape, starts) do
    amounts =
      for dim <- Expr.axes(x), low = Map.get(starts, dim, 0) do
        {low, elem(shape, dim) - elem(x.shape, dim) - low, 0}
      end

    Expr.pad(x, fill, amounts)
  end

  # The dimensions that are not taken whole.
  defp windows(x, starts, lengths) do
    for {axis, start, length} <- Enum.zip([Expr.axes(x), starts, lengths]),
        room = elem(x.shape, axis) - length,
        room > 0,
        do: %{axis: axis, start: clamp(start, room), length: length}
  end

  defp clamp(start, room) when is_integer(start), do: start |> max(0) |> min(room)

  defp clamp(start, room) do
    case Expr.to_number(start) do
      {:ok, number} -> clamp(number, room)
      :error -> Elementwise.clamp(index(start), 0, room, @index)
    end
  end

  defp index_row(windows) do
    starts = Enum.map(windows, & &1.start)

    if Enum.all?(starts, &is_integer/1) do
      Expr.integers(starts, @index)
    else
      starts
      |> Elementwise.align(@index)
      |> Enum.map(&Expr.reshape(&1, {1}))
      |> Expr.concatenate(0)
    end
  end

  @doc "What leaves any element as it is when added. A narrow type's are added as bit patterns."
  @spec nothing(Type.t()) :: Expr.t()
  def nothing({family, bits} = type) when family in [:f, :c] and bits >= 32,
    do: Expr.map(:negate, [Expr.scalar(0, type)])

  def nothing(type), do: Expr.constant(<<0::size(8 * Type.width(type))>>, type, {})

  @doc "Whether `x` plainly has no bit set."
  @spec zero?(Expr.t()) :: boolean()
  def zero?(x) do
    case Expr.uniform(x) do
      %{op: :constant, attrs: %{data: data}} -> :binary.decode_unsigned(data) == 0
      _ -> false
    end
  end

  @doc "Converts to the runtime's positions. The largest u64s would otherwise wrap to negative ones."
  @spec index(Expr.t()) :: Expr.t()
  def index(%{type: {:u, 64}} = x) do
    Expr.convert(Elementwise.compute(:min, [x, 0x7FFFFFFFFFFFFFFF], x.type), @index)
  end

  def index(x), do: Expr.convert(x, @index)
end
