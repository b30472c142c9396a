defmodule NxShard.Soak.BumblebeeNodesTest do
  use NxShard.BumblebeeCase

  import NxShard.Checkpoints

  alias Bumblebee.Conversion.PyTorchParams
  alias Bumblebee.HuggingFace.Transformers.Model
  alias Bumblebee.Text.Generation
  alias Nx.Defn.Composite
  alias NxShard.{Checkpoint, NodeError, Nodes}

  @moduletag :soak
  @moduletag :tmp_dir
  @compile {:no_warn_undefined, [Axon.Loop, Model, Polaris.Optimizers, PyTorchParams]}

  @model "sentence-transformers/all-MiniLM-L6-v2"
  @steps 8

  # A sentence's label says from which half of the vocabulary its words come.
  defp batch(step) do
    labels = Nx.remainder(Nx.add(Nx.iota({6, 1}), step), 2)
    {words, _key} = Nx.Random.randint(Nx.Random.key(step), 2000, 2050, shape: {6, 8})
    {%{"input_ids" => Nx.add(words, Nx.multiply(labels, 10_000))}, Nx.as_type(labels, :f32)}
  end

  defp spec(path, _template) do
    case Enum.join(Enum.take(path, -2), ".") do
      "embedder.token_embedding.kernel" ->
        %{0 => :model}

      name ->
        if name =~ ~r/(query|key|value|intermediate).kernel/, do: %{1 => :model}, else: rest(name)
    end
  end

  defp rest(name),
    do: if(name =~ ~r/blocks.*output.kernel/, do: %{0 => :model}, else: :replicated)

  # Sends itself each step's running mean of the loss, and saves after every second step.
  defp train(loop, state, mesh, folder) do
    test = self()
    data = Stream.map(Nx.to_number(state.i)..(@steps - 1), &batch/1)

    loop
    |> Axon.Loop.from_state(struct!(Axon.Loop.State, step_state: state))
    |> Axon.Loop.handle_event(:iteration_completed, fn %{step_state: state} = loop_state ->
      step = Nx.to_number(state.i)
      send(test, {:loss, step, Nx.to_number(state.loss)})
      if folder && rem(step, 2) == 0, do: Checkpoint.save(state, folder)
      {:continue, loop_state}
    end)
    |> Axon.Loop.run(data, %{}, mesh: mesh)

    losses()
  end

  defp losses do
    receive do
      {:loss, step, loss} -> [{step, loss} | losses()]
    after
      0 -> []
    end
  end

  test "MiniLM's fine-tuning survives one of 2 nodes, and goes on on 3", %{tmp_dir: folder} do
    on_exit(fn -> File.rm_rf!(folder) end)
    {:ok, %{model: bert, params: params}} = Bumblebee.load_model(repository(@model))
    model = bert |> Axon.nx(& &1.pooled_state) |> Axon.dense(1, activation: :sigmoid)
    adam = Polaris.Optimizers.adam(learning_rate: 1.0e-4)
    loop = Axon.Loop.trainer(model, :binary_cross_entropy, adam, log: 0, seed: 1)
    start = Nx.Defn.jit_apply(loop.init, [batch(0), params])
    like = Nx.to_template(start)

    [a, doomed, b, c] = Nodes.start(4)
    two = Mesh.new([model: 2], nodes: [a, doomed])
    unbroken = train(loop, NxShard.shard(start, two, &spec/2), two, nil)
    assert length(unbroken) == @steps
    assert elem(List.last(unbroken), 1) < elem(hd(unbroken), 1)

    Process.flag(:trap_exit, true)
    os_pid = :erpc.call(doomed, System, :pid, [])

    fated =
      Axon.Loop.handle_event(loop, :iteration_started, fn state ->
        if state.iteration == 5, do: System.cmd("sh", ["-c", "kill -KILL #{os_pid}"])
        {:continue, state}
      end)

    error =
      assert_raise NodeError, fn ->
        train(fated, NxShard.shard(start, two, &spec/2), two, folder)
      end

    assert error.node == doomed
    assert losses() == Enum.take(unbroken, 5)

    three = Mesh.new([model: 3], nodes: [a, b, c])
    state = Checkpoint.load(folder, like: like, mesh: three)
    kernel = state.model_state.data["encoder.blocks.0.ffn.intermediate"]["kernel"]
    assert [%{mesh: ^three, dims: [[], [:model]]}] = shardings(kernel)

    resumed = train(loop, state, three, folder)
    assert Enum.map(resumed, &elem(&1, 0)) == [5, 6, 7, 8]

    for {{_step, loss}, {_same, expected}} <- Enum.zip(resumed, Enum.drop(unbroken, 4)),
        do: assert_in_delta(loss, expected, 1.0e-5)
  end

  test "MiniLM's own file gives what Bumblebee's reader does, also on nodes" do
    {:local, folder} = repository(@model)
    theirs = apply(Safetensors, :read!, [Path.join(folder, "model.safetensors")])
    assert bits(Checkpoint.load(folder)) == bits(theirs)

    mesh = Mesh.new([model: 3], nodes: Nodes.start(3))
    columns = fn _path, template -> %{(Nx.rank(template) - 1) => :model} end
    assert bits(Checkpoint.load(folder, mesh: mesh, spec: columns)) == bits(theirs)
  end

  # Bumblebee 0.7.0 has no :safetensors_reader, so this calls what later versions pass that to.
  defp load_by_rows(model, spec, path, nodes) do
    by_rows = fn [_name], template -> if Nx.rank(template) == 2, do: %{0 => :model} end
    opts = [mesh: Mesh.new([model: 3], nodes: nodes), spec: by_rows, lazy: true]

    PyTorchParams.load_params!(model, spec.__struct__.input_template(spec), path,
      params_mapping: Model.params_mapping(spec),
      loader_fun: &Checkpoint.load(&1, opts)
    )
  end

  test "Bumblebee loads SmolLM2 onto 3 nodes, of which none ever holds half" do
    {:local, folder} = repository = repository("HuggingFaceTB/SmolLM2-135M-Instruct")

    {:ok, %{model: model, spec: spec, params: expected}} =
      Bumblebee.load_model(repository, type: :bf16)

    path = Path.join(folder, "model.safetensors")
    nodes = Nodes.start(3)
    params = load_by_rows(model, spec, path, nodes)

    for node <- nodes,
        do: assert(:erpc.call(node, NxShard, :memory, []).peak < File.stat!(path).size / 2)

    assert bits(params.data) == bits(expected.data)
  end

  describe "SmolLM2 on 3 nodes" do
    setup do
      %{"answers" => answers} = expected = expected("smollm2")
      {:local, folder} = repository = repository(expected)
      {:ok, spec} = Bumblebee.load_spec(repository)
      {:ok, config} = Bumblebee.load_generation_config(repository)
      {model, nodes} = {Bumblebee.build_model(spec), Nodes.start(3)}
      params = load_by_rows(model, spec, Path.join(folder, "model.safetensors"), nodes)

      config = Bumblebee.configure(config, max_new_tokens: 24)

      %{
        info: %{model: model, spec: spec},
        params: params,
        config: config,
        generate: Generation.build_generate(model, spec, config),
        repository: repository,
        answers: answers,
        nodes: nodes
      }
    end

    defp inputs(%{"ids" => ids}),
      do: %{
        "input_ids" => Nx.u32(ids),
        "attention_mask" => Nx.broadcast(Nx.u32(1), Nx.u32(ids)),
        "seed" => Nx.s64([0])
      }

    # Gives the plan. The expected tokens are also those of one node.
    defp assert_generates(%{generate: generate, answers: answers, nodes: nodes} = context, opts) do
      [params, _inputs] =
        NxShard.place(generate, [context.params, inputs(hd(answers))], [donate: true] ++ opts)

      for answer <- answers do
        %{token_ids: ids, length: length} =
          NxShard.jit_apply(generate, [params, inputs(answer)], opts)

        assert Enum.take(Nx.to_flat_list(ids), Nx.to_number(length[0])) == answer["tokens"]
      end

      model = Composite.reduce(params, 0, &(Nx.byte_size(&1) + &2))
      for node <- nodes, do: assert(:erpc.call(node, NxShard, :memory, []).peak < model / 2)
      NxShard.explain(generate, [params, inputs(hd(answers))], opts)
    end

    test "generates with two reductions a block, and no node ever holds half", context do
      plan = assert_generates(context, mesh: Mesh.new([model: 3], nodes: context.nodes))

      # The prompt and the loop each have 30 blocks and an embedding.
      sums = Enum.filter(plan.collectives, &(&1.bytes >= 576 * 4))
      assert Enum.frequencies_by(sums, & &1.kind) == %{all_reduce: 2 * (2 * 30 + 1)}
    end

    test "answers a batch through a serving, in microbatches", %{answers: answers} = context do
      opts = [
        mesh: Mesh.new([stage: 3], nodes: context.nodes),
        pipeline: [axis: :stage, microbatches: 2]
      ]

      [params, _inputs] =
        NxShard.place(context.generate, [context.params, inputs(hd(answers))], opts)

      {:ok, tokenizer} = Tokenizer.load(context.repository)
      compile = [batch_size: 2, sequence_length: 64]

      serving =
        Bumblebee.Text.generation(
          Map.put(context.info, :params, params),
          tokenizer,
          context.config,
          compile: compile,
          defn_options: opts
        )

      for {%{results: [%{text: text}]}, answer} <-
            Enum.zip(Nx.Serving.run(serving, Enum.map(answers, & &1["prompt"])), answers),
          do: assert(text == answer["text"])
    end

    test "generates as a pipeline, and no node ever holds half", context do
      mesh = Mesh.new([stage: 3], nodes: context.nodes)
      plan = assert_generates(context, mesh: mesh, pipeline: [axis: :stage])

      # The hidden states of the prompt and of each token go forward, and the token goes back.
      assert [prompt, prompt, 4, 2304, 2304] = Enum.map(plan.collectives, & &1.bytes)
    end
  end
end
