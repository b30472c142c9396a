defmodule NxShard.Runtime.Executable do
  @moduledoc false
  # A partitioned graph, compiled by the runtime. It runs on any devices that fit its mesh's shape.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, Encoder, Limits, NIF, Schedule}
  alias NxShard.Sharding.PartitionSpec

  defstruct [:program, :result_bytes, :run_bytes]

  @type t :: %__MODULE__{
          program: NIF.program(),
          result_bytes: non_neg_integer(),
          run_bytes: non_neg_integer()
        }

  # The VM's own collections keep up with the results of such runs.
  @negligible_bytes 4096

  @type host :: (callee :: integer(), [NIF.buffer()] -> [NIF.buffer()])

  @spec new(Graph.t(), PartitionSpec.mesh_shape()) :: t()
  def new(graph, mesh) do
    {text, constants} = Encoder.encode(graph, mesh)

    bytes =
      for value <- graph.body.results,
          {type, shape} = graph.types[value],
          do: Type.bytes(type, shape)

    case NIF.compile(text, constants, 0) do
      {:error, message} when is_binary(message) ->
        refused!(message, text)

      answer ->
        program = Runtime.unwrap!(answer)

        %__MODULE__{
          program: program,
          result_bytes: Enum.sum(bytes),
          run_bytes: Runtime.unwrap!(NIF.run_bytes(program, []))
        }
    end
  end

  @spec refused!(String.t(), iodata()) :: no_return()
  defp refused!(message, text) do
    with "line " <> rest <- message, {number, ": " <> reason} <- Integer.parse(rest) do
      line = text |> IO.iodata_to_binary() |> String.split("\n") |> Enum.at(number - 1)
      raise ArgumentError, "NxShard cannot run this program: #{reason}, in `#{line}`"
    else
      _ -> raise ArgumentError, "NxShard cannot run this program: #{message}"
    end
  end

  @spec describe(t()) ::
          {steps :: String.t(), arena_bytes :: non_neg_integer(), work :: [float()]}
  def describe(executable), do: Runtime.unwrap!(NIF.describe(executable.program))

  @spec steps(t()) :: [Schedule.step()]
  def steps(executable), do: Schedule.steps(executable.program)

  @doc """
  `host` serves the program's calls, in this process. If it fails, the run is cancelled.

  Of `opts`, only `:flush_subnormals`, `:timeout` and `:memory_limit` are read. The settings give the limits' defaults.
  """
  @spec run(t(), [NIF.buffer()], NIF.devices(), host() | nil, keyword()) :: [NIF.buffer()]
  def run(executable, inputs, device_ids, host \\ nil, opts \\ []),
    do: perform(executable, inputs, device_ids, host, opts, [])

  @doc "Like `run/5`, but returns each position's nanoseconds in each step."
  @spec time(t(), [NIF.buffer()], [non_neg_integer()], host() | nil, keyword()) :: [
          [non_neg_integer()]
        ]
  def time(executable, inputs, device_ids, host, opts \\ []) do
    {_results, times} = perform(executable, inputs, device_ids, host, opts, [:timed])
    size = div(byte_size(times), length(device_ids))

    for position <- 0..(length(device_ids) - 1) do
      for <<ns::native-64 <- binary_part(times, position * size, size)>>, do: ns
    end
  end

  defp perform(%{program: program} = executable, inputs, device_ids, host, opts, modes) do
    admit!(executable, inputs, opts)
    tag = make_ref()
    finish(NIF.run(program, inputs, device_ids, tag, modes ++ modes!(opts)), tag, host, opts)
  end

  defp modes!([]), do: []

  defp modes!(opts),
    do: if(Limits.boolean!(opts, :flush_subnormals), do: [:flush_subnormals], else: [])

  defp admit!(%{run_bytes: run_bytes} = executable, inputs, opts) do
    if opts != [] and List.keymember?(opts, :timeout, 0), do: Limits.fetch!(:timeout, opts)
    limit = Limits.fetch!(:memory_limit, opts)

    if limit != :infinity and run_bytes > limit do
      needed = Runtime.unwrap!(NIF.run_bytes(executable.program, inputs))
      if needed > limit, do: raise(NxShard.MemoryLimitError, needed: needed, limit: limit)
    end

    if run_bytes > @negligible_bytes, do: Collector.make_room(executable.result_bytes)
  end

  defp finish({:started, run}, tag, host, opts) do
    timeout = Limits.fetch!(:timeout, opts)
    deadline = if timeout != :infinity, do: System.monotonic_time(:millisecond) + timeout

    # The VM's timers are only the fallback. A scheduler that spins while idle, and yields its core
    # to a busy device each time, fires them hundreds of milliseconds late.
    if deadline, do: NIF.cancel_after(run, timeout)

    case await(run, tag, host, deadline) do
      :late -> raise NxShard.TimeoutError, timeout: timeout
      answer -> Runtime.unwrap!(answer)
    end
  catch
    kind, reason ->
      NIF.cancel(run)
      flush(tag)
      :erlang.raise(kind, reason, __STACKTRACE__)
  end

  defp finish(answer, _tag, _host, _opts), do: Runtime.unwrap!(answer)

  defp await(run, tag, host, deadline) do
    receive do
      {^tag, {:call, callee, arguments}} ->
        # A run that was cancelled meanwhile has a message to say why.
        answer = NIF.answer(run, host.(callee, arguments))
        if answer != {:error, :cancelled}, do: Runtime.unwrap!(answer)
        if time_left(deadline) == 0, do: :late, else: await(run, tag, host, deadline)

      {^tag, answer} ->
        answer
    after
      time_left(deadline) -> :late
    end
  end

  defp time_left(nil), do: :infinity
  defp time_left(deadline), do: max(deadline - System.monotonic_time(:millisecond), 0)

  defp flush(tag) do
    receive do
      {^tag, _message} -> flush(tag)
    after
      0 -> :ok
    end
  end
end
