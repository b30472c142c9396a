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

    {signature, tensors} = {signature([out | args]), tensors(args, [])}

    %{data: data} =
      if placed?(tensors) do
        trace =
          Cache.fetch({:eager, op, signature, check?}, fn -> trace(op, out, args, check?) end)

        inputs = Trace.take_used(tensors, trace)
        Call.run(trace, Placement.new(trace, [], inputs, []), inputs, %{})
      else
        {:eager, op, signature, check?, Cores.setting()}
        |> Cache.fetch(fn -> prepare(trace(op, out, args, check?)) end)
        |> Prepared.run(tensors)
      end

    %{Adapter.undonated(out) | data: data}
  end

  # Names have no part in the program.
  defp signature([arg | args]), do: [signature(arg) | signature(args)]

  defp signature(%Nx.Tensor{type: type, shape: shape, vectorized_axes: axes}),
    do: {Nx.Tensor, type, shape, axes}

  defp signature(static), do: static

  defp tensors([arg | args], later), do: tensors(arg, tensors(args, later))
  defp tensors(%Nx.Tensor{} = tensor, later), do: [tensor | later]
  defp tensors(_static, later), do: later

  defp placed?([%{data: %{placed?: true}} | _tensors]), do: true
  defp placed?([_tensor | tensors]), do: placed?(tensors)
  defp placed?([]), do: false

  defp prepare(trace),
    do: Prepared.new(trace, Call.prepare(trace, Placement.new(trace, [], trace.used, [])))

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
