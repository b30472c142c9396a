defmodule Bench.Nodes do
  @moduledoc "Meshes over nodes on loopback, a device on each: traffic, step time and memory."

  import Bench.Format

  alias Bench.{Memory, Runner, Workloads}
  alias Nx.Defn.Mesh

  @compile {:no_warn_undefined, Loopback}

  @counts [2, 4]
  @batch [{256, 784}, {256, 10}]
  @params [{784, 1024}, {1024}, {1024, 1024}, {1024}, {1024, 10}, {10}]
  @layer [{{4096, 16_384}, %{1 => :x}}, {{16_384, 4096}, %{0 => :x}}]
  @steps 20

  @doc "Returns the lines of the report."
  @spec measure(Runner.config()) :: [String.t()]
  def measure(config) do
    Code.require_file("../examples/nodes/loopback.ex", __DIR__)

    Enum.flat_map(@counts, fn count ->
      {nodes, peers} = Enum.unzip(Loopback.start(count))
      lines = [memory(nodes) | training(nodes, config)]
      Enum.each(peers, &:peer.stop/1)
      lines
    end)
  end

  defp training(nodes, config) do
    count = length(nodes)
    [here, spread] = for where <- [nil, nodes], do: stepper(Mesh.new([x: count], nodes: where))
    before = Enum.map(nodes, &sent/1)
    for _step <- 1..@steps, do: spread.()
    most = nodes |> Enum.zip_with(before, &(sent(&1) - &2)) |> Enum.max() |> Kernel./(@steps)
    ideal = 2 * (count - 1) / count * bytes(@params)

    ms =
      Runner.alternate(
        for({key, step} <- [here: here, spread: spread], do: {key, fn -> time(step) end}),
        config.rounds
      )

    [
      "- train on #{count} nodes sends #{scaled(most, "B")} a step from the busiest, " <>
        "#{ratio(most / ideal)} of 2(n-1)/n gradients; target within 10%, #{if most <= 1.1 * ideal, do: "met", else: "MISSED"}",
      "- A step of train on #{count} nodes: #{timing(ms.spread)} ms, and with as many devices on one: #{timing(ms.here)} ms"
    ]
  end

  # The first step compiles.
  defp stepper(mesh) do
    args =
      Enum.map(@batch, &filled(&1, mesh, %{0 => :x})) ++
        Enum.map(@params, &filled(&1, mesh, :replicated))

    train = NxShard.jit(&Workloads.train/8, output_shardings: :replicated)
    tap(fn -> apply(train, args) && :ok end, & &1.())
  end

  defp time(step), do: Runner.median(for _step <- 1..@steps, do: elem(:timer.tc(step), 0) / 1000)

  # Everything that the node has written to its connections, whatever for.
  defp sent(node) do
    :erpc.call(node, fn ->
      for {_other, port} <- :erlang.system_info(:dist_ctrl), reduce: 0 do
        total -> total + elem(:inet.getstat(port, [:send_oct]), 1)[:send_oct]
      end
    end)
  end

  defp memory(nodes) do
    mesh = Mesh.new([x: length(nodes)], nodes: nodes)
    filled({4, 4}, mesh, %{0 => :x})
    resident = Enum.map(nodes, &resident/1)
    weights = for {shape, spec} <- @layer, do: filled(shape, mesh, spec)
    NxShard.jit_apply(&Workloads.megatron/3, [filled({64, 4096}, mesh, :replicated) | weights])
    most = nodes |> Enum.map(&:erpc.call(&1, NxShard, :memory, []).peak) |> Enum.max()
    grown = nodes |> Enum.zip_with(resident, &(resident(&1) - &2)) |> Enum.max()
    Enum.each(weights, &Nx.backend_deallocate/1)
    whole = bytes(Enum.map(@layer, &elem(&1, 0)))

    "- A model-parallel layer of #{scaled(whole, "B")} on #{length(nodes)} nodes: the fullest peaks at " <>
      "#{scaled(most, "B")}, #{ratio(most / whole * length(nodes))} of 1/n, and its process grows by #{scaled(grown, "B")}"
  end

  defp resident(node),
    do:
      if(Memory.available?(), do: Memory.high_water(:erpc.call(node, System, :pid, [])), else: 0)

  defp filled(shape, mesh, spec) do
    NxShard.shard_from(Nx.template(shape, :f32), mesh, spec, fn shard ->
      NxShard.jit_apply(fn -> Nx.divide(Nx.sin(Nx.iota(shard.shape)), 100) end, [])
    end)
  end

  defp bytes(shapes), do: 4 * Enum.sum(Enum.map(shapes, &Tuple.product/1))
end
