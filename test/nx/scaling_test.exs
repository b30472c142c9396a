for name <- ~w(workloads estimate), do: Code.require_file("../../bench/#{name}.ex", __DIR__)

defmodule NxShard.ScalingTest do
  # Plans for more cores than a test has. Each changes the :devices setting.
  use NxShard.Case

  import NxShard.Runs

  @compile {:no_warn_undefined, [Axon, Axon.ModelState, Bumblebee]}

  # How many more times than on two a device may wait at all, counting the waits for its peers. On
  # two, each can keep whole examples or rows to itself.
  @further_waits %{
    "kmeans" => 1,
    "block" => 2,
    "train" => 1,
    "minilm" => 10,
    "resnet" => 12,
    "llama" => 5,
    "token" => 2
  }

  defp plan(fun, args, devices) do
    put_setting(:devices, devices)
    NxShard.explain(fun, args)
  end

  defp output(outputs), do: outputs[:logits] || outputs.hidden_state

  defp assert_scales(name, fun, args) do
    two = plan(fun, args, 2)

    for devices <- [16, 64, 128], many = plan(fun, args, devices) do
      assert many.busiest <= 1.5, "the busiest of #{devices}"
      assert many.peak_bytes <= 4 * two.peak_bytes, "the memory on #{devices}"
      assert many.barriers <= two.barriers, "the barriers on #{devices}"

      assert many.barriers + many.peer_waits <= two.barriers + Map.get(@further_waits, name, 0),
             "all waits on #{devices}"
    end
  end

  for {name, fun, shapes} <- Bench.Workloads.large() do
    test "#{name} is shared evenly, in little more memory" do
      args = for shape <- unquote(Macro.escape(shapes)), do: Nx.template(shape, :f32)
      assert_scales(unquote(name), unquote(fun), args)
    end
  end

  for {name, module, options, input} <- [
        {"minilm", Bumblebee.Text.Bert,
         [hidden_size: 384, num_blocks: 2, intermediate_size: 1536], {32, 128}},
        {"bert", Bumblebee.Text.Bert, [num_blocks: 2], {1, 128}},
        {"vit", Bumblebee.Vision.Vit, [num_blocks: 2], {1, 224, 224, 3}},
        {"resnet", Bumblebee.Vision.ResNet, [], {1, 224, 224, 3}},
        {"llama", Bumblebee.Text.Llama,
         [
           hidden_size: 576,
           intermediate_size: 1536,
           num_blocks: 2,
           num_attention_heads: 9,
           num_key_value_heads: 3
         ], {1, 128}},
        {"token", Bumblebee.Text.Gpt2,
         [architecture: :for_causal_language_modeling, num_blocks: 2], {1, 1}}
      ] do
    @tag :bumblebee
    test "so is Bumblebee's #{name}" do
      spec =
        Bumblebee.configure(
          unquote(module),
          Keyword.put_new(unquote(options), :architecture, :base)
        )

      {init, predict} = Axon.build(Bumblebee.build_model(spec))

      inputs =
        case unquote(Macro.escape(input)) do
          {_batch, _length} = shape -> %{"input_ids" => Nx.template(shape, :u32)}
          shape -> %{"pixel_values" => Nx.template(shape, :f32)}
        end

      params = Nx.to_template(Nx.Defn.debug_expr_apply(init, [inputs, Axon.ModelState.empty()]))
      assert_scales(unquote(name), &output(predict.(&1, &2)), [params, inputs])
    end
  end

  test "the plan shows a thread that has all the work, and the estimate follows it" do
    costs = %{product: 0.08, other: 0.1, packing: 0.3, byte: 0.05, barrier: 300}

    speed_up =
      &(Bench.Estimate.ms(plan(&1, &2, 1), costs) / Bench.Estimate.ms(plan(&1, &2, 64), costs))

    {square, row} = {Nx.template({2048, 2048}, :f32), Nx.template({1, 100_000}, :f32)}
    assert speed_up.(&Nx.dot/2, [square, square]) > 0.7 * 64
    assert speed_up.(&Nx.fft/1, [row]) < 2 and plan(&Nx.fft/1, [row], 64).busiest > 32
  end

  test "products that arithmetic limits are estimated at 70% on 64 cores" do
    costs = %{product: 0.087, other: 0.029, packing: 0.44, byte: 0.038, barrier: 640}

    for {name, fun, shapes} <- Bench.Workloads.large(),
        name in ~w(matmul conv block train megatron) do
      args = Enum.map(shapes, &Nx.template(&1, :f32))
      [one, many] = for devices <- [1, 64], do: Bench.Estimate.ms(plan(fun, args, devices), costs)
      assert one / many >= 0.7 * 64, name
    end
  end

  test "grids give the results of one device" do
    seed(1)

    args = [
      random({2, 50, 768}),
      random({768, 2304}),
      random({768, 768}),
      random({768, 96}),
      random({96, 768})
    ]

    args = Enum.map(args, &Nx.divide(Nx.backend_copy(&1, NxShard.Backend), 20))
    expected = NxShard.jit_apply(&Bench.Workloads.block/5, args, on([0]))

    for devices <- [7, 64] do
      put_setting(:devices, devices)
      assert_close(NxShard.jit_apply(&Bench.Workloads.block/5, args), expected)
    end
  end
end
