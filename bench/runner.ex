defmodule Bench.Runner do
  @moduledoc "Checks one workload against XLA's result, and times its contenders in turns."

  alias Bench.{Costs, Ordinary, Peer, Workloads}

  @typedoc "`xla` has a process for each device count; `folder` carries tensors to and from them."
  @type config :: %{
          xla: %{pos_integer() => port()},
          torch: port() | nil,
          alone: boolean(),
          folder: Path.t(),
          rounds: pos_integer(),
          ordinary_rounds: pos_integer(),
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

  # A contender sits out an ordinary program's later rounds once it has run for this many times the
  # length of all its turns.
  @overrun 3

  @doc "Runs a workload beside the peers: on a mesh of `devices`, or with no mesh if that is nil."
  @spec compare(String.t(), pos_integer() | nil, config()) :: result()
  def compare(name, devices, config) do
    xla = config.xla[devices || 1]
    {peers, compile_ms} = load(name, xla, devices == nil, config)
    ordinary? = Ordinary.field(name) != nil
    command = if ordinary?, do: "time_briefly", else: "time"
    budget = if ordinary?, do: @overrun * config.rounds * config.seconds, else: :infinity

    timers =
      for {key, peer} <- peers,
          do:
            {key, fn -> peer |> Peer.ask("#{command} #{config.seconds}") |> String.to_float() end}

    with :ok <- if(ordinary?, do: check_peers(peers, config.folder), else: :ok),
         {:ok, timer, figures} <- prepare(name, devices, xla, config) do
      ms = alternate([{:ours, timer} | timers], config.rounds, budget)
      compile_ms = Map.put(compile_ms, :ours, figures.compile_ms)
      %{status: :ok, ms: ms, compile_ms: compile_ms, cost: figures.cost}
    else
      failure ->
        %{status: failure, ms: alternate(timers, config.rounds, budget), compile_ms: compile_ms}
    end
  end

  defp load(_name, _xla, _torch?, %{alone: true}), do: {[], %{}}

  defp load(name, xla, torch?, config) do
    compile_ms = xla |> Peer.ask("load #{name}") |> String.to_float()
    torch? = torch? and Peer.ask(config.torch, "load #{name}") != "absent"
    {[xla: xla] ++ if(torch?, do: [torch: config.torch], else: []), %{xla: compile_ms}}
  end

  defp check_peers([xla: xla, torch: torch], folder) do
    path = Path.join(folder, "torch.npz")
    Peer.ask(torch, "save #{path}")

    case Peer.ask(xla, "check_saved #{path}") do
      "ok" -> :ok
      difference -> {:wrong, "PyTorch's version has #{difference}"}
    end
  end

  defp check_peers(_peers, _folder), do: :ok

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
  def input(folder, index) do
    array = NxShard.Npy.read!(Path.join(folder, "#{index}.npy"))
    array.data |> Nx.from_binary(array.type) |> Nx.reshape(array.shape)
  end

  @spec median([number()]) :: float()
  def median(numbers) do
    sorted = Enum.sort(numbers)
    count = length(sorted)
    (Enum.at(sorted, div(count - 1, 2)) + Enum.at(sorted, div(count, 2))) / 2
  end

  defp prepare(name, devices, xla, config, splits \\ nil) do
    {fun, time} = find(name)
    {tensors, specs} = inputs(name, xla, config.folder)
    {args, options} = place(tensors, specs(splits, specs), devices)

    {compile_ms, callable} = compile(fun, args, options)
    run = fn -> apply(callable, args) end
    result = run.()
    figures = %{compile_ms: compile_ms, cost: Costs.of(name, args, result)}

    case if(config.alone, do: "ok", else: check(result, xla, config.folder)) do
      "ok" -> {:ok, fn -> time.(run, config.seconds) end, figures}
      difference -> {:wrong, difference}
    end
  rescue
    error in ArgumentError -> {:unsupported, error.message |> String.split("\n") |> hd()}
  end

  defp find(name) do
    case List.keyfind(Workloads.all() ++ Workloads.extras() ++ Ordinary.all(), name, 0) do
      {^name, fun} -> {fun, &time/2}
      {^name, _field, fun} -> {fun, &time_briefly/2}
    end
  end

  # It is called as it is, and compiles at its first call.
  defp compile({:eager, fun}, args, _options), do: {elem(:timer.tc(fun, args), 0) / 1000, fun}

  defp compile(fun, args, options),
    do: {compile_ms(fun, args, options), NxShard.jit(fun, options)}

  defp inputs(name, xla, folder) do
    splits = xla |> Peer.ask("export #{name} #{folder}") |> String.split()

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

  @doc """
  Each round starts with another contender, so that none always follows the same one. A contender
  gets no more turns once its turns have taken `budget` seconds.
  """
  @spec alternate([{key, (-> float())}], pos_integer(), number() | :infinity) :: %{
          key => [float()]
        }
        when key: term()
  def alternate(timers, rounds, budget \\ :infinity) do
    turns =
      for round <- 1..rounds,
          {later, first} = Enum.split(timers, rem(round, max(length(timers), 1))),
          {key, timer} <- first ++ later,
          reduce: %{} do
        turns ->
          {spent, times} = Map.get(turns, key, {0, []})

          if spent < budget do
            Process.sleep(@settle_ms)
            {us, ms} = :timer.tc(timer)
            Map.put(turns, key, {spent + us / 1.0e6, times ++ [ms]})
          else
            turns
          end
      end

    Map.new(turns, fn {key, {_spent, times}} -> {key, times} end)
  end

  # As Peer.time in peers.py.
  defp time(run, seconds) do
    apart(fn ->
      run.()
      run.()
      median(sample(run, seconds, 5))
    end)
  end

  @doc "The median in ms of the runs that fill `seconds`. The first counts only if it is alone."
  @spec time_briefly((-> term()), float()) :: float()
  def time_briefly(run, seconds) do
    case apart(fn -> sample(run, seconds, 1) end) do
      [only] -> only
      times -> median(Enum.drop(times, -1))
    end
  end

  # In a process of its own, whose heap holds only this workload.
  defp apart(fun), do: fun |> Task.async() |> Task.await(:infinity)

  # The times in ms, the last run's first.
  defp sample(run, seconds, least), do: sample(run, now_ns() + round(1.0e9 * seconds), least, [])

  defp sample(run, deadline, least, times) do
    start = now_ns()

    if least <= 0 and start >= deadline do
      Enum.map(times, &(&1 / 1.0e6))
    else
      run.()
      sample(run, deadline, least - 1, [now_ns() - start | times])
    end
  end

  # As a float, this clock would only tell tenths of a microsecond apart.
  defp now_ns, do: System.monotonic_time(:nanosecond)
end
