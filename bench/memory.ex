defmodule Bench.Memory do
  @moduledoc """
  Measures each contender's peak memory from outside, in the same way. It needs Linux's `/proc`.

  A fresh process with its default allocator first runs a tiny copy of the workload, which loads
  its code. The figure is how far its resident size then rises while it reads the real inputs
  from files, compiles, and runs once.
  """

  alias Bench.{Decoding, Peer, Runner, Workloads}

  # Long enough for an allocator to return what the warm-up freed, so that it is not reused unseen.
  @settle_ms 2000

  @spec workloads() :: [String.t()]
  def workloads, do: ~w(block train gpt2)

  @spec available?() :: boolean()
  def available?, do: File.exists?("/proc/self/clear_refs")

  @doc "Returns each contender's growth in bytes."
  @spec compare(String.t(), Runner.config()) :: [{atom(), non_neg_integer()}]
  def compare("gpt2", config) do
    task = Decoding.task(config)
    small = subfolder(config, "gpt2-small")
    exporter = Peer.start(config.python, Decoding.peer_args(:transformers, task))
    Peer.ask(exporter, "export_small #{small}")
    Port.close(exporter)

    # The flipped variants hold the same bytes as the plain one, and a copy while they load.
    peers = for name <- [:transformers, :plain], do: {name, Decoding.peer_args(name, task)}
    measure({:gpt2, task}, peers, "once", [small, task.folder], config)
  end

  def compare(name, %{xla: %{1 => exporter}} = config) do
    [small, full] = [subfolder(config, "#{name}-small"), subfolder(config, name)]

    for command <- ["load #{name}", "export_small #{small}", "export #{name} #{full}"],
        do: Peer.ask(exporter, command)

    peers = [xla: ~w(peers.py xla 1), torch: ~w(peers.py torch)]
    measure(name, peers, "once #{name}", [small, full], config)
  end

  defp subfolder(config, name), do: config.folder |> Path.join(name) |> tap(&File.mkdir_p!/1)

  defp measure(workload, peers, command, folders, config) do
    theirs =
      for {key, args} <- peers do
        peer = Peer.start(config.python, args, :default)
        {:os_pid, pid} = Port.info(peer, :os_pid)
        bytes = growth(pid, &Peer.ask(peer, "#{command} #{&1}"), folders)
        Port.close(peer)
        {key, bytes}
      end

    [{:ours, in_fresh_vm(workload, folders)} | theirs]
  end

  defp in_fresh_vm(workload, folders) do
    paths = Enum.map(:code.get_path(), &:filename.absname/1)
    {:ok, vm, _node} = :peer.start_link(%{connection: :standard_io, args: [~c"-pa" | paths]})
    call = &:peer.call(vm, &1, &2, &3, :infinity)
    {:ok, _started} = call.(:application, :ensure_all_started, [:nx_shard])
    call.(Runner, :load_as_in_a_release, [])
    bytes = growth(call.(System, :pid, []), &call.(__MODULE__, :once, [workload, &1]), folders)
    :peer.stop(vm)
    bytes
  end

  @doc "What the fresh VM runs."
  @spec once(String.t() | {:gpt2, Decoding.task()}, Path.t()) :: :ok
  def once({:gpt2, task}, folder) do
    Decoding.generate(GPT2.load!(folder), task)
    :ok
  end

  def once(name, folder) do
    {^name, fun} = List.keyfind(Workloads.all(), name, 0)
    {:arity, count} = Function.info(fun, :arity)
    NxShard.jit_apply(fun, for(index <- 0..(count - 1), do: Runner.input(folder, index)))
    :ok
  end

  defp growth(pid, run, [small, full]) do
    run.(small)
    Process.sleep(@settle_ms)
    # Lowers the high-water mark to the present size.
    File.write!("/proc/#{pid}/clear_refs", "5")
    before = high_water(pid)
    run.(full)
    high_water(pid) - before
  end

  @doc "The most resident bytes that a process of the system has had."
  @spec high_water(String.t() | pos_integer()) :: non_neg_integer()
  def high_water(pid) do
    [_line, kib] = Regex.run(~r/VmHWM:\s*(\d+) kB/, File.read!("/proc/#{pid}/status"))
    1024 * String.to_integer(kib)
  end
end
