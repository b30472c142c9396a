defmodule NxShard.IR.Ops.View do
  @moduledoc false
  # Reads its operand through a `NxShard.IR.View`.

  use NxShard.IR.OpDef

  alias NxShard.IR.{Expr, Graph, Rule, View}
  alias NxShard.Sharding.Region

  @impl true
  def rule(%{attrs: view}, [from], [to]) do
    sources = View.sources(view, from, to)

    movers =
      for dim <- Rule.dims(from), do: for({{^dim, _step}, r} <- Enum.with_index(view.dims), do: r)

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

        {low, high} = {start + Enum.sum(back), start + Enum.sum(forth)}
        {r, [%{step: step(view, r), low: low, high: high, scale: 1}]}
      end

    %Rule{
      operands: [operand],
      results: [Rule.parallel(to)],
      windows: windows,
      picked: for({[], dim} <- Enum.with_index(movers), elem(from, dim) > 1, do: dim),
      volume: Tuple.product(to)
    }
  end

  defp step(view, r), do: elem(Enum.at(view.dims, r), 1)

  @impl true
  def linear(_op, [partial]), do: partial

  @impl true
  def words(%{attrs: view}, _graph),
    do: [:view | view.starts] ++ Enum.flat_map(view.dims, fn {dim, step} -> [dim || -1, step] end)

  @impl true
  def batch_attrs(view, rank) do
    dims = for {dim, step} <- view.dims, do: {dim && dim + rank, step}
    lead = Enum.map(0..(rank - 1)//1, &{&1, 1})
    %{starts: List.duplicate(0, rank) ++ view.starts, dims: lead ++ dims}
  end

  @impl true
  def moving(%{args: [x], attrs: view}, graph) do
    for {{dim, _step}, r} <- Enum.with_index(view.dims),
        dim && Enum.at(Graph.pspec(graph, x), dim) == [],
        do: r
  end

  @impl true
  def reads(%{args: [x], attrs: view}, box, %{graph: graph}) do
    dims = Enum.zip(view.starts, Graph.pspec(graph, x))

    [
      Enum.with_index(dims, fn {start, axes}, dim ->
        case movers(view, box, dim) do
          [{1, set}] when axes != [] -> set
          movers -> [Enum.reduce(movers, {start, start + 1}, &widen/2)]
        end
      end)
    ]
  end

  defp movers(view, box, dim),
    do: for({{^dim, step}, set} <- Enum.zip(view.dims, box), do: {step, set})

  defp widen({step, [{a, b}]}, {low, high}),
    do: {low + min(step * a, step * (b - 1)), high + max(step * a, step * (b - 1))}

  # What is read starts at 0, so a dimension that runs backward starts at its end.
  @impl true
  def localize(%{attrs: view}, [{source, _part}], [box], _graph) do
    back = fn {step, set} -> max(-step, 0) * (Region.count(set) - 1) end

    starts =
      for dim <- Expr.axes(source), do: view |> movers(box, dim) |> Enum.map(back) |> Enum.sum()

    [Expr.view(source, Region.shape(box), %{view | starts: starts})]
  end
end
