defmodule NxShard.Backend.Eager do
  @moduledoc false
  # Runs one operation as a program of its own, so eager calls share the compiler's kernels,
  # sharding rules and cache.

  alias NxShard.Defn.{Adapter, Call, Placement, Prepared, Trace}
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Cache, Cores}

  # Copying a tensor of this size once more takes less time than compiling its part of a program.
  @small_bytes 64 * 1024
  @most_joined 128

  @doc "Calls the backend callback `op`. Tensors may be among `args`, or in lists there."
  @spec run(atom(), Nx.Tensor.t(), [term()]) :: Nx.Tensor.t()
  def run(op, out, args) do
    check? =
      op in [:gather, :indexed_add, :indexed_put] and
        Nx.Defn.default_options()[:check_indices] == true

    %{type: type, shape: shape, vectorized_axes: axes} = out
    {key, tensors, placed?} = scan(args, [op, type, shape, axes, check?], [], false)
    tensors = Enum.reverse(tensors)

    {used, prepared} =
      if placed? do
        trace = Cache.fetch({:eager, key}, fn -> trace(op, out, args, check?) end)
        prepare(trace, Trace.take(tensors, trace.used))
      else
        Cache.fetch({:eager, key, Cores.setting()}, fn ->
          with trace <- trace(op, out, args, check?), do: prepare(trace, trace.used)
        end)
      end

    Adapter.with_data(out, Prepared.run(prepared, data(Trace.take(tensors, used))).data)
  end

  defp data([]), do: []
  defp data([tensor | tensors]), do: [NxShard.Backend.data(tensor) | data(tensors)]

  # Finds what the program depends on, which leaves out names, and the tensors with the last first.
  defp scan([], key, tensors, placed?), do: {key, tensors, placed?}

  defp scan(
         [
           %Nx.Tensor{data: data, type: type, shape: shape, vectorized_axes: axes} = tensor | args
         ],
         key,
         tensors,
         placed?
       ) do
    placed? = placed? or match?(%{placed?: true}, data)
    scan(args, [{:tensor, type, shape, axes} | key], [tensor | tensors], placed?)
  end

  defp scan([list | args], key, tensors, placed?) when is_list(list),
    do: scan(list ++ args, [{:list, length(list)} | key], tensors, placed?)

  defp scan([static | args], key, tensors, placed?),
    do: scan(args, [[static] | key], tensors, placed?)

  defp prepare(trace, inputs),
    do: {trace.used, Call.prepare(trace, Placement.new(trace, [], inputs, []), [])}

  @doc "Joins many small tensors a group at a time, so that one short program serves them all."
  @spec join(:concatenate | :stack, Nx.Tensor.t(), [Nx.Tensor.t()], non_neg_integer()) ::
          Nx.Tensor.t()
  def join(op, out, tensors, axis) do
    count = length(tensors)

    if count > @most_joined and Type.bytes(out.type, out.shape) <= count * @small_bytes do
      groups =
        for group <- Enum.chunk_every(tensors, @most_joined) do
          sizes = for x <- group, do: if(op == :stack, do: 1, else: elem(x.shape, axis))
          run(op, %{out | shape: put_elem(out.shape, axis, Enum.sum(sizes))}, [group, axis])
        end

      join(:concatenate, out, groups, axis)
    else
      run(op, out, [tensors, axis])
    end
  end

  defp trace(op, out, args, check?) do
    {args, {vars, _count}} = Enum.map_reduce(args, {[], 0}, &parameterize/2)
    build = fn _vars -> apply(Nx.Defn.Expr, op, [Adapter.template(out) | args]) end

    Trace.new({NxShard.Backend, op, length(args) + 1}, Enum.reverse(vars), build, %{
      hooks: [],
      check_indices: check?
    })
  end

  # Only a compiled function takes a donation, so the templates lose that mark.
  defp parameterize(%Nx.Tensor{} = tensor, {vars, count}) do
    var = Nx.Defn.Expr.parameter(Adapter.template(tensor), :root, count)
    {var, {[var | vars], count + 1}}
  end

  defp parameterize(list, vars) when is_list(list),
    do: Enum.map_reduce(list, vars, &parameterize/2)

  defp parameterize(static, vars), do: {static, vars}

  @doc "Compiles a function of `tensors` that calls Nx."
  @spec jit(([Nx.Tensor.t()] -> result), [Nx.Tensor.t()]) :: result when result: term()
  def jit(fun, tensors) do
    opts = [
      mesh: nil,
      input_shardings: nil,
      output_shardings: nil,
      pipeline: nil,
      on_conflict: :force
    ]

    args = tensors |> Enum.map(&Adapter.undonated/1) |> List.to_tuple()
    NxShard.jit_apply(&fun.(Tuple.to_list(&1)), [args], opts)
  end
end
