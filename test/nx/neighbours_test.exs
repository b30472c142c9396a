defmodule NxShard.NeighboursTest do
  # How calls share the machine. These change settings, and count runs and memory.
  use NxShard.Case

  import NxShard.Runs

  alias NxShard.Runtime.Cores

  @moduletag :capture_log

  defp devices_of(tensor), do: Mesh.size(NxShard.sharding(tensor).mesh)

  test "the :devices setting is read at each call, eager or compiled" do
    {x, double} = {square(400), NxShard.jit(&Nx.add(&1, &1))}

    for count <- [3, 1, 5] do
      put_setting(:devices, count)
      assert {devices_of(double.(x)), devices_of(Nx.exp(x))} == {count, count}
    end

    put_setting(:devices, 0)

    assert_raise ArgumentError, ~r/:devices setting to be an integer from 1 to 256, got: 0/, fn ->
      double.(x)
    end
  end

  @tag :tmp_dir
  test "the default counts allowed physical cores, and whole ones of a quota", %{tmp_dir: root} do
    write = &NxShard.MockFiles.write(root, &1, &2)

    assert Cores.usable(root) == 256

    # Four cores of two threads, on two NUMA nodes that alternate.
    for cpu <- 0..7, core = rem(cpu, 4), folder = "sys/devices/system/cpu/cpu#{cpu}" do
      write.("#{folder}/topology/thread_siblings_list", "#{core},#{core + 4}\n")
      write.("#{folder}/node#{rem(core, 2)}/cpulist", "")
    end

    write.("proc/self/status", "Name:\tbeam\nCpus_allowed_list:\t0-7\n")
    assert {Cores.usable(root), Cores.cpus(root)} == {4, [0, 2, 1, 3, 4, 6, 5, 7]}
    write.("proc/self/status", "Cpus_allowed_list:\t1,4-6\n")
    assert {Cores.usable(root), Cores.cpus(root)} == {3, [4, 6, 1, 5]}

    write.("proc/self/cgroup", "0::/pod\n")
    write.("sys/fs/cgroup/cpu.max", "max 100000\n")
    write.("sys/fs/cgroup/pod/cpu.max", "250000 100000\n")
    assert Cores.usable(root) == 2

    write.("proc/self/cgroup", "3:cpu,cpuacct:/\n")
    write.("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")

    for {quota, cores} <- [{-1, 3}, {50_000, 1}] do
      write.("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "#{quota}\n")
      assert Cores.usable(root) == cores
    end
  end

  @tag skip: :os.type() != {:unix, :linux}
  test "pinned devices have a CPU each, and weights that are packed near them stay right" do
    on_exit(&settle/0)
    put_setting(:pin_devices, true)
    settle()
    {x, w} = {Nx.iota({2, 512}, type: :f32), square(512)}

    [first | later] =
      for _ <- 1..3,
          do: Nx.to_binary(NxShard.jit_apply(&Nx.dot/2, [x, w], on(0..(Cores.devices() - 1))))

    assert later == [first, first]

    pinned =
      for task <- Path.wildcard("/proc/self/task/*"),
          File.read("#{task}/comm") == {:ok, "nx_shard\n"},
          do:
            Regex.run(~r/Cpus_allowed_list:\s*(\S+)/, File.read!("#{task}/status")) |> List.last()

    assert Enum.sort(pinned) ==
             Cores.cpus("/") |> Enum.take(Cores.devices()) |> Enum.map(&"#{&1}") |> Enum.sort()
  end

  defn spin(last), do: elem(while({i = Nx.s64(0), last}, i != last, do: {i + 1, last}), 0)

  test "calls for one device spread over the idle ones" do
    put_setting(:devices, 3)
    settle()
    before = ended([2])

    callers =
      for _ <- 1..2, do: tap(spawn(fn -> NxShard.jit_apply(&spin/1, [-1]) end), &await_running/1)

    eventually(fn -> NxShard.jit_apply(&spin/1, [5]) && ended([2]) > before end, 200)
    Enum.each(callers, &Process.exit(&1, :kill))
  end

  test "calls that wait for their turn hold no memory" do
    live = settle()
    {fun, opts} = {&(&1 |> Nx.broadcast({8_000_000}) |> Nx.add(spin(&1))), on([0])}
    endless = NxShard.compile(fun, [Nx.template({}, :s32)], opts)
    callers = for _ <- 1..40, do: tap(spawn(fn -> endless.(-1) end), &await_running/1)

    # Each result has 64 MB. Endless runs start at a falling rate, and this allows for 20 seconds.
    assert live_mib() - live < 9 * 64
    Enum.each(callers, &Process.exit(&1, :kill))
    eventually(fn -> live_mib() <= live end)
  end

  test "calls that wait in a callback keep no other from starting" do
    test = self()

    meet = fn _value ->
      send(test, {:inside, self()})
      assert_receive :go, 30_000
    end

    call =
      NxShard.jit(&Nx.sum(Nx.exp(spy(Nx.exp(&1), :meet))), [hooks: %{meet: meet}] ++ on(0..1))

    tasks = for _ <- 1..30, do: Task.async(fn -> call.(square(300)) end)
    for %{pid: pid} <- tasks, do: assert_receive({:inside, ^pid}, 30_000)
    for task <- tasks, do: send(task.pid, :go)
    assert [_same] = tasks |> Task.await_many(30_000) |> Enum.uniq_by(&Nx.to_number/1)
  end

  @tag :donation
  test "a call that waited and then finds no memory has not used up its donated input" do
    busy = tap(spawn(fn -> NxShard.jit_apply(&spin/1, [-1], on([0])) end), &await_running/1)
    x = square(8)
    huge = &{Nx.negate(&1), Nx.broadcast(Nx.as_type(&1[0][0], :c128), {2 ** 22, 2 ** 22})}

    assert_raise RuntimeError, ~r/could not allocate/, fn ->
      NxShard.jit_apply(huge, [donate(x)], [memory_limit: :infinity] ++ on([0]))
    end

    Process.exit(busy, :kill)
    assert Nx.to_number(Nx.sum(x)) == 32
  end
end
