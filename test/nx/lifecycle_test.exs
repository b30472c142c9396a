defmodule NxShard.LifecycleTest do
  use ExUnit.Case

  @moduletag :capture_log

  import NxShard.Runs

  @gone ~r/sent from another node, or binary_to_term restored it after its memory was freed/

  defp sharded(type \\ :s32),
    do: NxShard.shard(Nx.iota({3, 2}, type: type), on(0..1)[:mesh], %{0 => :x})

  defp assert_unusable(tensor) do
    for use <- [
          &Nx.to_binary/1,
          &Nx.add(&1, 1),
          &Nx.serialize/1,
          &Nx.backend_transfer/1,
          &Nx.backend_copy(&1, NxShard.Backend),
          &NxShard.jit_apply(fn x -> Nx.sum(x) end, [&1]),
          &NxShard.shards/1
        ] do
      assert_raise ArgumentError, @gone, fn -> use.(tensor) end
    end
  end

  test "binary_to_term gives a tensor back only while its buffer lives" do
    x = sharded()

    assert x |> :erlang.term_to_binary() |> :erlang.binary_to_term() |> Nx.to_list() ==
             Nx.to_list(x)

    live = settle()
    stored = Task.await(Task.async(fn -> :erlang.term_to_binary(square(1024)) end))
    eventually(fn -> live_mib() == live end)
    assert_unusable(:erlang.binary_to_term(stored))
  end

  test "a tensor from another node raises" do
    args = Enum.flat_map(:code.get_path(), &[~c"-pa", &1])
    {:ok, peer, _node} = :peer.start_link(%{connection: :standard_io, args: args})
    {:ok, _started} = :peer.call(peer, Application, :ensure_all_started, [:nx_shard], :infinity)
    assert_unusable(:peer.call(peer, NxShard.Runs, :square, [4], :infinity))

    assert_raise ArgumentError, @gone, fn ->
      :peer.call(peer, Nx, :sum, [sharded()], :infinity)
    end

    there = :peer.call(peer, Nx, :deserialize, [Nx.serialize(sharded())], :infinity)
    assert Nx.to_list(there) == Nx.to_list(sharded())
    :peer.stop(peer)
  end

  test "Nx.serialize round-trips sharded tensors" do
    tensors = %{
      a: sharded(),
      b: {sharded(:bf16), sharded(:c64), sharded(:u4)},
      c: Nx.vectorize(sharded(), :rows)
    }

    restored = tensors |> Nx.serialize() |> IO.iodata_to_binary() |> Nx.deserialize()
    assert restored == Nx.backend_copy(tensors, Nx.BinaryBackend)
  end

  test "stopping the application ends runs and threads, and tensors outlive a restart" do
    x = sharded()

    tasks =
      for {fun, arg} <- [{&count_to/1, Nx.s64(-1)}, {&endless_step/1, 1.0}] do
        task =
          Task.async(fn ->
            assert_raise RuntimeError, ~r/application stopped/, fn ->
              NxShard.jit_apply(fun, [arg], on(0..1))
            end
          end)

        await_running(task.pid)
        task
      end

    on_exit(fn -> Application.ensure_all_started(:nx_shard) end)
    assert :ok = Application.stop(:nx_shard)
    Task.await_many(tasks, :infinity)
    assert NxShard.memory().pooled == 0
    names = Enum.map(Path.wildcard("/proc/self/task/*/comm"), &File.read/1)
    refute {:ok, "nx_shard\n"} in names
    assert_raise RuntimeError, ~r/not started/, fn -> Nx.sum(x) end

    assert :ok = Application.start(:nx_shard)
    assert Nx.to_number(NxShard.jit_apply(&count_to(Nx.as_type(Nx.sum(&1), :s64)), [x])) == 15
  end
end

defmodule NxShard.VMLifecycleTest do
  # Each has a VM of its own.
  use ExUnit.Case, async: true

  import NxShard.Runs

  test "halting in mid-run keeps the exit status and prints nothing" do
    runs = [
      quote(do: NxShard.jit_apply(&count_to/1, [Nx.s64(-1)], on(0..3))),
      quote(do: NxShard.jit_apply(&Nx.dot(&1, &1), [x], on(0..3))),
      quote(do: NxShard.jit_apply(eigenvalues(4000), [], on([0])))
    ]

    for run <- runs do
      script =
        quote do
          x = square(6000)
          await_running(spawn(fn -> unquote(run) end))
          Process.sleep(500)
          System.halt(x.shape |> tuple_size() |> Kernel.+(5))
        end

      assert in_new_vm(script) == {"", 7}
    end
  end

  test "the NIF's module can be reloaded in mid-run, and purged and loaded again" do
    script =
      quote do
        nif = NxShard.Runtime.NIF
        x = square(4)
        caller = spawn(fn -> NxShard.jit_apply(&count_to/1, [Nx.s64(-1)], on(0..1)) end)
        await_running(caller)

        {:module, ^nif} = :code.load_file(nif)
        :code.purge(nif)
        assert Nx.to_number(Nx.sum(x)) == 8.0

        :code.delete(nif)
        :code.purge(nif)
        assert Nx.to_number(Nx.sum(square(4))) == 8.0
        assert Nx.to_number(NxShard.jit_apply(&count_to/1, [Nx.s64(9)], on(0..1))) == 9
        assert_raise ArgumentError, ~r/deallocated/, fn -> Nx.sum(x) end

        before = ended(0..1)
        Process.exit(caller, :kill)
        eventually(fn -> ended(0..1) == before + 2 end)
      end

    assert in_new_vm(script) == {"", 0}
  end
end
