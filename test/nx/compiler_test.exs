defmodule NxShard.CompilerTest do
  use NxShard.Case

  # Tells the test each time that it is traced.
  defp counted(fun) do
    {test, ref} = {self(), make_ref()}

    fn x ->
      send(test, {:traced, ref})
      fun.(x)
    end
  end

  defp traces,
    do: self() |> Process.info(:messages) |> elem(1) |> Enum.count(&match?({:traced, _}, &1))

  def forward(event, measurements, metadata, test),
    do: send(test, {event, measurements, metadata})

  defp listen(event) do
    id = make_ref()
    :telemetry.attach(id, event, &__MODULE__.forward/4, self())
    on_exit(fn -> :telemetry.detach(id) end)
  end

  defp compilations do
    receive do
      {[:nx_shard, :compile, :stop], %{duration: _}, metadata} ->
        [metadata.changes | compilations()]
    after
      0 -> []
    end
  end

  defn double(x), do: 2 * x

  test "as the default compiler, it serves plain jit and plain defn" do
    previous = Nx.Defn.global_default_options(compiler: NxShard)
    on_exit(fn -> Nx.Defn.global_default_options(previous) end)

    mesh = Mesh.new(x: 2)
    assert NxShard.sharding(Nx.Defn.jit(&double/1, mesh: mesh).(Nx.iota({3}))).mesh == mesh
    assert %NxShard.Backend{} = double(1).data
    assert Nx.Defn.to_backend([]) == {NxShard.Backend, []}
  end

  test "a hit does not trace again, whatever the mesh" do
    fun = counted(&Nx.exp/1)

    for opts <- [[], [], [mesh: Mesh.new(x: 2), input_shardings: [%{0 => :x}]]],
        do: NxShard.jit_apply(fun, [Nx.iota({4})], opts)

    assert traces() == 1

    for arg <- [Nx.iota({5}), Nx.iota({4}, type: :f32), Nx.iota({4}, names: [:a])],
        do: NxShard.jit_apply(fun, [arg])

    assert traces() == 4
  end

  test "concurrent callers share one compilation" do
    listen([:nx_shard, :compile, :stop])
    jitted = NxShard.jit(counted(&(Process.sleep(50) && Nx.negate(&1))))

    results =
      1..16
      |> Task.async_stream(&Nx.to_number(jitted.(&1)), max_concurrency: 16)
      |> Enum.map(&elem(&1, 1))

    assert results == Enum.to_list(-1..-16//-1)
    assert {traces(), length(compilations())} == {1, 1}
  end

  test "closures over 1 and 1.0 are different functions" do
    types = for n <- [1, 1.0], do: NxShard.jit_apply(&Nx.add(&1, n), [1]).type
    assert types == [{:s, 32}, {:f, 32}]
  end

  test "a recompiled module is traced again" do
    for n <- [1, 2] do
      Code.compile_string("defmodule NxShard.Reloaded, do: def(f(x), do: Nx.add(x, #{n}))")
      assert Nx.to_number(NxShard.jit_apply(Function.capture(NxShard.Reloaded, :f, 1), [0])) == n
      :code.delete(NxShard.Reloaded) && :code.purge(NxShard.Reloaded)
    end
  end

  test "compile/3 compiles at once, and once more for another sharding" do
    listen([:nx_shard, :compile, :stop])
    mesh = Mesh.new(x: 2)
    compiled = NxShard.compile(counted(&Nx.exp/1), [Nx.template({4}, :s32)], mesh: mesh)
    assert [_first] = compilations()

    compiled.(Nx.iota({4}))
    assert compilations() == []
    compiled.(NxShard.shard(Nx.iota({4}), mesh, %{0 => :x}))
    assert compilations() == [[%{what: :sharding, input: 0, from: :auto, to: [[:x]]}]]
    assert traces() == 1
  end

  test "one compilation serves any devices" do
    listen([:nx_shard, :compile, :stop])
    fun = counted(&Nx.sum/1)
    runs = fn id -> Enum.find_value(NxShard.devices(), 0, &(&1.id == id && &1.runs)) end
    before = Enum.map([40, 41, 42], runs)

    for ids <- [[40, 41], [42, 41]] do
      opts = [mesh: Mesh.new([x: 2], device_ids: ids), input_shardings: [%{0 => :x}]]
      assert Nx.to_number(NxShard.jit_apply(fun, [Nx.iota({4})], opts)) == 6
    end

    assert length(compilations()) == 1
    assert Enum.zip_with(Enum.map([40, 41, 42], runs), before, &-/2) == [1, 2, 1]
  end

  test "a recompilation says what changed" do
    listen([:nx_shard, :compile, :stop])
    fun = &Nx.add(Nx.sin(&1), &2)
    NxShard.jit_apply(fun, [1, Nx.iota({2})])
    NxShard.jit_apply(fun, [1, Nx.iota({3})])
    NxShard.jit_apply(fun, [1.0, Nx.iota({3})])
    NxShard.jit_apply(fun, [1.0, Nx.iota({3})], mesh: Mesh.new(x: 2))

    assert compilations() == [
             [],
             [%{what: :shape, input: 1, from: {2}, to: {3}}],
             [%{what: :type, input: 0, from: {:s, 32}, to: {:f, 32}}],
             [%{what: :mesh, input: nil, from: nil, to: {2}}]
           ]
  end

  test "each run is an event" do
    listen([:nx_shard, :run, :stop])
    mesh = Mesh.new(x: 2)
    NxShard.jit_apply(&Nx.exp/1, [1], mesh: mesh)

    assert_received {[:nx_shard, :run, :stop], %{duration: _},
                     %{function: {Nx, :exp, 1}, mesh: ^mesh}}
  end

  test "an unused input is never read" do
    deallocated = Nx.tensor(1, backend: NxShard.Backend)
    Nx.backend_deallocate(deallocated)
    assert Nx.to_number(NxShard.jit_apply(fn _unused, x -> x end, [deallocated, 2])) == 2
  end

  test "results may be inputs, constants, repeats or nothing" do
    fun = fn x -> {x, x, 3, Nx.tensor([1, 2]), %{}, Nx.iota({2}), Nx.broadcast(x, {2, 2})} end
    assert_agrees(fun, [Nx.tensor([5, 6])], mesh: Mesh.new(x: 2), input_shardings: [%{0 => :x}])
    assert NxShard.jit_apply(fn -> {} end, []) == {}
  end

  test "an unknown block runs its default" do
    fun = &Nx.block(%URI{port: 3}, [&1], &1, fn block, x -> Nx.multiply(x, block.port) end)
    assert_agrees(fun, [Nx.iota({3})], mesh: Mesh.new(x: 2), input_shardings: [%{0 => :x}])
    assert Nx.to_list(fun.(Nx.iota({3}, backend: NxShard.Backend))) == [0, 3, 6]
  end

  test "dropped results are collected without the caller's help" do
    make = NxShard.jit(&Nx.add(Nx.iota({2048, 2048}), &1))
    before = NxShard.memory().live

    grown =
      Enum.reduce(1..100, 0, fn i, most ->
        make.(i) && max(most, NxShard.memory().live - before)
      end)

    assert grown <= 8 * 16 * 1024 * 1024
  end

  test "a request may span partitions" do
    serving =
      Nx.Serving.new(&Nx.Defn.jit(fn x -> double(x) end, &1),
        compiler: NxShard,
        mesh: Mesh.new(x: 2)
      )

    start_supervised!(
      {Nx.Serving, serving: serving, name: __MODULE__, batch_size: 2, partitions: true}
    )

    reply = Nx.Serving.batched_run(__MODULE__, Nx.Batch.concatenate([Nx.iota({8})]))
    # Nx.Serving joins the pieces in the order that they arrive.
    assert Enum.sort(Nx.to_list(reply)) == Enum.to_list(0..14//2)
  end

  test "a partitioned serving runs batches at once, on disjoint submeshes" do
    test = self()

    init = fn opts ->
      devices = opts[:mesh].device_ids
      meet = fn _ -> send(test, {:running, self(), devices}) && receive(do: (:go -> :ok)) end
      Nx.Defn.jit(&(&1 |> spy(meet) |> Nx.multiply(2)), opts)
    end

    opts = [
      compiler: NxShard,
      mesh: Mesh.new(data: 2, model: 2),
      input_shardings: [%{1 => :model}]
    ]

    start_supervised!(
      {Nx.Serving, serving: Nx.Serving.new(init, opts), name: __MODULE__, partitions: true}
    )

    tasks =
      for n <- 1..2,
          do:
            Task.async(Nx.Serving, :batched_run, [
              __MODULE__,
              Nx.Batch.stack([Nx.tensor([n, 10])])
            ])

    assert_receive {:running, first, [0, 1]}, 5000
    assert_receive {:running, second, [2, 3]}, 5000
    for pid <- [first, second], do: send(pid, :go)
    assert Enum.map(Task.await_many(tasks), &Nx.to_list/1) == [[[2, 20]], [[4, 20]]]
  end
end
