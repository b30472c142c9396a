defmodule NxShard.Runtime.Executable do
  @moduledoc false
  # A partitioned graph, compiled by the runtime. It runs on any devices that fit its mesh's shape.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, Encoder, NIF}
  alias NxShard.Sharding.Layout

  defstruct [:program, :result_bytes]

  @type t :: %__MODULE__{program: NIF.program(), result_bytes: non_neg_integer()}

  @type host :: (callee :: integer(), [NIF.buffer()] -> [NIF.buffer()])

  @spec new(Graph.t(), Layout.mesh_shape()) :: t()
  def new(graph, mesh) do
    {text, constants} = Encoder.encode(graph, mesh)

    bytes =
      for value <- graph.body.results,
          {type, shape} = graph.types[value],
          do: Type.bytes(type, shape)

    case NIF.compile(text, constants, 0) do
      {:error, message} when is_binary(message) -> refused!(message, text)
      answer -> %__MODULE__{program: Runtime.unwrap!(answer), result_bytes: Enum.sum(bytes)}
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

  @doc "`host` serves the program's calls, in this process. If it fails, the run is cancelled."
  @spec run(t(), [NIF.buffer()], [non_neg_integer()], host() | nil) :: [NIF.buffer()]
  def run(executable, inputs, device_ids, host \\ nil) do
    Collector.make_room(executable.result_bytes)
    tag = make_ref()

    finish(NIF.run(executable.program, inputs, device_ids, tag), tag, host)
  end

  @doc "Like `run/4`, but returns each position's nanoseconds in each step."
  @spec time(t(), [NIF.buffer()], [non_neg_integer()], host() | nil) :: [[non_neg_integer()]]
  def time(executable, inputs, device_ids, host) do
    tag = make_ref()

    {_results, times} =
      finish(NIF.run(executable.program, inputs, device_ids, tag, :timed), tag, host)

    size = div(byte_size(times), length(device_ids))

    for position <- 0..(length(device_ids) - 1) do
      for <<ns::native-64 <- binary_part(times, position * size, size)>>, do: ns
    end
  end

  defp finish(:started, tag, host), do: await(tag, host)
  defp finish(answer, _tag, _host), do: Runtime.unwrap!(answer)

  defp await(tag, host) do
    receive do
      {^tag, {:call, run, callee, arguments}} ->
        serve(tag, run, fn -> host.(callee, arguments) end)
        await(tag, host)

      {^tag, answer} ->
        Runtime.unwrap!(answer)
    end
  end

  defp serve(tag, run, results) do
    Runtime.unwrap!(NIF.answer(run, results.()))
  catch
    kind, reason ->
      NIF.cancel(run)
      receive do: ({^tag, {:error, _cancelled}} -> :erlang.raise(kind, reason, __STACKTRACE__))
  end
end
