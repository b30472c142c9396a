defmodule NxShard.ControlFlowTest do
  use NxShard.Case, async: true

  setup do: seed(1) && :ok

  defn halve_until_small(x) do
    while({x, steps = 0}, Nx.sum(Nx.abs(x)) > 1, do: {x / 2, steps + 1})
  end

  defn rotate(a, b, c) do
    while({a, b, c, i = 0}, i < 4, do: {Nx.transpose(b), c + a, a, i + 1})
  end

  defn nested(x, w) do
    while {x, w}, _ <- 1..3 do
      while {x, w}, j <- 0..1 do
        {if(j == 0, do: Nx.tanh(Nx.dot(x, w)), else: x - Nx.mean(x, axes: [0])), w}
      end
    end
  end

  defn fill_rows(x) do
    {rows, _x} =
      while {rows = Nx.broadcast(0.0, {5, 64}), x}, i <- 0..4 do
        {Nx.put_slice(rows, [i, 0], Nx.new_axis(x * i, 0)), x}
      end

    rows
  end

  defn stencil(u) do
    while u, _ <- 1..3 do
      p = Nx.pad(u, 0, [{1, 1, 0}, {1, 1, 0}])
      (p[[0..-3//1, 1..-2//1]] + p[[2..-1//1, 1..-2//1]] + p[[1..-2//1, 0..-3//1]]) / 3
    end
  end

  test "a loop's condition may depend on every shard" do
    assert_agrees_sharded(&halve_until_small/1, [random({5, 7})])
    assert_agrees_sharded(&halve_until_small/1, [Nx.broadcast(0.0, {5, 7})])
  end

  test "slots may trade places" do
    assert_agrees_sharded(&rotate/3, for(_ <- 1..3, do: random({5, 5})), count: 30)
  end

  test "loops and branches nest, and differentiate" do
    args = [random({5, 4}), random({4, 4})]
    assert_agrees_sharded(&nested/2, args)

    assert_agrees_sharded(
      fn x, w -> Nx.Defn.grad(w, &Nx.sum(Nx.pow(elem(nested(x, &1), 0), 2))) end,
      args
    )
  end

  test "a stencil sees its neighbours' last iteration" do
    assert_agrees_sharded(&stencil/1, [random({150, 130})], count: 20)
  end

  test "put_slice on loop state copies only the update" do
    x = random({64})
    assert_agrees_sharded(&fill_rows/1, [x])
    [_setup, body] = String.split(NxShard.explain(&fill_rows/1, [x]).kernels, "loop\n")
    assert body =~ "scatter 64"
    refute body =~ "5x64"
  end

  defn endless_unless(choice, x) do
    if choice, do: x, else: while(x, x == x, do: x + 1)
  end

  test "an untaken branch does not run" do
    assert Nx.to_number(NxShard.jit_apply(&endless_unless/2, [1, 7])) == 7
  end

  defn shared_spin(k, n) do
    {s, _} = while({i = 0, n}, i != n, do: {i + 2, n})

    cond do
      k == 1 -> s + 1
      k == 2 -> n
      k == 3 -> s + 2
      true -> n * 2
    end
  end

  test "a loop that only untaken branches share does not run" do
    for {k, n} <- [{2, 3}, {0, 3}, {1, 4}, {3, 4}], do: assert_agrees(&shared_spin/2, [k, n])
  end

  defn three_ways(x, k) do
    cond do
      k == 1 -> x + 1
      k == 2 -> x * -1
      true -> k
    end
  end

  defn two_ways(x, k), do: if(k, do: x + 1, else: k)

  test "long chains of branches compile, also after a hook" do
    for step <- [&three_ways/2, &two_ways/2] do
      chain = fn x, k -> Enum.reduce(1..100, spy(x, & &1), fn _, x -> step.(x, k) end) end
      assert Nx.to_number(NxShard.jit_apply(chain, [5, 1])) == 105
    end
  end

  defn spied_before_loop(p, x) do
    s = spy(x * 2, :spy)
    {_, _, y} = while({p, s, y = x}, _ <- 1..3, do: {p, s, if(p, do: y + s, else: y)})
    y
  end

  test "a hook before a loop fires once, even if only a branch inside uses it" do
    test = self()

    for p <- 0..1 do
      result =
        NxShard.jit_apply(&spied_before_loop/2, [p, 2], hooks: %{spy: &send(test, {:spied, &1})})

      assert Nx.to_number(result) == 2 + 12 * p
      assert_received {:spied, _}
      refute_received {:spied, _}
    end
  end

  defn report_then_spin(x), do: endless_unless(x - 1, spy(x, :report))

  test "an endless run gives way to others, and ends with its caller" do
    test = self()
    # Random meshes take the first 64 devices, and their runs would be counted too.
    mesh = Mesh.new([x: 2], device_ids: [200, 201])
    opts = [mesh: mesh, hooks: %{report: fn _ -> send(test, :started) end}]
    before = NxShard.Runs.ended([200, 201])
    caller = spawn(fn -> NxShard.jit_apply(&report_then_spin/1, [1], opts) end)
    assert_receive :started, 5000

    assert_agrees(&halve_until_small/1, [random({4})], mesh: mesh)
    Process.exit(caller, :kill)
    NxShard.Runs.eventually(fn -> NxShard.Runs.ended([200, 201]) == before + 4 end)
  end

  defn add_sums(x) do
    while x, _outer <- 1..2 do
      p = Nx.pad(x, 0, [{1, 1, 0}])
      {y, _p} = while({y = x, p}, _inner <- 1..2, do: {y + Nx.sum(p), p})
      y
    end
  end

  test "an inner loop sees the padded state as it was" do
    result = NxShard.jit_apply(&add_sums/1, [Nx.tensor([1, 2, 3, 4])])
    assert Nx.to_flat_list(result) == [201, 202, 203, 204]
  end

  defn by_sign(x), do: if(Nx.sum(x) > 0, do: x * x, else: -x)

  @tag :mended_gradients
  test "an op that Nx builds with a wrong shape is named" do
    x = Nx.vectorize(Nx.tensor([[1.0, 2.0], [-3.0, 1.0]]), :row)

    assert_raise ArgumentError, ~r/built an invalid \w+: .* vectorized cond/, fn ->
      NxShard.jit_apply(&Nx.Defn.grad(&1, fn x -> Nx.sum(by_sign(x)) end), [x])
    end
  end

  test "vectorized loops and branches" do
    x = Nx.vectorize(Nx.multiply(random({3, 4}), 9), :batch)
    assert_agrees_sharded(&halve_until_small/1, [x])
  end

  test "random numbers are Nx's, bit for bit, on any mesh" do
    draw = fn key ->
      {normal, key} = Nx.Random.normal(key, shape: {9, 31})
      {integers, key} = Nx.Random.randint(key, -5, 1000, shape: {33})
      {gumbel, key} = Nx.Random.gumbel(key, shape: {200})
      {wide, key} = Nx.Random.uniform(key, shape: {7}, type: :f64)
      {normal, integers, gumbel, wide, Nx.Random.shuffle(key, Nx.iota({20}))}
    end

    assert_agrees_sharded(draw, [Nx.Random.key(42)], tolerance: 0)
  end
end
