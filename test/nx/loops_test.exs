defmodule NxShard.LoopsTest do
  use NxShard.Case, async: true

  defp kernels(fun, args, opts \\ []), do: NxShard.explain(fun, args, opts).kernels
  defp in_loop(kernels), do: kernels |> String.split(~r/^loop$/m, parts: 2) |> List.last()

  defn records(x) do
    {_x, _best, marks} =
      while {x, best = x[0], marks = -x}, i <- 0..(Nx.size(x) - 1) do
        if x[i] > best,
          do: {x, x[i], Nx.put_slice(marks, [i], Nx.reshape(best, {1}))},
          else: {x, best, marks}
      end

    marks
  end

  defn either_end(x) do
    {marks, _low} =
      while {marks = -x, low = 0}, i <- 0..(Nx.size(x) - 1) do
        cond do
          marks[i] > 0.5 -> {Nx.put_slice(marks, [low], Nx.tensor([2.0])), low + 1}
          marks[i] > 0 -> {marks, low}
          true -> {Nx.put_slice(marks, [i], Nx.reshape(marks[low] * 0.5, {1})), low}
        end
      end

    marks
  end

  defn bubble(x) do
    {x, _swaps} =
      while {x = -x, swaps = 0}, i <- 0..(Nx.size(x) - 2) do
        pair = Nx.slice(x, [i], [2])
        x = if pair[0] > pair[1], do: Nx.put_slice(x, [i], Nx.reverse(pair)), else: x
        {x, swaps + (pair[0] > pair[1])}
      end

    x
  end

  for name <- [:records, :either_end, :bubble] do
    test "#{name}: an update under a branch is in place, with no barrier" do
      fun = &apply(__MODULE__, unquote(name), [&1])
      seed(1)
      assert_agrees_sharded(fun, [random({70})], count: 4)
      loop = in_loop(kernels(fun, [Nx.template({200_000}, :f32)]))
      assert loop =~ "scatter"
      refute loop =~ ~r/(copy|map) 200000|barrier/
    end
  end

  defn keeps_old(x, flag) do
    y = x * 2
    z = if flag, do: Nx.put_slice(y, [1], Nx.tensor([9.0])), else: y
    {a, b} = if flag, do: {y, Nx.put_slice(y, [0], z[1..1])}, else: {Nx.reverse(y), y}
    {y, z, a, b}
  end

  test "what a branch updates keeps its old value for other users" do
    for flag <- [0, 1],
        do:
          assert_agrees_sharded(&keeps_old/2, [Nx.iota({80}, type: :f32), Nx.u8(flag)], count: 2)
  end

  defn shares_a_branch(x, flags) do
    {doubled, _left} = while({x, left = flags[2] + 2}, left > 0, do: {x * 2, left - 1})
    inner = if flags[2], do: doubled, else: x * 3
    {if(flags[0], do: doubled + inner, else: x * 5), if(flags[1], do: inner * 2, else: x * 7)}
  end

  test "a branch that two others need gives its value in either" do
    for a <- 0..1, b <- 0..1, c <- 0..1 do
      assert_agrees(&shares_a_branch/2, [Nx.iota({80}, type: :f32), Nx.tensor([a, b, c])])
    end
  end

  test "the rounds of Nx.Random fuse" do
    fun = &elem(Nx.Random.uniform(&1, shape: {300}), 0)
    key = Nx.Random.key(3)
    assert_agrees(fun, [key], tolerance: 0)
    assert kernels(fun, [key]) =~ ~r/map \S*150 .*(bitwise_xor.*){4}/
  end

  defn counted(x, opts \\ []) do
    {x, i, _rows} =
      while {x, i = Nx.as_type(opts[:from], opts[:type]), rows = Nx.tensor([3, 1, 4, 1])},
            i < opts[:to] do
        {x * 0.5 + rows[i], i + Nx.as_type(opts[:step], opts[:type]), rows}
      end

    {x, i}
  end

  test "only a short loop with a known count is unrolled" do
    x = Nx.iota({40}, type: :f32)

    for {from, to, step, type, unrolled?} <- [
          {0, 4, 1, :s32, true},
          {-3, 7, 3, :s64, true},
          {2, 9, 2, :u32, true},
          {5, 5, 1, :s32, false},
          {0, 9, 1, :s32, false},
          {250, 255, 4, :u8, false}
        ] do
      fun = &counted(&1, from: from, to: to, step: step, type: type)
      if type != :u8, do: assert_agrees(fun, [x])
      assert kernels(fun, [x]) =~ "loop" != unrolled?
    end
  end

  defn wave(u) do
    while {u, before = u}, _i <- 1..20 do
      {2 * u - before + Nx.pad(Nx.diff(u, order: 2), 0, [{1, 1, 0}]) / 4, u}
    end
  end

  test "a second difference is one loop, and the previous state needs no copy" do
    seed(4)
    u = random({100}, :f64)
    assert_agrees_sharded(&wave/1, [u], count: 2)
    assert_agrees_sharded(&Nx.diff(&1, order: 5), [u], count: 2)
    steps = in_loop(kernels(&wave/1, [u]))
    assert length(Regex.scan(~r/^(map|copy) \d/m, steps)) == 2
  end

  describe "the gradient of a loop" do
    @describetag :mended_gradients

    defnp cell(h, x, w), do: Nx.tanh(Nx.dot(h, w) + x)

    defn recurrent({xs, w}, opts \\ []) do
      {h, outs, _xs, _w} =
        while {h = xs[0], outs = Nx.broadcast(0.0, xs), xs, w},
              i <- 0..(Nx.axis_size(xs, 0) - 1),
              unroll: opts[:unroll] do
          h = cell(h, xs[i], w)
          {h, Nx.put_slice(outs, [i, 0], Nx.new_axis(h, 0)), xs, w}
        end

      Nx.sum(h) + Nx.sum(outs * outs)
    end

    defn rotating(x, rounds) do
      {x, _i, _rounds} =
        while {x, i = 0, rounds}, i < rounds do
          {x + Nx.sin(x + i) / rounds, i + 1, rounds}
        end

      Nx.sum(x * x)
    end

    defn rotating_often(x, opts \\ []) do
      x = while(x, i <- 0..(opts[:rounds] - 1), do: x + Nx.sin(x + i) / opts[:rounds])
      Nx.sum(x * x)
    end

    defp slope(x, rounds) do
      Enum.reduce(0..(rounds - 1)//1, {x, 1.0}, fn i, {x, slope} ->
        {x + :math.sin(x + i) / rounds, slope * (1 + :math.cos(x + i) / rounds)}
      end)
      |> then(fn {x, slope} -> 2 * x * slope end)
    end

    test "is that of its rounds, written out" do
      seed(2)
      args = [{random({12, 8}), random({8, 8})}]

      gradient = fn unroll ->
        &Nx.Defn.grad(&1, fn args -> recurrent(args, unroll: unroll) end)
      end

      expected = Nx.Defn.jit_apply(gradient.(true), args, compiler: Nx.Defn.Evaluator)

      for opts <- [[], random_options(args), random_options(args)],
          do: assert_close(NxShard.jit_apply(gradient.(false), args, opts), expected)
    end

    test "takes each round once, and copies no array in it" do
      args = [{Nx.template({500, 64}, :f32), Nx.template({64, 64}, :f32)}]
      kernels = kernels(&Nx.Defn.grad(&1, fn args -> recurrent(args, unroll: false) end), args)
      loops = Regex.scan(~r/^loop$.*?^end$/ms, kernels)
      assert length(loops) == 3
      for [loop] <- loops, do: refute(loop =~ ~r/select|500\S*x64/)
    end

    test "fills its tape in the loop that gives the value" do
      fun = &Nx.Defn.value_and_grad(&1, fn x -> rotating_often(x, rounds: 20) end)
      x = Nx.f64([0.3, -1.2])
      assert length(Regex.scan(~r/^loop$/m, kernels(fun, [x]))) == 2
      assert_agrees(fun, [x], tolerance: 1.0e-12)
    end

    test "keeps a loop that only looks like the one with the tape" do
      loss = &rotating_often(&1, rounds: 20)
      fun = &{loss.(&2), rotating_often(&1, rounds: 19), Nx.Defn.grad(&1, loss)}
      assert_agrees(fun, [Nx.f64([0.3]), Nx.f64([0.7])], tolerance: 1.0e-12)
    end

    # Replaying the longest would take 10^12 rounds.
    test "is linear where the count is only known at run time" do
      gradient = NxShard.jit(&Nx.Defn.grad(&1, fn x -> rotating(x, &2) end), timeout: 60_000)

      for rounds <- [0, 1, 2, 1023, 1024, 1025, 1_100_000] do
        assert_close(gradient.(Nx.f64(0.3), rounds), Nx.f64(slope(0.3, rounds)), 1.0e-9)
      end
    end

    test "keeps to its memory where the states would not fit" do
      x = Nx.broadcast(Nx.tensor(0.3, type: :f64, backend: NxShard.Backend), {250_000})
      gradient = &Nx.Defn.grad(&1, fn x -> rotating_often(x, rounds: 150) end)
      got = NxShard.jit_apply(gradient, [x], memory_limit: 100_000_000)
      assert_close(got[249_999], Nx.f64(slope(0.3, 150)), 1.0e-12)
    end
  end
end
