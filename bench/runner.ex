defmodule Bench.Runner do
  @moduledoc "Checks one workload against XLA's result, and times its contenders in turns."

  alias Bench.{Costs, Peer, Workloads}

  @typedoc "`xla` has a process for each device count; `folder` carries tensors to and from them."
  @type config :: %{
          xla: %{pos_integer() => port()},
          torch: port(),
          folder: Path.t(),
          rounds: pos_integer(),
          seconds: float(),
          python: Path.t(),
          tokens: pos_integer(),
          model: String.t(),
          chart: Path.t() | nil
        }

  @typedoc "`ms` holds each contender's median in every round."
  @type result :: %{
          :status => :ok | {:wrong | :unsupported, String.t()},
          :ms => %{atom() => [float()]},
          :compile_ms => %{atom() => float()},
          optional(:cost) => Costs.t() | nil,
          optional(:variants) => %{atom() => [float()]},
          optional(:tokens) => {prompt :: pos_integer(), new :: pos_integer()}
        }

  # Long enough for the last contender's threads to stop spinning.
  @settle_ms 50

  @doc "Runs a workload beside the peers: on a mesh of `devices`, or with no mesh if that is nil."
  @spec compare(String.t(), pos_integer() | nil, config()) :: result()
  def compare(name, devices, config) do
    xla = config.xla[devices || 1]
    xla_compile_ms = xla |> Peer.ask("load #{name}") |> String.to_float()
    torch? = devices == nil and Peer.ask(config.torch, "load #{name}") != "absent"

    peers =
      for {key, peer} <- [xla: xla, torch: torch? && config.torch], peer do
        {key, fn -> peer |> Peer.ask("time #{config.seconds}") |> String.to_float() end}
      end

    case prepare(name, devices, xla, config) do
      {:ok, timer, %{compile_ms: compile_ms, cost: cost}} ->
        ms = alternate([{:ours, timer} | peers], config.rounds)
        %{status: :ok, ms: ms, compile_ms: %{ours: compile_ms, xla: xla_compile_ms}, cost: cost}

      failure ->
        %{
          status: failure,
          ms: alternate(peers, config.rounds),
          compile_ms: %{xla: xla_compile_ms}
        }
    end
  end

  @doc "Runs a workload on two meshes in turns. `sizes` has a key and a device count for each."
  @spec scaling(String.t(), [{atom(), pos_integer()}], config()) :: result()
  def scaling(name, sizes, %{xla: %{1 => xla}} = config) do
    Peer.ask(xla, "load #{name}")
    in_turns(for({key, size} <- sizes, do: {key, prepare(name, size, xla, config)}), config)
  end

  @doc "Runs a workload on two devices with no specs, against each hand-written sharding."
  @spec automatic(String.t(), [{atom(), list()}], config()) :: result()
  def automatic(name, by_hand, %{xla: %{1 => xla}} = config) do
    Peer.ask(xla, "load #{name}")

    prepared =
      for {key, splits} <- [auto: :auto] ++ by_hand,
          do: {key, prepare(name, 2, xla, config, splits)}

    in_turns(prepared, config)
  end

  defp in_turns(prepared, config) do
    case Enum.find(prepared, &(not match?({_key, {:ok, _timer, _figures}}, &1))) do
      nil ->
        timers = for {key, {:ok, timer, _figures}} <- prepared, do: {key, timer}
        %{status: :ok, ms: alternate(timers, config.rounds), compile_ms: %{}}

      {_key, failure} ->
        %{status: failure, ms: %{}, compile_ms: %{}}
    end
  end

  @doc "The fastest of `peers`' times over ours, or nil if ours failed or none of them ran."
  @spec speedup(result(), [atom()]) :: float() | nil
  def speedup(%{status: status, ms: ms}, peers \\ [:xla, :torch, :onnx, :llama]) do
    theirs = for {key, times} <- ms, key in peers, do: median(times)
    if status == :ok and theirs != [], do: Enum.min(theirs) / median(ms.ours)
  end

  @doc "The time to trace and compile `fun`, whatever has been compiled before."
  @spec compile_ms(fun(), [Nx.Container.t()], keyword()) :: float()
  def compile_ms(fun, args, options) do
    # The cache goes by the function, its captured values included.
    unseen = %{fun: fun, key: make_ref()}
    whole = &apply(unseen.fun, Tuple.to_list(&1))
    options = Keyword.replace_lazy(options, :input_shardings, &[List.to_tuple(&1)])
    templates = Nx.to_template(List.to_tuple(args))
    {us, _compiled} = :timer.tc(fn -> NxShard.compile(whole, [templates], options) end)
    us / 1000
  end

  @doc """
  Otherwise the first compilation pays for loading code, and with an installed Nx every call pays
  for protocols that Mix could not consolidate.
  """
  @spec load_as_in_a_release() :: :ok
  def load_as_in_a_release do
    for app <- [:stdlib, :elixir, :telemetry, :complex, :nx, :nx_shard],
        do: Code.ensure_all_loaded!(Application.spec(app, :modules))

    protocols = [Nx.Container, Nx.LazyContainer, Enumerable, Collectable, String.Chars]

    for protocol <- protocols, not Protocol.consolidated?(protocol) do
      types = Protocol.extract_impls(protocol, :code.get_path())
      {:ok, beam} = Protocol.consolidate(protocol, types)
      {:module, _} = :code.load_binary(protocol, ~c"consolidated", beam)
    end

    :ok
  end

  @doc "Reads an input that a peer exported."
  @spec input(Path.t(), non_neg_integer()) :: Nx.t()
  def input(folder, index),
    do: folder |> Path.join("#{index}.npy") |> File.read!() |> Nx.load_numpy!()

  @spec median([number()]) :: float()
  def median(numbers) do
    sorted = Enum.sort(numbers)
    count = length(sorted)
    (Enum.at(sorted, div(count - 1, 2)) + Enum.at(sorted, div(count, 2))) / 2
  end

  defp prepare(name, devices, xla, config, splits \\ nil) do
    {^name, fun} = List.keyfind(Workloads.all() ++ Workloads.extras(), name, 0)
    {tensors, specs} = inputs(xla, config.folder)
    {args, options} = place(tensors, specs(splits, specs), devices)

    {compile_ms, callable} = compile(fun, args, options)
    run = fn -> apply(callable, args) end
    result = run.()
    figures = %{compile_ms: compile_ms, cost: Costs.of(name, args, result)}

    case check(result, xla, config.folder) do
      "ok" -> {:ok, fn -> time(run, config.seconds) end, figures}
      difference -> {:wrong, difference}
    end
  rescue
    error in ArgumentError -> {:unsupported, error.message |> String.split("\n") |> hd()}
  end

  # An eager operation compiles at its first call.
  defp compile({:eager, fun}, args, _options), do: {elem(:timer.tc(fun, args), 0) / 1000, fun}

  defp compile(fun, args, options),
    do: {compile_ms(fun, args, options), NxShard.jit(fun, options)}

  defp inputs(xla, folder) do
    splits = xla |> Peer.ask("export #{folder}") |> String.split()

    for {split, index} <- Enum.with_index(splits) do
      {input(folder, index), if(split != "None", do: String.to_integer(split))}
    end
    |> Enum.unzip()
  end

  defp specs(:auto, peers), do: Enum.map(peers, fn _ -> :auto end)

  defp specs(splits, peers),
    do: Enum.map(splits || peers, &if(&1, do: %{&1 => [:x]}, else: :replicated))

  defp place(tensors, _specs, nil) do
    {Enum.map(tensors, &Nx.backend_transfer(&1, NxShard.Backend)), []}
  end

  defp place(tensors, specs, devices) do
    mesh = Nx.Defn.Mesh.new(x: devices)
    args = Enum.zip_with(tensors, specs, &NxShard.shard(&1, mesh, &2))
    {args, [mesh: mesh, input_shardings: specs]}
  end

  defp check(result, xla, folder) do
    path = Path.join(folder, "result")
    File.write!(path, [result] |> Nx.Defn.Composite.flatten_list() |> Enum.map(&Nx.to_binary/1))
    Peer.ask(xla, "check #{path}")
  end

  @doc "Each round starts with another contender, so that none always follows the same one."
  @spec alternate([{key, (-> float())}], pos_integer()) :: %{key => [float()]} when key: term()
  def alternate(timers, rounds) do
    for round <- 1..rounds,
        {later, first} = Enum.split(timers, rem(round, length(timers))),
        {key, timer} <- first ++ later do
      Process.sleep(@settle_ms)
      {key, timer.()}
    end
    |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
  end

  # As Peer.time in peers.py, and in a process of its own, whose heap holds only this workload.
  defp time(run, seconds) do
    fn ->
      run.()
      run.()
      median(sample(run, now_ns() + round(1.0e9 * seconds), 0, [])) / 1.0e6
    end
    |> Task.async()
    |> Task.await(:infinity)
  end

  defp sample(run, deadline, count, times) do
    start = now_ns()

    if count >= 5 and start >= deadline do
      times
    else
      run.()
      sample(run, deadline, count + 1, [now_ns() - start | times])
    end
  end

  # As a float, this clock would only tell tenths of a microsecond apart.
  defp now_ns, do: System.monotonic_time(:nanosecond)
end
