defmodule NxShard.RepeatedCallsTest do
  # A call that a process has made before takes a shorter way, which must miss no change.
  use NxShard.Case

  import NxShard.Runs

  defp tensor(values, opts \\ []), do: Nx.tensor(values, [backend: NxShard.Backend] ++ opts)

  defp often(fun), do: Enum.at(for(_ <- 1..4, do: fun.()), -1)

  defp negations,
    do: [NxShard.jit(&Nx.negate/1), Nx.Defn.jit(&Nx.negate/1, compiler: NxShard), &Nx.negate/1]

  test "results follow the values, types, shapes, names and vectorized axes" do
    jitted = NxShard.jit(fn a, _unused, b -> {Nx.subtract(a, b), %{same: b}} end)

    for _round <- 1..3,
        a <- [
          tensor([5, 7]),
          tensor([6, 9]),
          tensor([5.5, 7]),
          tensor([[5], [7]]),
          tensor([5, 7], names: [:x]),
          Nx.vectorize(tensor([5, 7]), :v)
        ] do
      expected =
        Nx.subtract(Nx.backend_copy(a, Nx.BinaryBackend), Nx.tensor(1, backend: Nx.BinaryBackend))

      {difference, %{same: one}} = often(fn -> jitted.(a, tensor(0), tensor(1)) end)
      assert Nx.to_number(one) == 1

      for result <- [difference, often(fn -> Nx.subtract(a, one) end)],
          do: assert(Nx.backend_copy(result, Nx.BinaryBackend) == expected)
    end
  end

  test "they also follow a closure's values, the options and the hooks" do
    for _round <- 1..2, factor <- [2, 3], name <- [:a, :b], devices <- [2, 3] do
      {test, mesh} = {self(), Nx.Defn.Mesh.new(x: devices)}
      fun = &NxShard.NxFeatures.spy(Nx.multiply(&1, factor), :seen)
      hooks = %{seen: &send(test, {name, Nx.to_number(&1)})}
      jitted = Nx.Defn.jit(fun, compiler: NxShard, mesh: mesh, hooks: hooks)
      result = often(fn -> jitted.(tensor(5)) end)

      assert {Nx.to_number(result), NxShard.sharding(result).mesh} == {5 * factor, mesh}
      for _call <- 1..4, do: assert_received({^name, product} when product == 5 * factor)
    end

    refute_received {_name, _product}
  end

  test "a lazy argument is made once if it is used, however it turns out to be placed" do
    {x, test} = {tensor([1, 2]), self()}

    lazy =
      &%NxShard.Defn.Deferred{template: Nx.to_template(x), make: fn -> send(test, &1) && &2 end}

    jitted = Nx.Defn.jit(fn a, _unused -> Nx.negate(a) end, compiler: NxShard)

    for given <- [x, NxShard.shard(x, Nx.Defn.Mesh.new(x: 2), %{0 => :x}), x], _call <- 1..4 do
      result = jitted.(lazy.(:used, given), lazy.(:unused, x))
      assert NxShard.sharding(result).dims == NxShard.sharding(given).dims
      assert_received :used
      refute_received _other
    end
  end

  test "every way of calling is repeated without a look at the shared cache" do
    {x, fun} = {tensor([1, 2]), &Nx.negate/1}
    compiled = NxShard.compile(fun, [x], timeout: 5000)

    for call <- [NxShard.jit(fun), Nx.Defn.jit(fun, compiler: NxShard, cache: false), compiled] do
      often(fn -> call.(x) end)
      Process.delete(NxShard.Runtime.Cache)
      assert Nx.to_list(call.(x)) == [-1, -2]
      assert Process.get(NxShard.Runtime.Cache) == nil
    end
  end

  test "a placed tensor keeps its mesh" do
    {x, mesh} = {tensor([1, 2]), Nx.Defn.Mesh.new(x: 2)}

    for negate <- negations() do
      often(fn -> negate.(x) end)
      assert NxShard.sharding(negate.(NxShard.shard(x, mesh, %{0 => :x}))).mesh == mesh
    end
  end

  test "the :devices setting is read at each call" do
    x = Nx.iota({64, 1024}, backend: NxShard.Backend)

    for negate <- negations(), devices <- [3, 2, 3] do
      put_setting(:devices, devices)
      assert NxShard.sharding(often(fn -> negate.(x) end)).mesh.shape == {devices}
    end
  end

  test "so are the memory limit and Nx's default options" do
    {x, negate} = {tensor([1, 2]), NxShard.jit(&Nx.negate/1)}
    often(fn -> {negate.(x), Nx.negate(x)} end)

    Nx.Defn.default_options(memory_limit: 1)
    assert_raise NxShard.MemoryLimitError, fn -> negate.(x) end
    Nx.Defn.default_options([])

    put_setting(:memory_limit, 1)
    assert_raise NxShard.MemoryLimitError, fn -> negate.(x) end
    assert_raise NxShard.MemoryLimitError, fn -> Nx.negate(x) end
  end

  test "it is still refused while another function is traced" do
    {x, negate} = {tensor([1, 2]), NxShard.jit(&Nx.negate/1)}
    often(fn -> negate.(x) end)

    assert_raise RuntimeError, ~r/JIT compilation happening/, fn ->
      NxShard.jit_apply(fn -> negate.(x) end, [])
    end
  end

  test "a recompiled module's function is traced again" do
    for factor <- [2, 3] do
      [{module, _code}] =
        Code.compile_string("defmodule Repeated, do: def(f(x), do: Nx.multiply(x, #{factor}))")

      assert Nx.to_number(often(fn -> NxShard.jit_apply(&module.f/1, [tensor(1)]) end)) == factor
      assert :code.delete(module) and not :code.purge(module)
    end
  end

  test "each run has the events of a span, also if it fails" do
    {x, negate} = {tensor([1, 2]), NxShard.jit(&Nx.negate/1)}
    often(fn -> negate.(x) end)
    events = for last <- [:start, :stop, :exception], do: [:nx_shard, :run, last]
    :telemetry.attach_many(__MODULE__, events, &__MODULE__.report/4, self())
    on_exit(fn -> :telemetry.detach(__MODULE__) end)

    negate.(x)
    assert_received {:start, %{monotonic_time: start, system_time: time}, metadata}
    assert_received {:stop, %{monotonic_time: stop, duration: duration}, ^metadata}
    assert %{function: {Nx, :negate, 1}, mesh: _mesh, telemetry_span_context: context} = metadata
    assert duration == stop - start

    assert_in_delta System.convert_time_unit(time, :native, :second),
                    System.os_time(:second),
                    3600

    Nx.backend_deallocate(x)
    assert_raise ArgumentError, ~r/deallocated/, fn -> negate.(x) end
    assert_received {:start, _times, %{telemetry_span_context: other}} when other != context

    assert_received {:exception, %{duration: _},
                     %{
                       telemetry_span_context: ^other,
                       kind: :error,
                       reason: %ArgumentError{},
                       stacktrace: [_ | _]
                     }}
  end

  def report([_app, _run, event], times, metadata, pid), do: send(pid, {event, times, metadata})
end
