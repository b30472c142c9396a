defmodule Bench.Checkpoints do
  @moduledoc "Saving and loading beside plain writes and reads of the same bytes, here and on two nodes."

  import Bench.Format

  alias Bench.{Memory, Runner}
  alias Nx.Defn.Mesh
  alias NxShard.Checkpoint

  @compile {:no_warn_undefined, Loopback}

  @count 32
  @shape {2048, 2048}
  @bytes @count * 4 * Tuple.product(@shape)
  @most_rounds 5

  @doc "Returns the lines of the report."
  @spec measure(Runner.config()) :: [String.t()]
  def measure(config) do
    Code.require_file("../examples/nodes/loopback.ex", __DIR__)
    {nodes, peers} = Enum.unzip(Loopback.start(2))
    mesh = Mesh.new([x: 2], nodes: nodes)
    [whole, split, plain] = for name <- ~w(whole split plain), do: Path.join(config.folder, name)

    make = NxShard.jit(&Nx.add(Nx.iota(@shape, type: :f32), &1))
    params = Map.new(1..@count, &{"#{&1}", make.(&1)})
    Checkpoint.save(params, whole)
    write(params, plain)
    by = &[mesh: mesh, spec: fn _path, _template -> %{&1 => :x} end]
    {on_nodes, memory} = memory(nodes, fn -> Checkpoint.load(whole, by.(1)) end, split)

    ms =
      Runner.alternate(
        for {key, fun} <- [
              write: fn -> write(params, plain) end,
              save: fn -> Checkpoint.save(params, whole) end,
              save_split: fn -> Checkpoint.save(on_nodes, split) end,
              read: fn -> File.read!(plain) && %{} end,
              load: fn -> Checkpoint.load(whole) end,
              load_split: fn -> Checkpoint.load(split, mesh: mesh) end,
              load_anew: fn -> Checkpoint.load(split, by.(0)) end
            ] do
          {key, fn -> time(fun) end}
        end,
        min(config.rounds, @most_rounds)
      )

    Enum.each(peers, &:peer.stop/1)
    Enum.each([whole, split, plain], &File.rm_rf!/1)

    [
      compare("Saving #{scaled(@bytes, "B")}", ms.save, "write and sync", ms.write),
      compare("Saving it from 2 nodes", ms.save_split, "write and sync", ms.write),
      compare("Loading it", ms.load, "read", ms.read),
      compare("Loading it onto 2 nodes", ms.load_split, "read", ms.read),
      compare("Loading it by rows after a save by columns", ms.load_anew, "read", ms.read),
      memory
    ]
  end

  # Like a save, it replaces the last file only once the new one is whole.
  defp write(params, path) do
    File.open!(path <> ".new", [:write, :raw], fn file ->
      for {_name, tensor} <- params, do: :ok = :file.write(file, Nx.to_binary(tensor))
      :ok = :file.sync(file)
    end)

    File.rename!(path <> ".new", path)
  end

  defp time(fun) do
    {microseconds, result} = :timer.tc(fun)
    if is_map(result), do: Nx.backend_deallocate(result)
    :erlang.garbage_collect()
    microseconds / 1000
  end

  defp compare(what, ours, other, theirs) do
    factor = Runner.median(ours) / Runner.median(theirs)

    "- #{what}: #{timing(ours)} ms, #{ratio(factor)} of a plain #{other} (#{timing(theirs)} ms); " <>
      target(factor, 1.3)
  end

  defp memory(nodes, load, folder) do
    # A small save first, so that the nodes have loaded their code.
    Checkpoint.save(
      NxShard.shard(Nx.iota({2}), Mesh.new([x: 2], nodes: nodes), %{0 => :x}),
      folder
    )

    before = Enum.map(nodes, &resident/1)
    params = tap(load.(), &Checkpoint.save(&1, folder))
    factor = Enum.max(Enum.zip_with(nodes, before, &(resident(&1) - &2))) / (@bytes / 2)

    {params,
     "- Loading and then saving, a node's memory peaks at #{ratio(factor)} of its share; " <>
       target(factor, 1.15)}
  end

  defp resident(node) do
    if Memory.available?(),
      do: Memory.high_water(:erpc.call(node, System, :pid, [])),
      else: :erpc.call(node, NxShard, :memory, []).peak
  end

  defp target(factor, most),
    do: "target #{most}x, #{if factor <= most, do: "met", else: "MISSED"}"
end
