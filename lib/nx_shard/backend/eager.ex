defmodule NxShard.Backend.Eager do
  @moduledoc false
  # Runs one operation as a program of its own, so eager calls share the compiler's kernels,
  # sharding rules and cache.

  alias NxShard.Defn.{Adapter, Call, Placement, Trace}
  alias NxShard.IR.Type
  alias NxShard.Runtime.Cache

  # Copying a tensor of this size once more takes less time than compiling its part of a program.
  @small_bytes 64 * 1024
  @most_joined 128

  @doc "Calls the backend callback `op`. Tensors may be among `args`, or in lists there."
  @spec run(atom(), Nx.Tensor.t(), [term()]) :: Nx.Tensor.t()
  def run(op, out, args) do
    out = Adapter.template(out)

    check? =
      op in [:gather, :indexed_add, :indexed_put] and
        Nx.Defn.default_options()[:check_indices] == true

    {pattern, tensors} = Enum.map_reduce(args, [], &extract/2)

    trace =
      Cache.fetch({:eager, op, out, pattern, check?}, fn -> trace(op, out, pattern, check?) end)

    inputs = tensors |> Enum.reverse() |> Trace.take_used(trace)
    Call.run(trace, Placement.new(trace, [], inputs, []), inputs, %{})
  end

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

  # Only a compiled function takes a donation, so the templates lose that mark.
  defp extract(%Nx.Tensor{} = tensor, tensors), do: {Adapter.template(tensor), [tensor | tensors]}
  defp extract(list, tensors) when is_list(list), do: Enum.map_reduce(list, tensors, &extract/2)
  defp extract(static, tensors), do: {static, tensors}

  defp trace(op, out, pattern, check?) do
    {args, {vars, _count}} = Enum.map_reduce(pattern, {[], 0}, &parameterize/2)
    build = fn _vars -> apply(Nx.Defn.Expr, op, [out | args]) end

    Trace.new({NxShard.Backend, op, length(args) + 1}, Enum.reverse(vars), build, %{
      hooks: [],
      check_indices: check?
    })
  end

  defp parameterize(%Nx.Tensor{} = template, {vars, count}) do
    var = Nx.Defn.Expr.parameter(template, :root, count)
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
