defmodule NxShard.LimitsTest do
  use ExUnit.Case

  @moduletag :capture_log

  import NxShard.NxFeatures
  import NxShard.Runs

  alias Nx.Defn.Mesh
  alias NxShard.MemoryLimitError

  doctest_file("docs/guarantees.md")

  @mib 1024 * 1024

  describe ":memory_limit" do
    test "refuses a run before it starts, and says what it needed" do
      x = square(1024)
      {devices, live} = {NxShard.devices(), NxShard.memory().live}
      run = &NxShard.jit_apply(fn x -> Nx.add(x, x) end, [donate(x)], memory_limit: &1)

      error = assert_raise MemoryLimitError, fn -> run.(@mib) end
      mib = if :donation in lacking(), do: 8, else: 4
      assert error.limit == @mib and error.needed in (mib * @mib)..((mib + 1) * @mib)
      assert Exception.message(error) =~ "needs #{error.needed} bytes (#{mib}.0 MiB)"
      assert NxShard.devices() == devices and NxShard.memory().live <= live

      assert_raise MemoryLimitError, fn -> run.(error.needed - 1) end
      assert Nx.to_number(run.(error.needed)[3][5]) == 1.0
    end

    test "is a setting too, which binds eager ops" do
      x = square(1024)
      put_setting(:memory_limit, 6 * @mib)
      assert_raise MemoryLimitError, ~r/\(8.0 MiB\)/, fn -> Nx.exp(x) end
      assert Nx.to_number(Nx.reduce_max(x)) == 0.5

      put_setting(:memory_limit, "6 MiB")

      assert_raise ArgumentError, ~r/^expected :memory_limit to be a number of bytes/, fn ->
        Nx.exp(x)
      end
    end

    test "is the machine's memory by default" do
      error = assert_raise MemoryLimitError, ~r/16384.0 GiB/, fn -> square(2 ** 21) end
      assert error.limit == NxShard.Runtime.Limits.machine_memory()
    end
  end

  describe "the fixed limits" do
    test "256 devices work, and more are refused" do
      opts = [input_shardings: [%{0 => :x}]] ++ on(0..255)
      assert Nx.to_number(NxShard.jit_apply(&Nx.sum/1, [Nx.iota({1000})], opts)) == 499_500
      assert_raise ArgumentError, ~r/at most 8 axes and 256 devices/, fn -> Mesh.new(x: 257) end
      assert_raise ArgumentError, ~r/integers from 0 to 255/, fn -> on([256]) end
      settle()
    end

    test "32 dimensions work, and more are refused" do
      negate =
        &NxShard.jit_apply(fn x -> Nx.negate(x) end, [Nx.broadcast(2, Tuple.duplicate(1, &1))])

      assert Nx.to_flat_list(negate.(32)) == [-2]
      assert_raise ArgumentError, ~r/at most 32 dimensions/, fn -> negate.(33) end
    end

    test "more than 2^44 elements are refused, also where the count overflows" do
      for shape <- [{2 ** 44 + 1}, {2 ** 32, 2 ** 32}, {2 ** 70}] do
        assert_raise ArgumentError, ~r/2\^44/, fn ->
          NxShard.jit_apply(&Nx.broadcast(&1, shape), [1])
        end
      end
    end

    test "deep nesting is refused" do
      nested = fn depth ->
        fn x ->
          Enum.reduce(1..depth, x, fn i, inner ->
            Nx.Defn.Expr.cond([{Nx.equal(x, -i), Nx.add(x, i)}], Nx.negate(inner))
          end)
        end
      end

      assert Nx.to_number(NxShard.jit_apply(nested.(101), [7])) == -7

      assert_raise ArgumentError, ~r/nest at most 2048 deep/, fn ->
        NxShard.jit_apply(nested.(2049), [7])
      end
    end
  end

  describe "memory that the VM cannot see" do
    test "a process that only receives tensors does not pile them up" do
      put_setting(:sweep_bytes, 32 * @mib)
      live = settle()
      receiver = start_supervised!({Agent, fn -> Enum.to_list(1..500_000) end})
      x = square(1024)

      most =
        for _round <- 1..150, reduce: 0 do
          most ->
            y = Nx.exp(x)
            Agent.get(receiver, fn _heap -> Nx.size(y) end)
            Process.sleep(2)
            max(most, live_mib() - live)
        end

      assert most < 300
    end

    test "the cache bounds the tensors that functions capture" do
      put_setting(:cache_bytes, 64 * @mib)
      live = settle()

      for round <- 1..60 do
        captured = Nx.from_binary(:binary.copy(<<round>>, 4 * @mib), :u8)
        at = &Nx.take(Nx.Defn.Expr.tensor(captured), &1)
        task = Task.async(fn -> Nx.to_number(NxShard.jit_apply(at, [5])) end)
        assert Task.await(task, :infinity) == round
      end

      eventually(fn -> (live_mib() - live) in 4..32 end)
    end

    test "the cache bounds compiled programs too" do
      put_setting(:cache_bytes, 8 * @mib)
      settle()
      model = &Enum.reduce(1..300, &1, fn i, x -> Nx.divide(Nx.add(x, i), Nx.sum(x)) end)

      for length <- 1..60,
          do:
            Task.await(
              Task.async(fn -> NxShard.jit_apply(model, [Nx.iota({length})]) end),
              :infinity
            )

      held = NxShard.Runtime.Footprint.bytes(:ets.tab2list(NxShard.Runtime.Cache))
      assert NxShard.Runtime.Cache.size() < 60 and held in (4 * @mib)..(8 * @mib)
    end

    test "the first few elements do not keep their tensor alive" do
      live = settle()
      heads = for _ <- 1..20, do: Nx.to_binary(Nx.exp(square(1024)), limit: 100)
      assert Enum.map(heads, &:binary.referenced_byte_size/1) == List.duplicate(400, 20)
      assert settle() == live
    end

    test "memory/0 counts a tensor that wraps a binary" do
      live = settle()
      x = Nx.from_binary(:binary.copy(<<1>>, 8 * @mib), :u8, backend: NxShard.Backend)
      assert live_mib() == live + 8
      Nx.backend_deallocate(x)
      assert live_mib() == live
    end
  end
end
