defmodule NxShard.Cluster.Run.Wire do
  @moduledoc false
  # Data between two processes of a job. Both know the sizes and the order, so messages need no
  # labels. Small parts share a message, and large ones are cut, so that other traffic on the
  # connection, heartbeats included, never waits long. Each piece is cut out when it is sent and put
  # in its place when it is read, so neither side holds a second copy.
  #
  # After each MiB a message asks for a receipt, and a sender stops when too many are outstanding.

  alias NxShard.Cluster.Run.Spans
  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, NIF}
  alias NxShard.Sharding.Region

  # Distribution cuts a message of over 64 KiB into fragments, and copies those to join them.
  @message_bytes 63 * 1024
  @receipt_bytes 1024 * 1024

  defstruct [:to, :tag, :from, :credit, unasked: 0]

  @typedoc "The sending end. It may ask for `credit` more receipts before it waits for one."
  @type t :: %__MODULE__{
          to: pid() | reference(),
          tag: reference(),
          from: term(),
          credit: non_neg_integer(),
          unasked: non_neg_integer()
        }

  @typedoc "All of a binary, or some of it."
  @type part :: binary() | {binary(), Spans.t()}

  @typedoc "A region to make a buffer of, and who sends which part of it."
  @type whole(from) :: {Type.t(), Region.t(), [{from, Region.t()}]}

  @type message :: {[binary()], wants_receipt :: pid() | nil}

  @doc "Its messages are `{tag, {:data, from}, message}`. About `mib` MiB may be unread at once."
  @spec open(pid() | reference(), reference(), term(), pos_integer()) :: t()
  def open(to, tag, from, mib), do: %__MODULE__{to: to, tag: tag, from: from, credit: mib}

  @doc "The bytes of `part`, of a buffer that holds `held`."
  @spec part(NIF.buffer(), Type.t(), Region.t(), Region.t()) :: part()
  def part(buffer, type, held, part), do: {bytes(buffer), Spans.new(held, part, Type.width(type))}

  @doc "Blocks while the reader is behind. If a monitor of this process fires meanwhile, it exits."
  @spec send(t(), [part()]) :: t()
  def send(wire, parts) do
    parts
    |> Enum.flat_map(&pieces/1)
    |> Enum.chunk_while({[], 0}, &pack/2, &{:cont, &1, nil})
    |> Enum.reduce(wire, &post/2)
  end

  defp pieces(data) when is_binary(data), do: pieces({data, Spans.whole(byte_size(data))})

  defp pieces({data, %{size: size} = spans}) do
    for from <- 0..(size - 1)//@message_bytes,
        do: {data, spans, from, min(from + @message_bytes, size)}
  end

  defp pack({_data, _spans, from, to} = piece, {pieces, bytes}) do
    if bytes + to - from > @message_bytes,
      do: {:cont, {pieces, bytes}, {[piece], to - from}},
      else: {:cont, {[piece | pieces], bytes + to - from}}
  end

  defp post({[], 0}, wire), do: wire

  defp post(message, %{credit: 0} = wire) do
    receive do
      {__MODULE__, :receipt} -> post(message, %{wire | credit: 1})
      {:DOWN, _monitor, :process, _pid, reason} -> exit(reason)
    end
  end

  defp post({pieces, bytes}, wire) do
    asks? = wire.unasked + bytes >= @receipt_bytes
    message = {pieces |> Enum.reverse() |> Enum.map(&cut/1), if(asks?, do: self())}
    Kernel.send(wire.to, {wire.tag, {:data, wire.from}, message})

    if asks?,
      do: %{wire | credit: wire.credit - 1, unasked: 0},
      else: %{wire | unasked: wire.unasked + bytes}
  end

  defp cut({data, spans, from, to}), do: Spans.cut(data, spans, from, to)

  @doc "Reads what one `send/2` of each sender sent. `next` waits for a sender's next message."
  @spec read([whole(from)], (from -> message())) :: [NIF.buffer()] when from: term()
  def read(wholes, next) do
    buffers = for {type, region, _sources} <- wholes, do: blank(type, region)

    for {buffer, {type, region, sources}} <- Enum.zip(buffers, wholes), {from, part} <- sources do
      {from, {buffer, Spans.new(region, part, Type.width(type))}}
    end
    |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
    |> Enum.each(fn {from, targets} -> fill(targets, 0, [], fn -> next.(from) end) end)

    buffers
  end

  defp fill([], 0, [], _next), do: :ok

  defp fill([{_buffer, %{size: size}} | targets], size, pieces, next),
    do: fill(targets, 0, pieces, next)

  defp fill(targets, done, [], next) do
    {pieces, asker} = next.()
    if asker, do: receipt(asker)
    fill(targets, done, pieces, next)
  end

  defp fill([{buffer, spans} | _] = targets, done, [piece | pieces], next),
    do: fill(targets, write(buffer, spans, done, piece), pieces, next)

  defp write(buffer, spans, done, piece) do
    :ok = NIF.write(buffer, piece, Spans.between(spans, done, done + byte_size(piece)))
    done + byte_size(piece)
  end

  # A reader with a deadline must not block on a connection that is full.
  defp receipt(asker) do
    with :nosuspend <- :erlang.send(asker, {__MODULE__, :receipt}, [:nosuspend]),
         do: spawn(:erlang, :send, [asker, {__MODULE__, :receipt}])
  end

  @doc "A whole that one party sends all of."
  @spec from(from, Type.t(), tuple()) :: whole(from) when from: term()
  def from(party, type, shape), do: {type, Region.whole(shape), [{party, Region.whole(shape)}]}

  @doc "Joins parts that tile `region`. `make` gives the buffer of each in turn."
  @spec join(Type.t(), Region.t(), [{key, Region.t()}], (key -> NIF.buffer())) :: NIF.buffer()
        when key: term()
  def join(type, region, parts, make) do
    buffer = blank(type, region)

    for {key, part} <- parts do
      pieces = key |> make.() |> bytes() |> pieces() |> Enum.map(&cut/1)
      spans = Spans.new(region, part, Type.width(type))
      Enum.reduce(pieces, 0, &write(buffer, spans, &2, &1))
      Collector.make_room(0)
    end

    buffer
  end

  defp blank(type, region) do
    size = Type.bytes(type, Region.shape(region))
    Collector.make_room(size)
    Runtime.unwrap!(NIF.blank(size))
  end

  @spec bytes(NIF.buffer()) :: binary()
  def bytes(buffer), do: Runtime.unwrap!(NIF.to_binary(buffer))
end
