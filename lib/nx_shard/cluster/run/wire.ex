defmodule NxShard.Cluster.Run.Wire do
  @moduledoc false
  # Binaries between two processes of a run. Both know the sizes and the order, so messages need no
  # labels. Small binaries share a message, and large ones are cut, so that other traffic on the
  # connection, heartbeats included, never waits long.

  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Buffer, NIF}
  alias NxShard.Sharding.{Boxes, Region}

  @message_bytes 256 * 1024

  @typedoc "The elements of a region, a byte or more each, and their shape."
  @type block :: {binary(), tuple()}

  @doc "Sends `{tag, from, binaries}` messages."
  @spec send(pid() | reference(), reference(), term(), [binary()]) :: :ok
  def send(to, tag, from, binaries) do
    binaries
    |> Enum.flat_map(&pieces/1)
    |> Enum.chunk_while({[], 0}, &pack/2, fn
      {[], 0} -> {:cont, nil}
      {pieces, _bytes} -> {:cont, Enum.reverse(pieces), nil}
    end)
    |> Enum.each(&Kernel.send(to, {tag, from, &1}))
  end

  defp pieces(<<piece::binary-size(@message_bytes), rest::binary>>), do: [piece | pieces(rest)]
  defp pieces(<<>>), do: []
  defp pieces(last), do: [last]

  defp pack(piece, {pieces, bytes}) when bytes + byte_size(piece) > @message_bytes,
    do: {:cont, Enum.reverse(pieces), {[piece], byte_size(piece)}}

  defp pack(piece, {pieces, bytes}), do: {:cont, {[piece | pieces], bytes + byte_size(piece)}}

  @doc "Reads what one `send/4` sent. `next` waits for the sender's next message."
  @spec read([pos_integer()], (-> [binary()])) :: [binary()]
  def read(sizes, next) do
    {binaries, []} = Enum.map_reduce(sizes, [], &collect(&1, &2, [], next))
    binaries
  end

  defp collect(0, spare, [only], _next), do: {only, spare}
  defp collect(0, spare, got, _next), do: {got |> Enum.reverse() |> IO.iodata_to_binary(), spare}
  defp collect(size, [], got, next), do: collect(size, next.(), got, next)

  defp collect(size, [piece | spare], got, next),
    do: collect(size - byte_size(piece), spare, [piece | got], next)

  @doc "The binaries of these senders and sizes, in order. `take` reads all those of one sender."
  @spec take_all([{from, pos_integer()}], (from, [pos_integer()] -> [binary()])) :: [binary()]
        when from: term()
  def take_all(expected, take) do
    queues = Enum.group_by(expected, &elem(&1, 0), &elem(&1, 1))
    queues = Map.new(queues, fn {from, sizes} -> {from, take.(from, sizes)} end)
    next = fn {from, _size}, queues -> Map.get_and_update!(queues, from, &{hd(&1), tl(&1)}) end
    elem(Enum.map_reduce(expected, queues, next), 0)
  end

  @spec bytes(NIF.buffer()) :: binary()
  def bytes(buffer), do: Runtime.unwrap!(NIF.to_binary(buffer))

  @spec buffer(binary(), Type.t()) :: NIF.buffer()
  def buffer(bytes, type), do: Buffer.from_binary(bytes, {:u, 8 * Type.width(type)})

  @spec cut(binary(), Region.t(), Region.t()) :: binary()
  def cut(bytes, held, part),
    do: elem(Region.cut({bytes, Region.shape(held)}, held, part, tools()), 0)

  @spec join([{Region.t(), binary()}, ...]) :: binary()
  def join(parts) do
    blocks = for {region, bytes} <- parts, do: {region, {bytes, Region.shape(region)}}
    elem(Region.join(blocks, tools()), 0)
  end

  defp tools, do: {&slice/3, &concatenate/2}

  defp slice({bytes, shape}, dim, {a, b}) do
    box = for(size <- Tuple.to_list(shape), do: {0, size}) |> List.replace_at(dim, {a, b - a})
    {Boxes.cut(bytes, shape, box), put_elem(shape, dim, b - a)}
  end

  defp concatenate([{_bytes, first} | _] = blocks, dim) do
    index = &(0 |> List.duplicate(tuple_size(first)) |> List.replace_at(dim, &1))
    length = blocks |> Enum.map(&elem(elem(&1, 1), dim)) |> Enum.sum()

    tiles =
      Enum.with_index(blocks, fn {bytes, shape}, number -> {index.(number), shape, bytes} end)

    {Boxes.join(tiles), put_elem(first, dim, length)}
  end
end
