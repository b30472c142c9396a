defmodule NxShard.IR.Build.Sequences do
  @moduledoc false
  # Ops that work along one axis, as routines of the runtime.

  alias NxShard.IR.{Expr, Functions, Type, View}

  @combiners Map.new(Enum.with_index(Keyword.keys(Functions.reductions())))

  @doc "Returns the first `count` values in a stable order, and their positions."
  @spec sort(Expr.t(), non_neg_integer(), :asc | :desc, pos_integer()) :: [Expr.t()]
  def sort(x, axis, direction, count) do
    wide = Expr.convert(x, Type.wide(x.type))
    results = [{wide.type, {count}}, {{:s, 64}, {count}}]
    [values, positions] = along(wide, axis, :sort, [flag(direction == :desc)], results)
    [Expr.convert(values, x.type), positions]
  end

  @doc "The first `count` entries along `axis`. A sort that they come from stops at that many."
  @spec take(Expr.t(), non_neg_integer(), pos_integer()) :: Expr.t()
  def take(x, axis, count) when elem(x.shape, axis) == count, do: x

  def take(%{op: :map, attrs: %{function: :convert}, args: [source]} = x, axis, count),
    do: Expr.convert(take(source, axis, count), x.type)

  def take(%{op: :concatenate, attrs: %{axis: joined}} = x, axis, count) when joined != axis,
    do: x.args |> Enum.map(&take(&1, axis, count)) |> Expr.concatenate(joined)

  def take(%{op: :view, args: [source], attrs: view} = x, axis, count) do
    dim = view |> View.sources(source.shape, x.shape) |> Enum.at(axis)
    source = if dim, do: take(source, dim, count), else: source
    Expr.view(source, put_elem(x.shape, axis, count), view)
  end

  def take(%{op: :result, args: [%{attrs: %{name: :sort, batch: axis}} = sort]} = x, axis, count) do
    results = for {type, _shape} <- sort.attrs.types, do: {type, {count}}
    :sort |> Expr.routine(sort.attrs.options, sort.args, axis, results) |> Enum.at(x.attrs.index)
  end

  def take(x, axis, count), do: Expr.slice_axes(x, %{axis => {0, count, 1}})

  @spec cumulate(Expr.kind(), Expr.t(), non_neg_integer(), boolean(), Type.t()) :: Expr.t()
  def cumulate(_kind, x, axis, _reverse?, type) when elem(x.shape, axis) == 1,
    do: Expr.convert(x, type)

  def cumulate(kind, x, axis, reverse?, type) do
    wide = Expr.convert(x, Type.wide(type))
    result = {wide.type, {elem(x.shape, axis)}}
    [scanned] = along(wide, axis, :scan, [@combiners[kind], flag(reverse?)], [result])
    Expr.convert(scanned, type)
  end

  @spec cumulate_last(Expr.t(), Expr.kind(), boolean()) :: Expr.t()
  def cumulate_last(x, kind, reverse?), do: cumulate(kind, x, Expr.rank(x) - 1, reverse?, x.type)

  @doc "Runs a routine on each of the vectors along `axis`."
  @spec along(Expr.t(), non_neg_integer(), atom(), [integer()], [{Type.t(), tuple()}]) :: [
          Expr.t()
        ]
  def along(x, axis, routine, options, results) do
    last = Expr.rank(x) - 1

    routine
    |> Expr.routine(options, [Expr.move_axis(x, axis, last)], last, results)
    |> Enum.map(&Expr.move_axis(&1, last, axis))
  end

  defp flag(true), do: 1
  defp flag(false), do: 0
end
