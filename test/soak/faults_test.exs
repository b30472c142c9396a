defmodule NxShard.Soak.FaultsTest do
  use ExUnit.Case

  import NxShard.Runs

  @moduletag :soak
  @moduletag :capture_log
  @moduletag timeout: 900_000

  # The process lingers after OpenBLAS has cleaned up, so a thread that is still in it crashes.
  @tag :tmp_dir
  test "halting during LAPACK", %{tmp_dir: tmp} do
    File.write!(Path.join(tmp, "linger.c"), """
    #include <stdlib.h>
    #include <unistd.h>
    static void linger(int status, void *context) { if (status == 7) usleep(500000); }
    __attribute__((constructor)) static void start(void) { on_exit(linger, NULL); }
    """)

    assert {"", 0} = System.cmd("cc", ~w(-shared -fPIC linger.c -o linger.so), cd: tmp)

    script =
      quote do
        determinant = fn -> Nx.LinAlg.determinant(Nx.add(Nx.eye(8000, type: :f64), 0.001)) end
        await_running(spawn(fn -> NxShard.jit_apply(determinant, [], on([0])) end))
        Process.sleep(3000)
        System.halt(7)
      end

    assert in_new_vm(script, env: [{"LD_PRELOAD", Path.join(tmp, "linger.so")}]) == {"", 7}
  end

  @tag :tmp_dir
  test "failures in turn", %{tmp_dir: tmp} do
    {app, state} = {Path.join(tmp, "nx_shard"), Path.join(tmp, "faults")}
    File.mkdir_p!(Path.join(app, "priv"))
    File.cp_r!(Application.app_dir(:nx_shard, "ebin"), Path.join(app, "ebin"))
    File.write!(state, <<0::5*64>>)
    make = ~w(-f scripts/checks.mk VARIANT=nif faulty-nif TO=#{app}/priv/nx_shard.so)
    assert {_output, 0} = System.cmd("make", make, stderr_to_stdout: true)

    script =
      quote do
        Logger.configure(level: :error)
        {:ok, file} = :file.open(unquote(state), [:raw, :binary, :read, :write])
        fail_at = &(:ok = :file.pwrite(file, 0, <<&1::native-64>>))

        read = fn ->
          {:ok, data} = :file.pread(file, 0, 40)
          for <<number::signed-native-64 <- data>>, do: number
        end

        attempt = fn ->
          x =
            Nx.from_binary(:binary.copy(<<2.0::float-native-32>>, 90_000), :f32,
              backend: NxShard.Backend
            )

          fun =
            &(&1
              |> Nx.reshape({300, 300})
              |> NxShard.NxFeatures.spy(:seen)
              |> then(fn m -> Nx.dot(m, m) end))

          opts = [hooks: %{seen: fn m -> Nx.negate(m) end}] ++ on(0..2)
          assert Nx.to_number(NxShard.jit_apply(fun, [x], opts)[7][9]) == 1200.0
          assert %NxShard.Profile{} = NxShard.profile(fun, [x], opts)
          :ok
        end

        in_task = fn ->
          Task.async(fn ->
            try do
              attempt.()
            rescue
              error in RuntimeError -> error.message
            end
          end)
          |> Task.await(:infinity)
        end

        # Destructors run late, and may start the janitor again.
        holds_nothing? = fn ->
          settle()
          Enum.drop(read.(), 2) == [0, 0, 0] and NxShard.memory().live == 0
        end

        outcomes =
          Stream.unfold(1, fn nth ->
            fail_at.(nth)
            outcome = in_task.()
            reached? = hd(read.()) == 0
            fail_at.(0)
            assert in_task.() == :ok
            eventually(holds_nothing?, 20)
            if reached?, do: {outcome, nth + 1}
          end)
          |> Enum.frequencies()

        assert %{
                 "NxShard could not start a device's thread" => 3,
                 "NxShard could not allocate enough memory" => refusals
               } = outcomes

        assert refusals > 30 and map_size(Map.delete(outcomes, :ok)) == 2
        IO.write(Enum.sum(Map.values(outcomes)))
      end

    {output, status} =
      in_new_vm(script, app_dir: app, env: [{"NX_SHARD_FAULTS", state}], seconds: 600)

    assert status == 0, output
    report("requests failed in turn", String.to_integer(output))
  end
end
