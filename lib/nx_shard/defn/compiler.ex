defmodule NxShard.Defn.Compiler do
  @moduledoc false
  # What `NxShard`'s compiler callbacks do.

  alias NxShard.Defn.{Call, Placement, Trace}

  @options [:mesh, :input_shardings, :output_shardings]

  @type thunks :: [(-> Nx.Tensor.t())]

  @spec jit(term(), [term()], ([term()] -> term()), [thunks()], keyword()) :: [term()]
  def jit(key, vars, fun, args_list, opts) do
    check_spelling!(opts)
    call(Trace.fetch(key, vars, fun), vars, args_list, opts)
  end

  @spec compile(term(), [term()], ([term()] -> term()), keyword()) :: ([thunks()] -> [term()])
  def compile(key, vars, fun, opts) do
    check_spelling!(opts)
    trace = Trace.fetch(key, vars, fun)

    # Specs without a mesh can only be read once the arguments bring one.
    if opts[:mesh] || Enum.all?(@options, &(opts[&1] == nil)) do
      Call.prepare(trace, Placement.new(trace, vars, trace.used, opts))
    end

    &call(trace, vars, &1, opts)
  end

  defp call(trace, vars, args_list, opts) do
    for thunks <- args_list do
      inputs = thunks |> Trace.take_used(trace) |> Enum.map(& &1.())
      placement = Placement.new(trace, vars, inputs, opts)

      if opts[:nx_shard_explain],
        do: Call.explain(trace, placement),
        else: Call.run(trace, placement, inputs)
    end
  end

  # Libraries pass options meant for other compilers, so only near misses are refused.
  defp check_spelling!(opts) do
    for {key, _value} <- opts,
        key not in [:hooks | @options],
        known <- @options,
        String.jaro_distance(Atom.to_string(key), Atom.to_string(known)) > 0.88 do
      raise ArgumentError, "unknown option #{inspect(key)}, did you mean #{inspect(known)}?"
    end
  end
end
