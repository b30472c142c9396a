defmodule NxShard.Nodes.PipelineTest do
  use NxShard.Case

  alias NxShard.{Models, Nodes, RandomProgram}

  @compile {:no_warn_undefined, [Axon, Axon.Loop, Axon.ModelState, Polaris.Optimizers]}

  @width 16

  setup_all do: %{nodes: Nodes.start(4)}
  setup do: seed(1) && :ok

  defp layers(count, width \\ @width) do
    Map.new(0..(count - 1), fn n ->
      {n, %{up: random({width, 2 * width}), down: Nx.divide(random({2 * width, width}), width)}}
    end)
  end

  deftransform predict(layers, x) do
    for {_n, layer} <- Enum.sort(layers), reduce: x do
      x -> Nx.add(x, Models.mlp(Models.norm(x), layer.up, layer.down))
    end
  end

  defn gradient(layers, x), do: value_and_grad(layers, &Nx.mean(predict(&1, x) ** 2))

  # As many layers on each stage.
  defp staged(layers, mesh, spec \\ :replicated) do
    stages = elem(mesh.shape, Enum.find_index(mesh.axis_names, &(&1 == :stage)))

    Map.new(layers, fn {n, layer} ->
      stage = div(n * stages, map_size(layers))
      {n, NxShard.shard(layer, Mesh.submesh(mesh, stage: stage), spec)}
    end)
  end

  defp options(mesh, count), do: [mesh: mesh, pipeline: [axis: :stage, microbatches: count]]
  defp shardings(container), do: Nx.Defn.Composite.traverse(container, &NxShard.sharding/1)

  defp crossings(fun, args, opts),
    do:
      for(
        %{axes: [:stage], bytes: bytes} <- NxShard.explain(fun, args, opts).collectives,
        do: bytes
      )

  test "results are those of the plain call, and gradients stay with their weights", %{
    nodes: nodes
  } do
    for mesh <- [Mesh.new(stage: 3), Mesh.new([stage: 3], nodes: Enum.take(nodes, 3))],
        count <- [1, 3, 4, 20] do
      args = [layers, _x] = [staged(layers(3), mesh), random({10, @width})]
      assert_agrees(&predict/2, args, options(mesh, count))
      {_loss, grads} = assert_agrees(&gradient/2, args, options(mesh, count))
      assert shardings(grads) == shardings(layers)
    end
  end

  test "only a microbatch's activations cross, once in each direction" do
    # The batch is far larger than the weights, so it would be cheaper to move those.
    mesh = Mesh.new(stage: 3)
    args = [staged(layers(6), mesh), Nx.template({4096, @width}, :f32)]
    activation = 1024 * @width * 4
    assert crossings(&predict/2, args, options(mesh, 4)) == List.duplicate(activation, 2 * 4)
    assert crossings(&gradient/2, args, options(mesh, 4)) == List.duplicate(activation, 4 * 4)
  end

  test "a stage holds the activations of no more microbatches than there are stages from it on" do
    mesh = Mesh.new(stage: 4)
    layers = staged(layers(8), mesh)

    # Each microbatch has as many rows, so only the input grows with their number.
    [one | _] =
      peaks =
      for count <- [1, 2, 4, 12] do
        x = Nx.template({1024 * count, @width}, :f32)

        [first | others] =
          NxShard.explain(&gradient/2, [layers, x], options(mesh, count)).stage_bytes

        [first - Nx.byte_size(x) | others]
      end

    for peak <- peaks,
        {bytes, alone, most} <- Enum.zip([peak, one, [4, 3, 2, 1]]),
        do: assert(bytes <= 1.1 * most * alone, inspect(peaks))

    assert hd(Enum.at(peaks, 2)) > 2 * hd(one)
  end

  test "with data and tensor parallelism, whichever axis comes first", %{nodes: nodes} do
    megatron = %{up: %{1 => :model}, down: %{0 => :model}}

    for axes <- [[stage: 2, data: 2, model: 2], [model: 2, data: 2, stage: 2]],
        on <- [nil, nodes] do
      mesh = Mesh.new(axes, nodes: on)
      layers = staged(layers(2), mesh, megatron)
      args = [layers, NxShard.shard(random({12, @width}), mesh, %{0 => :data})]
      {_loss, grads} = assert_agrees(&gradient/2, args, options(mesh, 3))
      assert shardings(grads) == shardings(layers)

      # The microbatches' gradients are added before they are reduced.
      plan = NxShard.explain(&gradient/2, args, options(mesh, 3))
      assert Enum.count(plan.collectives, &(&1.kind == :all_reduce and &1.axes == [:data])) == 5
    end
  end

  defn step({layers, moments, count}, x) do
    {loss, grads} = gradient(layers, x)
    moments = zip(moments, grads, &(0.9 * &1 + &2))
    {{zip(layers, moments, &(&1 - 0.1 * &2 / (count + 1))), moments, count + 1}, loss}
  end

  deftransformp zip(first, second, fun),
    do:
      Map.merge(first, second, fn _n, a, b -> Map.merge(a, b, fn _key, a, b -> fun.(a, b) end) end)

  test "a training loop keeps its state on the stages", %{nodes: [a, b | _]} do
    mesh = Mesh.new([stage: 2], nodes: [a, b])
    {plain, x} = {{layers(2), layers(2), Nx.tensor(0)}, random({8, @width})}

    train = fn state, opts ->
      Enum.reduce(1..3, state, fn _, s -> elem(NxShard.jit_apply(&step/2, [s, x], opts), 0) end)
    end

    layers = staged(elem(plain, 0), mesh)
    trained = train.(put_elem(plain, 0, layers), options(mesh, 4))
    assert_close(trained, train.(plain, []))
    assert shardings(elem(trained, 0)) == shardings(layers)
    assert shardings(elem(trained, 1)) == shardings(layers)
  end

  @tag :axon
  @tag :capture_log
  test "so does Axon's, with dropout and Adam" do
    model =
      Enum.reduce(
        1..4,
        Axon.input("x"),
        &(&2 |> Axon.dense(@width, activation: :tanh, name: "d#{&1}") |> Axon.dropout(seed: 1))
      )

    loop =
      Axon.Loop.trainer(model, :mean_squared_error, Polaris.Optimizers.adam(), log: 0, seed: 1)

    {x, _y} = batch = {random({8, @width}), random({8, @width})}
    {init, predict} = Axon.build(model, mode: :train, seed: 1)
    params = NxShard.jit_apply(init, [x, Axon.ModelState.empty()])

    opts = options(Mesh.new(stage: 2), 4)
    [staged, _x] = NxShard.place(predict, [params, x], opts)
    train = &Axon.Loop.run(loop, [batch, batch, batch], &1, [compiler: NxShard] ++ &2)
    trained = train.(staged, opts)
    assert_close(trained, train.(params, []), 1.0e-4)

    assert for(n <- 1..4, do: NxShard.sharding(trained.data["d#{n}"]["kernel"]).mesh.device_ids) ==
             [[0], [0], [1], [1]]
  end

  defn awkward(layers, x) do
    y = predict(%{only: layers[0]}, x)
    y = Nx.reverse(y - Nx.mean(y, axes: [0])) + Nx.iota(Nx.shape(y), axis: 0) + y[1]
    y = predict(%{only: layers[1]}, Nx.cumulative_sum(y))
    {Nx.dot(y, [1], layers[0].down, [1]), Nx.argmax(y, axis: 0), Nx.sort(y)}
  end

  test "ops that need the whole batch get it, and a weight may be used again later" do
    mesh = Mesh.new(stage: 2)
    assert_agrees(&awkward/2, [staged(layers(2), mesh), random({7, @width})], options(mesh, 3))
  end

  defn generate(layers, x) do
    cache = Nx.broadcast(0.0, {Nx.axis_size(x, 0), 6, @width})

    {x, _layers, _early, _late, count} =
      while {x, layers, early = cache, late = cache, i = 0}, i < 6 and Nx.sum(x * x) < 1.0e9 do
        {y, early} = remember(%{only: layers[0]}, x, early, i)
        {y, late} = remember(%{only: layers[1]}, y, late, i)
        y = if Nx.sum(y) > 0, do: predict(%{only: layers[0]}, y), else: -y
        {spy(y, :seen), layers, early, late, i + 1}
      end

    {x, count}
  end

  defnp remember(layers, x, cache, i) do
    cache = Nx.put_slice(cache, [0, i, 0], Nx.new_axis(predict(layers, x), 1))
    {Nx.mean(cache, axes: [1]), cache}
  end

  test "a loop runs over all stages, with its caches where they are used", %{nodes: [a, b | _]} do
    for mesh <- [Mesh.new(stage: 2), Mesh.new([stage: 2], nodes: [a, b])], count <- [1, 2] do
      args = [staged(layers(2), mesh), random({4, @width})]
      opts = [hooks: %{seen: &send(self(), {:seen, Nx.shape(&1)})}] ++ options(mesh, count)
      assert_agrees(&generate/2, args, opts)
      for _round <- 1..6, do: assert_received({:seen, {4, @width}})
      assert Enum.max(crossings(&generate/2, args, opts)) == div(4, count) * @width * 4
    end
  end

  defn shared(layers, x, first, second) do
    y = spy(predict(layers, x), :seen)
    grown = while(y, Nx.sum(y * y) < 1.0e4, do: y * 2)
    {if(first, do: predict(%{only: layers[0]}, grown), else: x), if(second, do: grown, else: -x)}
  end

  test "what branches share runs once, and only if one needs it" do
    mesh = Mesh.new(stage: 2)
    args = [staged(layers(2), mesh), random({4, @width})]

    for first <- 0..1, second <- 0..1 do
      opts = [hooks: %{seen: fn _y -> send(self(), :seen) end}] ++ options(mesh, 2)
      got = NxShard.jit_apply(&shared/4, args ++ [first, second], opts)

      assert_close(
        got,
        NxShard.jit_apply(&shared/4, args ++ [first, second],
          mesh: Mesh.new(x: 1),
          hooks: %{seen: & &1}
        ),
        1.0e-4
      )

      if first + second > 0, do: assert_received(:seen)
      refute_received :seen
    end
  end

  test "stages that send each other more than may lie unread do not block" do
    mesh = Mesh.new(stage: 2)

    [a, b] =
      for stage <- 0..1,
          do: NxShard.shard(Nx.f32([stage + 1]), Mesh.submesh(mesh, stage: stage), nil)

    # Each product of a row of ones is a matmul, which must be where its weight is.
    spread = fn x, weight -> Nx.dot(Nx.new_axis(x, 1), weight) end

    fun = fn a, b, x ->
      for(
        n <- 1..6,
        {first, second} <- [{a, b}, {b, a}],
        do: x |> Nx.add(n) |> spread.(first) |> spread.(second)
      )
      |> List.to_tuple()
    end

    x = Nx.broadcast(Nx.tensor(0.0, backend: NxShard.Backend), {3_000_000})
    results = NxShard.jit_apply(fun, [a, b, x], [timeout: 60_000] ++ options(mesh, 1))

    assert for(y <- Tuple.to_list(results), do: Nx.to_number(y[-1])) ==
             Enum.flat_map(1..6, &[2.0 * &1, 2.0 * &1])
  end

  defn endless(layers, x),
    do: while({x, layers}, Nx.all(x == x), do: {spy(Nx.tanh(predict(layers, x)), :seen), layers})

  test "a timeout or a lost stage ends the others, and leaves nothing behind", %{nodes: [a | _]} do
    Process.flag(:trap_exit, true)
    [doomed] = Nodes.start(1)
    mesh = Mesh.new([stage: 2], nodes: [a, doomed])
    args = [staged(layers(2), mesh), random({4, @width})]

    run =
      &NxShard.jit_apply(
        fn layers, x -> elem(endless(layers, x), 0) end,
        args,
        &1 ++ options(mesh, 2)
      )

    assert_raise NxShard.TimeoutError, fn -> run.(timeout: 300, hooks: %{seen: & &1}) end
    halt = fn _y -> :erpc.cast(doomed, :erlang, :halt, []) end

    assert %{node: ^doomed} =
             assert_raise(NxShard.NodeError, fn -> run.(hooks: %{seen: halt}) end)

    for layer <- Map.values(hd(args)), do: Nx.backend_deallocate(layer)
    Nodes.eventually(fn -> Nodes.stored(a) == 0 end)
  end

  test "vectorized tensors are placed and cut by their outer axis" do
    opts = options(Mesh.new(stage: 2), 2)
    args = NxShard.place(&predict/2, [layers(2), Nx.vectorize(random({4, @width}), :row)], opts)
    assert assert_agrees(&predict/2, args, opts).vectorized_axes == [row: 4]
    assert crossings(&predict/2, args, opts) == [2 * @width * 4, 2 * @width * 4]
  end

  test "random programs agree with their plain calls, wherever their inputs are" do
    for seed <- 1..String.to_integer(System.get_env("DIFFERENTIAL_COUNT", "60")) do
      seed(seed)
      program = RandomProgram.new(Enum.random(4..14))

      fun =
        (rem(seed, 3) == 0 && RandomProgram.gradient(program)) || RandomProgram.function(program)

      mesh = Mesh.new(stage: Enum.random(2..3), x: Enum.random([1, 1, 2]))

      on =
        &NxShard.shard(
          &1,
          Mesh.submesh(mesh, stage: Enum.random(1..elem(mesh.shape, 0)) - 1),
          nil
        )

      [inputs] = RandomProgram.args(program)
      some = Nx.Defn.Composite.traverse(inputs, &if(:rand.uniform() < 0.5, do: on.(&1), else: &1))

      got =
        NxShard.jit_apply(
          fn _, x -> fun.(x) end,
          [on.(1), some],
          options(mesh, Enum.random(1..3))
        )

      assert_close(got, NxShard.jit_apply(fun, [inputs]), 1.0e-4, "seed #{seed}")
    end
  end

  test "a profile lists every device" do
    mesh = Mesh.new(stage: 2, x: 2)

    profile =
      NxShard.profile(
        &predict/2,
        [staged(layers(2), mesh), random({4, @width})],
        options(mesh, 2)
      )

    assert length(profile.devices) == 4
  end

  test "mistakes are named", %{nodes: [a, b | _]} do
    mesh = Mesh.new(stage: 2)
    args = [staged(layers(2), mesh), random({4, @width})]

    for {opts, message} <- [
          {[pipeline: [axis: :stage]], ~r/together with a :mesh/},
          {[mesh: mesh, pipeline: :stage], ~r/expected :pipeline to be like/},
          {[mesh: mesh, pipeline: [axis: :layer]], ~r/no axis :layer/},
          {[mesh: mesh, pipeline: [axis: :stage, batches: 2]], ~r/unknown keys \[:batches\]/},
          {options(mesh, 0), ~r/from 1 to 256/},
          {options(Mesh.new([stage: 2], device_ids: [5, 6]), 2),
           ~r/no argument is placed on a stage/},
          {options(Mesh.new([stage: 3, x: 2], nodes: [a, b]), 2), ~r/same number of nodes/}
        ],
        do:
          assert_raise(ArgumentError, message, fn -> NxShard.jit_apply(&predict/2, args, opts) end)
  end
end
