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

  defn named(x), do: io_call(x * 2, :spy) + 1
  def named_with_default(x, opts), do: Nx.io_call(x, :spy, opts[:default])
  defn paired(x), do: io_call(%{whole: x, sum: Nx.sum(x)}, :spy).sum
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
    refute NxShard.explain(&named/1, [x()], sharded()).kernels =~ "call"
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
      if Nx.remainder(i, 2), do: io_call(x + 1, :spy), else: x + 1
    end
  end

  test "hooks fire in order in a loop, and only in the taken branch" do
    NxShard.jit_apply(&odd_steps/1, [x()], sharded(hooks: %{spy: reporter()}))
    assert seen() == for(n <- [1, 3, 5], do: Nx.add(x(), n))
  end

  defn shared_by_branches(x, first, second) do
    {result, _, _} =
      while {x, first, second}, _ <- 1..2 do
        spied = io_call(x, :spy) + 1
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

  test "an exception or a throw reaches the caller, and leaves nothing behind" do
    run = &NxShard.jit_apply(fn x -> odd_steps(x) end, [x()], sharded(hooks: %{spy: &1}))
    assert_raise KeyError, fn -> run.(fn _ -> raise KeyError end) end
    assert catch_throw(run.(fn _ -> throw(:up) end)) == :up
    assert Process.info(self(), :messages) == {:messages, []}
    assert_close(run.(& &1), Nx.add(x(), 5))
  end
end
