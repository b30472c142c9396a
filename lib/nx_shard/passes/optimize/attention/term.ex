defmodule NxShard.Passes.Optimize.Attention.Term do
  @moduledoc false
  # Looks through views, so that a pattern sees all its operands at one shape, however they were
  # transposed and broadcast on the way.

  alias NxShard.IR.{Expr, View}

  @floats [{:f, 32}, {:f, 16}, {:bf, 16}]

  @doc "The node that `x` is a view of, and that view."
  @spec source(Expr.t()) :: {Expr.t(), View.t()}
  def source(%Expr{op: :view, args: [source], attrs: view}), do: {source, view}
  def source(x), do: {x, View.identity(x.shape)}

  @doc "Is equal for two views of the same elements."
  @spec key(Expr.t()) :: term()
  def key(x), do: with({source, view} <- source(x), do: {source.id, view})

  @spec from?(Expr.t(), MapSet.t(integer())) :: boolean()
  def from?(%Expr{op: :view, args: [source]}, ids), do: source.id in ids
  def from?(x, ids), do: x.id in ids

  @doc "The elementwise function that gives `x`, and its operands, which have the shape of `x`."
  @spec open(Expr.t()) :: {atom(), [Expr.t()]} | nil
  def open(%Expr{op: :map} = x),
    do:
      {x.attrs.function, Enum.map(x.args, &if(&1.shape == x.shape, do: &1, else: spread(&1, x)))}

  def open(%Expr{op: :view, args: [%Expr{op: :map} = map]} = x) do
    {map.attrs.function,
     Enum.map(
       map.args,
       &if(&1.shape == {}, do: spread(&1, x), else: Expr.view(&1, x.shape, x.attrs))
     )}
  end

  def open(_x), do: nil

  defp spread(scalar, x), do: Expr.broadcast(scalar, x.shape)

  @doc "Leaves out conversions between f32 and the floats of 16 bits."
  @spec unrounded(Expr.t()) :: Expr.t()
  def unrounded(x) do
    if rounding?(x), do: x |> open() |> elem(1) |> hd() |> unrounded(), else: x
  end

  defp rounding?(%Expr{op: :view, args: [%Expr{op: :map} = map]}), do: rounding?(map)

  defp rounding?(%Expr{op: :map, attrs: %{function: :convert}, args: [from]} = x),
    do: x.type in @floats and from.type in @floats

  defp rounding?(_x), do: false

  @doc "The dimensions that `x` is not plainly repeated along."
  @spec moved(Expr.t()) :: [non_neg_integer()]
  def moved(x) do
    {source, view} = source(x)
    dims = if source.op == :iota, do: source.attrs.axes, else: Expr.axes(source)
    for {{dim, _step}, r} <- Enum.with_index(view.dims), dim in dims, do: r
  end

  @doc "Gives size 1 to those of the first `rank` dimensions that `x` is repeated along."
  @spec compact(Expr.t(), non_neg_integer()) :: Expr.t()
  def compact(x, rank),
    do: Expr.slice_axes(x, Map.from_keys(Enum.take(Expr.axes(x), rank) -- moved(x), {0, 1, 1}))
end
