defmodule NxShard.CallbacksTest do
  use NxShard.Case, async: true

  import ExUnit.CaptureIO

  defp sharded(more \\ []),
    do: [mesh: Mesh.new(x: 2, y: 2), input_shardings: [%{0 => :x, 1 => :y}]] ++ more

  defp x, do: Nx.iota({3, 3})

  defp reporter(test \\ self()), do: fn value -> send(test, {:seen, Nx.backend_copy(value)}) end

  defp seen do
    receive do
      {:seen, value} -> [value | seen()]
    after
      0 -> []
    end
  end

  defn named(x), do: spy(x * 2, :spy) + 1
  def named_with_default(x, opts), do: spy(x, :spy, opts[:default])
  defn paired(x), do: spy(%{whole: x, sum: Nx.sum(x)}, :spy).sum
  defn printed(x), do: print_value(x + 1, label: "x")

  test "a hook fires once, with the whole tensor" do
    result = NxShard.jit_apply(&named/1, [x()], sharded(hooks: %{spy: reporter()}))
    assert seen() == [Nx.multiply(x(), 2)]
    assert_close(result, Nx.add(Nx.multiply(x(), 2), 1))
    assert NxShard.sharding(result).dims == [[:x], [:y]]
  end

  test "each call brings its own hooks, which override the default" do
    test = self()
    args = [x(), [default: fn _ -> send(test, :default) end]]

    for tag <- [:first, :second],
        do:
          NxShard.jit_apply(&named_with_default/2, args,
            hooks: %{spy: fn _ -> send(test, tag) end}
          )

    NxShard.jit_apply(&named_with_default/2, args)
    assert Process.info(self(), :messages) == {:messages, [:first, :second, :default]}
  end

  test "a hook that nobody set costs nothing" do
    plain = NxShard.explain(&Nx.add(Nx.multiply(&1, 2), 1), [x()], sharded())
    assert NxShard.explain(&named/1, [x()], sharded()) == plain
  end

  test "print_value passes on its argument, whatever it shows" do
    fun = &Nx.Defn.Kernel.print_value(&1, fn x -> Nx.sum(x) end)

    assert capture_io(fn -> assert_close(NxShard.jit_apply(fun, [x()], sharded()), x()) end) =~
             "36"
  end

  describe "a token" do
    @describetag :tokens

    # Nx 0.13 deprecates these, and 1.0 lacks them.
    deftransformp attach(passed, shown) do
      kernel = &apply(Nx.Defn.Kernel, &1, &2)

      token =
        Enum.reduce(shown, kernel.(:create_token, []), fn {name, value}, token ->
          elem(kernel.(:hook_token, [token, value, name]), 0)
        end)

      kernel.(:attach_token, [token, passed])
    end

    defp tagged(names, test \\ self()),
      do: Map.new(names, fn name -> {name, &send(test, {:seen, {name, Nx.backend_copy(&1)}})} end)

    defn two_hooks(x),
      do:
        attach({x + 1, %{negated: -x}}, first: Nx.sum(x), second: {x * 2, spy(Nx.exp(x), :inner)})

    test "fires the hooks that are set, once and in the Evaluator's order" do
      for names <- [[], [:first], [:inner], [:first, :second], [:first, :second, :inner]] do
        opts = [hooks: tagged(names)]
        expected = Nx.Defn.jit_apply(&two_hooks/1, [x()], opts)
        calls = seen()
        assert Enum.sort(Keyword.keys(calls)) == Enum.sort(names)
        assert_close(NxShard.jit_apply(&two_hooks/1, [x()], sharded(opts)), expected)
        got = seen()
        assert Keyword.keys(got) == Keyword.keys(calls)
        Enum.zip_with(Keyword.values(got), Keyword.values(calls), &assert_close/2)
      end
    end

    defn costly(x, p),
      do:
        attach(x + 1,
          unset: Nx.sin(if(p, do: spy(x * 2, :inner), else: x)) + Nx.cos(spy(x * 3, :outer))
        )

    test "with no callback computes only the hooks within what it would show" do
      kernels = &NxShard.explain(fn x, p -> costly(x, p) end, [x(), 1], hooks: tagged(&1)).kernels
      assert kernels.([]) == NxShard.explain(fn x, _p -> Nx.add(x, 1) end, [x(), 1]).kernels
      refute kernels.([:inner, :outer]) =~ ~r/sin|cos/

      for p <- 0..1 do
        NxShard.jit_apply(&costly/2, [x(), p], hooks: tagged([:inner, :outer]))
        assert Keyword.keys(seen()) == Enum.drop([:inner, :outer], 1 - p)
      end
    end

    defn streamed(cache) do
      while {cache, total = 0.0}, i <- 0..2 do
        cache = Nx.put_slice(cache, [i, 0], Nx.broadcast(total + 1, {1, 8}))
        attach({cache, total + cache[i][0]}, step: i)
      end
    end

    test "copies what it shows, and nothing of what it passes on" do
      cache = Nx.broadcast(0.0, {1000, 100})

      [plain, hooked] =
        for names <- [[], [:step]],
            do: NxShard.explain(&streamed/1, [cache], hooks: tagged(names))

      large_steps = &length(Regex.scan(~r/1000(\/\d+)?x100|100000/, &1.kernels))

      assert large_steps.(hooked) == large_steps.(plain) and
               hooked.peak_bytes < plain.peak_bytes + 1000

      assert [_call] = Regex.scan(~r/call: \w+ ->/, hooked.kernels)

      assert {_cache, total} = NxShard.jit_apply(&streamed/1, [cache], hooks: tagged([:step]))
      assert Nx.to_number(total) == 7.0
      assert seen() == for(i <- 0..2, do: {:step, Nx.tensor(i)})
    end

    test "with no callback may stand in a manual region, after one that has one" do
      body =
        NxShard.shard_map(
          &attach(Nx.negate(&1), unset: Nx.exp(&1)),
          Mesh.new(x: 3),
          [%{0 => :x}],
          %{0 => :x}
        )

      assert_close(
        NxShard.jit_apply(&body.(spy(&1, :outer)), [x()], hooks: tagged([:outer])),
        Nx.negate(x())
      )

      assert seen() == [outer: x()]
    end
  end

  test "a hook gets containers and vectorized tensors" do
    NxShard.jit_apply(&paired/1, [x()], sharded(hooks: %{spy: reporter()}))
    assert seen() == [%{whole: x(), sum: Nx.sum(x())}]

    rows = Nx.vectorize(x(), :row)
    result = NxShard.jit_apply(&named/1, [rows], hooks: %{spy: reporter()})
    assert_close(result, Nx.add(Nx.multiply(rows, 2), 1))
    assert seen() == [Nx.multiply(rows, 2)]
  end

  test "print_value prints once" do
    output = capture_io(fn -> NxShard.jit_apply(&printed/1, [x()], sharded()) end)
    assert [_before, _after] = String.split(output, "[7, 8, 9]")
  end

  defn odd_steps(x) do
    while x, i <- 1..5 do
      if Nx.remainder(i, 2), do: spy(x + 1, :spy), else: x + 1
    end
  end

  test "hooks fire in order in a loop, and only in the taken branch" do
    NxShard.jit_apply(&odd_steps/1, [x()], sharded(hooks: %{spy: reporter()}))
    assert seen() == for(n <- [1, 3, 5], do: Nx.add(x(), n))
  end

  defn shared_by_branches(x, first, second) do
    {result, _, _} =
      while {x, first, second}, _ <- 1..2 do
        spied = spy(x, :spy) + 1
        {if(first, do: spied, else: 0) + if(second, do: spied * 10, else: 0), first, second}
      end

    result
  end

  test "a hook that two conds share fires at most once, and only if one of them needs it" do
    for first <- 0..1, second <- 0..1 do
      opts = [hooks: %{spy: reporter()}]
      expected = Nx.Defn.jit_apply(&shared_by_branches/3, [1, first, second], opts)
      calls = seen()
      assert length(calls) == 2 * max(first, second)
      assert_close(NxShard.jit_apply(&shared_by_branches/3, [1, first, second], opts), expected)
      assert seen() == calls
    end
  end

  defn shared_loop(x, choice) do
    total = Nx.sum(odd_steps(x), axes: [0])

    cond do
      choice == 0 -> total
      choice == 1 -> -total
      true -> 0
    end
  end

  test "a loop with hooks that only some branches need runs only for them" do
    for choice <- 0..2 do
      opts =
        sharded(hooks: %{spy: reporter()}) |> Keyword.update!(:input_shardings, &(&1 ++ [nil]))

      assert_agrees(&shared_loop/2, [x(), choice], opts)
      assert length(seen()) == if(choice < 2, do: 3, else: 0)
    end
  end

  defp via_host(x, fun), do: Nx.add(Nx.runtime_call(Nx.to_template(x), Nx.add(x, 1), [], fun), x)

  test "runtime_call may call NxShard on the same devices" do
    inner = fn value, _opts -> NxShard.jit_apply(&odd_steps/1, [value], sharded()) end
    result = NxShard.jit_apply(&via_host/2, [x(), inner], sharded())
    assert_close(result, Nx.add(Nx.multiply(x(), 2), 6))
  end

  test "runtime_call takes and gives containers, and options" do
    fun = fn x ->
      template = %{sum: Nx.template({}, :s32), pair: {x, x}} |> Nx.to_template()

      Nx.runtime_call(template, {x, Nx.sum(x)}, [by: 3], fn {x, sum}, opts ->
        %{sum: sum, pair: {x, Nx.multiply(x, opts[:by])}}
      end)
    end

    assert_agrees(fun, [x()], sharded())
  end

  test "a result that does not match the template raises" do
    assert_raise RuntimeError, ~r/match the given output template/, fn ->
      NxShard.jit_apply(&via_host/2, [x(), fn _value, _opts -> Nx.tensor(1.0) end], sharded())
    end
  end

  # As `runtime_raise/1` of Nx 1.0 does: the branch hands a constant to a callback that raises.
  deftransformp refuse(like),
    do:
      spy(Nx.broadcast(Nx.tensor(0, type: like.type), like), fn _ ->
        raise KeyError, key: :refused
      end)

  defn checked(x, limit), do: if(Nx.reduce_max(x) > limit, do: refuse(x), else: x)

  defn counted(x, limit) do
    {x, _i, _limit} =
      while {x, i = 0, limit}, i < 10 do
        {x + 1, if(i == limit, do: refuse(i), else: i) + 1, limit}
      end

    x
  end

  test "a callback's own exception comes out of a cond or a while, and only from the taken branch" do
    for fun <- [&checked/2, &counted/2],
        opts <- [[], [mesh: Mesh.new(x: 3), input_shardings: [%{0 => :x}, nil]]] do
      assert %{key: :refused} =
               assert_raise(KeyError, fn -> NxShard.jit_apply(fun, [x(), 4], opts) end)

      assert_agrees(fun, [x(), 20], opts)
    end
  end

  test "an exception or a throw reaches the caller, and leaves nothing behind" do
    run = &NxShard.jit_apply(fn x -> odd_steps(x) end, [x()], sharded(hooks: %{spy: &1}))
    assert_raise KeyError, fn -> run.(fn _ -> raise KeyError end) end
    assert catch_throw(run.(fn _ -> throw(:up) end)) == :up
    assert Process.info(self(), :messages) == {:messages, []}
    assert_close(run.(& &1), Nx.add(x(), 5))
  end
end
