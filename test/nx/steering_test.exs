defmodule NxShard.SteeringTest do
  # Constraints, pending reductions, halos, declared blocks and the cost model.
  use NxShard.Case, async: true

  alias NxShard.Models

  setup do: seed(1) && :ok

  defp on(axes, specs, more \\ []), do: [mesh: Mesh.new(axes), input_shardings: specs] ++ more
  defp dims(tensor), do: NxShard.sharding(tensor).dims

  # Checks the values, and returns the collectives.
  defp plan(fun, args, opts) do
    assert_agrees(fun, args, opts)
    for c <- NxShard.explain(fun, args, opts).collectives, do: {c.kind, c.bytes}
  end

  defp kinds(fun, args, opts), do: Keyword.keys(plan(fun, args, opts))

  describe "constrain" do
    defn by_column(x), do: Nx.exp(NxShard.constrain(x * 2, %{1 => :x}))

    test "spreads both ways, and onto the gradient" do
      opts = [mesh: Mesh.new(x: 2)]
      assert dims(assert_agrees(&by_column/1, [random({3, 5})], opts)) == [[], [:x]]
      assert hd(NxShard.explain(&by_column/1, [random({3, 5})], opts).inputs).dims == [[], [:x]]

      gradient =
        &Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.multiply(NxShard.constrain(x, %{0 => :x}), &2)) end)

      assert dims(
               assert_agrees(
                 gradient,
                 [random({4, 3}), random({4, 3})],
                 on([x: 2], [:replicated, :replicated])
               )
             ) == [[:x], []]
    end

    test "does nothing with no mesh, with another compiler or outside defn" do
      x = random({3, 5})
      assert dims(assert_agrees(&by_column/1, [x])) == [[], []]
      assert NxShard.constrain(x, %{0 => :nope}) == x
    end

    test "takes containers, names and vectorized tensors" do
      fun = &NxShard.constrain(%{a: &1, b: &2}, %{a: %{rows: :x}, b: %{batch: :x}})
      args = [Nx.iota({2, 4}, names: [nil, :rows]), Nx.vectorize(Nx.iota({4, 2}), :batch)]
      result = assert_agrees(fun, args, mesh: Mesh.new(x: 2))
      assert {dims(result.a), dims(result.b)} == {[[], [:x]], [[:x], []]}
    end

    test "with the lower priority wins a conflict" do
      for {first, second, expected} <- [{0, 1, [[:x], []]}, {1, 0, [[], [:x]]}] do
        fun =
          &Nx.add(
            NxShard.constrain(&1, %{0 => :x}, priority: first),
            NxShard.constrain(&2, %{1 => :x}, priority: second)
          )

        assert dims(assert_agrees(fun, [random({4, 4}), random({4, 4})], mesh: Mesh.new(x: 2))) ==
                 expected
      end
    end

    test "refuses a bad spec or priority" do
      run = &NxShard.jit_apply(&1, [Nx.iota({2})], mesh: Mesh.new(x: 2))

      assert_raise ArgumentError,
                   ~r/given to NxShard.constrain\/3: the mesh has no axis :y/,
                   fn -> run.(&NxShard.constrain(&1, %{0 => :y})) end

      assert_raise ArgumentError, ~r/:priority to be an integer/, fn ->
        run.(&NxShard.constrain(&1, :auto, priority: -1))
      end
    end
  end

  describe "partial results" do
    test "a sum of matmuls costs one all-reduce" do
      fun =
        &(Nx.dot(&1, &2)
          |> Nx.multiply(3)
          |> Nx.subtract(Nx.transpose(Nx.dot(Nx.exp(&1), &2)))
          |> Nx.divide(2))

      assert kinds(fun, [random({3, 5}), random({5, 3})], on([x: 4], [%{1 => :x}, %{0 => :x}])) ==
               [:all_reduce]
    end

    test "are finished before a slice or a pad reads across devices" do
      opts = on([x: 2, y: 3], [%{1 => :x}, %{0 => :x, 1 => :y}])

      for move <- [& &1[[.., 2..10]], &Nx.pad(&1, 0, [{0, 0, 0}, {2, -2, 0}])] do
        fun = &Nx.add(move.(Nx.dot(&1, &2)), move.(Nx.dot(Nx.exp(&1), &2)))
        assert_agrees(fun, [random({3, 4}), random({4, 12})], opts)
      end
    end

    test "so does one of 16-bit matmuls, which is rounded once" do
      fun =
        &Nx.add(
          Nx.add(Nx.dot(&1, &2), Nx.transpose(Nx.dot(Nx.abs(&1), &2))),
          Nx.dot(&1, Nx.abs(&2))
        )

      opts = on([x: 4], [%{1 => :x}, %{0 => :x}])

      for type <- [:bf16, :f16] do
        args =
          for shape <- [{3, 5}, {5, 3}],
              do: Nx.as_type(Nx.round(Nx.multiply(random(shape), 3)), type)

        assert kinds(fun, args, opts) == [:all_reduce]
      end
    end

    test "a factor that is only known at run time waits for the whole" do
      fun = &Nx.add(Nx.multiply(Nx.sum(&1), &3), Nx.sum(&2))
      args = [Nx.tensor([1.0e30, -1.0e30]), Nx.tensor([0.5, 2.0]), 1.0e10]

      assert Nx.to_number(NxShard.jit_apply(fun, args, on([x: 2], [%{0 => :x}, %{0 => :x}, nil]))) ==
               2.5
    end

    test "a further sum shrinks it first" do
      opts = on([x: 2], [%{1 => :x}, %{0 => :x}])

      assert plan(&Nx.sum(Nx.dot(&1, &2), axes: [1]), [random({3, 4}), random({4, 9})], opts) == [
               all_reduce: 12
             ]
    end

    test "maxima, minima and products merge too" do
      for {reduce, merge} <- [
            {&Nx.reduce_max/2, &Nx.max/2},
            {&Nx.reduce_min/2, &Nx.min/2},
            {&Nx.product/2, &Nx.multiply/2}
          ] do
        fun = &merge.(reduce.(&1, axes: [0]), reduce.(Nx.negate(&1), axes: [0]))
        assert kinds(fun, [random({5, 3})], on([x: 4], [%{0 => :x}])) == [:all_reduce]
      end
    end

    test "are scattered when their user is split" do
      fun = &NxShard.constrain(Nx.tanh(Nx.dot(&1, &2)), %{0 => :x})

      assert kinds(fun, [random({4, 6}), random({6, 3})], on([x: 2], [%{1 => :x}, %{0 => :x}])) ==
               [:reduce_scatter]
    end
  end

  describe "nothing is gathered whole for" do
    test "a stencil" do
      fun = &Nx.window_sum(&1, {3, 3})

      assert plan(fun, [random({18, 5})], on([x: 2], [%{0 => :x}])) == [
               collective_permute: 1 * 5 * 4
             ]
    end

    test "a window that is as long as its result" do
      assert kinds(&Nx.window_sum(&1, {3}), [random({5})], on([x: 2], [%{0 => :x}])) == [
               :collective_permute
             ]
    end

    test "a single row" do
      for fun <- [& &1[7], &Nx.subtract(&1, &1[-1])] do
        assert plan(fun, [random({18, 5})], on([x: 3], [%{0 => :x}])) == [
                 collective_permute: 5 * 4
               ]
      end
    end

    test "a convolution" do
      opts = on([x: 4], [%{2 => :x}, :replicated])

      collectives =
        plan(
          &Nx.conv(&1, &2, padding: :same),
          [random({1, 2, 32, 6}), random({3, 2, 3, 3})],
          opts
        )

      # Two rows to pad, as 34 rows split unevenly, and three for the windows. The input has 32.
      assert collectives == [collective_permute: 2 * 2 * 6 * 4, collective_permute: 3 * 2 * 8 * 4]
    end

    test "a cumulative op" do
      for op <- [:cumulative_sum, :cumulative_product, :cumulative_max, :cumulative_min],
          reverse <- [false, true] do
        fun = &apply(Nx, op, [&1, [axis: 1, reverse: reverse]])
        assert plan(fun, [random({3, 40})], on([x: 4], [%{1 => :x}])) == [all_gather: 3 * 4 * 4]
      end
    end

    test "an argmax or a top k" do
      opts = on([x: 4], [%{1 => :x}])

      assert plan(&Nx.argmax(&1, axis: 1), [random({3, 40})], opts) == [
               all_reduce: 12,
               all_reduce: 12
             ]

      assert Enum.sort(plan(&Nx.top_k(&1, k: 2), [random({3, 40})], opts)) == [
               all_gather: 3 * 8 * 4,
               all_gather: 3 * 8 * 8
             ]
    end

    test "the gradient of a cumulative op or a top k" do
      opts = on([x: 4], [%{1 => :x}])

      for op <- [
            &Nx.cumulative_sum(&1, axis: 1),
            &Nx.cumulative_max(&1, axis: 1, reverse: true),
            &elem(Nx.top_k(&1, k: 2), 0)
          ] do
        fun = &Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.sin(op.(x))) end)
        gathered = for {:all_gather, bytes} <- plan(fun, [random({2, 256})], opts), do: bytes
        assert Enum.max(gathered) <= 2 * 4 * 2 * 8
      end
    end

    test "a slice at a run-time start" do
      opts = on([x: 2, y: 2], [%{0 => :x, 1 => :y}, :replicated])

      for start <- [-3, 0, 4, 6, 40] do
        assert plan(&Nx.slice(&1, [&2, &2], [3, 2]), [random({11, 9}), start], opts) == [
                 all_reduce: 3 * 2 * 4
               ]
      end
    end

    test "an update of several entries" do
      opts = on([x: 2, y: 2], [%{0 => :x, 1 => :y}, :replicated, :replicated])

      for start <- [-3, 0, 4, 6, 40], shape <- [{3, 2}, {8, 1}] do
        assert plan(
                 &Nx.put_slice(&1, [&2, &2], &3),
                 [random({11, 9}), start, random(shape)],
                 opts
               ) == []
      end

      interior = &Nx.put_slice(&1, [1, 0], &2)
      opts = on([x: 4], [%{0 => :x}, %{0 => :x}])

      assert plan(interior, [random({40, 3}), random({38, 3})], opts) == [
               collective_permute: 3 * 4
             ]
    end

    test "a lookup in a split table, or its gradient" do
      {table, ids} = {random({41, 3}), Nx.tensor([40, 0, 11, 11])}
      opts = on([x: 4], [%{0 => :x}, :replicated])
      assert plan(&Nx.take/2, [table, ids], opts) == [all_reduce: 4 * 3 * 4]

      for type <- [bf: 16, f: 8, s: 8, c: 64] do
        assert kinds(&Nx.take/2, [Nx.as_type(Nx.multiply(table, 9), type), ids], opts) == [
                 :all_reduce
               ]
      end

      step =
        &Nx.subtract(&1, Nx.Defn.grad(&1, fn table -> Nx.sum(Nx.exp(Nx.take(table, &2))) end))

      assert kinds(step, [table, ids], opts) == [:all_reduce]
    end
  end

  describe "shardings" do
    defp mlp_args, do: [random({8, 4}), random({4, 6}), random({6, 4})]

    test "data-parallel" do
      opts = on([data: 2], [%{0 => :data}, :replicated, :replicated])
      assert plan(&Models.mlp_step/3, mlp_args(), opts) == [all_reduce: 96, all_reduce: 96]
    end

    test "fully sharded data-parallel" do
      collectives =
        plan(&Models.mlp_step/3, mlp_args(), on([data: 2], List.duplicate(%{0 => :data}, 3)))

      assert Enum.sort(collectives) == [
               all_gather: 96,
               all_gather: 96,
               reduce_scatter: 48,
               reduce_scatter: 48
             ]
    end

    test "Megatron" do
      opts = on([model: 2], [:replicated, %{1 => :model}, %{0 => :model}])
      assert plan(&Models.mlp_step/3, mlp_args(), opts) == [all_reduce: 128]
    end

    defn sequence_parallel(x, up, down) do
      h = x |> Models.norm() |> NxShard.constrain(:replicated)
      x + NxShard.constrain(Models.mlp(h, up, down), %{0 => :model})
    end

    test "sequence-parallel" do
      opts = on([model: 2], [%{0 => :model}, %{1 => :model}, %{0 => :model}])
      args = [random({6, 4}), random({4, 8}), random({8, 4})]
      assert kinds(&sequence_parallel/3, args, opts) == [:all_gather, :reduce_scatter]
    end

    defn experts(tokens, routes, weights) do
      sent = routes |> Nx.dot([1], [0], tokens, [1], [0]) |> NxShard.constrain(%{0 => :x})
      sent = sent |> Nx.transpose(axes: [1, 0, 2]) |> NxShard.constrain(%{0 => :x})
      done = sent |> Nx.dot([2], [0], weights, [1], [0]) |> NxShard.constrain(%{0 => :x})
      back = done |> Nx.transpose(axes: [1, 0, 2]) |> NxShard.constrain(%{0 => :x})
      Nx.dot(routes, [2], [0], back, [1], [0])
    end

    test "expert-parallel" do
      args = [random({2, 3, 5}), random({2, 3, 4}), random({4, 5, 5})]

      assert kinds(&experts/3, args, on([x: 2], List.duplicate(%{0 => :x}, 3))) == [
               :all_to_all,
               :all_to_all
             ]
    end
  end

  describe "a block that declares its loops" do
    defmodule Spread do
      defstruct [:loops]

      defimpl NxShard.Block do
        def loops(block, [{_rows, _columns}]), do: block.loops
      end

      # Going by rows in a loop hides from propagation that they are independent.
      def call(x, loops) do
        Nx.block(
          %__MODULE__{loops: loops},
          [x],
          Nx.template({elem(x.shape, 0)}, x.type),
          fn _block, x ->
            Nx.stack(for row <- 0..(Nx.axis_size(x, 0) - 1), do: Nx.sum(Nx.abs(x[row])))
          end
        )
      end
    end

    @rows %{operands: [[:row, nil]], results: [[:row]]}
    @both %{operands: [[:row, :column]], results: [[:row]], reductions: %{column: :sum}}

    test "is split along them" do
      opts = on([x: 2, y: 2], [%{0 => :x, 1 => :y}])
      assert collectives(&Spread.call(&1, @rows), [random({4, 6})], opts) == [all_gather: [:y]]
      assert kinds(&Spread.call(&1, @both), [random({4, 6})], opts) == [:all_reduce]
      assert dims(assert_agrees(&Spread.call(&1, @rows), [random({4, 6})], opts)) == [[:x]]
    end

    test "is right on any sharding, and differentiates" do
      for loops <- [@rows, @both], shape <- [{4, 6}, {5, 3}] do
        assert_agrees_sharded(
          &Nx.Defn.value_and_grad(&1, fn x -> Nx.product(Spread.call(x, loops)) end),
          [random(shape)]
        )
      end
    end

    test "runs as it is inside a manual region" do
      manual =
        NxShard.shard_map(&Spread.call(&1, @both), Mesh.new(x: 2), [%{0 => :x}], %{0 => :x})

      x = random({4, 6})
      assert_close(manual.(x), Spread.call(x, @both))
    end

    test "is refused if they make no sense" do
      for {loops, message} <- [
            {%{operands: [[:row]], results: [[:row]]}, ~r/an entry for each dimension/},
            {%{operands: [[nil, :row]], results: [[:row]]}, ~r/one size/},
            {Map.delete(@both, :reductions), ~r/either in every result or in :reductions/}
          ] do
        assert_raise ArgumentError, message, fn ->
          NxShard.jit_apply(&Spread.call(&1, loops), [random({4, 6})])
        end
      end
    end
  end

  describe "the cost model" do
    defp chosen(fun, shapes, opts),
      do: NxShard.explain(fun, Enum.map(shapes, &Nx.template(&1, :f32)), opts)

    test "finds the Megatron layout for a wide MLP, and data parallelism for a long batch" do
      wide =
        chosen(&Models.mlp/3, [{256, 1024}, {1024, 4096}, {4096, 1024}], mesh: Mesh.new(x: 2))

      assert Enum.map(wide.inputs, & &1.dims) == [[[], []], [[], [:x]], [[:x], []]]

      long = chosen(&Models.mlp/3, [{8192, 64}, {64, 128}, {128, 64}], mesh: Mesh.new(x: 2))

      assert {Enum.map(long.inputs, & &1.dims), long.collectives} ==
               {[[[:x], []], [[], []], [[], []]], []}
    end

    test "still splits the rest when a scan is rewritten" do
      fun = &{Nx.cumulative_sum(Nx.exp(&1)), Nx.exp(&2)}
      plan = chosen(fun, [{100_000}, {100_000}], mesh: Mesh.new(x: 2))
      assert Enum.map(plan.outputs, & &1.dims) == [[[:x]], [[:x]]]
    end

    test "keeps the specs that it is given" do
      plan =
        chosen(
          &Models.mlp/3,
          [{256, 1024}, {1024, 4096}, {4096, 1024}],
          on([x: 2, y: 2], [%{0 => :x}, nil, nil])
        )

      assert Enum.map(plan.inputs, & &1.dims) == [[[:x], []], [[], [:y]], [[:y], []]]
      assert plan.work == [0.25, 0.25, 0.25, 0.25]
    end
  end

  test "a profile gives each kernel's time and each device's waiting" do
    args = [
      donate(NxShard.shard(random({40, 30}), Mesh.new([x: 2], device_ids: [3, 1]), %{0 => :x})),
      random({30, 9}),
      random({9, 5})
    ]

    profile = NxShard.profile(&Models.mlp/3, args)
    assert ["dot", "map", "dot"] = Enum.map(profile.kernels, &hd(String.split(&1.kernel)))
    assert Enum.all?(profile.kernels, &(&1.us > 0))
    assert Enum.map(profile.devices, & &1.id) == [3, 1]

    for d <- profile.devices,
        do:
          assert(
            d.busy_us > 0 and d.waiting_us >= 0 and
              abs(d.busy_us + d.waiting_us - profile.total_us) < 0.01
          )

    assert inspect(profile) =~ ~r/device +busy +waiting/
    assert byte_size(Nx.to_binary(hd(args))) == 4800
  end
end
