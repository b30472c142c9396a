defmodule NxShard.Runtime.Executable do
  @moduledoc false
  # A partitioned graph, compiled by the runtime. It runs on any devices that fit its mesh's shape.

  alias NxShard.IR.{Graph, Type}
  alias NxShard.Runtime
  alias NxShard.Runtime.{Collector, Encoder, NIF}
  alias NxShard.Sharding.Layout

  defstruct [:program, :result_bytes]

  @type t :: %__MODULE__{program: NIF.program(), result_bytes: non_neg_integer()}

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

  @spec describe(t()) :: String.t()
  def describe(executable), do: Runtime.unwrap!(NIF.describe(executable.program))

  @spec run(t(), [NIF.buffer()], [non_neg_integer()]) :: [NIF.buffer()]
  def run(executable, inputs, device_ids) do
    Collector.make_room(executable.result_bytes)
    tag = make_ref()

    case NIF.run(executable.program, inputs, device_ids, tag) do
      :started -> receive(do: ({^tag, answer} -> Runtime.unwrap!(answer)))
      answer -> Runtime.unwrap!(answer)
    end
  end
end
