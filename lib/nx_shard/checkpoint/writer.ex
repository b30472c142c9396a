defmodule NxShard.Checkpoint.Writer do
  @moduledoc false
  # Saves tensors. Each node writes files under new names, and then a rename replaces the index.
  # Until that moment nothing that the old index lists has been touched.

  alias NxShard.Checkpoint.{Files, Index, Jobs, Safetensors, Stored}
  alias NxShard.CheckpointError
  alias NxShard.Cluster.Run.{Remote, Store, Wire}
  alias NxShard.Dispatch.Data
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, NIF}
  alias NxShard.Sharding.Region

  @typep item :: %{
           name: String.t(),
           region: Region.t(),
           layout: Safetensors.layout(),
           source: NIF.buffer() | binary() | {Store.id(), non_neg_integer()}
         }

  @doc "Each tensor comes without its pieces, and with its data. `folder` is absolute."
  @spec save([{Stored.t(), Data.t()}], Path.t()) :: :ok
  def save(tensors, folder) do
    Enum.each(tensors, &Data.check!(elem(&1, 1)))
    Files.ok!(File.mkdir_p(folder), folder, :written)

    # Two saves at once would sweep each other's files, by whichever paths they reach the folder.
    %{major_device: device, inode: inode} = Files.ok!(File.stat(folder), folder, :written)
    lock = {{__MODULE__, device, inode}, self()}
    :global.trans(lock, fn -> replace(tensors, folder) end, [node()])

    # Using the tensors here keeps their shards from being collected meanwhile.
    Enum.each(tensors, &Data.held?(elem(&1, 1)))
  end

  defp replace(tensors, folder) do
    sweep(folder)
    stem = Path.join(folder, "nx_shard-" <> Base.encode16(fresh_bytes(), case: :lower))
    tensors = Enum.map(tensors, &with_source/1)
    own = Enum.uniq_by(tensors, &identity/1)

    work =
      for {{place, items}, number} <- Enum.with_index(assign(own)),
          into: %{},
          do: {place, {"#{stem}-#{number}", items}}

    written = Jobs.run(work, {__MODULE__, :write}, & &1)
    for {place, [{_name, piece} | _]} <- written, do: check_shared!(piece.path, place)
    pieces = written |> Map.values() |> Enum.concat() |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
    saved = Map.new(own, fn {s, _source} = t -> {identity(t), %{s | pieces: pieces[s.name]}} end)
    commit(Map.new(tensors, &{elem(&1, 0).name, saved[identity(&1)]}), stem, folder)
  after
    sweep(folder)
  end

  # The caller's own random state may be seeded, and stays as it is.
  defp fresh_bytes, do: elem(:rand.bytes_s(8, :rand.seed_s(:exsss)), 0)

  # Tied weights that are one tensor stay one.
  defp identity({stored, {buffer, _blocks}}), do: {buffer, %{stored | name: nil}}
  defp identity({stored, remote}), do: {remote.id, %{stored | name: nil}}

  defp with_source({stored, %Remote{} = remote}), do: {stored, remote}

  defp with_source({stored, buffer}) do
    case Runtime.unwrap!(NIF.blocks(buffer)) do
      nil -> {stored, {buffer, nil}}
      {bits, dimension, blocks} -> {%{stored | quantized: {bits, dimension}}, {buffer, blocks}}
    end
  end

  # Of the replicas of a region, the one that has least to write takes it.
  defp assign(tensors) do
    {items, _loads} =
      for({stored, source} <- tensors, copies <- copies(stored, source), do: {stored, copies})
      |> Enum.map_reduce(%{}, fn {stored, {region, holders}}, loads ->
        {place, source} = Enum.min_by(holders, &Map.get(loads, elem(&1, 0), 0))
        layout = Stored.layout(stored, region)
        bytes = Safetensors.bytes(layout)
        item = %{name: stored.name, region: region, layout: layout, source: source}
        {{place, item}, Map.update(loads, place, bytes, &(&1 + bytes))}
      end)

    Enum.group_by(items, &elem(&1, 0), &elem(&1, 1))
  end

  defp copies(_stored, %Remote{id: id, holders: holders}) do
    for(
      {{node, region}, at} <- Enum.with_index(holders),
      Region.shape(region),
      do: {region, {node, {id, at}}}
    )
    |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
  end

  defp copies(stored, {buffer, blocks}),
    do: [{Region.whole(stored.shape), [caller: blocks || buffer]}]

  @doc "Writes a node's files, and gives the pieces in them."
  @spec write({Path.t(), [item()]}) :: [{String.t(), Stored.piece()}]
  def write({stem, items}) do
    # A file has one entry of a name, so further regions of a tensor go into further files.
    for(
      {_name, regions} <- Enum.group_by(items, & &1.name),
      one <- Enum.with_index(regions),
      do: one
    )
    |> Enum.group_by(&elem(&1, 1), &elem(&1, 0))
    |> Enum.flat_map(fn {number, items} -> write_file("#{stem}-#{number}.safetensors", items) end)
  end

  defp write_file(path, items) do
    # With the widest types first, every tensor is aligned for a reader that maps the file.
    items = Enum.sort_by(items, &{-Safetensors.bytes({elem(&1.layout, 0), []}), &1.name})
    header = Safetensors.header(Enum.map(items, &{&1.name, &1.layout}), path)

    Files.create!(path, fn append ->
      append.(header)

      for item <- items do
        # Packed weights are unpacked into a copy, one at a time.
        Collector.make_room(Safetensors.bytes(item.layout))
        bytes = bytes(item.source)
        sum = Task.async(NIF, :checksum, [bytes])

        try do
          append.(bytes)

          piece = %{
            path: path,
            start: 0,
            region: item.region,
            checksum: Task.await(sum, :infinity)
          }

          {item.name, piece}
        after
          Task.shutdown(sum, :brutal_kill)
        end
      end
    end)
  end

  defp bytes({id, partition}), do: Wire.bytes(Store.fetch!(id, partition))
  defp bytes(blocks) when is_binary(blocks), do: blocks
  defp bytes(buffer), do: Wire.bytes(buffer)

  defp check_shared!(path, place) do
    if not File.exists?(path) do
      Files.fail!(
        path,
        "was written by #{place}, but #{node()} cannot see it. All nodes must share the folder"
      )
    end
  end

  defp commit(tensors, stem, folder) do
    {draft, index} = {stem <> ".json", Index.path(folder)}
    Files.create!(draft, & &1.(Index.encode(tensors, index)))
    Files.sync_folder!(folder)
    Files.ok!(File.rename(draft, index), index, :written)
    Files.sync_folder!(folder)
  end

  # Removes what earlier or failed saves wrote. Under an index that cannot be read, everything stays.
  defp sweep(folder) do
    index = Index.path(folder)
    names = Files.ok!(File.ls(folder), folder, :read)
    listed = if Path.basename(index) in names, do: Index.files!(index), else: []

    for name <- names,
        name =~ ~r/\Anx_shard-[0-9a-f]{16}(-\d+-\d+\.safetensors|\.json)\z/,
        Path.join(folder, name) not in listed,
        do: File.rm(Path.join(folder, name))
  rescue
    CheckpointError -> []
  end
end
