defmodule NxShard.Cluster.Compile.Batch do
  @moduledoc false
  # Decides when exchanges are sent and when they are waited for. Small ones gather in a batch, until
  # it is full or nothing else can run. A `:start` op then sends its first round, and the program goes
  # on with whatever leads to further exchanges. An `:advance` op waits for the oldest round that is
  # under way, and sends that batch's next. Where nothing would lie between, they are one `:exchange`.
  #
  # Rounds are waited for in the order in which they were sent, so their messages need no labels.

  import NxShard.IR.OpTable

  alias NxShard.Cluster.Compile.{Distribution, Early, Transfers}
  alias NxShard.Cluster.Run.Worker
  alias NxShard.Cluster.Topology
  alias NxShard.IR.Op

  @full_bytes 1024 * 1024
  @under_way_bytes 32 * 1024 * 1024

  @doc "Also marks each loop and branch that `communicates?`, where partitions must keep in step."
  @spec run(Distribution.t()) :: Distribution.t()
  def run(distribution),
    do: put_in(distribution.graph.body, region(distribution.graph.body, distribution))

  defp region(region, distribution) do
    partitions = length(Topology.partitions(distribution.topology))

    weighed =
      for op <- Early.run(region.ops) do
        bytes = op |> Transfers.bytes(distribution) |> Enum.map(&elem(&1, 2)) |> Enum.sum()
        {within(op, distribution), bytes / partitions}
      end

    state = %{done: [], batch: [], bytes: 0, under_way: [], held: [], unready: MapSet.new()}
    %{region | ops: schedule(weighed, state, distribution)}
  end

  defp within(%Op{regions: []} = op, _distribution), do: op

  defp within(op, distribution) do
    regions = Enum.map(op.regions, &region(&1, distribution))
    communicates? = regions |> Enum.flat_map(& &1.ops) |> Enum.any?(&communicates?/1)
    %{op | regions: regions, attrs: Map.put(op.attrs, :communicates?, communicates?)}
  end

  defp communicates?(%Op{attrs: %{communicates?: marked}}), do: marked
  defp communicates?(op), do: op.name in [:exchange, :start, :send, :receive] or is(op, :host)

  # `held` has the ops from the first that had to wait, last first. `unready` has what those that
  # had to wait will give, and what the batches will.
  defp schedule([], %{batch: [], under_way: []} = state, _distribution),
    do: Enum.reverse(state.done)

  defp schedule([], state, distribution), do: settle([], state, distribution)

  defp schedule(ops, %{bytes: bytes} = state, distribution) when bytes >= @full_bytes,
    do: settle(ops, state, distribution)

  defp schedule([{op, bytes} = entry | rest] = ops, state, distribution) do
    cond do
      (state.batch != [] or state.under_way != []) and (op.regions != [] or communicates?(op)) ->
        settle(ops, state, distribution)

      Enum.any?(op.args, &(&1 in state.unready)) ->
        schedule(rest, unready(%{state | held: [entry | state.held]}, op), distribution)

      bytes > 0 ->
        state = %{release(state, op.args) | batch: [op | state.batch], bytes: state.bytes + bytes}
        schedule(rest, unready(state, op), distribution)

      state.held == [] ->
        schedule(rest, %{state | done: [op | state.done]}, distribution)

      true ->
        schedule(rest, %{state | held: [entry | state.held]}, distribution)
    end
  end

  defp unready(state, op), do: %{state | unready: Enum.into(op.results, state.unready)}

  # Runs the held ops that the values need. Only those around an exchange go out of turn, as
  # anything else would just hold its memory longer.
  defp release(state, values) do
    {needed, held, _values} =
      Enum.reduce(state.held, {[], [], MapSet.new(values)}, fn
        {op, _bytes} = entry, {needed, held, values} ->
          if Enum.any?(op.results, &(&1 in values)),
            do: {[op | needed], held, Enum.into(op.args, values)},
            else: {needed, [entry | held], values}
      end)

    %{state | done: Enum.reverse(needed, state.done), held: Enum.reverse(held)}
  end

  # Sends the batch if there is one and there is room. Otherwise it waits for the oldest.
  defp settle(ops, %{under_way: under_way} = state, distribution) do
    room? =
      under_way == [] or
        (length(under_way) < Worker.most_unsent() and
           Enum.sum(Enum.map(under_way, & &1.bytes)) + state.bytes <= @under_way_bytes)

    if state.batch != [] and room?,
      do: schedule(ops, start(state, distribution), distribution),
      else: resume(ops, advance(state), distribution)
  end

  defp start(state, distribution) do
    ops = Enum.reverse(state.batch)
    chunked? = Enum.any?(ops, &(elem(Transfers.plan(&1, distribution), 0) == :chunked))
    batch = %{ops: ops, bytes: state.bytes, rounds: if(chunked?, do: 2, else: 1)}
    done = [%Op{name: :start, results: [], attrs: %{ops: ops}} | state.done]
    %{state | done: done, batch: [], bytes: 0, under_way: state.under_way ++ [batch]}
  end

  defp advance(%{under_way: [%{ops: ops} = oldest | others]} = state) do
    results = Enum.flat_map(ops, & &1.results)

    case {state.done, oldest.rounds} do
      {[%Op{name: :start} = start | done], _rounds}
      when others == [] and start.attrs.ops == ops ->
        %{state | done: [%{start | name: :exchange, results: results} | done], under_way: []}

      {done, 1} ->
        %{state | done: [%Op{name: :advance, results: results} | done], under_way: others}

      {done, 2} ->
        under_way = others ++ [%{oldest | rounds: 1}]
        %{state | done: [%Op{name: :advance, results: []} | done], under_way: under_way}
    end
  end

  # What waited for the oldest goes on before the next is waited for, so that gathered weights, say,
  # are used and dropped one after another.
  defp resume(ops, %{done: [arrival | _]} = state, distribution) do
    waiting = state.batch ++ Enum.flat_map(state.under_way, & &1.ops)
    unready = MapSet.new(Enum.flat_map(waiting, & &1.results))
    {_blocked, users} = List.foldr(state.held, {unready, MapSet.new(arrival.results)}, &follow/2)
    state = release(state, users)
    schedule(Enum.reverse(state.held, ops), %{state | held: [], unready: unready}, distribution)
  end

  defp follow({op, bytes}, {blocked, users}) do
    cond do
      bytes > 0 or Enum.any?(op.args, &(&1 in blocked)) -> {Enum.into(op.results, blocked), users}
      Enum.any?(op.args, &(&1 in users)) -> {blocked, Enum.into(op.results, users)}
      true -> {blocked, users}
    end
  end
end
