defmodule NxShard.Dispatch.Span do
  @moduledoc false
  # A run with the events of `:telemetry.span/3`, which would build their names and metadata anew
  # for each of them. That shows in a tiny run.

  alias NxShard.Dispatch.{Data, Runner}

  @spec run(mfa(), Runner.t(), [Data.t()], Runner.host(), keyword()) :: [Data.t()]
  def run(function, %{mesh: mesh} = runner, inputs, host, opts) do
    start = :erlang.monotonic_time()
    metadata = %{function: function, mesh: mesh, telemetry_span_context: make_ref()}
    times = %{monotonic_time: start, system_time: :erlang.system_time()}
    :telemetry.execute([:nx_shard, :run, :start], times, metadata)

    try do
      Runner.run(runner, inputs, host, opts)
    catch
      kind, reason ->
        failure = %{kind: kind, reason: reason, stacktrace: __STACKTRACE__}
        finish([:nx_shard, :run, :exception], start, Map.merge(metadata, failure))
        :erlang.raise(kind, reason, __STACKTRACE__)
    else
      results ->
        finish([:nx_shard, :run, :stop], start, metadata)
        results
    end
  end

  defp finish(event, start, metadata) do
    now = :erlang.monotonic_time()
    :telemetry.execute(event, %{duration: now - start, monotonic_time: now}, metadata)
  end
end
