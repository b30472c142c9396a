defmodule NxShard.Runs do
  @moduledoc "Runs that take very long, and ways to watch the runtime and other VMs."

  import ExUnit.Assertions
  import Nx.Defn

  alias Nx.Defn.Mesh

  @mib 1024 * 1024

  @doc "Counts to `last`, or for ever if that is negative. Each round needs every device."
  defn count_to(last) do
    {count, _last} =
      while {count = Nx.s64(0), last}, count != last do
        {Nx.reduce_max(NxShard.constrain(Nx.iota({2}) + count, %{0 => 0})), last}
      end

    count
  end

  @doc "Sums 2^42 exponentials in one step."
  defn endless_step(x), do: x |> Nx.broadcast({2_097_152, 2_097_152}) |> Nx.exp() |> Nx.sum()

  def square(size), do: Nx.broadcast(Nx.tensor(0.5, backend: NxShard.Backend), {size, size})

  @doc "Takes seconds, nearly all of them in one call to LAPACK."
  def eigenvalues(size) do
    fn ->
      {i, j} = {Nx.iota({size, size}, axis: 0, type: :f64), Nx.iota({size, size}, axis: 1)}
      i |> Nx.multiply(j) |> Nx.sin() |> Nx.LinAlg.eigh() |> elem(0)
    end
  end

  def on(ids), do: [mesh: Mesh.new([x: Enum.count(ids)], device_ids: ids)]

  @doc "The runs that these devices have ended, counted once on each."
  def ended(ids),
    do: Enum.sum(for %{id: id, runs: runs} <- NxShard.devices(), id in ids, do: runs)

  @doc "Returns once `holds` does. The deadline only turns a hang into a failure."
  def eventually(holds, tries \\ 30_000) do
    cond do
      holds.() -> :ok
      tries == 0 -> flunk("it never came true")
      true -> Process.sleep(1) && eventually(holds, tries - 1)
    end
  end

  @doc "Returns once `pid` waits for the reply to a run."
  def await_running(pid) do
    eventually(fn ->
      match?(
        [current_function: {NxShard.Runtime.Executable, :await, _arity}, status: :waiting],
        Process.info(pid, [:current_function, :status])
      )
    end)
  end

  def put_setting(name, value) do
    Application.put_env(:nx_shard, name, value)
    ExUnit.Callbacks.on_exit(fn -> Application.delete_env(:nx_shard, name) end)
  end

  def report(what, figure), do: IO.puts("\n#{what}: #{inspect(figure)}")

  def live_mib, do: div(NxShard.memory().live, @mib)

  @doc "Frees what earlier tests left, and returns the MiB that are still live."
  def settle do
    :ok = Application.stop(:nx_shard)
    :ok = Application.start(:nx_shard)
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    Process.sleep(50)
    live_mib()
  end

  @doc """
  Runs `quoted` in a VM of its own, which has this one's code, and returns its output and status.
  The VM halts with status 124 after `:seconds`.
  """
  def in_new_vm(quoted, opts \\ []) do
    script =
      quote do
        spawn(fn ->
          Process.sleep(unquote(1000 * Keyword.get(opts, :seconds, 120)))
          :erlang.halt(124, flush: false)
        end)

        {:ok, _started} = Application.ensure_all_started(:nx_shard)
        import ExUnit.Assertions
        import NxShard.Runs
        unquote(quoted)
      end

    paths = [
      opts[:app_dir] || Application.app_dir(:nx_shard)
      | for(app <- [:nx, :complex, :telemetry], do: Application.app_dir(app))
    ]

    args = Enum.flat_map(paths, &["-pa", Path.join(&1, "ebin")])
    env = Keyword.get(opts, :env, [])

    System.cmd("elixir", args ++ ["-e", Macro.to_string(script)],
      env: env,
      stderr_to_stdout: true
    )
  end
end
