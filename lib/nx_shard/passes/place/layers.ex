defmodule NxShard.Passes.Place.Layers do
  @moduledoc false
  # Deals a model's weights to the stages of a pipeline, in the order of their use and in about equal
  # bytes. A stage ends where its weights' names have least in common with the next one's, so that a
  # block of layers stays together.

  alias NxShard.IR.Graph
  alias NxShard.Passes.Place.Roles

  # How far from an equal share a stage may end, as a part of that share.
  @slack 0.15

  @doc "`names` has the words of each input's name. Gives the stage of each weight, by position."
  @spec stages(Graph.t(), Roles.t(), [[term()]], pos_integer()) :: %{
          non_neg_integer() => non_neg_integer()
        }
  def stages(graph, %Roles{groups: groups}, names, count) do
    {params, names, bytes} =
      {List.to_tuple(graph.body.params), List.to_tuple(names), Roles.bytes(graph)}

    first = first_uses(graph, for(group <- groups, at <- group, do: elem(params, at)))
    use = &Map.get(first, elem(params, &1), :never)
    groups = groups |> Enum.map(&Enum.sort_by(&1, use)) |> Enum.sort_by(&use.(hd(&1)))

    ends =
      Enum.scan(groups, 0, fn group, sum -> sum + Enum.sum(Enum.map(group, &elem(bytes, &1))) end)

    share = List.last(ends, 0) / count

    gaps =
      Enum.zip_with([ends, groups, Enum.drop(groups, 1)], fn [sum, [last | _], [next | _]] ->
        {sum, common(elem(names, last), elem(names, next))}
      end)

    cuts = for stage <- 1..(count - 1)//1, gaps != [], do: cut(gaps, stage * share, share)

    for {group, sum} <- Enum.zip(groups, ends),
        at <- group,
        into: %{},
        do: {at, Enum.count(cuts, &(&1 < sum))}
  end

  defp cut(gaps, ideal, share) do
    miss = &abs(elem(&1, 0) - ideal)
    reach = max(@slack * share, gaps |> Enum.map(miss) |> Enum.min())

    gaps
    |> Enum.filter(&(miss.(&1) <= reach))
    |> Enum.min_by(&{elem(&1, 1), miss.(&1)})
    |> elem(0)
  end

  defp common(first, second),
    do: first |> Enum.zip(second) |> Enum.take_while(fn {a, b} -> a == b end) |> length()

  # The position of the first op at which each value, or what is made of it, meets data.
  defp first_uses(graph, weights) do
    ops = Enum.with_index(Graph.ops(graph))

    data =
      for {op, _at} <- ops, reduce: MapSet.new(graph.body.params -- weights) do
        data ->
          if op.name == :dot or op.regions != [] or
               Enum.any?(op.args, &(&1 in data and Graph.shape(graph, &1) != {})),
             do: Enum.into(op.results ++ Enum.flat_map(op.regions, & &1.params), data),
             else: data
      end

    List.foldr(ops, %{}, fn {%{results: [result | _]} = op, at}, first ->
      at = if result in data, do: at, else: Map.get(first, result, :never)
      Enum.reduce(op.args, first, &Map.update(&2, &1, at, fn other -> min(other, at) end))
    end)
  end
end
