defmodule NxShard.Defn.Prepared do
  @moduledoc false
  # A call with all worked out that does not depend on the elements of its tensors. Doing that again
  # would take longer than a tiny run.

  alias NxShard.{Backend, Sharding}
  alias NxShard.Defn.{Host, Leaves}
  alias NxShard.Dispatch.{Data, Runner, Span}

  defstruct [:function, :runner, :output, :data, :hooks, :opts]

  @typedoc "`output` is the result with templates for tensors. Their `data` lacks only its buffers."
  @type t :: %__MODULE__{
          function: mfa(),
          runner: Runner.t(),
          output: term(),
          data: [map()],
          hooks: %{atom() => function()} | nil,
          opts: keyword()
        }

  @typedoc "A result's mesh, whether it counts as placed there, and its origin."
  @type place :: {Nx.Defn.Mesh.t(), boolean(), NxShard.Defn.Placement.origin() | nil}

  @spec new(mfa(), Runner.t(), term(), Enumerable.t(place()), keyword()) :: t()
  def new(function, runner, output, places, opts) do
    data =
      Enum.zip_with(runner.pspecs, places, fn pspec, {mesh, placed?, origin} ->
        %Backend{sharding: Sharding.from_pspec(pspec, mesh), origin: origin, placed?: placed?}
      end)

    {hooks, opts} =
      {opts[:hooks], Keyword.take(opts, [:flush_subnormals, :memory_limit, :timeout])}

    %__MODULE__{
      function: function,
      runner: runner,
      output: output,
      data: data,
      hooks: hooks,
      opts: opts
    }
  end

  @doc "Returns the result, in its container."
  @spec run(t(), [Data.t()]) :: term()
  def run(%{function: function, runner: runner, hooks: hooks, opts: opts} = prepared, inputs) do
    buffers = Span.run(function, runner, inputs, &Host.serve(&1, &2, hooks), opts)
    fill(prepared.output, prepared.data, buffers)
  end

  defp fill(%Nx.Tensor{} = template, [data], [buffer]) when is_reference(buffer),
    do: %{template | data: %{data | buffer: buffer}}

  defp fill(%Nx.Tensor{} = template, [data], [remote]),
    do: %{template | data: %{data | buffer: Data.settle(remote, data.sharding.mesh)}}

  defp fill(container, data, buffers),
    do: Leaves.zip(container, Enum.zip(data, buffers), &fill(&1, [elem(&2, 0)], [elem(&2, 1)]))
end
