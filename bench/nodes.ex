defmodule Bench.Nodes do
  @moduledoc "Meshes over nodes of one machine, a device on each: traffic, step time, delay, memory and pipelines."

  import Bench.Format

  alias Bench.{Memory, Runner, Workloads}
  alias Nx.Defn.Mesh

  @compile {:no_warn_undefined, [Hosts, Loopback]}

  @counts [2, 4]
  @batch [{256, 784}, {256, 10}]
  @params [{784, 1024}, {1024}, {1024, 1024}, {1024}, {1024, 10}, {10}]
  @layer [{{4096, 16_384}, %{1 => :x}}, {{16_384, 4096}, %{0 => :x}}]
  @deep {8, 1024, 1024}
  @microbatches 8
  @steps 20
  @delay_ms 2
  # A VM that spins while idle would take the core from its own device.
  @one_core ~w(+S 1 +sbwt none +sbwtdcpu none +sbwtdio none)

  @doc "Returns the lines of the report."
  @spec measure(Runner.config()) :: [String.t()]
  def measure(config) do
    Code.require_file("../examples/nodes/loopback.ex", __DIR__)
    Code.require_file("../scripts/hosts/hosts.ex", __DIR__)
    on_loopback(config) ++ delayed(Hosts.obstacle(), config)
  end

  defp on_loopback(config) do
    Enum.flat_map(@counts, fn count ->
      {nodes, peers} = Enum.unzip(Loopback.start(count, args: @one_core))
      Enum.zip_with(nodes, cpus(), &pin/2)
      lines = [memory(nodes) | training(nodes, config)] ++ pipeline(nodes, config)
      Enum.each(peers, &:peer.stop/1)
      lines
    end)
  end

  # The CPUs that this VM may use, over and over.
  defp cpus do
    with {:ok, status} <- File.read("/proc/self/status"),
         [_line, list] <- Regex.run(~r/Cpus_allowed_list:\s*(\S+)/, status) do
      for range <- String.split(list, ","),
          ends = range |> String.split("-") |> Enum.map(&String.to_integer/1),
          cpu <- hd(ends)..List.last(ends),
          do: cpu
    else
      _unknown -> [nil]
    end
    |> Stream.cycle()
  end

  defp pin(node, cpu) do
    if cpu && System.find_executable("taskset"),
      do:
        {_said, 0} = System.cmd("taskset", ["-apc", "#{cpu}", :erpc.call(node, System, :pid, [])])
  end

  # Host 3 calls. What the delay adds to the exchanges alone is the wait that a step could hide.
  defp delayed(nil, config) do
    # TCP remembers a connection's shortest delay, so each case has hosts of its own.
    networks =
      for {name, slow} <- [none: [], nodes: [{1, 2}], all: [{1, 2}, {1, 3}, {2, 3}]] do
        hosts = Hosts.start(3, args: @one_core, cpus: Enum.take(cpus(), 2))
        for {a, b} <- slow, do: Hosts.link(hosts, a, b, delay: @delay_ms)
        {name, hosts}
      end

    timers =
      for {name, hosts} <- networks, work <- [:train, :exchange] do
        {{name, work},
         fn -> Hosts.call(hosts, 3, __MODULE__, :time_on, [Enum.take(hosts.nodes, 2), work]) end}
      end

    ms = Runner.alternate(timers, config.rounds)
    for {_name, hosts} <- networks, do: Hosts.stop(hosts)

    for {name, where} <- [nodes: "between 2 nodes", all: "between them and to the caller"] do
      [step, alone] =
        for work <- [:train, :exchange],
            do: Runner.median(Enum.zip_with(ms[{name, work}], ms[{:none, work}], &-/2))

      "- #{@delay_ms} ms of delay #{where} takes a step from #{timing(ms[{:none, :train}])} to " <>
        "#{timing(ms[{name, :train}])} ms. It adds #{Float.round(step, 1)} ms, and " <>
        "#{Float.round(alone, 1)} ms to the exchanges alone; target at most half, #{verdict(step <= alone / 2)}"
    end
  end

  defp delayed(obstacle, _config), do: ["- Delay is not measured: #{obstacle}"]

  @doc "What the calling host runs."
  @spec time_on([node()], :train | :exchange) :: float()
  def time_on(nodes, work) do
    mesh = Mesh.new([x: length(nodes)], nodes: nodes)
    time(if work == :train, do: stepper(mesh), else: exchanger(mesh))
  end

  # Sums as much as the gradients, a layer at a time, each after the one before.
  defp exchanger(mesh) do
    parts =
      for layer <- Enum.chunk_every(@params, 2),
          do: filled({2, div(bytes(layer), 4)}, mesh, %{0 => :x})

    sum = fn parts ->
      parts
      |> Tuple.to_list()
      |> Enum.scan(Nx.tensor([0.0]), &Nx.sum(Nx.max(&1, &2[0]), axes: [0]))
      |> List.to_tuple()
    end

    sum = NxShard.jit(sum, output_shardings: :replicated)
    tap(fn -> sum.(List.to_tuple(parts)) && :ok end, & &1.())
  end

  defp verdict(met?), do: if(met?, do: "met", else: "MISSED")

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

    slowdown = Runner.median(ms.spread) / Runner.median(ms.here)

    [
      "- train on #{count} nodes sends #{scaled(most, "B")} a step from the busiest, " <>
        "#{ratio(most / ideal)} of 2(n-1)/n gradients; target within 10%, #{verdict(most <= 1.1 * ideal)}",
      "- A step of train on #{count} nodes: #{timing(ms.spread)} ms, and with as many devices on one: #{timing(ms.here)} ms, " <>
        "so #{ratio(slowdown)}#{if count == 2, do: "; target at most 1.5x, " <> verdict(slowdown <= 1.5)}"
    ]
  end

  # More stages than cores could only take turns.
  defp pipeline([_, _] = nodes, config) do
    {depth, width, rows} = @deep
    one = Mesh.new(x: 1)

    args = [
      Map.new(1..depth, &{&1, filled({width, width}, one, nil)}),
      Nx.backend_copy(filled({rows, width}, one, nil), NxShard.Backend)
    ]

    plans =
      for count <- [1, @microbatches],
          do:
            {count,
             [
               mesh: Mesh.new([stage: 2], nodes: nodes),
               pipeline: [axis: :stage, microbatches: count]
             ]}

    timers =
      for {key, opts} <- [{:one, [mesh: one]} | plans] do
        args = NxShard.place(&deep_gradient/2, args, opts)
        step = tap(fn -> NxShard.jit_apply(&deep_gradient/2, args, opts) && :ok end, & &1.())
        {key, fn -> time(step, 3) end}
      end

    ms = Runner.alternate(timers, config.rounds)

    for {count, _opts} <- plans do
      "- The gradient of #{depth} layers on 2 stages in #{count} microbatches: #{timing(ms[count])} ms, " <>
        "#{ratio(Runner.median(ms.one) / Runner.median(ms[count]))} as fast as on one device"
    end
  end

  defp pipeline(_nodes, _config), do: []

  defp deep_gradient(layers, x) do
    Nx.Defn.grad(layers, fn layers ->
      layers
      |> Enum.sort()
      |> Enum.reduce(x, &Nx.tanh(Nx.dot(&2, elem(&1, 1))))
      |> Nx.pow(2)
      |> Nx.mean()
    end)
  end

  # The first step compiles.
  defp stepper(mesh) do
    args =
      Enum.map(@batch, &filled(&1, mesh, %{0 => :x})) ++
        Enum.map(@params, &filled(&1, mesh, :replicated))

    train = NxShard.jit(&Workloads.train/8, output_shardings: :replicated)
    tap(fn -> apply(train, args) && :ok end, & &1.())
  end

  defp time(step, count \\ @steps),
    do: Runner.median(for _step <- 1..count, do: elem(:timer.tc(step), 0) / 1000)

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
