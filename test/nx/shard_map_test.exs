defmodule NxShard.ShardMapTest do
  use NxShard.Case, async: true

  import NxShard.Collective

  alias NxShard.{Models, RandomProgram}

  doctest NxShard.Collective

  @compile {:no_warn_undefined, Axon.Activations}
  @rows %{0 => :x}

  setup do: seed(1) && :ok

  defp mapped(fun, in_specs, out_specs, axes \\ [x: 4]),
    do: NxShard.shard_map(fun, Mesh.new(axes), in_specs, out_specs)

  defp kinds(fun, args), do: Keyword.keys(collectives(fun, args, []))

  # Asserts that a manual function is a global one, in its value and its gradient.
  defp assert_same(manual, global, args, collectives) do
    assert_same_values(manual, global, args, collectives)
    assert_same_gradients(manual, global, args)
  end

  defp assert_same_values(manual, global, args, collectives) do
    assert_close(apply(manual, args), apply(global, args))
    assert kinds(manual, args) == collectives
  end

  defp assert_same_gradients(manual, global, args) do
    gradient = fn fun ->
      &Nx.Defn.grad(&1, fn args ->
        fun
        |> apply(Tuple.to_list(args))
        |> then(fn y -> Nx.sum(Nx.sin(Nx.add(y, Nx.iota(y.shape)))) end)
      end)
    end

    assert_close(
      NxShard.jit_apply(gradient.(manual), [List.to_tuple(args)]),
      Nx.Defn.jit_apply(gradient.(global), [List.to_tuple(args)]),
      1.0e-4
    )
  end

  defp shards(x), do: Nx.reshape(x, {4, :auto, Nx.axis_size(x, 1)})

  test "the reductions take containers" do
    mesh = Nx.Defn.Mesh.new(x: 2)

    for {name, expected} <- [psum: [11, 22], pmean: [5.5, 11.0], pmax: [10, 20], pmin: [1, 2]] do
      body = fn x ->
        {a, %{b: b}} = apply(NxShard.Collective, name, [{x, %{b: Nx.multiply(x, 2)}}, :x])
        Nx.stack([a, b])
      end

      reduced = NxShard.shard_map(body, mesh, [%{0 => :x}], :replicated)

      assert Nx.to_list(reduced.(Nx.tensor([1, 2, 10, 20]))) ==
               [expected, Enum.map(expected, &(&1 * 2))]
    end
  end

  test "the reductions" do
    for {collective, reduce} <- [
          {&psum/2, &Nx.sum/2},
          {&pmean/2, &Nx.mean/2},
          {&pmax/2, &Nx.reduce_max/2},
          {&pmin/2, &Nx.reduce_min/2}
        ] do
      assert_same(
        mapped(&collective.(&1, :x), [@rows], :replicated),
        &reduce.(shards(&1), axes: [0]),
        [random({8, 3})],
        [:all_reduce]
      )
    end
  end

  test "all_gather" do
    beside = &(&1 |> shards() |> Nx.transpose(axes: [1, 0, 2]) |> Nx.reshape({2, 12}))

    assert_same(
      mapped(&all_gather(&1, :x, axis: 1), [@rows], :replicated),
      beside,
      [random({8, 3})],
      [:all_gather]
    )

    assert_same(mapped(&all_gather(&1, :x), [@rows], :replicated), & &1, [random({8, 3})], [
      :all_gather
    ])
  end

  test "reduce_scatter" do
    manual = mapped(&reduce_scatter(&1, :x, axis: 1), [@rows], %{1 => :x})
    assert_same(manual, &Nx.sum(shards(&1), axes: [0]), [random({8, 12})], [:reduce_scatter])
  end

  test "all_to_all" do
    manual = mapped(&all_to_all(&1, :x, split_axis: 1, concat_axis: 0), [@rows], %{1 => :x})
    assert_same(manual, & &1, [random({8, 12})], [:all_to_all])

    blocks =
      &(&1 |> Nx.reshape({4, 4, 3}) |> Nx.transpose(axes: [1, 0, 2]) |> Nx.reshape({16, 3}))

    assert_same(mapped(&all_to_all(&1, :x), [@rows], @rows), blocks, [random({16, 3})], [
      :all_to_all
    ])
  end

  test "ppermute" do
    manual = mapped(&ppermute(&1, :x, [{0, 1}, {1, 2}, {2, 3}]), [@rows], @rows)

    assert_same(manual, &Nx.pad(&1, 0, [{2, -2, 0}, {0, 0, 0}]), [random({8, 3})], [
      :collective_permute
    ])
  end

  test "axis_index, and a sum of what does not vary, on two axes" do
    fun = fn ->
      Nx.reshape(
        Nx.add(Nx.multiply(axis_index(:x), 10), Nx.multiply(axis_index(:y), psum(1, [:x, :y]))),
        {1, 1}
      )
    end

    assert Nx.to_list(mapped(fun, [], %{0 => :x, 1 => :y}, x: 2, y: 3).()) == [
             [0, 6, 12],
             [10, 16, 22]
           ]
  end

  test "a tensor- and data-parallel MLP nests in jit, and its weights' gradients are summed" do
    specs = [%{0 => :data}, %{1 => :model}, %{0 => :model}]

    manual =
      mapped(&psum(Models.mlp(&1, &2, &3), :model), specs, %{0 => :data}, data: 2, model: 2)

    args = [random({4, 3}), random({3, 6}), random({6, 5})]

    assert_same(
      &Nx.tanh(manual.(Nx.abs(&1), &2, &3)),
      &Nx.tanh(Models.mlp(Nx.abs(&1), &2, &3)),
      args,
      [:all_reduce]
    )
  end

  @tag :axon
  test "it differentiates through Axon's activations" do
    fun = &(&1 |> Nx.dot(&2) |> Axon.Activations.relu() |> Axon.Activations.softmax())

    assert_same(
      mapped(fun, [@rows, :replicated], @rows),
      fun,
      [random({8, 3}), random({3, 5})],
      []
    )
  end

  defn ring_attention(q, k, v) do
    {total, weight, _q, _k, _v} =
      while {total = q * 0, weight = Nx.sum(q, axes: [1], keep_axes: true) * 0, q, k, v},
            _ <- 1..4 do
        scores = Nx.exp(Nx.dot(q, [1], k, [1]))
        ring = [{0, 1}, {1, 2}, {2, 3}, {3, 0}]

        {total + Nx.dot(scores, v), weight + Nx.sum(scores, axes: [1], keep_axes: true), q,
         ppermute(k, :x, ring), ppermute(v, :x, ring)}
      end

    total / weight
  end

  test "ring attention" do
    global = &Nx.dot(Models.softmax(Nx.dot(&1, [1], &2, [1])), &3)
    args = for _ <- 1..3, do: random({8, 3})

    manual = mapped(&ring_attention/3, [@rows, @rows, @rows], @rows)
    assert_same_values(manual, global, args, [:collective_permute, :collective_permute])

    # It loops, and before 1.0 Nx gets the gradient of a loop wrong.
    if :mended_gradients not in lacking(), do: assert_same_gradients(manual, global, args)
  end

  defn collatz(n) do
    {_n, steps} =
      while {n = n[0], steps = 0}, n != 1 do
        {if(Nx.remainder(n, 2), do: 3 * n + 1, else: Nx.quotient(n, 2)), steps + 1}
      end

    Nx.new_axis(steps, 0)
  end

  defn settle(x), do: while(x, pmax(Nx.reduce_max(x), :x) > 1, do: x / 2)
  defn risky(x), do: while(x, Nx.reduce_max(x) > 1, do: x / psum(x, :x))

  test "a loop without collectives runs a different number of times on each device" do
    manual = mapped(&collatz/1, [@rows], @rows, x: 4, y: 2)
    assert Nx.to_list(manual.(Nx.tensor([1, 6, 27, 7]))) == [0, 8, 111, 16]
    assert kinds(manual, [Nx.iota({4})]) == []
  end

  defn first_scales(x, w), do: if(axis_index(:x) == 0, do: x * w, else: x)
  defn first_sums(x), do: if(axis_index(:x) == 0, do: psum(x, :x), else: x)

  test "a branch may differ between devices, unless it holds a collective" do
    x = Nx.tensor([2.0, 3, 4, 5])
    manual = mapped(&first_scales/2, [@rows, @rows], @rows)
    assert Nx.to_list(manual.(x, x)) == [4, 3, 4, 5]

    assert_raise ArgumentError, ~r/only some might reach it/, fn ->
      mapped(&first_sums/1, [@rows], @rows).(x)
    end
  end

  defn first_takes_total(x, w) do
    total = psum(x * w, :x)
    y = Nx.sin(x) + pmax(x, :x)
    {a, b} = if axis_index(:x) == 0, do: {total * w, y}, else: {y * y, x}
    a + if(Nx.sum(a) > 0, do: a * b, else: b)
  end

  test "a branch that differs between devices can use an earlier collective, and differentiates" do
    global = fn x, w ->
      first? = Nx.equal(Nx.iota({4}), 0)
      y = Nx.add(Nx.sin(x), Nx.reduce_max(x))
      a = Nx.select(first?, Nx.multiply(Nx.sum(Nx.multiply(x, w)), w), Nx.multiply(y, y))
      b = Nx.select(first?, y, x)
      Nx.add(a, Nx.select(Nx.greater(a, 0), Nx.multiply(a, b), b))
    end

    manual = mapped(&first_takes_total/2, [@rows, :replicated], @rows)
    args = [Nx.tensor([-0.9, -0.3, 0.2, 0.5]), Nx.tensor([0.7])]
    assert_same(manual, global, args, [:all_reduce, :all_reduce])
  end

  test "a tensor that the function captures is replicated, and its gradient is summed" do
    for {spec, body} <- [
          {@rows, &Nx.multiply/2},
          {:replicated, &Nx.multiply/2},
          {@rows, fn _x, w -> Nx.tile(w, [2, 1]) end}
        ] do
      manual =
        &NxShard.jit_apply(
          fn x, w -> mapped(fn x -> body.(x, Nx.exp(w)) end, [spec], spec).(x) end,
          [&1, &2],
          on_conflict: :reuse
        )

      global = fn x, w ->
        Nx.broadcast(
          if(body == (&Nx.multiply/2), do: Nx.multiply(x, Nx.exp(w)), else: Nx.exp(w)),
          x
        )
      end

      assert_same(manual, global, [random({8, 3}), random({3})], [])
    end
  end

  test "pmean does not wrap" do
    assert Nx.to_list(mapped(&pmean(&1, :x), [@rows], :replicated).(Nx.u8([200, 200, 200, 200]))) ==
             [200]
  end

  test "the mean of the devices' own gradients is that of the mean loss" do
    loss = &Nx.mean(Nx.sin(Nx.dot(&1, &2)))
    gradient = fn x, w -> Nx.Defn.grad(w, &loss.(x, &1)) end
    args = [random({8, 3}), random({3})]
    manual = mapped(&pmean(gradient.(&1, &2), :x), [@rows, :replicated], :replicated)
    assert_close(apply(manual, args), Nx.Defn.jit_apply(gradient, args))
  end

  test "a loop may use collectives if the devices agree on its condition" do
    assert Nx.to_list(mapped(&settle/1, [@rows], @rows).(Nx.tensor([1.0, 8, 2, 4]))) == [
             0.125,
             1,
             0.25,
             0.5
           ]

    assert_raise ArgumentError, ~r/only some might reach it/, fn ->
      mapped(&risky/1, [@rows], @rows).(random({4}))
    end
  end

  test "random programs do on each device what they do alone" do
    for number <- 1..String.to_integer(System.get_env("DIFFERENTIAL_COUNT", "150")) do
      seed(number)
      program = RandomProgram.new(Enum.random(2..8))
      {fun, [args]} = {RandomProgram.function(program), RandomProgram.args(program)}
      each = &Nx.Defn.Composite.traverse/2

      stacked =
        NxShard.jit_apply(
          &each.(&1, fn x -> Nx.stack([Nx.multiply(x, Nx.tensor(0, type: x.type)), x]) end),
          [args]
        )

      body = fn args ->
        args |> each.(&Nx.squeeze(&1, axes: [0])) |> fun.() |> each.(&Nx.new_axis(&1, 0))
      end

      got = mapped(body, [fn _, _ -> @rows end], fn _, _ -> @rows end, y: 2, x: 2).(stacked)

      assert_close(
        each.(got, & &1[1]),
        Nx.Defn.jit_apply(fun, [args]),
        1.0e-5,
        "for seed #{number}"
      )
    end
  end

  test "misuse is refused with the reason" do
    x = random({8, 3})

    for {call, message} <- [
          {fn -> mapped(& &1, [@rows], @rows).(random({6})) end, ~r/divide evenly/},
          {fn -> mapped(& &1, [@rows], :replicated).(x) end, ~r/may differ along mesh axis 0/},
          {fn -> mapped(& &1, [], @rows) end, ~r/list of 1 spec/},
          {fn -> mapped(& &1, [:auto], @rows).(x) end, ~r/nor :auto/},
          {fn -> mapped(&psum(&1, :y), [@rows], @rows).(x) end, ~r/no axis :y/},
          {fn -> mapped(&reduce_scatter(&1, :x), [@rows], @rows).(x) end,
           ~r/does not divide evenly/},
          {fn -> mapped(&ppermute(&1, :x, [{0, 1}, {2, 1}]), [@rows], @rows).(x) end,
           ~r/no destination twice/},
          {fn -> mapped(&spy(&1, fn _ -> :ok end), [@rows], @rows).(x) end,
           ~r/callback takes whole tensors/},
          {fn ->
             scaled =
               &Nx.multiply(
                 mapped(fn x -> x end, [@rows], @rows).(&1),
                 Nx.vectorize(Nx.iota({2}), :v)
               )

             NxShard.jit_apply(&Nx.Defn.grad(&1, scaled), [x])
           end, ~r/gradient of a vectorized value/},
          {fn -> psum(x, :x) end, ~r/only works inside/},
          {fn -> Nx.Defn.jit_apply(mapped(& &1, [@rows], @rows), [x]) end,
           ~r/needs the compiler NxShard/},
          {fn -> NxShard.jit_apply(mapped(& &1, [@rows], @rows), [x], mesh: Mesh.new(x: 2)) end,
           ~r/Give both the same mesh/}
        ] do
      assert_raise ArgumentError, message, call
    end
  end
end
