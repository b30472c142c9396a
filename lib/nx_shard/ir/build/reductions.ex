defmodule NxShard.IR.Build.Reductions do
  @moduledoc false
  # Reductions and contractions on any types, in terms of the runtime's.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Type}

  @spec reduce(Expr.kind(), Expr.t(), [non_neg_integer()], Type.t()) :: Expr.t()
  def reduce(kind, x, axes, type) do
    kind |> Expr.reduce(Expr.convert(x, Type.wide(type)), axes) |> Expr.convert(type)
  end

  @doc "What leaves any value as it is."
  @spec neutral(Expr.kind(), Type.t()) :: Expr.t()
  def neutral(kind, type) when kind in [:sum, :or, :xor], do: Expr.scalar(0, type)
  def neutral(:and, type), do: Expr.scalar(-1, type)
  def neutral(:product, type), do: Expr.scalar(1, type)
  def neutral(:max, {:f, _} = type), do: Expr.from_bits(0xFF800000, type)
  def neutral(:min, {:f, _} = type), do: Expr.from_bits(0x7F800000, type)
  def neutral(:max, {:u, _} = type), do: Expr.scalar(0, type)
  def neutral(:min, {:u, _} = type), do: Expr.scalar(-1, type)
  def neutral(:max, {_signed, bits} = type), do: Expr.scalar(-(2 ** (bits - 1)), type)
  def neutral(:min, {_signed, bits} = type), do: Expr.scalar(2 ** (bits - 1) - 1, type)

  @doc """
  The position of the maximum or minimum along `axes`, in row-major order. As in Nx, the last NaN wins if there is one.

  Every element gets a score and the best score tells its position, so both passes are plain
  reductions, which vectorise and split like any other. Elements that are not `eligible` lose ties.
  """
  @spec position(:max | :min, Expr.t(), [non_neg_integer()], :low | :high, Expr.t() | nil) ::
          Expr.t()
  def position(kind, x, axes, tie_break, eligible \\ nil) do
    x = Expr.convert(x, Type.wide(x.type))
    size = axes |> Enum.map(&elem(x.shape, &1)) |> Enum.product()
    %{type: type} = index = Expr.iota(x.shape, axes)
    compute = &Elementwise.compute(&1, &2, type)
    mirror = &if(tie_break == :low, do: compute.(:subtract, [size - 1, &1]), else: &1)

    best = Expr.broadcast(Expr.reduce(kind, x, axes), x.shape, Expr.axes(x) -- axes)
    score = Elementwise.select(Expr.map(:equal, [x, best]), mirror.(index), -1, type)
    score = if eligible, do: Elementwise.select(eligible, score, -1, type), else: score

    if match?({:f, _}, x.type) do
      score = Elementwise.select(Elementwise.nan?(x), compute.(:add, [index, size]), score, type)
      top = Expr.reduce(:max, score, axes)

      Elementwise.select(
        compute.(:less, [top, size]),
        mirror.(top),
        compute.(:subtract, [top, size]),
        type
      )
    else
      mirror.(Expr.reduce(:max, score, axes))
    end
  end

  @typedoc "An operand, its contracting axes and its batch axes."
  @type factor :: {Expr.t(), [non_neg_integer()], [non_neg_integer()]}

  @doc "The result has the batch dimensions, then the rest of the left's, then of the right's."
  @spec dot(factor(), factor(), Type.t()) :: Expr.t()
  def dot({a, a_contracted, a_batch}, {b, b_contracted, b_batch}, type) do
    a_free = Expr.axes(a) -- (a_contracted ++ a_batch)
    b_free = Expr.axes(b) -- (b_contracted ++ b_batch)

    sizes =
      Enum.map(a_batch ++ a_free, &elem(a.shape, &1)) ++ Enum.map(b_free, &elem(b.shape, &1))

    skip = &Enum.map(&1, fn _ -> nil end)

    labels = fn x, order ->
      Enum.map(Expr.axes(x), fn dim -> Enum.find_index(order, &(&1 == dim)) end)
    end

    Expr.dot(
      Expr.convert(a, Type.wide(type)),
      labels.(a, a_batch ++ a_free ++ skip.(b_free) ++ a_contracted),
      Expr.convert(b, Type.wide(type)),
      labels.(b, b_batch ++ skip.(a_free) ++ b_free ++ b_contracted),
      List.to_tuple(sizes)
    )
    |> Expr.convert(type)
  end
end
