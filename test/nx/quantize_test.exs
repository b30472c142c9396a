defmodule NxShard.QuantizeTest do
  use ExUnit.Case, async: false

  alias Nx.Defn.Mesh
  alias NxShard.Runtime.NIF

  defp random(shape, seed, type \\ :f32) do
    normal = &elem(Nx.Random.normal(Nx.Random.key(&1), shape: shape), 0)
    NxShard.jit_apply(&Nx.as_type(normal.(&1), type), [Nx.u64(seed)])
  end

  defp plain(tensor), do: Nx.backend_copy(tensor, Nx.BinaryBackend)
  defp bytes(tensor), do: NIF.held_bytes(tensor.data.buffer)

  defp error(found, expected) do
    norm = &(&1 |> Nx.as_type(:f32) |> Nx.pow(2) |> Nx.sum() |> Nx.sqrt())
    ratio = &Nx.divide(norm.(Nx.subtract(&1, &2)), norm.(&2))
    Nx.to_number(NxShard.jit_apply(ratio, [found, expected], mesh: Mesh.new(x: 1)))
  end

  defp language_model(params, ids) do
    hidden = params.table |> Nx.take(ids) |> Nx.dot(params.kernel) |> Nx.add(params.bias)
    Nx.dot(hidden, [-1], params.table, [1])
  end

  defp params(type \\ :f32) do
    %{
      table: random({1400, 160}, 1, type),
      kernel: random({160, 160}, 2, type),
      bias: random({160}, 3, type)
    }
  end

  describe "quantize/2" do
    test "keeps shapes and types, and takes about its bits for each weight" do
      for type <- [:f32, :bf16, :f16], {bits, most} <- [{8, 0.007}, {4, 0.08}] do
        matrix = %{random({256, 320}, 1, type) | names: [:in, :out]}
        {quantized} = NxShard.quantize({matrix}, bits: bits)
        assert Nx.to_template(quantized) == Nx.to_template(matrix)
        assert bytes(quantized) <= 256 * 320 * (bits + 0.6) / 8
        assert error(quantized, matrix) > 0.001 and error(quantized, matrix) < most
      end
    end

    test "leaves alone what is small, not a float matrix, or not chosen" do
      others = [random({63, 400}, 1), random({100, 100}, 1), random({2, 128, 128}, 1)]
      others = List.to_tuple([Nx.iota({128, 128}), random({128, 128}, 1, :f64) | others])
      assert NxShard.quantize(others) == others

      params = %{"a" => %{w: random({128, 128}, 1)}, "b" => %{w: random({128, 128}, 2)}}
      only = fn path, %Nx.Tensor{data: %Nx.TemplateBackend{}} -> path == ["b", :w] end
      quantized = NxShard.quantize(params, only: only)
      assert quantized["a"] == params["a"]
      assert bytes(quantized["b"].w) < bytes(params["b"].w) / 3
    end

    test "takes tensors of any backend, and leaves them as they were" do
      matrix = random({128, 128}, 1)
      before = Nx.to_binary(matrix)
      assert plain(NxShard.quantize(plain(matrix))) == plain(NxShard.quantize(matrix))
      assert Nx.to_binary(matrix) == before
    end

    test "rounds no finite weight to an infinity" do
      for type <- [:f32, :bf16, :f16], bits <- [8, 4] do
        matrix = Nx.multiply(Nx.clip(random({128, 128}, 1), -1, 1), Nx.Constants.max_finite(type))
        quantized = NxShard.quantize(Nx.as_type(matrix, type), bits: bits)
        assert Nx.to_number(Nx.any(Nx.is_infinity(quantized))) == 0
        assert Nx.to_number(Nx.all(Nx.not_equal(Nx.reduce_max(quantized, axes: [0]), 0))) == 1
      end
    end

    test "stores tied weights once" do
      table = random({2000, 64}, 1)
      {embedding, head} = NxShard.quantize({table, table})
      assert embedding.data.buffer == head.data.buffer
    end

    test "names what is wrong" do
      spoilt = Nx.put_slice(random({128, 128}, 1), [127, 127], Nx.tensor([[:nan]]))

      assert_raise ArgumentError, ~r/tensor at \[:layer, :w\]: it has a NaN/, fn ->
        NxShard.quantize(%{layer: %{w: spoilt}})
      end

      assert_raise ArgumentError, ~r/8 or 4, got: 3/, fn -> NxShard.quantize(spoilt, bits: 3) end
      assert_raise ArgumentError, ~r/:only to be a func/, fn -> NxShard.quantize({}, only: []) end
      assert_raise ArgumentError, ~r/unknown keys/, fn -> NxShard.quantize({}, bit: 4) end

      assert_raise ArgumentError, ~r/got a template/, fn ->
        NxShard.quantize(Nx.template({128, 128}, :f32))
      end

      assert_raise ArgumentError, ~r/quantized tensor has no pointer/, fn ->
        Nx.to_pointer(NxShard.quantize(random({128, 128}, 1)))
      end
    end
  end

  describe "a quantized tensor" do
    test "shows every operation the same rounded values" do
      for shape <- [{130, 150}, {1100, 70}], type <- [:f32, :bf16] do
        quantized = NxShard.quantize(random(shape, 1, type), bits: 4)
        {held, values} = {bytes(quantized), plain(quantized)}

        for fun <- [& &1, &Nx.transpose/1, & &1[5..9], &Nx.take(&1, Nx.tensor([3, 129, 0]))] do
          assert plain(NxShard.jit_apply(fun, [quantized])) == fun.(values)
        end

        assert Nx.to_flat_list(quantized, limit: 200) == Nx.to_flat_list(values, limit: 200)
        assert bytes(quantized) == held
      end
    end

    test "serves a model with tied embeddings, on any mesh and spec" do
      specs = [nil, %{table: %{0 => :x}, kernel: %{1 => :x}}, %{table: %{1 => :x}}]

      for type <- [:f32, :bf16], bits <- [8, 4], count <- [1, 7, 40], spec <- specs do
        quantized = NxShard.quantize(params(type), bits: bits)
        ids = Nx.remainder(Nx.multiply(Nx.iota({count}), 37), 1000)
        opts = if spec, do: [mesh: Mesh.new(x: 3), input_shardings: [spec, nil]], else: []
        rounded = Map.new(quantized, fn {name, tensor} -> {name, plain(tensor)} end)
        expected = NxShard.jit_apply(&language_model/2, [rounded, ids])

        assert error(NxShard.jit_apply(&language_model/2, [quantized, ids], opts), expected) <
                 0.015
      end
    end

    test "is never written out whole for a matmul or a lookup" do
      quantized = NxShard.quantize(%{params() | table: random({40_000, 160}, 1)}, bits: 4)
      :erlang.garbage_collect()
      %{live: live} = NxShard.memory()

      watched = fn params, ids ->
        params |> language_model(ids) |> Nx.argmax() |> NxShard.NxFeatures.spy(:look)
      end

      look = fn _index -> send(self(), {:live, NxShard.memory().live}) end
      NxShard.jit_apply(watched, [quantized, Nx.tensor([5])], hooks: %{look: look})
      assert_received {:live, during}
      assert during - live < 40_000 * 160
    end

    test "counts at its stored size against the memory limit" do
      {x, matrix} = {random({1, 2048}, 1), random({2048, 2048}, 2)}
      opts = [mesh: Mesh.new(x: 1), memory_limit: 8_000_000]
      multiply = &NxShard.jit_apply(fn x, w -> Nx.dot(x, w) end, [x, &1], opts)
      assert_raise NxShard.MemoryLimitError, fn -> multiply.(matrix) end
      assert multiply.(NxShard.quantize(matrix)).shape == {1, 2048}
    end

    test "passes gradients back, and can be served" do
      {matrix, x} = {NxShard.quantize(random({128, 160}, 1)), random({20, 128}, 2)}
      slope = fn x, w -> Nx.Defn.grad(x, &Nx.sum(Nx.pow(Nx.dot(&1, w), 2))) end
      expected = NxShard.jit_apply(slope, [x, plain(matrix)])
      assert error(NxShard.jit_apply(slope, [x, matrix]), expected) < 0.01

      serving =
        Nx.Serving.new(
          fn opts -> &Nx.Defn.jit_apply(fn x, w -> Nx.dot(x, w) end, [&1, matrix], opts) end,
          compiler: NxShard
        )

      answer = Nx.Serving.run(serving, Nx.Batch.concatenate([x]))
      assert error(answer, NxShard.jit_apply(&Nx.dot/2, [x, plain(matrix)])) < 0.01
    end
  end

  describe "weights that are used again" do
    test "give the same bits each time, in no more memory, and stay what they were" do
      for type <- [:f32, :bf16, :f16, :s8], rows <- [1, 30] do
        {x, w} = {random({rows, 200}, 1), random({200, 256}, 2, type)}
        {copy, values} = {Nx.backend_copy(w, NxShard.Backend), plain(w)}
        results = for _call <- 1..3, do: Nx.to_binary(NxShard.jit_apply(&Nx.dot/2, [x, w]))
        assert [_same] = Enum.uniq(results)
        assert bytes(w) == bytes(copy) and bytes(w) < 1.01 * Nx.byte_size(w)
        assert plain(w) == values
        assert plain(Nx.negate(copy)) == Nx.negate(values)
      end
    end

    test "keep the address that they gave, and may be a callback's answer" do
      {x, w} = {random({30, 200}, 1), random({200, 256}, 2)}
      multiply = fn -> for _call <- 1..20, do: NxShard.jit_apply(&Nx.dot/2, [x, w]) end
      multiply.()
      answer = &Nx.runtime_call(Nx.to_template(w), &1, fn _x, _opts -> w end)
      assert plain(NxShard.jit_apply(answer, [x])) == plain(w)

      multiply.()
      pointer = Nx.to_pointer(w)
      multiply.()
      assert Nx.to_pointer(w) == pointer
      assert plain(Nx.from_pointer(NxShard.Backend, pointer, w.type, w.shape)) == plain(w)
    end
  end
end
