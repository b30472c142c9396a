defmodule NxShard.Passes.Pipeline.MinCut do
  @moduledoc false
  # Parts the vertices of a hypergraph in two, so that the nets with members on both sides cost least.
  # It is a maximum flow, by Edmonds and Karp's method.

  @type vertex :: term()
  @type net :: {members :: [vertex()], cost :: pos_integer()}

  @doc "The fewest vertices that must go with `:source`, away from `:sink`."
  @spec source_side([net()]) :: [vertex()]
  def source_side(nets) do
    endless = Enum.reduce(nets, 1, &(elem(&1, 1) + &2))

    nets
    |> Enum.with_index(&arcs(&1, &2, endless))
    |> Enum.concat()
    |> Enum.reduce(%{}, fn {from, to, capacity}, room -> add(room, from, to, capacity) end)
    |> saturate()
  end

  defp arcs({members, cost}, number, endless) do
    {gate, exit} = {{:gate, number}, {:exit, number}}

    case Enum.uniq(members) do
      [a, b] -> [{a, b, cost}, {b, a, cost}]
      [_, _ | _] = all -> [{gate, exit, cost} | spokes(all, gate, exit, endless)]
      _few -> []
    end
  end

  defp spokes(members, gate, exit, endless),
    do: Enum.flat_map(members, &[{&1, gate, endless}, {exit, &1, endless}])

  defp add(room, from, to, amount),
    do:
      Map.update(room, from, %{to => amount}, &Map.update(&1, to, amount, fn n -> n + amount end))

  defp saturate(room) do
    case search([:source], %{source: nil}, room) do
      %{sink: _} = parents ->
        path = path(:sink, parents)
        flow = Enum.min(for {from, to} <- path, do: room[from][to])

        path
        |> Enum.reduce(room, fn {from, to}, room ->
          room |> add(from, to, -flow) |> add(to, from, flow)
        end)
        |> saturate()

      parents ->
        Map.keys(parents)
    end
  end

  defp search(front, parents, _room) when front == [] or is_map_key(parents, :sink), do: parents

  defp search(front, parents, room) do
    {next, parents} =
      for from <- front, {to, left} <- Map.get(room, from, []), left > 0, reduce: {[], parents} do
        {next, parents} when is_map_key(parents, to) -> {next, parents}
        {next, parents} -> {[to | next], Map.put(parents, to, from)}
      end

    search(next, parents, room)
  end

  defp path(:source, _parents), do: []
  defp path(to, parents), do: [{parents[to], to} | path(parents[to], parents)]
end
