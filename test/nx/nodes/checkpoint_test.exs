defmodule NxShard.Nodes.CheckpointTest do
  use NxShard.Case

  import NxShard.Checkpoints

  alias NxShard.{Checkpoint, CheckpointError, NodeError, Nodes}

  @moduletag :tmp_dir
  @moduletag :capture_log

  setup_all do: %{nodes: Nodes.start(2)}

  defp iota(shape, type \\ :s32), do: Nx.iota(shape, type: type, backend: NxShard.Backend)

  defp data_bytes(path),
    do: Enum.max(for {_name, %{"data_offsets" => [_, last]}} <- header(path), do: last)

  test "any sharding loads as any other", %{nodes: [a, b], tmp_dir: folder} do
    seed(1)

    meshes = [
      Mesh.new([x: 2, y: 3], nodes: [a, b]),
      Mesh.new([x: 3, y: 2], nodes: [a, b]),
      Mesh.new([x: 3, y: 2, z: 2], nodes: [b, node(), a]),
      Mesh.new(x: 2)
    ]

    plain =
      for {shape, type} <- [
            {{}, :f64},
            {{2}, :s4},
            {{7, 13}, :u8},
            {{5, 7, 9}, :s16},
            {{3, 4, 5, 6}, :c64},
            {{90, 3001}, :s32}
          ],
          into: %{},
          do: {type, iota(shape, type)}

    spec = fn mesh -> fn _path, template -> random_spec(template, mesh) end end

    for from <- meshes, _round <- 1..2 do
      saved = NxShard.shard(plain, from, spec.(from))
      Checkpoint.save(saved, folder)
      assert shardings(Checkpoint.load(folder, like: plain, mesh: from)) == shardings(saved)

      for to <- meshes do
        loaded = Checkpoint.load(folder, like: plain, mesh: to, spec: spec.(to))
        assert bits(loaded) == bits(plain)
      end
    end
  end

  test "several inner dimensions may be split at once", %{nodes: nodes, tmp_dir: folder} do
    mesh = Mesh.new([x: 2, y: 2, z: 2], nodes: nodes ++ nodes ++ nodes ++ nodes)
    plain = iota({3, 4, 5, 6}, :s16)
    Checkpoint.save(NxShard.shard(plain, mesh, %{1 => :x, 2 => :y, 3 => :z}), folder)
    assert length(data_files(folder)) == 8
    assert bits(Checkpoint.load(folder, like: plain)) == bits(plain)
  end

  test "a node writes and reads its own share, and sends none", %{nodes: nodes, tmp_dir: folder} do
    mesh = Mesh.new([x: 2], nodes: nodes)
    plain = %{split: iota({512, 512}), first: iota({256, 256}), second: iota({256, 256})}
    saved = NxShard.shard(plain, mesh, %{split: %{1 => :x}})
    everyone = [node() | nodes]
    sent = fn -> Enum.sum(for node <- everyone, do: Nodes.sent(node, everyone)) end
    before = sent.()

    Checkpoint.save(saved, folder)
    assert Enum.map(data_files(folder), &data_bytes/1) == [3 * 2 ** 18, 3 * 2 ** 18]
    loaded = Checkpoint.load(folder, like: plain, mesh: mesh, spec: %{split: %{0 => :x}})
    assert sent.() - before < 50_000
    assert bits(loaded) == bits(plain)
  end

  test "quantized weights load as their rounded values", %{nodes: nodes, tmp_dir: folder} do
    saved = NxShard.quantize(Nx.sin(iota({128, 128})))
    Checkpoint.save(saved, folder)
    mesh = Mesh.new([x: 2], nodes: nodes)
    assert bits(Checkpoint.load(folder, like: saved, mesh: mesh, spec: %{1 => :x})) == bits(saved)
  end

  test "nodes that each read a part notice an altered file", %{nodes: nodes, tmp_dir: folder} do
    Checkpoint.save(%{w: iota({4, 6}, :u8)}, folder)
    [path] = data_files(folder)
    opts = [mesh: Mesh.new([x: 2], nodes: nodes), spec: %{"w" => %{1 => :x}}]

    for byte <- 1..24 do
      flip_bit(path, byte)
      assert assert_raise(CheckpointError, fn -> Checkpoint.load(folder, opts) end).path == path
      flip_bit(path, byte)
    end

    for node <- nodes, do: Nodes.eventually(fn -> Nodes.stored(node) == 0 end)
  end

  test "a node that cannot write, or is lost, spoils nothing", %{nodes: [a, _b], tmp_dir: folder} do
    [doomed] = Nodes.start(1)
    new = NxShard.shard(iota({2, 4096}), Mesh.new([x: 2], nodes: [a, doomed]), %{0 => :x})
    Checkpoint.save(%{old: 1}, folder)
    files = Enum.sort(File.ls!(folder))
    Process.flag(:trap_exit, true)

    # This path leads each node to its own working folder.
    if File.dir?("/proc/self/cwd") do
      apart = Path.join("/proc/self/cwd", Path.relative_to_cwd(folder))
      File.mkdir!(elsewhere = folder <> "-elsewhere")
      on_exit(fn -> File.rm_rf!(elsewhere) end)
      :ok = :erpc.call(doomed, File, :cd, [elsewhere])
      save = fn -> Checkpoint.save(new, apart) end
      assert_raise CheckpointError, ~r/cannot be written on #{doomed}: no such file/, save
      :ok = :erpc.call(doomed, File, :mkdir_p, [apart])
      assert_raise CheckpointError, ~r/written by #{doomed}.* must share the folder/, save
    end

    :erpc.cast(doomed, :erlang, :halt, [])
    Nodes.eventually(fn -> doomed not in Node.list() end)
    assert assert_raise(NodeError, fn -> Checkpoint.save(new, folder) end).node == doomed
    assert files -- File.ls!(folder) == []
    assert Nx.to_number(Checkpoint.load(folder)["old"]) == 1
  end
end
