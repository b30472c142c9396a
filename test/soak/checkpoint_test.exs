defmodule NxShard.Soak.CheckpointTest do
  use NxShard.Case

  import NxShard.Checkpoints

  alias NxShard.{Checkpoint, NodeError, Nodes}

  @moduletag :soak
  @moduletag :tmp_dir
  @moduletag :capture_log
  @moduletag timeout: 900_000

  @shape {512, 8192}
  @bytes 8 * 4 * Tuple.product(@shape)

  setup %{tmp_dir: folder} do
    on_exit(fn -> File.rm_rf!(folder) end)
    Process.flag(:trap_exit, true)
    :ok
  end

  defp weights do
    make = NxShard.jit(&Nx.add(Nx.iota(@shape), &1))
    Map.new(1..8, &{"#{&1}", make.(&1)})
  end

  defp columns(_path, _template), do: %{1 => :x}
  defp os_pid(node), do: :erpc.call(node, System, :pid, [])

  defp figure(node, file, name) do
    [_all, number] = Regex.run(~r/#{name}:\s+(\d+)/, File.read!("/proc/#{os_pid(node)}/#{file}"))
    String.to_integer(number)
  end

  test "a node reads and holds little more than its share", %{tmp_dir: folder} do
    nodes = Nodes.start(2)
    mesh = Mesh.new([x: 2], nodes: nodes)

    # A small round first, so that the nodes have loaded their code.
    Checkpoint.save(NxShard.shard(Nx.iota({2, 2}), mesh, &columns/2), folder)
    Checkpoint.load(folder, mesh: mesh)
    Checkpoint.save(weights(), folder)

    usage = &[figure(&1, "io", "rchar"), 1024 * figure(&1, "status", "VmHWM")]
    before = Enum.map(nodes, usage)
    folder |> Checkpoint.load(mesh: mesh, spec: &columns/2) |> Checkpoint.save(folder)

    for {node, before} <- Enum.zip(nodes, before) do
      [read, held] = Enum.zip_with(usage.(node), before, &((&1 - &2) / (@bytes / 2)))
      assert_in_delta read, 1, 0.01
      assert held < 1.15
    end

    assert bits(Checkpoint.load(folder)) == bits(weights())
  end

  test "packed weights are saved without a second copy of the model", %{tmp_dir: folder} do
    script =
      quote do
        make = NxShard.jit(&Nx.add(Nx.iota({512, 1024}, type: :f32), &1))
        weights = Map.new(1..64, &{&1, make.(&1)})
        x = Nx.iota({16, 512}, type: :f32, backend: NxShard.Backend)
        for {_name, w} <- weights, _run <- 1..3, do: Nx.backend_deallocate(Nx.dot(x, w))
        packed = NxShard.memory().live
        NxShard.Checkpoint.save(weights, unquote(folder))
        assert NxShard.memory().peak < 1.15 * packed
        loaded = NxShard.Checkpoint.load(unquote(folder), like: weights)
        for {name, w} <- loaded, do: assert(Nx.to_binary(w) == Nx.to_binary(make.(name)))
      end

    assert NxShard.Runs.in_new_vm(script) == {"", 0}
  end

  test "a node that is killed as it writes leaves the previous checkpoint", %{tmp_dir: folder} do
    [a, doomed] = nodes = Nodes.start(2)
    new = NxShard.shard(weights(), Mesh.new([x: 2], nodes: nodes), &columns/2)
    Checkpoint.save(%{old: 1}, folder)

    # The kill comes once both new files have been begun.
    watch =
      "until [ $(ls | grep -c safetensors) -ge 3 ]; do :; done; kill -KILL #{os_pid(doomed)}"

    killer = Task.async(fn -> System.cmd("timeout", ["60", "sh", "-c", watch], cd: folder) end)
    outcome = try(do: Checkpoint.save(new, folder), rescue: (error in NodeError -> error.node))
    Task.await(killer, :infinity)

    # A fast disk may finish before the signal arrives.
    expected = Map.fetch!(%{doomed => %{"old" => Nx.s32(1)}, ok: weights()}, outcome)
    assert bits(Checkpoint.load(folder)) == bits(expected)

    Checkpoint.save(
      NxShard.shard(Nx.iota({2}), Mesh.new([x: 1], nodes: [a]), :replicated),
      folder
    )

    assert length(File.ls!(folder)) == 2
  end

  # A limit on the size of files stands for a full disk: a write stops partway, with an error.
  test "a write that fails partway leaves the previous checkpoint", %{tmp_dir: folder} do
    Checkpoint.save(%{old: 1}, folder)
    files = Enum.sort(File.ls!(folder))

    script = """
    {:ok, _started} = Application.ensure_all_started(:nx_shard)
    large = Nx.iota({2 ** 26}, backend: NxShard.Backend)
    NxShard.Checkpoint.save(%{large: large}, #{inspect(folder)})
    """

    paths =
      for app <- [:nx_shard, :nx, :complex, :telemetry],
          arg <- ["-pa", Application.app_dir(app, "ebin")],
          do: arg

    limited = ~s(trap '' XFSZ; ulimit -f 200000; exec elixir "$@")
    args = ["-c", limited, "sh"] ++ paths ++ ["-e", script]
    assert {output, 1} = System.cmd("sh", args, stderr_to_stdout: true)
    assert output =~ ~r/CheckpointError.*safetensors cannot be written: file too large/
    assert Enum.sort(File.ls!(folder)) == files
    assert Nx.to_number(Checkpoint.load(folder)["old"]) == 1
  end
end
