defmodule NxShard.Nodes.PlaceTest do
  use NxShard.Case

  alias Nx.Defn.Composite
  alias NxShard.{Checkpoint, Models, Nodes, Transformer}

  @compile {:no_warn_undefined, [Axon, Axon.ModelState, Bumblebee]}

  setup_all do: %{nodes: Nodes.start(3)}
  setup do: seed(1) && :ok

  defp dims(params, name), do: NxShard.sharding(params[name]["kernel"]).dims

  defp kinds(fun, args),
    do: Enum.frequencies_by(NxShard.explain(fun, args).collectives, & &1.kind)

  defp assert_same(fun, placed, args, opts \\ []),
    do:
      tap(
        NxShard.jit_apply(fun, placed, opts),
        &assert_close(&1, NxShard.jit_apply(fun, args), 1.0e-4)
      )

  test "a transformer gets two reductions a block, whether or not its heads divide", %{
    nodes: nodes
  } do
    for {heads, groups, count} <- [
          {4, 4, 2},
          {9, 3, 3},
          {9, 3, 2},
          {5, 5, 3},
          {6, 3, 2},
          {4, 1, 2}
        ],
        on <- [nil, Enum.take(nodes, count)] do
      args = [Transformer.params(2, heads, groups), Transformer.tokens({4, 7})]

      [params, _tokens] =
        placed =
        NxShard.place(&Transformer.logits/2, args, mesh: Mesh.new([model: count], nodes: on))

      # One more is for the embedding, which is split by rows.
      assert kinds(&Transformer.logits/2, placed) == %{all_reduce: 2 * 2 + 1},
             inspect({heads, groups, count})

      assert dims(params, "blocks.1.attention.query") == [[], [:model]]
      assert dims(params, "blocks.1.ffn.down") == [[:model], []]
      assert_same(&Transformer.logits/2, placed, args)

      for %{offsets: [0, first]} <- NxShard.shards(params["blocks.0.attention.query"]["kernel"]),
          do: assert(rem(first, 4 * if(groups > 1, do: div(heads, groups), else: 1)) == 0)
    end
  end

  @tag :bumblebee
  test "so do Bumblebee's" do
    sizes = [
      vocab_size: 500,
      hidden_size: 36,
      num_blocks: 2,
      num_attention_heads: 9,
      intermediate_size: 64
    ]

    for {module, opts} <- [
          {Bumblebee.Text.Bert, architecture: :for_masked_language_modeling},
          {Bumblebee.Text.Gpt2, architecture: :for_causal_language_modeling},
          {Bumblebee.Text.Llama,
           architecture: :for_causal_language_modeling, num_key_value_heads: 3}
        ] do
      {init, predict} =
        module |> Bumblebee.configure(sizes ++ opts) |> Bumblebee.build_model() |> Axon.build()

      {inputs, fun} = {%{"input_ids" => Transformer.tokens({2, 6})}, &predict.(&1, &2).logits}
      args = [NxShard.jit_apply(init, [inputs, Axon.ModelState.empty()]), inputs]

      for count <- [2, 3] do
        placed = NxShard.place(fun, args, mesh: Mesh.new(model: count))
        assert kinds(fun, placed) == %{all_reduce: 2 * 2 + 1}, inspect(module)
        assert_same(fun, placed, args)
      end
    end
  end

  test "uneven heads train, and keep their places through a checkpoint", %{nodes: [a, b | _]} do
    {params, folder} =
      {Transformer.params(1, 9, 3), Path.join(System.tmp_dir!(), "place-#{System.pid()}")}

    on_exit(fn -> File.rm_rf!(folder) end)
    args = [{params, Transformer.params(1, 9, 3)}, Transformer.tokens({1, 5})]

    [_state, tokens] =
      placed = NxShard.place(&Transformer.step/2, args, mesh: Mesh.new([model: 2], nodes: [a, b]))

    assert Map.keys(kinds(&Transformer.step/2, placed)) == [:all_reduce]

    {state, _loss} = assert_same(&Transformer.step/2, placed, args)
    :ok = Checkpoint.save(state, folder)
    {trained, _moments} = loaded = Checkpoint.load(folder, like: state)

    assert Enum.map(
             NxShard.shards(trained["blocks.0.attention.key"]["kernel"]),
             &Nx.shape(&1.tensor)
           ) == [{36, 8}, {36, 4}]

    assert_same(&Transformer.step/2, [loaded, tokens], [
      Checkpoint.load(folder, like: Nx.to_template(state)),
      List.last(args)
    ])
  end

  test "a function that cuts such weights elsewhere is still right", %{nodes: [a, b | _]} do
    args = [Transformer.params(1, 9, 3), Transformer.tokens({1, 5})]

    [params, _tokens] =
      NxShard.place(&Transformer.logits/2, args, mesh: Mesh.new([model: 2], nodes: [a, b]))

    [placed, whole] = for p <- [params, hd(args)], do: p["blocks.0.attention.query"]["kernel"]

    for shape <- [{36, 2, 18}, {36, 4, 9}, {36, 12, 3}, {6, 6, 36}, {1296}, {18, 72}] do
      assert_same(
        &(&1
          |> Nx.reshape(shape)
          |> Nx.exp()
          |> Nx.reshape({36, 36})
          |> Nx.cumulative_sum(axis: 1)),
        [placed],
        [whole]
      )
    end
  end

  test "earlier axes take the batch, and so does the last if gradients are the less to send" do
    args = [Transformer.params(1, 4, 4), Transformer.tokens({4, 7})]

    [params, tokens] =
      placed = NxShard.place(&Transformer.logits/2, args, mesh: Mesh.new(x: 2, y: 2))

    assert {NxShard.sharding(tokens).dims, dims(params, "blocks.0.ffn.up")} ==
             {[[:x], []], [[], [:y]]}

    assert_same(&Transformer.logits/2, placed, args)

    for {rows, batch, up} <- [{2, [], [:x]}, {200, [:x], []}] do
      args = [{hd(args), hd(args)}, Transformer.tokens({rows, 7})]
      [{params, moments}, tokens] = NxShard.place(&Transformer.step/2, args, mesh: Mesh.new(x: 2))
      assert NxShard.sharding(tokens).dims == [batch, []]

      assert {dims(params, "blocks.0.ffn.up"), dims(moments, "blocks.0.ffn.up")} ==
               {[[], up], [[], up]}
    end
  end

  test "specs that are given stay, and lists, functions and unused tensors come back as they were" do
    fun = fn x, activate, up, _unused, down, _opts ->
      x |> Nx.dot(up) |> activate.() |> Nx.dot(down)
    end

    [_, activate, _, unused, _, opts] =
      args = [random({4, 6}), &Nx.tanh/1, random({6, 8}), random({3}), random({8, 6}), [a: 1]]

    assert [x, ^activate, up, ^unused, _down, ^opts] =
             NxShard.place(fun, args,
               mesh: Mesh.new(model: 2, data: 2),
               input_shardings: [%{0 => :data}, nil, nil, nil]
             )

    assert {NxShard.sharding(x).dims, NxShard.sharding(up).dims} ==
             {[[:data], []], [[], [:model]]}

    assert_raise ArgumentError, ~r/needs the :mesh/, fn -> NxShard.place(fun, args, []) end
    assert_raise ArgumentError, ~r/mean :donate/, fn -> NxShard.place(fun, args, donat: true) end
  end

  defn train({layers, moments}, x) do
    grads = grad(layers, &Nx.mean(through(&1, x) ** 2))
    moments = zip(moments, grads, &(0.9 * &1 + &2))
    {zip(layers, moments, &(&1 - 0.1 * &2)), moments}
  end

  deftransformp through(layers, x),
    do: Enum.reduce(Enum.sort(layers), x, &Models.gelu(Nx.dot(&2, elem(&1, 1))))

  deftransformp zip(first, second, fun),
    do: Map.merge(first, second, fn _n, a, b -> fun.(a, b) end)

  test "a memory limit splits weights and moments until a step fits", %{nodes: nodes} do
    layer = Nx.divide(Nx.sin(Nx.iota({600, 600}, backend: NxShard.Backend)), 25)
    layers = Map.new(1..24, &{&1, Nx.add(layer, &1 / 1.0e4)})
    args = [{layers, layers}, random({6, 600})]
    opts = [mesh: Mesh.new([data: 3], nodes: nodes), input_shardings: [nil, %{0 => :data}]]
    model = 24 * Nx.byte_size(layer)

    split =
      &Enum.count(Composite.flatten_list([hd(&1)]), fn t ->
        NxShard.sharding(t).dims != [[], []]
      end)

    # Unsplit, a node has the weights and the moments, both old and new.
    assert split.(NxShard.place(&train/2, args, [memory_limit: 6 * model] ++ opts)) == 0
    assert split.(NxShard.place(&train/2, args, [memory_limit: 3 * model] ++ opts)) in 10..36

    # A third of those and of the gradient, and eight layers under way. Kept gathers would add a model.
    limit = [memory_limit: 2 * model]
    placed = NxShard.place(&train/2, args, limit ++ opts)
    assert split.(placed) >= 44
    others = Map.keys(kinds(&train/2, placed)) -- [:all_reduce]
    assert Enum.sort(others) == [:all_gather, :reduce_scatter]

    {got, expected} =
      {NxShard.jit_apply(&train/2, placed, limit), NxShard.jit_apply(&train/2, args)}

    for n <- [1, 24],
        do:
          assert(
            Nx.to_number(
              Nx.all_close(
                NxShard.shard(elem(got, 1)[n], Mesh.new(x: 1), nil),
                elem(expected, 1)[n]
              )
            ) == 1
          )

    assert_raise NxShard.MemoryLimitError, fn ->
      NxShard.place(&train/2, args, [memory_limit: model] ++ opts)
    end
  end

  test "weights that are split as the batch is are gathered, and no activation moves", %{
    nodes: [a, b | _]
  } do
    params = Transformer.params(2, 4, 2)
    columns = fn path, _template -> %{if("embedding" in path, do: 0, else: 1) => :data} end
    opts = [mesh: Mesh.new([data: 2], nodes: [a, b]), input_shardings: [columns, %{0 => :data}]]
    args = [{params, params}, Transformer.tokens({6, 3})]
    plan = NxShard.explain(&Transformer.step/2, args, opts)

    # Looking the batch up in each node's part of the embedding moves less than gathering that would.
    moved = for %{type: "f32[6" <> _} = row <- plan.summary.collectives, do: row.kind
    assert Enum.sort(moved) == [:all_gather, :reduce_scatter]
    assert_same(&Transformer.step/2, args, args, opts)
  end

  test "a pipeline's stages get whole blocks, in order, with their moments", %{nodes: nodes} do
    mesh = Mesh.new([stage: 3], nodes: nodes)
    opts = [mesh: mesh, pipeline: [axis: :stage, microbatches: 2]]

    args = [
      {Transformer.params(12, 2, 1), Transformer.params(12, 2, 1)},
      Transformer.tokens({4, 5})
    ]

    [state, tokens] = placed = NxShard.place(&Transformer.step/2, args, opts)
    assert tokens == List.last(args)

    for params <- Tuple.to_list(state), {name, %{"kernel" => kernel}} <- params do
      stage =
        case String.split(name, ".") do
          ["blocks", block | _] -> div(String.to_integer(block), 4)
          [other] -> if other == "head", do: 2, else: 0
        end

      assert NxShard.sharding(kernel).mesh == Mesh.submesh(mesh, stage: stage), name
    end

    assert_same(&Transformer.step/2, placed, args, opts)
  end

  test "a pipeline's stages are split in turn" do
    opts = [
      mesh: Mesh.new(data: 2, stage: 2, model: 2),
      pipeline: [axis: :stage, microbatches: 2]
    ]

    args = [Transformer.params(2, 3, 3), Transformer.tokens({4, 5})]
    [params, tokens] = placed = NxShard.place(&Transformer.logits/2, args, opts)

    assert {NxShard.sharding(tokens).dims, dims(params, "blocks.1.attention.key")} ==
             {[[:data], []], [[], [:model]]}

    assert_same(&Transformer.logits/2, placed, args, opts)
  end

  test "donated tensors are freed, and a tied one is moved once", %{nodes: [a, b | _]} do
    mesh = Mesh.new([model: 2], nodes: [a, b])
    [x, up] = [random({1, 4}), NxShard.shard(random({4, 8}), mesh, %{0 => :model})]
    fun = fn x, up, tied -> x |> Nx.dot(up) |> Nx.tanh() |> Nx.dot([1], tied, [1]) end
    expected = NxShard.jit_apply(fun, [x, up, up])

    [_x, first, second] = placed = NxShard.place(fun, [x, up, up], mesh: mesh, donate: true)
    assert Nx.backend_deallocate(up) == :already_deallocated
    assert first.data.buffer.id == second.data.buffer.id
    assert_close(NxShard.jit_apply(fun, placed), expected)
  end

  defn chain({a, b, c}, x), do: x |> Nx.dot(a) |> Nx.tanh() |> Nx.dot(b) |> Nx.tanh() |> Nx.dot(c)

  defn descend({a, b, c} = weights, x) do
    {da, db, dc} = grad(weights, &Nx.sum(Nx.tanh(chain(&1, x))))
    {a - 0.1 * da, b - 0.1 * db, c - 0.1 * dc}
  end

  defp matrices(width), do: List.to_tuple(for _ <- 1..3, do: random({width, width}))

  test "a pipeline runs within the least limit that placing accepts", %{nodes: [a, b | _]} do
    opts = [
      mesh: Mesh.new([stage: 2, x: 2], nodes: [a, b, a, b]),
      pipeline: [axis: :stage, microbatches: 2]
    ]

    args = [matrices(256), random({6, 256})]

    place =
      &NxShard.place(fn weights, x -> descend(weights, x) end, args, [memory_limit: &1] ++ opts)

    %{needed: least} = assert_raise NxShard.MemoryLimitError, fn -> place.(1) end
    assert_same(&descend/2, place.(least), args, [memory_limit: least] ++ opts)
  end

  test "matrices of integers are weights if they are multiplied, and indices are not" do
    fun = fn {a, b}, scale, ids, x ->
      x |> Nx.dot(a) |> Nx.dot(Nx.multiply(b, scale)) |> Nx.take(ids, axis: 1)
    end

    matrix = &Nx.iota(&1, type: :s8)
    args = [{matrix.({4, 8}), matrix.({8, 4})}, 0.5, Nx.tensor([[0, 3], [2, 1]]), Nx.iota({3, 4})]
    opts = [mesh: Mesh.new(stage: 2), pipeline: [axis: :stage]]
    [{a, b}, _scale, ids, _x] = placed = NxShard.place(fun, args, opts)
    assert Enum.map([a, b], &NxShard.sharding(&1).mesh.device_ids) == [[0], [1]]
    assert ids == Enum.at(args, 2)
    assert_same(fun, placed, args, opts)

    [{a, b} | _] = NxShard.place(fun, args, mesh: Mesh.new(x: 2), pipeline: false)
    assert Enum.map([a, b], &NxShard.sharding(&1).dims) == [[[], [:x]], [[:x], []]]
  end

  test "a template or a tuple of functions stays as it is" do
    [weights, x] = args = [matrices(4), random({3, 4})]
    fun = fn {apply, _other}, weights, x -> apply.(weights, x) end
    given = [{&chain/2, &descend/2}, Nx.backend_copy(weights, NxShard.Backend), Nx.to_template(x)]
    [functions, placed, template] = NxShard.place(fun, given, mesh: Mesh.new(x: 2), donate: true)
    assert [functions, template] == List.delete_at(given, 1)
    assert_same(&chain/2, [placed, x], args)
  end
end
