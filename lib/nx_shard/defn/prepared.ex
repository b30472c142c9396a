defmodule NxShard.Defn.Prepared do
  @moduledoc false
  # A call with no options on tensors that were not placed, with all that does not depend on their
  # elements worked out. Doing that again would take longer than a tiny run.

  alias NxShard.Backend
  alias NxShard.Defn.{Call, Host, Leaves, Trace}
  alias NxShard.Dispatch.{Runner, Span}

  defstruct [:function, :runner, :used, :output]

  @typedoc "`output` is the result, whose tensors lack only their buffers."
  @type t :: %__MODULE__{
          function: mfa(),
          runner: Runner.t(),
          used: [non_neg_integer()],
          output: term()
        }

  @spec new(Trace.t(), Runner.t()) :: t()
  def new(trace, runner) do
    stand_ins = Enum.map(runner.pspecs, fn _pspec -> make_ref() end)
    output = Call.results(trace.output, stand_ins, runner, trace.mesh != nil, runner.info)
    %__MODULE__{function: trace.function, runner: runner, used: trace.used, output: output}
  end

  @doc "`inputs` are all of them, used or not, on any backend."
  @spec run(t(), [Nx.Tensor.t()]) :: term()
  def run(%{output: output} = prepared, inputs), do: fill(output, buffers(prepared, inputs))

  @doc "For a result that is one tensor. Returns its data."
  @spec run_one(t(), [Nx.Tensor.t()]) :: Backend.t()
  def run_one(%{output: %{data: data}} = prepared, inputs),
    do: %{data | buffer: hd(buffers(prepared, inputs))}

  defp buffers(%{function: function, runner: runner, used: used}, inputs),
    do: Span.run(function, runner, data(inputs, used, 0), &serve/2, [])

  defp data(_inputs, [], _at), do: []

  defp data([input | inputs], [at | used], at),
    do: [Backend.data(input) | data(inputs, used, at + 1)]

  defp data([_input | inputs], used, at), do: data(inputs, used, at + 1)

  defp serve(callee, buffers), do: Host.serve(callee, buffers, %{})

  defp fill(%Nx.Tensor{data: data} = tensor, [buffer]),
    do: %{tensor | data: %{data | buffer: buffer}}

  defp fill(container, buffers), do: Leaves.zip(container, buffers, &fill(&1, [&2]))
end
