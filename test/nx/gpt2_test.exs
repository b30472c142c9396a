Code.require_file("../../examples/gpt2/load.exs", __DIR__)

defmodule NxShard.GPT2Test do
  use NxShard.Case

  import ExUnit.CaptureIO

  alias GPT2.Tokenizer

  @layers 2
  @heads 3
  @width 12
  @positions 16
  @merges ["l l", "h e", "he ll", "Ġ hell", "a a", "' s", "Ġ Ġ"]
  @end_token 256 + length(@merges)
  @prompt [5, 200, 17, 99]

  # A textbook forward pass over the file's own tensors: no cache, and one head at a time.
  defmodule Reference do
    def next_token(weights, ids, layers, heads) do
      x = Nx.take(weights["wte.weight"], Nx.tensor(ids))
      x = Nx.add(x, weights["wpe.weight"][0..(length(ids) - 1)])
      x = Enum.reduce(0..(layers - 1), x, &layer(&2, weights, "h.#{&1}", heads))
      Nx.argmax(Nx.dot(weights["wte.weight"], norm(x, weights, "ln_f")[-1]))
    end

    defp layer(x, weights, name, heads) do
      qkv = x |> norm(weights, "#{name}.ln_1") |> dense(weights, "#{name}.attn.c_attn")
      size = div(Nx.axis_size(x, 1), heads)
      part = &Nx.slice_along_axis(qkv, (&1 * heads + &2) * size, size, axis: 1)
      mixed = for n <- 0..(heads - 1), do: head(part.(0, n), part.(1, n), part.(2, n))
      x = Nx.add(x, dense(Nx.concatenate(mixed, axis: 1), weights, "#{name}.attn.c_proj"))
      hidden = x |> norm(weights, "#{name}.ln_2") |> dense(weights, "#{name}.mlp.c_fc")
      Nx.add(x, dense(gelu(hidden), weights, "#{name}.mlp.c_proj"))
    end

    defp dense(x, weights, name),
      do: x |> Nx.dot(weights["#{name}.weight"]) |> Nx.add(weights["#{name}.bias"])

    defp norm(x, weights, name),
      do: standardize(x, weights["#{name}.weight"], weights["#{name}.bias"])

    defnp standardize(x, gain, bias) do
      deviation = Nx.sqrt(Nx.variance(x, axes: [1], keep_axes: true) + 1.0e-5)
      (x - Nx.mean(x, axes: [1], keep_axes: true)) / deviation * gain + bias
    end

    defnp head(q, k, v) do
      e = Nx.tril(Nx.exp(Nx.dot(q, Nx.transpose(k)) / Nx.sqrt(Nx.axis_size(q, 1))))
      Nx.dot(e / Nx.sum(e, axes: [1], keep_axes: true), v)
    end

    defnp gelu(x),
      do: x * Nx.sigmoid(2 * Nx.sqrt(2 / Nx.Constants.pi()) * (x + 0.044715 * x ** 3))
  end

  setup_all do
    seed(3)

    # With large biases the model would repeat one token, whatever its cache held.
    weights =
      Map.new(shapes(), fn {name, shape} ->
        {name, Nx.multiply(random(shape), if(name =~ "bias", do: 0.2, else: 1))}
      end)

    ids =
      Enum.reduce(1..8, @prompt, fn _step, ids ->
        next = &Reference.next_token(&1, ids, @layers, @heads)
        ids ++ [Nx.to_number(Nx.Defn.jit_apply(next, [weights], compiler: Nx.Defn.Evaluator))]
      end)

    %{weights: weights, expected: Enum.drop(ids, length(@prompt))}
  end

  setup %{weights: weights} do
    folder = Path.join(System.tmp_dir!(), "gpt2-#{System.pid()}-#{System.unique_integer()}")
    File.mkdir_p!(folder)
    on_exit(fn -> File.rm_rf!(folder) end)
    write_config(folder, %{})
    write_tokenizer(folder)
    %{folder: folder, archive: write_weights(folder, weights), tokenizer: Tokenizer.load!(folder)}
  end

  defp shapes do
    layer = [
      {"ln_1", [@width]},
      {"attn.c_attn", [@width, 3 * @width]},
      {"attn.c_proj", [@width, @width]},
      {"ln_2", [@width]},
      {"mlp.c_fc", [@width, 4 * @width]},
      {"mlp.c_proj", [4 * @width, @width]}
    ]

    layers = for n <- 0..(@layers - 1), {name, dims} <- layer, do: {"h.#{n}.#{name}", dims}

    [{"wte.weight", {@end_token + 1, @width}}, {"wpe.weight", {@positions, @width}}] ++
      Enum.flat_map([{"ln_f", [@width]} | layers], fn {name, dims} ->
        [{"#{name}.weight", List.to_tuple(dims)}, {"#{name}.bias", {List.last(dims)}}]
      end)
  end

  defp write_config(folder, changes) do
    config = %{
      n_layer: @layers,
      n_head: @heads,
      n_embd: @width,
      n_inner: :null,
      n_positions: @positions,
      vocab_size: @end_token + 1
    }

    File.write!(Path.join(folder, "config.json"), :json.encode(Map.merge(config, changes)))
  end

  defp write_weights(folder, weights) do
    {entries, _size} =
      Enum.map_reduce(weights, 0, fn {name, tensor}, first ->
        last = first + Nx.byte_size(tensor)
        dtype = tensor.type |> Nx.Type.to_string() |> String.upcase()
        entry = %{dtype: dtype, shape: Tuple.to_list(tensor.shape), data_offsets: [first, last]}
        {{name, entry}, last}
      end)

    header = :json.encode(Map.new([{"__metadata__", %{format: "pt"}} | entries]))
    data = for {_name, tensor} <- weights, do: Nx.to_binary(tensor)
    path = Path.join(folder, "model.safetensors")
    File.write!(path, [<<IO.iodata_length(header)::little-64>>, header, data])
    path
  end

  # A byte's id is its value, and the merges follow in order.
  defp write_tokenizer(folder) do
    bytes =
      for byte <- 0..255 do
        cond do
          byte <= 32 -> <<256 + byte::utf8>>
          byte in 127..160 -> <<162 + byte::utf8>>
          byte == 173 -> <<323::utf8>>
          true -> <<byte::utf8>>
        end
      end

    tokens = bytes ++ Enum.map(@merges, &String.replace(&1, " ", "")) ++ ["<|endoftext|>"]
    File.write!(Path.join(folder, "vocab.json"), :json.encode(Map.new(Enum.with_index(tokens))))
    File.write!(Path.join(folder, "merges.txt"), Enum.join(["#version: 0.2" | @merges], "\n"))
  end

  defp received do
    receive do
      {:seen, value} -> [value | received()]
    after
      0 -> []
    end
  end

  defp reporter(test \\ self()), do: &send(test, {:seen, &1})

  defp put_env(variables) do
    before = for {name, _value} <- variables, do: {name, System.get_env(name)}
    on_exit(fn -> System.put_env(before) end)
    System.put_env(variables)
  end

  describe "decoding" do
    for axes <- [[model: 1], [model: 2], [model: 3], [model: 8], [data: 2, model: 2]] do
      test "agrees with an uncached forward pass on #{inspect(axes)}", context do
        assert length(Enum.uniq(context.expected)) > 2
        model = GPT2.load!(context.folder, mesh: Mesh.new(unquote(axes)))
        ids = GPT2.generate(model, @prompt, new_tokens: 8, on_token: reporter())
        assert ids == context.expected
        assert received() == ids
      end
    end

    test "needs only all_reduces: for the lookup, two a layer, and two for the argmax", context do
      args =
        GPT2.arguments!(GPT2.load!(context.folder, mesh: Mesh.new(model: 3)), @prompt,
          new_tokens: 8
        )

      pass = List.duplicate({:all_reduce, [:model]}, 1 + 2 * @layers + 2)
      assert collectives(&GPT2.Model.generate/3, args, []) == pass ++ pass
    end

    test "works from one token, for one token, and up to the last position", context do
      model = GPT2.load!(context.folder)
      assert GPT2.generate(model, @prompt, new_tokens: 1) == Enum.take(context.expected, 1)

      ids = GPT2.generate(model, [7], new_tokens: @positions - 1, stop: false)
      {before, last} = Enum.split(ids, -1)
      assert GPT2.generate(model, [7 | before], new_tokens: 1) == last
    end

    test "stops at the end token, unless told not to", %{folder: folder, expected: expected} do
      {before, [stop | _rest]} = Enum.split_while(expected, &(&1 == hd(expected)))
      write_config(folder, %{eos_token_id: stop})
      model = GPT2.load!(folder)
      assert GPT2.generate(model, @prompt, new_tokens: 8) == before ++ [stop]
      assert GPT2.generate(model, @prompt, new_tokens: 8, stop: false) == expected
    end

    test "streams valid pieces that add up to the text", %{folder: folder, tokenizer: tokenizer} do
      model = GPT2.load!(folder)

      for prompt <- ["", "hello", "é日"] do
        text = GPT2.stream(model, tokenizer, prompt, reporter(), new_tokens: 10)
        pieces = received()
        assert pieces != [] and Enum.all?(pieces, &String.valid?/1)
        assert Enum.join(pieces) == text
      end
    end

    test "refuses what the model cannot do", %{folder: folder} do
      model = GPT2.load!(folder)

      for {ids, new_tokens, message} <- [
            {@prompt, 13, ~r/4 tokens and 13 new ones exceed the model's 16 positions/},
            {@prompt, 0, ~r/at least one new token/},
            {[], 1, ~r/no tokens/},
            {[1000], 1, ~r/token 1000 is outside/}
          ] do
        assert_raise GPT2.Error, message, fn ->
          GPT2.generate(model, ids, new_tokens: new_tokens)
        end
      end
    end
  end

  describe "the tokenizer" do
    test "merges by rank, within words", %{tokenizer: tokenizer} do
      assert Tokenizer.encode(tokenizer, "hello hell") == [258, ?o, 259]
      assert Tokenizer.encode(tokenizer, "aaa") == [260, ?a]
      assert Tokenizer.encode(tokenizer, "he's") == [257, 261]
      assert Tokenizer.encode(tokenizer, "a   hell  ") == [?a, 262, 259, 262]
      assert Tokenizer.encode(tokenizer, "a<|endoftext|>a") == [?a, @end_token, ?a]
    end

    test "loses nothing", %{tokenizer: tokenizer} do
      for text <- ["", " \t\r\n\0", "naïve\u00A0\u00AD 日本語 👩‍🔬", "x² = 4½"] do
        assert Tokenizer.decode(tokenizer, Tokenizer.encode(tokenizer, text)) == text
      end

      assert_raise GPT2.Error, ~r/UTF-8/, fn -> Tokenizer.encode(tokenizer, <<255>>) end
    end

    test "holds back a character until it is whole", %{tokenizer: tokenizer} do
      stream =
        &Enum.map_reduce(&1, "", fn id, held -> Tokenizer.decode_next(tokenizer, id, held) end)

      assert stream.(:binary.bin_to_list("é🙂!")) == {["", "é", "", "", "", "🙂", "!"], ""}
      assert stream.([0xE6, ?a, 0x80, 0xE6]) == {["", "\uFFFDa", "\uFFFD", ""], <<0xE6>>}
    end
  end

  describe "loading" do
    test "accepts names with the prefix that transformers saves", context do
      write_weights(
        context.folder,
        Map.new(context.weights, fn {name, w} -> {"transformer.#{name}", w} end)
      )

      assert GPT2.generate(GPT2.load!(context.folder), @prompt, new_tokens: 8) == context.expected
    end

    test "says what is wrong with the files", %{folder: folder, archive: path, weights: weights} do
      whole = File.read!(path)
      halves = Map.update!(weights, "ln_f.bias", &Nx.as_type(&1, :f16))

      for {damage, message} <- [
            {fn -> File.rm!(path) end, ~r/model.safetensors cannot be read.*: no such file/},
            {fn -> File.write!(path, "<html>Not found</html>") end, ~r/not a safetensors file/},
            {fn -> File.write!(path, binary_slice(whole, 0..-2//1)) end, ~r/cut short/},
            {fn -> write_weights(folder, halves) end, ~r/ln_f.bias .* f32 .*f16/},
            {fn -> write_config(folder, %{n_layer: 3}) end, ~r/no tensor h.2/},
            {fn -> write_config(folder, %{n_positions: 9}) end, ~r/wpe.weight .* \{9, 12\}/},
            {fn -> write_config(folder, %{n_head: 5}) end, ~r/does not divide/},
            {fn -> write_config(folder, %{n_embd: "wide"}) end, ~r/a size for n_embd/},
            {fn -> write_config(folder, %{activation_function: "relu"}) end, ~r/gelu_new/},
            {fn -> File.write!(Path.join(folder, "config.json"), "{") end, ~r/JSON object/}
          ] do
        damage.()
        assert_raise GPT2.Error, message, fn -> GPT2.load!(folder) end
      end

      assert_raise GPT2.Error, ~r/neither a folder/, fn -> GPT2.load!("#{folder}/absent") end
    end

    test "downloads a repository once, into the cache", %{folder: folder} do
      served = Path.join(folder, "hub/tiny/model/resolve/main")
      File.mkdir_p!(served)

      for file <- Path.wildcard("#{folder}/*.*"),
          do: File.cp!(file, Path.join(served, Path.basename(file)))

      put_env([
        {"HF_ENDPOINT", "file://#{folder}/hub"},
        {"HF_HUB_OFFLINE", nil},
        {"NX_SHARD_CACHE", "#{folder}/cache"}
      ])

      assert capture_io(:stderr, fn -> GPT2.load!("tiny/model") end) =~ "Downloading"

      capture_io(:stderr, fn ->
        assert_raise GPT2.Error, ~r/cannot download/, fn -> GPT2.load!("tiny/absent") end
      end)

      System.put_env("HF_HUB_OFFLINE", "1")
      assert GPT2.load!("tiny/model").folder == "#{folder}/cache/models/tiny/model"
      assert_raise GPT2.Error, ~r/HF_HUB_OFFLINE/, fn -> GPT2.load!("tiny/absent") end
    end
  end

  test "the script prints the continuation", %{folder: folder, tokenizer: tokenizer} do
    argv = System.argv()
    on_exit(fn -> System.argv(argv) end)
    System.argv(["--model", folder, "--tokens", "5", "--devices", "2", "hello"])
    text = GPT2.stream(GPT2.load!(folder), tokenizer, "hello", & &1, new_tokens: 5)
    assert capture_io(fn -> Code.eval_file("examples/gpt2/generate.exs") end) == text <> "\n"
  end
end
