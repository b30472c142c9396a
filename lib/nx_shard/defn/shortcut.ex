defmodule NxShard.Defn.Shortcut do
  @moduledoc false
  # `NxShard.jit_apply/2` with no options. Nx takes as long to make parameters of the arguments as a
  # tiny program does to run, so a process that repeats a call of plain tensors goes round it.

  alias NxShard.Backend
  alias NxShard.Defn.{Adapter, Call, Placement, Prepared, Trace}
  alias NxShard.Runtime.{Cache, Cores}

  @doc "`compiler` is the module that Nx knows this compiler by."
  @spec call(function(), [term()], module()) :: term()
  def call(fun, args, compiler) do
    with templates when templates != nil <- templates(args, []),
         true <- Adapter.compiler() == nil and no_options?(Nx.Defn.default_options()) do
      key = {fun, Trace.code_version(fun), templates, Cores.setting()}
      Prepared.run(Cache.recall(key) || prepare(key, fun, args, compiler), args)
    else
      _other -> Nx.Defn.jit_apply(fun, args, compiler: compiler)
    end
  end

  defp templates([%{data: %Backend{placed?: false}} = tensor | args], found),
    do: templates(args, [%{tensor | data: nil} | found])

  defp templates([], found), do: found
  defp templates(_others, _found), do: nil

  defp no_options?([]), do: true
  defp no_options?(defaults), do: match?([compiler: _any], defaults)

  defp prepare(key, fun, args, compiler) do
    trace = Nx.Defn.jit_apply(fun, args, compiler: compiler, nx_shard_mode: :trace)
    runner = Call.prepare(trace, Placement.new(trace, args, Trace.take_used(args, trace), []))
    Cache.derive(key, Prepared.new(trace, runner), [trace, runner])
  end
end
