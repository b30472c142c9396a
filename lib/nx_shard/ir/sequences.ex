defmodule NxShard.IR.Sequences do
  @moduledoc false
  # Ops that work along one axis, as routines of the runtime.

  alias NxShard.IR.{Expr, Type}

  @combiners %{sum: 0, product: 1, max: 2, min: 3}

  @doc "Returns the first `count` values in a stable order, and their positions."
  @spec sort(Expr.t(), non_neg_integer(), :asc | :desc, pos_integer()) :: [Expr.t()]
  def sort(x, axis, direction, count) do
    wide = Expr.convert(x, Type.wide(x.type))
    results = [{wide.type, {count}}, {{:s, 64}, {count}}]
    [values, positions] = along(wide, axis, :sort, [flag(direction == :desc)], results)
    [Expr.convert(values, x.type), positions]
  end

  @spec cumulate(Expr.kind(), Expr.t(), non_neg_integer(), boolean(), Type.t()) :: Expr.t()
  def cumulate(_kind, x, axis, _reverse?, type) when elem(x.shape, axis) == 1,
    do: Expr.convert(x, type)

  def cumulate(kind, x, axis, reverse?, type) do
    wide = Expr.convert(x, Type.wide(type))
    result = {wide.type, {elem(x.shape, axis)}}
    [totals] = along(wide, axis, :scan, [@combiners[kind], flag(reverse?)], [result])
    Expr.convert(totals, type)
  end

  @spec cumulate_last(Expr.t(), Expr.kind(), boolean()) :: Expr.t()
  def cumulate_last(x, kind, reverse?), do: cumulate(kind, x, Expr.rank(x) - 1, reverse?, x.type)

  @doc "Runs a routine on each of the vectors along `axis`."
  @spec along(Expr.t(), non_neg_integer(), atom(), [integer()], [{Type.t(), tuple()}]) :: [
          Expr.t()
        ]
  def along(x, axis, routine, options, results) do
    last = Expr.rank(x) - 1
    back = x |> Expr.axes() |> List.delete(last) |> List.insert_at(axis, last)
    vectors = Expr.transpose(x, List.delete(Expr.axes(x), axis) ++ [axis])

    routine
    |> Expr.routine(options, [vectors], last, results)
    |> Enum.map(&Expr.transpose(&1, back))
  end

  defp flag(true), do: 1
  defp flag(false), do: 0
end
