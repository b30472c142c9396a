defmodule NxShard.Defn.Host do
  @moduledoc false
  # Serves a run's calls back into Elixir, in the caller's process.

  alias Nx.Defn.Composite
  alias NxShard.Backend
  alias NxShard.Defn.{Adapter, Leaves}
  alias NxShard.IR.Build.{Elementwise, Reductions}
  alias NxShard.IR.{Expr, Type}
  alias NxShard.Runtime.{Collector, NIF}

  @typedoc "Templates are containers whose tensors have no data."
  @type callee ::
          {:hook, Adapter.callback(), template :: term()}
          | {:runtime_call, function(), keyword(), template :: term(), result :: term()}
          | {:out_of_range, tuple(), [non_neg_integer()], Nx.Tensor.t()}

  @spec template(term()) :: term()
  def template(container),
    do: Composite.traverse(container, &Adapter.template(Nx.to_tensor(&1)))

  @spec serve(callee(), [NIF.buffer()], %{atom() => function()} | nil) :: [NIF.buffer()]
  def serve({:hook, callback, template}, buffers, hooks) do
    hook(callback, hooks).(fill(template, buffers))
    []
  end

  def serve({:runtime_call, fun, opts, template, expected}, buffers, _hooks) do
    result = fun.(fill(template, buffers), opts)

    if not Nx.compatible?(expected, result) do
      raise "expected the runtime_call function to match the given output template " <>
              "#{inspect(expected)}, got: #{inspect(result)}"
    end

    for leaf <- Composite.flatten_list([result]), do: Backend.buffer(Nx.to_tensor(leaf))
  end

  def serve({:out_of_range, shape, axes, template}, buffers, _hooks) do
    {index, axis} =
      template
      |> fill(buffers)
      |> Nx.to_flat_list()
      |> Enum.zip(Stream.cycle(axes))
      |> Enum.find(fn {index, axis} -> index not in 0..(elem(shape, axis) - 1) end)

    raise ArgumentError,
          "index #{index} is out of bounds for axis #{axis} in shape #{inspect(shape)}"
  end

  defp hook({:fn, fun}, _hooks), do: fun
  defp hook({:named, name, default}, hooks), do: hooks[name] || default || (& &1)

  defp fill(template, buffers) do
    Leaves.zip(template, buffers, fn tensor, buffer ->
      Collector.make_room(Type.width(tensor.type) * Nx.flat_size(tensor))
      %{tensor | data: %Backend{buffer: buffer}}
    end)
  end

  @doc "Passes on the rows of `indices`, unless one lies outside `shape` along `axes`."
  @spec check_indices(Expr.t(), tuple(), [non_neg_integer()]) :: Expr.t()
  def check_indices(indices, shape, axes) do
    sizes = Expr.integers(Enum.map(axes, &elem(shape, &1)), {:u, 64})
    # As unsigned numbers, negative indices are too large as well.
    outside = Elementwise.compute(:greater_equal, [indices, sizes], {:u, 64})
    any_outside = Reductions.reduce(:max, outside, Expr.axes(outside), {:u, 8})

    since = Expr.next_id()
    # Nx cannot list every count of 2- and 4-bit elements.
    wide = Expr.convert(indices, Type.wide(indices.type))
    refused = Expr.tap({:out_of_range, shape, axes, Nx.template(wide.shape, wide.type)}, [wide])
    checked = Expr.branch(any_outside, since, [refused], [Expr.scalar(0, {:u, 8})])
    Expr.add_dependency(indices, checked)
  end
end
