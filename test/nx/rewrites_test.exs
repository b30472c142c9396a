defmodule NxShard.RewritesTest do
  use NxShard.Case, async: true

  setup do
    seed(1)
    :ok
  end

  defp program(fun, args), do: NxShard.explain(fun, args, mesh: Mesh.new(x: 1)).program

  # The type of each such op, in order.
  defp types(program, op) do
    for [_line, type] <- Regex.scan(~r/= #{op} .*  ([a-z]+\d+\[[\d, ]*\])/, program), do: type
  end

  defp assert_keeps(fun, args, opts \\ []) do
    assert_agrees(fun, args, opts)
    assert_agrees_sharded(fun, args, [count: 4] ++ opts)
    program(fun, args)
  end

  defn logits(x, w, head) do
    hidden = x + Nx.tanh(Nx.dot(x, w))
    Nx.dot(hidden * Nx.rsqrt(Nx.mean(hidden ** 2, axes: [-1], keep_axes: true)), head)
  end

  test "large constants are merged only if all their bytes are equal" do
    ending_in = &Nx.from_binary(<<0::size(99_999)-unit(8), &1>>, :u8)
    fun = fn x -> List.to_tuple(for last <- [1, 1, 2], do: Nx.add(x, ending_in.(last))) end
    sums = for sum <- Tuple.to_list(NxShard.jit_apply(fun, [Nx.u8(0)])), do: Nx.sum(sum)

    assert Enum.map(sums, &Nx.to_number/1) == [1, 1, 2]
    assert types(program(fun, [Nx.u8(0)]), :constant) == ["u8[100000]", "u8[100000]"]
  end

  describe "a slice" do
    setup do
      %{args: [random({2, 6, 4}), random({4, 4}), random({4, 10})]}
    end

    test "moves up through products, norms and residuals", %{args: args} do
      program = assert_keeps(&logits(&1, &2, &3)[[.., -1]], args)
      assert types(program, :dot) == ["f32[2, 1, 4]", "f32[2, 1, 10]"]
      assert types(program, :reduce) == ["f32[2, 1]"]
    end

    test "of columns stops at a sum over them", %{args: args} do
      program = assert_keeps(&logits(&1, &2, &3)[[.., .., 1..7//3]], args)
      assert types(program, :dot) == ["f32[2, 6, 4]", "f32[2, 6, 3]"]
    end

    test "serves all its users, or stays", %{args: args} do
      ends = &with(y <- logits(&1, &2, &3), do: {y[[.., 0]], Nx.reverse(y)[[.., 0]]})
      assert types(assert_keeps(ends, args), :dot) == ["f32[2, 2, 4]", "f32[2, 2, 10]"]
      both = &with(y <- logits(&1, &2, &3), do: {y[[.., 0]], Nx.sum(y)})
      assert types(assert_keeps(both, args), :dot) == ["f32[2, 6, 4]", "f32[2, 6, 10]"]
    end

    test "passes reshapes that join its dimension with others", %{args: [x, _w, head]} do
      flat = &(&1 |> Nx.reshape({12, 4}) |> Nx.dot(&2) |> Nx.reshape({2, 6, 2, 5}))
      assert types(assert_keeps(&flat.(&1, &2)[[.., -1]], [x, head]), :dot) == ["f32[2, 10]"]
      no_box = &flat.(&1, &2)[[.., 1..2, 1]]
      assert types(assert_keeps(no_box, [x, head]), :dot) == ["f32[12, 5]"]
    end

    test "of any reshape, window, join or lookup keeps its elements" do
      shapes = [{72}, {6, 12}, {12, 6}, {2, 6, 6}, {4, 1, 18}, {3, 4, 3, 2}, {8, 9, 1}]

      for _ <- 1..150 do
        [from, to] = Enum.take_random(shapes, 2)

        ranges =
          for size <- Tuple.to_list(to), first = Enum.random([0, Enum.random(0..(size - 1))]) do
            first..Enum.random([first, size - 1, Enum.random(first..(size - 1))])//Enum.random(
              1..3
            )
          end

        before =
          Enum.random([
            &Nx.reverse/1,
            &Nx.window_sum(&1, Tuple.duplicate(2, Nx.rank(&1)), padding: :same),
            &Nx.concatenate([&1[1..-1//1], Nx.negate(&1)[0..0]]),
            &Nx.take(&1, Nx.reverse(Nx.iota({elem(from, 0)})))
          ])

        fun = &(&1 |> Nx.multiply(3) |> before.() |> Nx.add(1) |> Nx.reshape(to))[ranges]
        assert_agrees(fun, [Nx.iota(from)])
      end
    end
  end

  defn repeat(x, w, rounds, opts) do
    {x, _w, _rounds} =
      while({x, w, rounds}, rounds > 0, do: {opts[:step].(x, w, rounds), w, rounds - 1})

    x
  end

  defp loop(step), do: &repeat(&1, &2, &3, step: step)

  defp around_loop(program), do: String.split(program, "= while", parts: 2)

  describe "a loop" do
    test "loses a table and a product that it does not change" do
      step = fn x, w, round ->
        table = Nx.cos(Nx.outer(Nx.iota({300}), Nx.divide(Nx.iota({8}), 64)))
        x |> Nx.dot(Nx.dot(w, w)) |> Nx.multiply(table[round])
      end

      for rounds <- [0, 3] do
        program = assert_keeps(loop(step), [random({8}), random({8, 8}), Nx.s32(rounds)])
        [before, inside] = around_loop(program)
        assert {types(before, :cos), types(inside, :cos)} == {["f32[300, 8]"], []}
        assert {types(before, :dot), types(inside, :dot)} == {["f32[8, 8]"], ["f32[8]"]}
      end
    end

    test "in a loop loses each op to the outermost that it can" do
      inner = fn x, w, _round -> x |> Nx.add(Nx.sin(w[0])) |> Nx.tanh() end

      step = fn x, w, round ->
        scaled = fn x, w, _round -> inner.(Nx.add(x, Nx.exp(w[1])), w, nil) end
        Nx.add(repeat(x, w, 2, step: inner), repeat(x, Nx.divide(w, round), 2, step: scaled))
      end

      program = assert_keeps(loop(step), [random({3}), random({2, 3}), Nx.s32(2)])
      assert program =~ ~r/^%\d+ = sin/m and program =~ ~r/^ {4}%\d+ = exp/m
      refute program =~ ~r/^ {8}%\d+ = (sin|exp)/m
    end

    test "keeps a large mask, though a sum of it leaves" do
      step = fn x, _w, _round ->
        mask = Nx.less(Nx.iota({4096, 4096}, axis: 0), Nx.iota({4096, 4096}, axis: 1))
        Nx.divide(Nx.sum(Nx.select(mask, x, 0), axes: [1]), Nx.sum(mask))
      end

      args = [Nx.template({4096}, :f32), Nx.f32(0), Nx.s32(2)]
      plan = NxShard.explain(loop(step), args)

      assert [["u32[" <> _], ["f32[4096" <> _]] =
               Enum.map(around_loop(program(loop(step), args)), &types(&1, :reduce))

      assert plan.peak_bytes < 1_000_000
    end

    test "keeps the widening of its weights" do
      step = fn x, w, round -> x |> Nx.dot(w) |> Nx.add(Nx.as_type(w, :f32)[round]) end
      program = assert_keeps(loop(step), [random({64}), random({64, 64}, :bf16), Nx.s32(2)])

      assert [[], ["f32[64, 64]"]] =
               for(
                 part <- around_loop(program),
                 do: Enum.filter(types(part, :convert), &(&1 =~ "f32"))
               )
    end

    defn guarded(x, w, round), do: if(round > 5, do: x + Nx.exp(w), else: x)

    test "keeps what is in a branch" do
      program = assert_keeps(loop(&guarded/3), [random({3}), random({3}), Nx.s32(7)])
      assert program =~ ~r/^ {8}%\d+ = exp/m
    end

    defn endless(x, w, _round), do: x + while(w, w < 1, do: w * 1)

    test "of no rounds calls no host and starts no loop" do
      test = self()
      show = fn w, _opts -> send(test, :called) && w end
      call = fn x, w, _round -> Nx.add(x, Nx.runtime_call(w, w, [], show)) end

      for step <- [call, &endless/3] do
        assert Nx.to_number(NxShard.jit_apply(loop(step), [2.0, 0.0, 0], timeout: 20_000)) == 2.0
      end

      refute_received :called
    end
  end

  describe "with no shardings given, a token's layer" do
    defn layer(x, query, key, output) do
      y = x * Nx.rsqrt(Nx.mean(x ** 2, axes: [-1], keep_axes: true))
      turned = y |> Nx.dot(query) |> Nx.reshape({1, 5, 64}) |> Nx.reverse(axes: [2])
      heads = turned * Nx.reshape(Nx.dot(y, key), {1, 5, 64})
      x + Nx.dot(Nx.flatten(heads), output)
    end

    setup do
      fun = fn x, {a, b, c}, {d, e, f} -> x |> layer(a, b, c) |> layer(d, e, f) end
      weights = fn -> List.to_tuple(for _ <- 1..3, do: random({320, 320})) end
      %{fun: fun, args: [random({1, 320}), weights.(), weights.()], opts: [mesh: Mesh.new(x: 2)]}
    end

    test "splits each matrix, and meets once for each round of products", context do
      assert_agrees(context.fun, context.args, context.opts)
      kernels = NxShard.explain(context.fun, context.args, context.opts).kernels

      rounds =
        for round <- String.split(kernels, "barrier"), do: Regex.scan(~r"dot 320/2x320", round)

      assert Enum.map(rounds, &length/1) == [2, 1, 2, 1]
    end
  end

  test "a division by a power of two is a multiplication with the same bits" do
    bits = Nx.u32([0, 1, 3, 0x00800001, 0x3F800001, 0x7F7FFFFF, 0x80000000, 0xFF800000])
    x = Nx.bitcast(bits, :f32)

    for {divisor, op} <- [{2, "multiply"}, {1024, "multiply"}, {3, "divide"}] do
      assert program(&Nx.divide(&1, divisor), [x]) =~ "= #{op}"
      divided = NxShard.jit_apply(&Nx.divide/2, [x, divisor])

      assert Nx.to_binary(NxShard.jit_apply(&Nx.divide(&1, divisor), [x])) ==
               Nx.to_binary(divided)
    end
  end

  describe "a broadcast" do
    defp grouped(x, times) do
      {batch, length, heads, size} = x.shape

      x
      |> Nx.new_axis(3)
      |> Nx.broadcast({batch, length, heads, times, size})
      |> Nx.reshape({batch, length, heads * times, size})
      |> Nx.transpose(axes: [0, 2, 1, 3])
    end

    defp copies(fun, args), do: NxShard.explain(fun, args, mesh: Mesh.new(x: 1)).kernels =~ "copy"

    test "of grouped heads is read in place, on either side" do
      for type <- [:f32, :bf16] do
        args = [random({2, 6, 5, 8}), random({2, 7, 2, 8}, type)]
        right = &Nx.dot(&1, [3], [0, 1], grouped(&2, 3), [3], [0, 1])
        left = &Nx.dot(grouped(&2, 3), [3], [0, 1], &1, [3], [0, 1])
        assert types(assert_keeps(right, args), :dot) == ["f32[2, 2, 3, 5, 7]"]
        assert types(assert_keeps(left, args), :dot) == ["f32[2, 2, 3, 7, 5]"]
        refute copies(right, args) or copies(left, args)
      end
    end

    test "is read in place along a summed or a free dimension, too" do
      args = [random({12, 12}), random({3, 12})]
      tiled = &Nx.tile(&1, [4, 1])

      for axis <- [0, 1], fun = &Nx.dot(&1, [1], tiled.(&2), [axis]) do
        assert_keeps(fun, args)
        refute copies(fun, args)
      end
    end

    test "of weights over a batch goes" do
      fun = &Nx.dot(&1, [2], [0], Nx.broadcast(&2, {3, 4, 5}), [1], [0])
      assert types(assert_keeps(fun, [random({3, 2, 4}), random({4, 5})]), :view) == []
    end

    test "in both operands, or cut across its repeats, keeps its result" do
      both = &Nx.dot(grouped(&1, 2), [3], [0, 1], grouped(&2, 3), [3], [0, 1])
      assert_keeps(both, [random({1, 4, 3, 8}), random({1, 5, 2, 8})])
      across = &Nx.dot(&1, Nx.reshape(Nx.broadcast(&2, {4, 3}), {6, 2}))
      assert_keeps(across, [random({5, 6}), random({3})])
    end
  end

  test "a sort of which only the start is read keeps just that" do
    seed(5)
    x = Nx.round(Nx.multiply(random({6, 200}), 20))

    for {fun, kept} <- [
          {&Nx.argsort(&1, axis: 1, type: :u64, stable: true)[[.., 0..4]], 5},
          {&Nx.sort(Nx.transpose(&1), direction: :desc)[2..8//3], 9},
          {&{Nx.sort(&1, axis: 1)[[.., 1]], Nx.argsort(&1, axis: 1, stable: true)[[.., 6]]}, 7},
          {&Nx.sort(&1, axis: 1)[[.., 0..99]], 200},
          {&{Nx.sort(&1, axis: 1)[[.., 0]], Nx.argsort(&1, axis: 1, stable: true)}, 200}
        ] do
      assert_agrees(fun, [x])
      assert_agrees_sharded(fun, [x])
      assert NxShard.explain(fun, [x]).kernels =~ ~r/sort\w* 6x#{kept}x/
    end
  end
end
