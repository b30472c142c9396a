defmodule NxShard.Checkpoint.Reader do
  @moduledoc false
  # Loads tensors. Each node reads its own regions from the files, straight into their buffers.

  alias Nx.Defn.Mesh
  alias NxShard.Checkpoint.{Files, Jobs, Runs, Safetensors, Stored}
  alias NxShard.Cluster.Run.{Remote, Store}
  alias NxShard.Dispatch.Data
  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, NIF}
  alias NxShard.Sharding.{PartitionSpec, Region}

  @type request :: {Stored.t(), {PartitionSpec.t(), Mesh.t()} | nil}

  @typep item :: %{
           number: non_neg_integer(),
           stored: Stored.t(),
           region: Region.t(),
           keep: {Store.id(), non_neg_integer()} | nil
         }
  @typep read :: {NIF.buffer() | nil, [non_neg_integer()]}

  @doc "Equal requests share their elements."
  @spec load([request()]) :: [Data.t()]
  def load(requests) do
    distinct = Enum.uniq(requests)
    Collector.make_room(Enum.sum(for {s, _target} <- distinct, do: Type.bytes(s.type, s.shape)))
    remotes = Enum.map(distinct, &remote/1)

    work =
      Enum.zip([distinct, remotes, 0..length(distinct)])
      |> Enum.flat_map(&items/1)
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))

    reads =
      Jobs.run(work, {__MODULE__, :read}, fn results ->
        for({place, items} <- work, pair <- Enum.zip(items, results[place]), do: pair)
        |> Enum.group_by(&elem(&1, 0).number)
        |> tap(&Enum.each(&1, fn {_number, reads} -> verify!(reads) end))
      end)

    loaded =
      for {{request, remote}, number} <- Enum.with_index(Enum.zip(distinct, remotes)),
          into: %{},
          do: {request, remote || place(request, reads[number])}

    {data, _seen} =
      Enum.map_reduce(requests, MapSet.new(), fn request, seen ->
        data = if request in seen, do: Data.share(loaded[request]), else: loaded[request]
        {data, MapSet.put(seen, request)}
      end)

    data
  end

  # Nodes hold no quantized blocks, so those pass through the caller.
  defp remote({%{quantized: nil} = stored, {pspec, %{nodes: [_ | _]} = mesh}}),
    do: Remote.new(stored.type, stored.shape, pspec, mesh)

  defp remote(_request), do: nil

  defp place({stored, {pspec, %{nodes: [_ | _]} = mesh}}, [{_item, {buffer, _sums}}]),
    do: Data.place(buffer, stored.type, stored.shape, pspec, mesh)

  defp place(_request, [{_item, {buffer, _sums}}]), do: buffer

  defp items({{stored, _target}, nil, number}),
    do: [caller: %{number: number, stored: stored, region: Region.whole(stored.shape), keep: nil}]

  defp items({{stored, _target}, remote, number}) do
    for {{node, region}, partition} <- Enum.with_index(remote.holders), Region.shape(region) do
      {node, %{number: number, stored: stored, region: region, keep: {remote.id, partition}}}
    end
  end

  @doc "Reads a node's regions. Gives what each adds to the checksums of its tensor's pieces."
  @spec read([item()]) :: [read()]
  def read(items) do
    items
    |> Task.async_stream(&{&1, read_region(&1.stored, &1.region)}, timeout: :infinity)
    |> Enum.map(fn
      {:ok, {_item, {:error, {path, _start, _runs}, reason}}} ->
        Files.cannot!(path, :read, reason)

      {:ok, {item, answer}} ->
        keep(item.keep, Runtime.unwrap!(answer))
    end)
  end

  defp read_region(%{quantized: nil, type: type} = stored, region) do
    sources =
      for p <- stored.pieces,
          do: {p.path, p.start, Runs.between(p.region, region, Type.width(type))}

    NIF.read_files(sources, Type.bytes(type, Region.shape(region)), nil)
  end

  defp read_region(%{quantized: {bits, dimension}, pieces: [piece]} = stored, region) do
    bytes = Safetensors.bytes(Stored.layout(stored, region))
    {whole, {rows, columns}} = {Region.whole({bytes}), stored.shape}
    form = {String.to_existing_atom(Type.name(stored.type)), rows, columns, dimension, bits}
    NIF.read_files([{piece.path, piece.start, Runs.between(whole, whole, 1)}], bytes, form)
  end

  defp keep(nil, read), do: read

  defp keep({id, partition}, {buffer, sums}) do
    Store.put([{id, buffer}], partition)
    {nil, sums}
  end

  # The regions' sums add up to each piece's checksum, and replicas must have read the same.
  defp verify!([{%{stored: stored}, _read} | _] = reads) do
    regions = for {item, _read} <- reads, do: item.region
    sums = Enum.zip_with(for({_item, {_buffer, sums}} <- reads, do: sums), & &1)

    for {piece, sums} <- Enum.zip(stored.pieces, sums), piece.checksum do
      parts = Enum.uniq(Enum.zip(regions, sums))
      total = parts |> Enum.map(&elem(&1, 1)) |> Enum.sum()

      if rem(total, 2 ** 64) != piece.checksum or parts != Enum.uniq_by(parts, &elem(&1, 0)) do
        Files.fail!(
          piece.path,
          "has been altered: the checksum of #{Files.show(stored.name)} is wrong"
        )
      end
    end
  end
end
