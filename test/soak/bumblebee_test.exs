defmodule NxShard.Soak.BumblebeeTest do
  use NxShard.BumblebeeCase

  @moduletag :soak

  defp load(expected, opts \\ []) do
    {:ok, model} = Bumblebee.load_model(repository(expected), opts)
    model
  end

  defp greedy(expected) do
    {:ok, config} = Bumblebee.load_generation_config(repository(expected))
    Bumblebee.configure(config, max_new_tokens: 24)
  end

  defp logits(model, inputs, opts),
    do: Axon.predict(model.model, model.params, inputs, opts).logits[0]

  defp generate(model, config, inputs, opts) do
    generate = Bumblebee.Text.Generation.build_generate(model.model, model.spec, config)

    %{token_ids: ids, length: length} =
      Nx.Defn.jit_apply(generate, [model.params, Map.put(inputs, "seed", Nx.s64([0]))], opts)

    Enum.take(Nx.to_flat_list(ids), Nx.to_number(length[0]))
  end

  defp text_inputs(ids),
    do: %{"input_ids" => Nx.u32(ids), "attention_mask" => Nx.broadcast(Nx.u32(1), Nx.u32(ids))}

  defp image do
    [row, column, channel] = for axis <- 0..2, do: Nx.iota({224, 224, 3}, axis: axis)

    [
      Nx.multiply(row, Nx.add(channel, 1)),
      Nx.multiply(column, 2),
      Nx.quotient(Nx.multiply(row, column), 97)
    ]
    |> Enum.reduce(&Nx.add/2)
    |> Nx.remainder(256)
    |> Nx.as_type(:u8)
  end

  test "BERT encodes a sentence" do
    expected = expected("bert")
    %{model: model, params: params} = load(expected, architecture: :base)

    for opts <- placements() do
      output = Axon.predict(model, params, text_inputs(expected["ids"]), opts)
      assert_sample(Nx.flatten(output.hidden_state), expected["hidden"], opts)
      assert_sample(output.pooled_state[0], expected["pooled"], opts)
    end
  end

  test "ResNet-50 classifies an image" do
    expected = expected("resnet")
    model = load(expected)
    pixels = image() |> Nx.divide(255) |> Nx.subtract(0.5) |> Nx.divide(0.5) |> Nx.new_axis(0)

    for opts <- placements(),
        do:
          assert_sample(
            logits(model, %{"pixel_values" => pixels}, opts),
            expected["logits"],
            opts
          )
  end

  test "ViT classifies an image, through its featurizer and serving" do
    expected = expected("vit")
    model = load(expected)
    {:ok, featurizer} = Bumblebee.load_featurizer(repository(expected))
    inputs = Bumblebee.apply_featurizer(featurizer, image())

    for opts <- placements() do
      assert_sample(logits(model, inputs, opts), expected["logits"], opts)

      serving =
        Bumblebee.Vision.image_classification(model, featurizer, top_k: 1, defn_options: opts)

      assert %{predictions: [%{label: label}]} = Nx.Serving.run(serving, image())
      assert label == model.spec.id_to_label[expected["logits"]["best"]]
    end
  end

  test "Whisper transcribes speech" do
    expected = expected("whisper")
    {model, config} = {load(expected), greedy(expected)}
    {:ok, featurizer} = Bumblebee.load_featurizer(repository(expected))
    {:ok, tokenizer} = Tokenizer.load(repository(expected))

    audio =
      File.read!("test/fixtures/bumblebee/speech.s16")
      |> Nx.from_binary(:s16)
      |> Nx.divide(32_768)

    features = Bumblebee.apply_featurizer(featurizer, audio)
    [[_start | forced]] = expected["ids"]

    forcing =
      Bumblebee.configure(config, forced_token_ids: Enum.with_index(forced, &{&2 + 1, &1}))

    for opts <- placements() do
      logits =
        logits(model, Map.put(features, "decoder_input_ids", Nx.u32(expected["ids"])), opts)

      assert_sample(logits[-1], expected["logits"], opts)

      assert generate(model, forcing, features, opts) ==
               forced ++ expected["tokens"] ++ [config.eos_token_id]

      serving =
        Bumblebee.Audio.speech_to_text_whisper(model, featurizer, tokenizer, config,
          language: "en",
          defn_options: opts
        )

      assert %{chunks: [%{text: text}]} = Nx.Serving.run(serving, Nx.backend_copy(audio))
      assert text == expected["text"]
    end
  end

  test "T5 translates" do
    expected = expected("t5")
    {model, config, inputs} = {load(expected), greedy(expected), text_inputs(expected["ids"])}

    for opts <- placements() do
      logits =
        logits(
          model,
          Map.put(inputs, "decoder_input_ids", Nx.u32([[config.decoder_start_token_id]])),
          opts
        )

      assert_sample(logits[-1], expected["logits"], opts)
      assert generate(model, config, inputs, opts) == expected["tokens"]
    end
  end

  describe "SmolLM2" do
    setup do
      expected = expected("smollm2")
      {:ok, tokenizer} = Tokenizer.load(repository(expected))

      %{
        model: load(expected),
        tokenizer: tokenizer,
        config: greedy(expected),
        answers: expected["answers"]
      }
    end

    defp serving(context, opts),
      do: Bumblebee.Text.generation(context.model, context.tokenizer, context.config, opts)

    test "gives transformers' logits and tokens", %{model: model} = context do
      for answer <- context.answers, opts <- placements() do
        assert [Tokenizer.encode(context.tokenizer, answer["prompt"])] == answer["ids"]
        assert_sample(logits(model, text_inputs(answer["ids"]), opts)[-1], answer["logits"], opts)

        assert generate(model, context.config, text_inputs(answer["ids"]), opts) ==
                 answer["tokens"]
      end
    end

    # Rounding moves a logit by about 0.16, and the best two may be as close as 0.03.
    test "picks f32's token in 8 bits, or one that is level with it", %{model: model} = context do
      quantized = update_in(model.params, &NxShard.quantize/1)

      for %{"ids" => [prompt]} <- context.answers, opts <- placements() do
        tokens = generate(quantized, context.config, text_inputs([prompt]), opts)
        scores = logits(model, text_inputs([prompt ++ tokens]), [])[(length(prompt) - 1)..-2//1]
        picked = Nx.take_along_axis(scores, Nx.new_axis(Nx.u32(tokens), 1), axis: 1)
        regret = Nx.subtract(Nx.reduce_max(scores, axes: [1], keep_axes: true), picked)

        assert length(tokens) >= 4
        assert Nx.to_number(Nx.reduce_max(regret)) < 0.5
      end
    end

    test "has a plan and a profile of a screen each", %{model: model} = context do
      config = Bumblebee.configure(context.config, max_new_tokens: 2)
      generate = Bumblebee.Text.Generation.build_generate(model.model, model.spec, config)
      inputs = Map.put(text_inputs(hd(context.answers)["ids"]), "seed", Nx.s64([0]))

      specs = fn [:data, layer, _parameter], _template ->
        cond do
          String.ends_with?(layer, ~w(query key value gate intermediate)) -> %{1 => :model}
          String.ends_with?(layer, ~w(attention.output ffn.output)) -> %{0 => :model}
          true -> :replicated
        end
      end

      split = [mesh: Mesh.new(model: 2), input_shardings: [specs, :replicated]]

      for opts <- [[], split], report <- [&NxShard.explain/3, &NxShard.profile/3] do
        text = inspect(report.(generate, [model.params, inputs], opts))
        assert length(String.split(text, "\n")) <= 45 and byte_size(text) < 4000
        # The last block works on the prompt's last position only, so it has a row of its own.
        assert text =~ ~r/ 29 +matmul +decoder\.blocks\.\{0\.\.28\}\.ffn\.gate\.kernel/
      end

      plan = NxShard.explain(generate, [model.params, inputs], split)
      assert byte_size(plan.program) < 600_000

      assert %{name: "decoder.blocks.{0..29}.self_attention.query.kernel", count: 30} =
               undone = hd(plan.summary.undone)

      assert undone.reason =~ "9 does not divide by 2"

      three = Keyword.put(split, :mesh, Mesh.new(model: 3))
      assert NxShard.explain(generate, [model.params, inputs], three).summary.undone == []
    end

    test "streams an answer a word at a time", %{answers: [_short, answer]} = context do
      for opts <- placements() do
        chunks =
          context
          |> serving(stream: true, defn_options: opts)
          |> Nx.Serving.run(answer["prompt"])
          |> Enum.to_list()

        assert Enum.join(chunks) == answer["text"] and length(chunks) > 10
      end
    end

    for stream? <- [false, true], partitions? <- [false, true] do
      test "serves padded batches, with stream: #{stream?} and partitions: #{partitions?}",
           context do
        serving =
          serving(context,
            stream: unquote(stream?),
            compile: [batch_size: 2, sequence_length: 48],
            defn_options: [compiler: NxShard, mesh: Mesh.new(data: 2, model: 2)]
          )

        start_supervised!(
          {Nx.Serving, serving: serving, name: __MODULE__, partitions: unquote(partitions?)}
        )

        answers = Enum.take(Stream.cycle(context.answers), 5)

        tasks =
          for answer <- answers,
              do: Task.async(fn -> text(Nx.Serving.batched_run(__MODULE__, answer["prompt"])) end)

        assert Task.await_many(tasks, :infinity) == Enum.map(answers, & &1["text"])
      end
    end

    defp text(%{results: [%{text: text}]}), do: text
    defp text(stream), do: Enum.join(stream)
  end

  test "the chat example remembers what was said" do
    output = run_example("chat", "What is the capital of France?\n\nAnd of Italy?\n")
    assert [_, first, _blank, second, ""] = String.split(output, "\n> ")
    assert first =~ "Paris" and second =~ "Rome"
  end
end
