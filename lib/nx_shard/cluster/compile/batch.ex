defmodule NxShard.Cluster.Compile.Batch do
  @moduledoc false
  # Lets small exchanges travel together. An exchange waits, along with all that depends on it, until
  # enough bytes have gathered or nothing else can run. The batch is then one `:exchange` op.

  import NxShard.IR.OpTable

  alias NxShard.Cluster.Compile.{Distribution, Transfers}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.Op

  @full_bytes 1024 * 1024

  @doc "Also marks each loop and branch that `communicates?`, where partitions must keep in step."
  @spec run(Distribution.t()) :: Distribution.t()
  def run(distribution),
    do: put_in(distribution.graph.body, region(distribution.graph.body, distribution))

  defp region(region, distribution) do
    partitions = length(Topology.partitions(distribution.topology))

    weighed =
      for op <- region.ops do
        bytes = op |> Transfers.bytes(distribution) |> Enum.map(&elem(&1, 2)) |> Enum.sum()
        {within(op, distribution), bytes / partitions}
      end

    %{region | ops: schedule(weighed, empty())}
  end

  defp within(%Op{regions: []} = op, _distribution), do: op

  defp within(op, distribution) do
    regions = Enum.map(op.regions, &region(&1, distribution))
    communicates? = regions |> Enum.flat_map(& &1.ops) |> Enum.any?(&communicates?/1)
    %{op | regions: regions, attrs: Map.put(op.attrs, :communicates?, communicates?)}
  end

  defp communicates?(%Op{attrs: %{communicates?: marked}}), do: marked
  defp communicates?(op), do: op.name == :exchange or is(op, :host)

  defp empty, do: %{batch: [], bytes: 0, blocked: [], unready: MapSet.new()}

  defp schedule([], %{batch: []}), do: []
  defp schedule([], state), do: flush([], state)
  defp schedule(ops, %{bytes: bytes} = state) when bytes >= @full_bytes, do: flush(ops, state)

  defp schedule([{op, bytes} = entry | rest] = ops, state) do
    waiting = %{state | unready: Enum.into(op.results, state.unready)}

    cond do
      state.batch != [] and (op.regions != [] or is(op, :host)) ->
        flush(ops, state)

      Enum.any?(op.args, &(&1 in state.unready)) ->
        schedule(rest, %{waiting | blocked: [entry | state.blocked]})

      bytes > 0 ->
        schedule(rest, %{waiting | batch: [op | state.batch], bytes: state.bytes + bytes})

      true ->
        [op | schedule(rest, state)]
    end
  end

  defp flush(rest, state) do
    ops = Enum.reverse(state.batch)
    exchange = %Op{name: :exchange, results: Enum.flat_map(ops, & &1.results), attrs: %{ops: ops}}
    [exchange | schedule(Enum.reverse(state.blocked, rest), empty())]
  end
end
