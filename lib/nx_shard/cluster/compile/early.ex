defmodule NxShard.Cluster.Compile.Early do
  @moduledoc false
  # Moves each `:combine`, with the sum that makes its operand, up to where that sum's operands exist.
  # A traced gradient comes in the order of its results, so the last layer's would be sent last, when
  # no work is left to hide it.

  alias NxShard.IR.Op

  @layouts [:view, :reshape]
  @sums [:dot, :reduce, :scatter]

  @spec run([Op.t()]) :: [Op.t()]
  def run(ops) do
    numbered = Enum.with_index(ops)
    makers = for {op, at} <- numbered, value <- op.results, into: %{}, do: {value, {op, at}}

    places =
      for {%Op{name: :combine, args: [value]}, at} <- numbered,
          {moved, anchor} = gather(value, :after_sum, makers, {MapSet.new([at]), nil}),
          anchor,
          member <- moved,
          reduce: %{} do
        places -> Map.update(places, member, min(member, anchor), &min(&1, anchor))
      end

    numbered
    |> Enum.sort_by(fn {_op, at} -> {Map.get(places, at, at), at} end)
    |> Enum.map(&elem(&1, 0))
  end

  # Gives the positions of the ops that move, and the last position that they depend on.
  defp gather(value, stage, makers, {moved, anchor} = found) do
    with {op, at} <- Map.get(makers, value, :outside),
         false <- at in moved do
      case next(op.name, stage) do
        nil ->
          {moved, max(anchor || at, at)}

        stage ->
          Enum.reduce(op.args, {MapSet.put(moved, at), anchor}, &gather(&1, stage, makers, &2))
      end
    else
      _outside_or_seen -> found
    end
  end

  defp next(name, stage) when name in @layouts, do: stage
  defp next(:map, :after_sum), do: :after_sum
  defp next(name, :after_sum) when name in @sums, do: :before_sum
  defp next(_name, _stage), do: nil
end
