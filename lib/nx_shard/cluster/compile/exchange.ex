defmodule NxShard.Cluster.Compile.Exchange do
  @moduledoc false
  # One partition's side of fetches, combinations and calls to the host, as nodes. The native
  # program cuts, adds and joins the pieces. Only the sending is a call, which the partition's
  # worker serves.
  #
  # A token passes through every call. It keeps those that only send, and keeps all in order.

  alias NxShard.Cluster.Compile.{Distribution, Transfers}
  alias NxShard.Cluster.Topology
  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Functions, Op, OpDef, Type}
  alias NxShard.Sharding.Region

  @typedoc "Partitions count from the first of their own stage, so those of earlier stages are negative."
  @type party :: integer() | :caller

  @typedoc "Where each operand goes, and where each result comes from. `announce` goes to the caller first."
  @type route :: %{
          to: [party()],
          from: [{party(), Type.t(), tuple()}],
          announce: integer() | nil
        }

  @typedoc "A partition's data of each value, or nil where it holds nothing."
  @type nodes :: %{Op.value() => Expr.t() | nil}

  @typedoc "For each op of a batch that is under way, its round or else its result."
  @type batch :: [map() | Expr.t() | nil]

  @doc "Carries out the ops together, in at most two rounds. Returns their results."
  @spec run([Op.t()], nodes(), Expr.t(), Distribution.t(), Topology.partition()) ::
          {[Expr.t() | nil], Expr.t()}
  def run(ops, nodes, token, distribution, partition),
    do: ops |> first_rounds(nodes, distribution, partition) |> rounds(token, partition)

  @doc "Only sends the first round."
  @spec start([Op.t()], nodes(), Expr.t(), Distribution.t(), Topology.partition()) ::
          {batch(), Expr.t()}
  def start(ops, nodes, token, distribution, partition),
    do: ops |> first_rounds(nodes, distribution, partition) |> post(token, partition)

  @doc "Waits for the round that was sent, and sends the next if there is one."
  @spec advance(batch(), Expr.t(), Topology.partition()) :: {batch(), Expr.t()}
  def advance(batch, token, partition) do
    {batch, token} = await(batch, [], token, partition)
    post(batch, token, partition)
  end

  defp first_rounds(ops, nodes, distribution, partition),
    do: Enum.map(ops, &first_round(&1, nodes[hd(&1.args)], distribution, partition))

  # A round has the transfers, this partition's data and its region, and what to make of the parts.
  defp first_round(%Op{args: [value], results: [result]} = op, data, distribution, partition) do
    {type, _shape} = distribution.graph.types[value]
    [held, wanted] = Enum.map([value, result], &Distribution.held(distribution, &1, partition))
    round = &%{transfers: &1, data: &2, held: &3, type: type, finish: &4}

    case {op.name, Transfers.plan(op, distribution)} do
      {:fetch, {:direct, transfers}} ->
        round.(transfers, data, held, &join/1)

      {:combine, {:direct, transfers}} ->
        round.(transfers, data, held, &combine(&1, op.attrs.kind))

      {:combine, {:chunked, sums, spreads}} ->
        size = Region.size(held)

        restore =
          &(Region.shape(wanted) && OpDef.cut(Expr.reshape(join(&1), data.shape), held, wanted))

        round.(sums, data && Expr.reshape(data, {size}), [[{0, size}]], fn parts ->
          chunk = parts != [] && elem(hd(parts), 0)
          round.(spreads, combine(parts, op.attrs.kind), chunk, restore)
        end)
    end
  end

  defp rounds(batch, token, partition) do
    if Enum.any?(batch, &round?/1) do
      {batch, token} = await(batch, sends(batch, partition), token, partition)
      rounds(batch, token, partition)
    else
      {batch, token}
    end
  end

  defp post(batch, token, partition),
    do: {batch, elem(call(sends(batch, partition), [], nil, token), 1)}

  defp sends(batch, partition) do
    for %{transfers: transfers} = round <- batch,
        {^partition, to, part} <- transfers,
        to != partition,
        do: {to, own(round, part)}
  end

  defp await(batch, sends, token, partition) do
    receives =
      for %{transfers: transfers} = round <- batch,
          {from, ^partition, part} <- transfers,
          from != partition,
          do: {from, round.type, Region.shape(part)}

    {received, token} = call(sends, receives, nil, token)
    {batch, []} = Enum.map_reduce(batch, received, &finish(&1, &2, partition))
    {batch, token}
  end

  defp round?(state), do: is_map(state) and is_map_key(state, :transfers)
  defp own(round, part), do: OpDef.cut(round.data, round.held, part)

  defp finish(%{transfers: transfers} = round, received, partition) do
    {parts, received} =
      Enum.map_reduce(for({from, ^partition, part} <- transfers, do: {from, part}), received, fn
        {^partition, part}, received -> {{part, own(round, part)}, received}
        {_other, part}, [next | received] -> {{part, next}, received}
      end)

    {round.finish.(parts), received}
  end

  defp finish(done, received, _partition), do: {done, received}

  defp join([]), do: nil
  defp join(parts), do: OpDef.join(parts)

  # The parts are in the order of their partitions, so every partition gets the same bits.
  defp combine([], _kind), do: nil

  defp combine(parts, kind),
    do: parts |> Enum.map(&elem(&1, 1)) |> Enum.reduce(&merge(kind, &2, &1))

  # Only a lookup leaves parts in a narrow float, and those add up as bit patterns.
  defp merge(kind, %{type: {family, bits} = type} = a, b)
       when bits < 32 and family not in [:s, :u] do
    as_bits = &Expr.map(:bitcast, [&1], {:u, bits})
    Expr.map(:bitcast, [merge(kind, as_bits.(a), as_bits.(b))], type)
  end

  defp merge(kind, a, b), do: Elementwise.compute(Functions.combiner(kind), [a, b], a.type)

  @doc "Gives every partition the first one's predicate, so that rounding cannot make them part ways."
  @spec agree(Expr.t(), Expr.t(), Distribution.t(), Topology.partition()) :: {Expr.t(), Expr.t()}
  def agree(predicate, token, distribution, partition) do
    sends =
      for to <- Topology.partitions(distribution.topology), partition == 0, do: {to, predicate}

    {[agreed], token} = call(sends, [{0, predicate.type, {}}], nil, token)
    {agreed, token}
  end

  @doc "Sends a value to, or receives it from, the partition in the same place of another stage."
  @spec cross(Op.t(), nodes(), Expr.t(), Distribution.t(), Topology.partition()) ::
          {[Expr.t() | nil], Expr.t()}
  def cross(%Op{attrs: %{pair: {from, to}}} = op, nodes, token, distribution, partition) do
    apart = (to - from) * length(Topology.partitions(distribution.topology))
    sends = for value <- op.args, node = nodes[value], do: {partition + apart, node}
    {receives, shapes} = receives(op.results, partition - apart, distribution, partition)
    {received, token} = call(sends, receives, nil, token)
    {refill(received, shapes), token}
  end

  @doc "Sends the caller this partition's part of a call's operands, and takes its part of the results."
  @spec to_host(Op.t(), nodes(), Expr.t(), Distribution.t(), Topology.partition()) ::
          {[Expr.t() | nil], Expr.t()}
  def to_host(op, nodes, token, distribution, partition) do
    sends =
      for value <- op.args,
          {^partition, _part} <- host_sources(distribution, value),
          do: {:caller, nodes[value]}

    results = if op.name == :call, do: op.results, else: []
    {receives, shapes} = receives(results, :caller, distribution, partition)
    {received, token} = call(sends, receives, if(partition == 0, do: op.attrs.callee), token)
    {if(op.name == :call, do: refill(received, shapes), else: [token]), token}
  end

  defp receives(values, from, distribution, partition) do
    shapes = Enum.map(values, &Region.shape(Distribution.held(distribution, &1, partition)))

    {for(
       {value, shape} <- Enum.zip(values, shapes),
       shape,
       do: {from, elem(distribution.graph.types[value], 0), shape}
     ), shapes}
  end

  @doc "Puts nils back where `model` has them."
  @spec refill([Expr.t()], [term()]) :: [Expr.t() | nil]
  def refill(nodes, model) do
    {filled, []} = Enum.map_reduce(model, nodes, &if(&1, do: {hd(&2), tl(&2)}, else: {nil, &2}))
    filled
  end

  @doc "The partitions that give the caller a value, and their parts."
  @spec host_sources(Distribution.t(), Op.value()) :: [{Topology.partition(), Region.t()}]
  def host_sources(distribution, value) do
    {_type, shape} = distribution.graph.types[value]
    Region.sources(Region.whole(shape), Distribution.held(distribution, value), &hd/1)
  end

  defp call([], [], nil, token), do: {[], token}

  defp call(sends, receives, announce, token) do
    {to, operands} = Enum.unzip(sends)
    types = for {_from, type, shape} <- receives, do: {type, shape}
    route = %{to: to, from: receives, announce: announce}
    [token | received] = Expr.call(route, [token | operands], [{token.type, {}} | types])
    {received, token}
  end
end
