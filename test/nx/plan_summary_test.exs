defmodule NxShard.PlanSummaryTest do
  use NxShard.Case, async: true

  alias NxShard.{Plan, Profile}

  @compile {:no_warn_undefined, [Axon, Axon.Loop, Axon.ModelState]}

  defp f32(shape), do: Nx.template(shape, :f32)
  defp on(axes, specs, more \\ []), do: [mesh: Mesh.new(axes), input_shardings: specs] ++ more
  defp counts(rows, op), do: for(%{op: ^op} = row <- rows, into: %{}, do: {row.name, row.count})
  defp lines(text), do: length(String.split(text, "\n", trim: true))

  defp chain(x, params),
    do: params |> Enum.sort() |> Enum.reduce(x, &Nx.tanh(Nx.dot(&2, elem(&1, 1))))

  describe "an Axon model" do
    @describetag :axon

    setup do
      block = fn index, x ->
        x
        |> Axon.dense(96, name: "block.#{index}.up", activation: :relu)
        |> Axon.dense(64, name: "block.#{index}.down")
      end

      %{model: 0..11 |> Enum.reduce(Axon.input("x"), block) |> Axon.dense(10, name: "head")}
    end

    test "prints a screen, with its layers folded", %{model: model} do
      {init, predict} = Axon.build(model, compiler: NxShard)
      x = random({8, 64})
      args = [init.(x, Axon.ModelState.empty()), x]

      specs = fn [:data, layer, parameter], _template ->
        case {Path.extname(layer), parameter} do
          {".up", _any} -> %{-1 => :model}
          {".down", "kernel"} -> %{0 => :model}
          _other -> :replicated
        end
      end

      opts = on([model: 2], [specs, :replicated])

      {plan, profile} =
        {NxShard.explain(predict, args, opts), NxShard.profile(predict, args, opts)}

      for costs <- [plan.summary.costs, profile.costs] do
        assert %{"block.{0..11}.up.kernel" => 12, "head.kernel" => 1} = counts(costs, "matmul")
        assert_in_delta Enum.sum(Enum.map(costs, & &1.share)), 1, 1.0e-6
        assert costs == Enum.sort_by(costs, &(-Float.round(&1.share, 12)))
      end

      assert [%{kind: :all_reduce, name: "block.{0..11}.down.kernel", count: 12, bytes: bytes}] =
               plan.summary.collectives

      assert bytes == 12 * 8 * 64 * 4 and plan.summary.undone == []

      for report <- [plan, profile],
          text <- [inspect(report), to_string(report)],
          do: assert(lines(text) < 35 and text =~ "block.{0..11}.up.kernel")

      assert Plan.listing(plan) =~ ~r/= input +f32\[64, 96\/model\] +block\.7\.up\.kernel\n/
      assert lines(Profile.listing(profile)) > length(profile.kernels)
      assert Enum.any?(profile.kernels, &(&1.name == "block.7.up.kernel" and &1.kernel =~ "96"))
      assert lines(Plan.summary(plan, rows: 1)) < lines(Plan.summary(plan, rows: :infinity))
      refute Profile.summary(profile, rows: :infinity) =~ "others"
      assert_raise ArgumentError, ~r/:rows/, fn -> Plan.summary(plan, rows: 0) end
    end

    test "has its gradients summed for its weights, not the optimizer's", %{model: model} do
      {init, step} = Axon.Loop.train_step(model, :mean_squared_error, :adam)
      batch = {random({8, 64}), random({8, 10})}
      state = NxShard.jit_apply(init, [batch, Axon.ModelState.empty()])
      rows = %{0 => :data}
      plan = NxShard.explain(step, [batch, state], on([data: 2], [{rows, rows}, :replicated]))
      sums = Map.new(plan.summary.collectives, &{&1.name, &1.count})

      for tensor <- ~w(up.kernel down.kernel up.bias down.bias),
          do: assert(sums["for model_state.block.{0..11}.#{tensor}"] == 12)
    end
  end

  describe "an undone split" do
    defp reasons(fun, shape, axes, spec, more \\ []) do
      plan = NxShard.explain(fun, [f32(shape)], on(axes, [spec], more))
      for row <- plan.summary.undone, do: assert(to_string(plan) =~ row.reason)
      Enum.map(plan.summary.undone, & &1.reason)
    end

    test "is reported when heads do not divide, and only then" do
      heads = &reasons(fn x -> Nx.reshape(x, {4, 9, 64}) end, {4, 576}, [x: &1], %{1 => :x})
      assert heads.(2) == ["a reshape cuts 576 into 9 x 64, and 9 does not divide by 2"]
      assert heads.(3) == []
    end

    test "has the reason of its op" do
      reason = &reasons(&1, {9, 4}, [x: 2], %{&2 => :x})
      assert reason.(&Nx.flatten/1, 0) == ["a reshape merges 9 x 4, and 9 does not divide by 2"]

      assert reason.(&Nx.flatten/1, 1) == [
               "a reshape merges the split dimension into an outer one"
             ]

      assert reason.(&Nx.reshape(&1, {4, 9}), 1) == ["a reshape regroups the split dimension"]
      assert reason.(&Nx.sort/1, 0) == []

      assert reasons(&Nx.sort/1, {9}, [x: 2], %{0 => :x}) == [
               "sort needs the split dimension whole"
             ]

      assert reason.(&Nx.dot(&1, [1], &1, [1]), 0) ==
               ["a matmul splits another dimension over x"]

      assert reasons(&Nx.flatten/1, {1, 3, 4}, [x: 2], %{0 => :x}) ==
               ["the split dimension has size 1, so one device held all of it"]

      assert reasons(&Nx.exp/1, {8}, [x: 2], %{0 => :x}, output_shardings: :replicated) ==
               ["a constraint or an output's spec asks for that"]
    end
  end

  describe "names" do
    defp names(args), do: NxShard.explain(fn _a, _b -> Nx.tensor(1) end, args).input_names

    test "are paths, with the argument's number where they would not be clear" do
      t = f32({2})
      assert names([%{a: {t, %{"b" => t}}}, t]) == ["a[0]", "a[1].b", "argument 2"]
      assert names([{t, t}, %{w: t}]) == ["argument 1[0]", "argument 1[1]", "w"]
      assert names([%{w: t}, %{w: t}]) == ["argument 1.w", "argument 2.w"]
    end

    test "follow their tensors in a large map" do
      params = Map.new(1..50, &{"p#{&1}", f32({&1})})
      plan = NxShard.explain(& &1, [params])
      assert length(plan.summary.inputs) == 50
      for row <- plan.summary.inputs, do: assert(row.name == "p#{div(row.bytes, 4)}")
    end

    test "stay text, on one line" do
      keys = ["größe \#{x}", "two\nlines\e[0m", <<255>>, {:a, 1.5}, String.duplicate("w", 9999)]
      plan = NxShard.explain(&chain/2, [f32({4, 4}), Map.new(keys, &{&1, f32({4, 4})})])

      assert Enum.sort(plan.input_names) ==
               Enum.sort([
                 "argument 1",
                 "größe \#{x}",
                 ~S("two\nlines\e[0m"),
                 "<<255>>",
                 "{:a, 1.5}",
                 String.duplicate("w", 100) <> "..."
               ])

      assert String.printable?(Plan.summary(plan))
    end

    test "fold only what is alike, and list the numbers" do
      shapes = %{1 => {64, 64}, 2 => {64, 64}, 3 => {64, 64}, 5 => {64, 64}, 6 => {64, 80}}
      params = Map.new(shapes, fn {number, shape} -> {"w0#{number}", f32(shape)} end)
      plan = NxShard.explain(&chain/2, [f32({4, 64}), params])
      assert counts(plan.summary.costs, "matmul") == %{"w{01..03,05}" => 4, "w06" => 1}
    end

    test "are not taken over by a mask or a scalar that every layer reads" do
      fun = fn x, layers, %{mask: mask, scale: scale} ->
        Enum.reduce(layers, x, fn {_name, %{w: w}}, x ->
          y = x |> Nx.dot(w) |> Nx.multiply(mask) |> Nx.multiply(scale)
          Nx.dot(y, y)
        end)
      end

      t = f32({64, 64})
      plan = NxShard.explain(fun, [t, %{l1: %{w: t}, l2: %{w: t}}, %{mask: t, scale: f32({})}])
      assert counts(plan.summary.costs, "matmul") == %{"l{1,2}.w" => 2, "after l{1,2}.w" => 2}
    end
  end

  defn iterate(x, params) do
    {x, _w, _i} =
      while {x = Nx.dot(x, params.first), w = params.again, i = 0}, i < 200 do
        {Nx.tanh(Nx.dot(x, w)), w, i + 1}
      end

    x
  end

  test "a plan counts a loop's body once, and a profile every iteration" do
    square = random({64, 64})
    args = [square, %{first: square, again: square, unused: square}]
    matmuls = fn costs -> for %{op: "matmul"} = row <- costs, into: %{}, do: {row.name, row} end

    planned = matmuls.(NxShard.explain(&iterate/2, args).summary.costs)
    assert %{"first" => %{in_loop?: false, share: same}} = planned
    assert %{"again" => %{in_loop?: true, share: ^same}} = planned

    # The least of three, as another thread may have had the core.
    timed = for _run <- 1..3, do: matmuls.(NxShard.profile(&iterate/2, args).costs)
    least = fn name -> timed |> Enum.map(& &1[name].us) |> Enum.min() end
    assert least.("again") > 5 * least.("first")
  end

  test "a profile's summary keeps the busiest and the idlest of many devices" do
    profile = NxShard.profile(&Nx.exp/1, [random({64})], on([x: 12], [%{0 => :x}]))
    devices = for d <- profile.devices, do: %{d | busy_us: 1.0 * d.id}
    [_kernels, table] = String.split(Profile.summary(%{profile | devices: devices}), "waiting")
    assert Enum.concat(Regex.scan(~r/^ *\K\d+/m, table)) == ~w(11 10 9 8 3 2 1 0)
  end

  test "one long line does not widen a listing" do
    plan = NxShard.explain(& &1, [List.to_tuple(List.duplicate(f32({2}), 500))])
    assert byte_size(plan.program) < 500 * 60
  end
end
