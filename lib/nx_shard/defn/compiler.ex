defmodule NxShard.Defn.Compiler do
  @moduledoc false
  # What `NxShard`'s compiler callbacks do.

  alias Nx.Defn.Mesh
  alias NxShard.Backend
  alias NxShard.Defn.{Call, Pipeline, Place, Placement, Prepared, Repeat, Trace}
  alias NxShard.Runtime.Limits

  @options [
    :mesh,
    :input_shardings,
    :output_shardings,
    :check_indices,
    :flush_subnormals,
    :pipeline,
    :timeout,
    :memory_limit
  ]

  @type thunks :: [(-> Nx.Tensor.t())]

  @spec jit(function(), [term()], ([term()] -> term()), [thunks()], keyword()) :: [term()]
  def jit(key, vars, fun, args_list, opts) do
    trace = fn -> Trace.fetch(key, vars, fun, trace_options!(opts)) end
    call(Repeat.key(key, vars, opts), trace, vars, args_list, opts)
  end

  @spec compile(function(), [term()], ([term()] -> term()), keyword()) :: ([thunks()] -> [term()])
  def compile(key, vars, fun, opts) do
    trace = Trace.fetch(key, vars, fun, trace_options!(opts))

    # Specs without a mesh can only be read once the arguments bring one, and only they know their stages.
    if !opts[:pipeline] && (opts[:mesh] || !(opts[:input_shardings] || opts[:output_shardings])) do
      Call.prepare(trace, Placement.new(trace, vars, trace.used, opts), opts)
    end

    &call({trace.id, Repeat.key(key, [], opts)}, fn -> trace end, vars, &1, opts)
  end

  @doc "Gives each coordinate of the mesh's first axis a partition. The axis stays, with size 1."
  @spec partitions(keyword()) :: [keyword(), ...]
  def partitions(opts) do
    case Mesh.normalize!(opts[:mesh] || NxShard.Passes.Compiler.all_cores()) do
      %{shape: {}} ->
        [opts]

      mesh ->
        shape = put_elem(mesh.shape, 0, 1)

        for first <- 0..(elem(mesh.shape, 0) - 1) do
          chosen =
            for position <- 0..(Mesh.size(mesh) - 1),
                do: div(position, Tuple.product(shape)) == first

          Keyword.merge(opts, mesh: Mesh.select(mesh, chosen, shape), nx_shard_partition: true)
        end
    end
  end

  defp trace_options!(opts) do
    check_spelling!(opts)
    %{hooks: Map.keys(opts[:hooks] || %{}), check_indices: Limits.boolean!(opts, :check_indices)}
  end

  defp call(_key, _trace, _vars, [], _opts), do: []

  defp call(key, trace, vars, [thunks | others], opts) do
    result =
      case Repeat.run(key, thunks) do
        {:ok, result} -> result
        {:new, thunks} -> new_call(key, trace.(), vars, thunks, opts)
      end

    [result | call(key, trace, vars, others, opts)]
  end

  defp new_call(key, trace, vars, thunks, opts) do
    cond do
      opts[:nx_shard_mode] == :place ->
        Place.call(trace, vars, thunks, opts)

      opts[:pipeline] ->
        inputs = Enum.map(thunks, & &1.())
        placement = Pipeline.placement(trace, vars, inputs, opts)
        perform(trace, placement, Trace.take(inputs, trace.used), opts, & &1)

      true ->
        inputs = Enum.map(Trace.take(thunks, trace.used), & &1.())
        given = Placement.new(trace, vars, inputs, opts)

        placement =
          if opts[:input_shardings], do: given, else: Placement.resume(given, trace, inputs)

        perform(trace, placement, inputs, opts, &Repeat.keep(&1, key, trace, placement, inputs))
    end
  end

  defp perform(trace, placement, inputs, opts, keep) do
    data = fn -> Enum.map(inputs, &Backend.data/1) end

    case opts[:nx_shard_mode] do
      nil -> trace |> Call.prepare(placement, opts) |> keep.() |> Prepared.run(data.())
      :profile -> Call.profile(trace, placement, data.(), opts)
      :explain -> Call.explain(trace, placement)
    end
  end

  # Libraries pass options meant for other compilers, so only near misses are refused.
  defp check_spelling!(opts) do
    options = if opts[:nx_shard_mode] == :place, do: [:donate | @options], else: @options

    for {key, _value} <- opts,
        key not in [:hooks | options],
        known <- options,
        String.jaro_distance(Atom.to_string(key), Atom.to_string(known)) > 0.88 do
      raise ArgumentError, "unknown option #{inspect(key)}, did you mean #{inspect(known)}?"
    end
  end
end
