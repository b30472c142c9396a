defmodule NxShard.Passes.Optimize.Attention.Groups do
  @moduledoc false
  # Grouped heads share keys and values, which are repeated by a broadcast and a reshape. That would
  # copy a whole cache. With the heads as two dimensions, a view will do.

  alias NxShard.IR.{Expr, View}
  alias NxShard.Passes.Optimize.Attention.Term

  @doc "Gives attention's operands and its result's shape a dimension more, if that spares a long copy."
  @spec split([Expr.t()], tuple()) :: {[Expr.t()], tuple()}
  def split([queries, keys, values | others] = operands, shape) do
    with true <- Tuple.product(queries.shape) < Tuple.product(keys.shape),
         {dim, major, keys} when dim < tuple_size(shape) - 1 <- unmerged(keys),
         {^dim, ^major, values} <- unmerged(values) do
      [queries | others] =
        Enum.map([queries | others], &Expr.reshape(&1, cut(&1.shape, dim, major)))

      {[queries, keys, values | others], cut(shape, dim, major)}
    else
      _other -> {operands, shape}
    end
  end

  # The dimension of `x` that was two, the size of the first of those, and `x` with both.
  defp unmerged(x) do
    with {%Expr{op: :reshape, args: [%Expr{op: :view} = repeated]} = merged, view} <-
           Term.source(x),
         true <- View.repeats?(repeated.attrs, repeated.shape),
         {from, major} <- merge(repeated.shape, merged.shape),
         [dim] <- for({{^from, _step}, r} <- Enum.with_index(view.dims), do: r),
         ^from <- Enum.at(View.sources(view, merged.shape, x.shape), dim) do
      dims =
        Enum.flat_map(view.dims, fn
          {^from, 1} -> [{from, 1}, {from + 1, 1}]
          {other, step} -> [{if(other && other > from, do: other + 1, else: other), step}]
        end)

      view = %{starts: List.insert_at(view.starts, from, 0), dims: dims}
      source = Expr.reshape(repeated, cut(merged.shape, from, major))
      {dim, major, Expr.view(source, cut(x.shape, dim, major), view)}
    else
      _other -> nil
    end
  end

  defp merge(from, to) do
    Enum.find(
      for(
        {size, dim} <- Enum.with_index(Tuple.to_list(to)),
        major <- Tuple.to_list(from),
        major > 1 and major < size and rem(size, major) == 0,
        do: {dim, major}
      ),
      fn {dim, major} -> View.unit_reshape(from, cut(to, dim, major)) end
    )
  end

  defp cut(shape, dim, _major) when elem(shape, dim) == 1, do: Tuple.insert_at(shape, dim, 1)

  defp cut(shape, dim, major),
    do: shape |> put_elem(dim, div(elem(shape, dim), major)) |> Tuple.insert_at(dim, major)
end
