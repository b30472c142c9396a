defmodule NxShard.Defn.Compiler do
  @moduledoc false
  # What `NxShard`'s compiler callbacks do.

  alias Nx.Defn.Mesh
  alias NxShard.Defn.{Call, Pipeline, Place, Placement, Trace}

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
    call(Trace.fetch(key, vars, fun, trace_options!(opts)), vars, args_list, opts)
  end

  @spec compile(function(), [term()], ([term()] -> term()), keyword()) :: ([thunks()] -> [term()])
  def compile(key, vars, fun, opts) do
    trace = Trace.fetch(key, vars, fun, trace_options!(opts))

    # Specs without a mesh can only be read once the arguments bring one, and only they know their stages.
    if !opts[:pipeline] && (opts[:mesh] || !(opts[:input_shardings] || opts[:output_shardings])) do
      Call.prepare(trace, Placement.new(trace, vars, trace.used, opts))
    end

    &call(trace, vars, &1, opts)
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
    check_indices = Keyword.get(opts, :check_indices, false)

    if not is_boolean(check_indices) do
      raise ArgumentError,
            "expected :check_indices to be a boolean, got: #{inspect(check_indices)}"
    end

    %{hooks: Map.keys(opts[:hooks] || %{}), check_indices: check_indices}
  end

  defp call(trace, vars, args_list, opts) do
    cond do
      opts[:nx_shard_mode] == :place ->
        Enum.map(args_list, &Place.call(trace, vars, &1, opts))

      opts[:pipeline] ->
        for thunks <- args_list, do: Pipeline.call(trace, vars, Enum.map(thunks, & &1.()), opts)

      true ->
        plain_call(trace, vars, args_list, opts)
    end
  end

  defp plain_call(trace, vars, args_list, opts) do
    for thunks <- args_list do
      inputs = thunks |> Trace.take_used(trace) |> Enum.map(& &1.())
      placement = Placement.new(trace, vars, inputs, opts)

      placement =
        if opts[:input_shardings], do: placement, else: Placement.resume(placement, trace, inputs)

      case opts[:nx_shard_mode] do
        nil -> Call.run(trace, placement, inputs, opts[:hooks] || %{}, opts)
        :profile -> Call.profile(trace, placement, inputs, opts[:hooks] || %{}, opts)
        :explain -> Call.explain(trace, placement)
        :trace -> trace
      end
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
