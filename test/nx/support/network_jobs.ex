defmodule NxShard.NetworkJobs do
  @moduledoc false
  # What the calling host does in the tests of networks. Each gives a digest, or the error it raised.

  import Nx.Defn

  alias Nx.Defn.Mesh

  @rows %{0 => :x}

  @doc "Places, trains, moves and reads."
  def train(nodes, steps, opts \\ []) do
    outcome(fn ->
      mesh = Mesh.new([x: length(nodes)], nodes: nodes)
      x = NxShard.shard(waves({12, 512}), mesh, @rows, opts)
      weights = NxShard.shard({waves({512, 600}), waves({600, 512})}, mesh, :replicated, opts)
      args = [x, weights, steps]
      {w1, _w2} = NxShard.jit_apply(&descend/3, args, [output_shardings: :replicated] ++ opts)
      w1 |> NxShard.shard(mesh, %{1 => :x}, opts) |> read(opts)
    end)
  end

  defnp descend(x, weights, steps) do
    {weights, _x, _left} =
      while {weights, x, steps}, steps != 0 do
        {w1, w2} = weights

        {g1, g2} =
          grad({w1, w2}, fn {w1, w2} -> Nx.mean(Nx.dot(Nx.tanh(Nx.dot(x, w1)), w2) ** 2) end)

        {{w1 - 0.1 * g1, w2 - 0.1 * g2}, x, steps - 1}
      end

    weights
  end

  @doc "Places a large tensor and keeps it for `read_kept/1`."
  def keep(nodes, opts \\ []) do
    outcome(fn ->
      mesh = Mesh.new([x: length(nodes)], nodes: nodes)
      :persistent_term.put(__MODULE__, NxShard.shard(waves({3000, 3000}), mesh, @rows, opts))
    end)
  end

  def read_kept(opts \\ []), do: outcome(fn -> read(:persistent_term.get(__MODULE__), opts) end)
  def drop_kept, do: Nx.backend_deallocate(:persistent_term.get(__MODULE__))

  @doc "A tensor's bytes, and how far this process and each node's grow while it is placed, and then read."
  def growth(nodes, dim) do
    pids = for node <- [node() | nodes], do: :erpc.call(node, System, :pid, [])
    x = waves({9000, 9000})
    mesh = Mesh.new([x: length(nodes)], nodes: nodes)
    {placed, placing} = growing(pids, fn -> NxShard.shard(x, mesh, %{dim => :x}) end)
    {data, reading} = growing(pids, fn -> Nx.to_binary(placed) end)
    true = data == Nx.to_binary(x)
    {byte_size(data), placing, reading}
  end

  defp growing(pids, fun) do
    high_water = fn pid ->
      [_line, kib] = Regex.run(~r/VmHWM:\s*(\d+)/, File.read!("/proc/#{pid}/status"))
      1024 * String.to_integer(kib)
    end

    # This lowers the marks to the present sizes.
    for pid <- pids, do: File.write!("/proc/#{pid}/clear_refs", "5")
    before = Enum.map(pids, high_water)
    result = fun.()
    {result, Enum.zip_with(pids, before, &(high_water.(&1) - &2))}
  end

  @doc "What this node still has of any job."
  def leftovers do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)

    processes =
      for pid <- Process.list(),
          {_key, {module, _name, _arity}} <-
            Process.info(pid, [:initial_call, :current_function]) || [],
          String.starts_with?(inspect(module), "NxShard.Cluster."),
          uniq: true,
          do: pid

    %{
      processes: length(processes),
      shards: :ets.info(NxShard.Cluster.Run.Store, :size),
      bytes: NxShard.memory().live
    }
  end

  defp read(tensor, opts),
    do: tensor |> NxShard.shard(Mesh.new(x: 1), @rows, opts) |> Nx.to_binary() |> :erlang.md5()

  defp waves(shape), do: NxShard.jit_apply(fn -> Nx.divide(Nx.sin(Nx.iota(shape)), 20) end, [])

  defp outcome(fun) do
    fun.()
  rescue
    error in [NxShard.NodeError, NxShard.TimeoutError] -> error
  end
end
