defmodule NxShard.BumblebeeTest do
  use NxShard.BumblebeeCase

  setup_all do
    expected = expected("minilm")
    {:ok, model} = Bumblebee.load_model(repository(expected))
    {:ok, tokenizer} = Tokenizer.load(repository(expected))
    %{model: model, tokenizer: tokenizer, expected: expected}
  end

  defp serving(context, opts) do
    pooling = [
      output_attribute: :hidden_state,
      output_pool: :mean_pooling,
      embedding_processor: :l2_norm
    ]

    Bumblebee.Text.text_embedding(context.model, context.tokenizer, pooling ++ opts)
  end

  defp assert_embeddings(replies, embeddings),
    do:
      NxShard.Case.assert_close(
        Nx.stack(Enum.map(replies, & &1.embedding)),
        Nx.f32(embeddings),
        2.0e-6
      )

  test "the test tokenizer gives transformers' ids", %{tokenizer: tokenizer, expected: expected} do
    assert Nx.to_list(Bumblebee.apply_tokenizer(tokenizer, expected["texts"])["input_ids"]) ==
             expected["ids"]
  end

  test "MiniLM's embeddings are transformers'", %{expected: expected} = context do
    test = self()

    report = fn _event, _measurements, %{mesh: mesh}, _config ->
      send(test, {:ran, Mesh.size(mesh)})
    end

    :telemetry.attach(__MODULE__, [:nx_shard, :run, :stop], report, nil)
    on_exit(fn -> :telemetry.detach(__MODULE__) end)

    for opts <- placements() do
      replies = Nx.Serving.run(serving(context, defn_options: opts), expected["texts"])
      devices = if opts[:mesh], do: 3, else: NxShard.Runtime.Cores.devices()
      assert_received {:ran, ^devices}
      assert_embeddings(replies, expected["embeddings"])
    end
  end

  test "a quantized MiniLM's embeddings point the same way", %{expected: expected} = context do
    for {bits, least} <- [{8, 0.999}, {4, 0.95}], opts <- placements() do
      context = update_in(context.model.params, &NxShard.quantize(&1, bits: bits))
      replies = Nx.Serving.run(serving(context, defn_options: opts), expected["texts"])

      for {reply, embedding} <- Enum.zip(replies, expected["embeddings"]),
          do: assert(Nx.to_number(Nx.dot(reply.embedding, Nx.f32(embedding))) > least)
    end
  end

  for {name, partitions?, opts} <- [
        {"one partition", false, []},
        {"a partition for each core", true, [compiler: NxShard]},
        {"partitions of a mesh", true, [compiler: NxShard, mesh: Mesh.new(data: 3, model: 2)]}
      ] do
    test "a serving batches many callers' sentences, on #{name}",
         %{expected: expected} = context do
      serving =
        serving(context,
          compile: [batch_size: 4, sequence_length: [10, 24]],
          preallocate_params: true,
          defn_options: unquote(Macro.escape(opts))
        )

      start_supervised!(
        {Nx.Serving, serving: serving, name: __MODULE__, partitions: unquote(partitions?)}
      )

      Enum.zip(expected["texts"], expected["embeddings"])
      |> Stream.cycle()
      |> Enum.take(21)
      |> Task.async_stream(
        fn {text, embedding} ->
          assert_embeddings([Nx.Serving.batched_run(__MODULE__, text)], [embedding])
        end,
        max_concurrency: 21,
        timeout: :infinity
      )
      |> Stream.run()
    end
  end

  test "the search example finds the passage" do
    assert [_question, best, _second, _third] =
             String.split(run_example("search"), "\n", trim: true)

    assert best =~ "A supervisor restarts"
  end
end
