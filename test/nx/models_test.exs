defmodule NxShard.ModelsTest do
  use NxShard.Case, async: true

  alias NxShard.Models

  test "an MLP's training step, at random shapes" do
    for number <- 1..12 do
      seed(number)
      [rows, inner, hidden, outer] = for _ <- 1..4, do: Enum.random(1..13)
      args = [random({rows, inner}), random({inner, hidden}), random({hidden, outer})]
      assert_agrees_sharded(&Models.mlp_step/3, args)
    end
  end

  test "a transformer's loss and gradients" do
    for number <- 1..3 do
      seed(number)
      shape = {Enum.random(1..3), Enum.random(2..5)}
      tokens = shape |> Nx.iota() |> Nx.multiply(5) |> Nx.remainder(7)
      params = Map.put(Models.block_params(8), :embedding, random({7, 8}))

      assert_agrees_sharded(&Models.language_grad/2, [tokens, params],
        count: 20,
        tolerance: 1.0e-4
      )
    end
  end

  defn pooled_conv_grad(x, kernel) do
    grad({x, kernel}, fn {x, kernel} ->
      x
      |> Nx.conv(kernel,
        padding: :same,
        input_permutation: [0, 3, 1, 2],
        kernel_permutation: [3, 2, 0, 1],
        output_permutation: [0, 3, 1, 2]
      )
      |> Nx.window_max({1, 2, 2, 1}, strides: [1, 2, 2, 1])
      |> Nx.pow(2)
      |> Nx.sum()
    end)
  end

  test "a convolution's gradients" do
    seed(1)
    assert_agrees_sharded(&pooled_conv_grad/2, [random({3, 6, 5, 2}), random({3, 3, 2, 4})])
  end

  test "a depthwise convolution with its rows split" do
    seed(7)

    for strides <- [1, 2] do
      conv = &Nx.conv(&1, &2, padding: :same, strides: strides, feature_group_size: 6)
      opts = [mesh: Mesh.new(x: 3), input_shardings: [%{2 => :x}, :replicated]]
      assert_agrees(conv, [random({3, 6, 37, 41}), random({6, 1, 3, 3})], opts)
    end
  end

  describe "at sizes that reach bands, divided replicas and BLAS" do
    test "softmax and layer norm" do
      seed(1)
      x = random({3, 61, 203})

      assert NxShard.explain(&Models.softmax/1, [x], mesh: Mesh.new(x: 1)).kernels =~
               "tiled group of 3"

      assert_agrees_sharded(&{Nx.multiply(Models.softmax(&1), 100), Models.norm(&1)}, [x],
        count: 20
      )
    end

    test "an MLP's training step" do
      seed(2)
      args = [random({70, 33}), Nx.divide(random({33, 130}), 6), Nx.divide(random({130, 9}), 6)]
      assert_agrees_sharded(&Models.mlp_step/3, args, count: 20)
    end

    test "with no mesh, on every scheduler's device" do
      seed(3)
      result = assert_agrees(&Models.gelu/1, [random({200, 200})])
      assert Mesh.size(NxShard.sharding(result).mesh) == NxShard.Runtime.Cores.devices()
      fold = &Nx.reduce(&1, 0, fn a, b -> Nx.subtract(a, b) end)
      assert Mesh.size(NxShard.explain(fold, [Nx.template({1_000_000}, :s32)]).mesh) == 1
      assert Mesh.size(NxShard.sharding(NxShard.jit_apply(&Models.gelu/1, [1.0])).mesh) == 1
    end
  end

  test "a run gives the same bits every time, and an elementwise one on every mesh" do
    seed(4)
    args = [random({90, 40}), random({40, 300}), random({300, 7})]
    step = NxShard.jit(&Models.mlp_step/3, random_options(args))
    bits = fn -> step |> apply(args) |> Tuple.to_list() |> Enum.map(&Nx.to_binary/1) end
    assert [_same] = Enum.uniq(for _ <- 1..20, do: bits.())

    x = [random({37, 301})]

    gelus =
      for _ <- 1..20, do: Nx.to_binary(NxShard.jit_apply(&Models.gelu/1, x, random_options(x)))

    assert [_same] = Enum.uniq(gelus)
  end
end
