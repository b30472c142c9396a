defmodule NxShard.Defn.Markers do
  @moduledoc false
  # NxShard's own ops, as metadata nodes of an Nx expression. Each carries its gradient, so Nx never
  # looks inside one, and it may have another shape than its operand.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.Defn.{Adapter, Leaves, ManualBody, Specs}
  alias NxShard.IR.Expr
  alias NxShard.Sharding.{PartitionSpec, Spec}

  # `Nx.Tensor.t()` only admits backends whose struct has no fields.
  @type traced :: %Nx.Tensor{}
  @type gradient :: (traced() -> traced())

  @spec mark(traced(), atom(), map(), tuple(), gradient()) :: traced()
  def mark(x, op, attrs, shape, gradient) do
    backward = fn g ->
      if g.vectorized_axes != [] or tuple_size(g.shape) > tuple_size(shape) do
        raise ArgumentError,
              "the gradient of a vectorized value cannot pass through NxShard.shard_map/4. " <>
                "Devectorize the value and sum it, or take one gradient for each entry"
      end

      [gradient.(Nx.broadcast(g, shape))]
    end

    %{
      Nx.Defn.Expr.metadata(x, %{nx_shard: {op, attrs}, custom_grad: {[x], backward}})
      | shape: shape
    }
  end

  @spec lower({atom(), map()}, Expr.t(), traced()) :: Expr.t()
  def lower({op, attrs}, x, out), do: Expr.new(op, [x], out.type, out.shape, attrs)

  @spec constrain(term(), term(), keyword()) :: term()
  def constrain(container, spec, opts) do
    priority = Keyword.validate!(opts, priority: 0)[:priority]

    if not (is_integer(priority) and priority >= 0) do
      raise ArgumentError,
            "expected :priority to be an integer from 0 on, got: #{inspect(priority)}"
    end

    if Nx.Defn.Compiler.current() == NxShard do
      container = Composite.traverse(container, &Nx.Defn.Expr.tensor/1)
      specs = Specs.per_tensor(spec, container, "spec given to NxShard.constrain/3")
      Leaves.zip(container, specs, &if(&2, do: bind(&1, &2, priority), else: &1))
    else
      container
    end
  end

  # The spec's dimensions count the vectorized ones, so the marker goes on the plain tensor.
  defp bind(x, spec, priority) do
    plain = Nx.devectorize(x)

    %{x | data: bind_plain(plain, %{spec: {spec, plain.names}, priority: priority}).data}
  end

  # A cotangent may gain vectorized axes, which the spec knows nothing of.
  defp bind_plain(x, attrs) do
    backward = fn g ->
      [if(g.shape == x.shape and g.vectorized_axes == [], do: bind_plain(g, attrs), else: g)]
    end

    Nx.Defn.Expr.metadata(x, %{nx_shard: {:constrain, attrs}, custom_grad: {[x], backward}})
  end

  @spec shard_map(function(), Mesh.like(), term(), term()) :: function()
  def shard_map(fun, mesh, in_specs, out_specs) when is_function(fun) do
    mesh = Mesh.normalize!(mesh)
    {:arity, arity} = Function.info(fun, :arity)

    if not (is_list(in_specs) and length(in_specs) == arity) do
      raise ArgumentError,
            "expected NxShard.shard_map/4's in_specs to be a list of #{arity} spec(s), " <>
              "one for each argument, got: #{inspect(in_specs)}"
    end

    traced = &trace(fun, Tuple.to_list(&1), mesh, in_specs, out_specs)

    Nx.Defn.Compiler.fun(arity, fn args ->
      case Nx.Defn.Compiler.current() do
        nil ->
          NxShard.jit_apply(traced, [List.to_tuple(args)], mesh: mesh)

        NxShard ->
          traced.(List.to_tuple(args))

        other ->
          raise ArgumentError,
                "NxShard.shard_map/4 needs the compiler NxShard, but runs under #{inspect(other)}"
      end
    end)
  end

  @doc "The mesh of the manual region that is being traced."
  @spec mesh!() :: Mesh.t()
  def mesh! do
    Process.get(__MODULE__) ||
      raise ArgumentError,
            "NxShard.Collective only works inside a function given to NxShard.shard_map/4"
  end

  @doc """
  Notes on collectives that were just made whether they were called in a branch.

  An expression does not show whether a value that only one branch uses was written there or before.
  The call stack does, as far as it goes. Its depth is fixed here, since ExUnit raises the VM's.
  """
  @spec note_place(term()) :: term()
  def note_place(collectives) do
    {:current_stacktrace, frames} = Process.info(self(), :current_stacktrace)
    place = frames |> Enum.take(8) |> Enum.find_value(:unknown, &place/1)

    Composite.traverse(collectives, fn
      %{data: %{op: :metadata, args: [x, %{nx_shard: {:collective, attrs}} = metadata]}} = node ->
        marker = {:collective, Map.put_new(attrs, :place, place)}
        put_in(node.data.args, [x, %{metadata | nx_shard: marker}])

      unchanged ->
        unchanged
    end)
  end

  defp place({__MODULE__, :trace, _arity, _location}), do: :top

  defp place(frame) do
    case Adapter.tracing(frame) do
      :while -> :top
      :cond -> :branch
      :grad -> :unknown
      nil -> nil
    end
  end

  defp trace(fun, args, mesh, in_specs, out_specs) do
    if Process.get(__MODULE__),
      do: raise(ArgumentError, "NxShard.shard_map/4 cannot stand inside another")

    shards =
      Enum.with_index(Enum.zip(args, in_specs), fn {arg, spec}, index ->
        label = "in_specs of NxShard.shard_map/4 for argument #{index + 1}"
        each_leaf(arg, spec, mesh, label, &enter(&1, &2, mesh))
      end)

    Process.put(__MODULE__, mesh)

    try do
      apply(fun, shards)
      |> Composite.traverse(&Nx.Defn.Expr.tensor/1)
      |> ManualBody.prepare(&enter(&1, PartitionSpec.replicated(&1.shape), mesh))
      |> each_leaf(out_specs, mesh, "out_specs of NxShard.shard_map/4", &leave(&1, &2, mesh))
    after
      Process.delete(__MODULE__)
    end
  end

  defp each_leaf(container, spec, mesh, label, fun) do
    container = Composite.traverse(container, &Nx.Defn.Expr.tensor/1)
    annotations = Specs.for_container(spec, container, mesh, label)

    Leaves.zip(container, annotations, fn tensor, annotation ->
      if tensor.vectorized_axes != [] or :open in List.wrap(annotation) do
        raise ArgumentError,
              "invalid #{label}: a manual region takes neither vectorized tensors, nor :auto or :open"
      end

      fun.(tensor, Spec.close(annotation || PartitionSpec.replicated(tensor.shape)))
    end)
  end

  # An argument's gradient is summed over the devices that hold the same shard.
  defp enter(x, pspec, mesh) do
    local = PartitionSpec.local_shape(x.shape, pspec, mesh.shape)

    if PartitionSpec.global_shape(local, pspec, mesh.shape) != x.shape do
      raise ArgumentError,
            "NxShard.shard_map/4 needs dimensions that divide evenly, but an argument of shape " <>
              "#{inspect(x.shape)} is split #{inspect(Enum.map(pspec, &PartitionSpec.parts(&1, mesh.shape)), charlists: :as_lists)} ways"
    end

    gradient = &(&1 |> sum(others(pspec, mesh), mesh) |> leave(pspec, mesh))
    mark(x, :enter, %{pspec: pspec, mesh: mesh}, local, gradient)
  end

  # Each replica of a result gets an equal share of its cotangent.
  defp leave(x, pspec, mesh) do
    replicas = PartitionSpec.parts(others(pspec, mesh), mesh.shape)
    global = PartitionSpec.global_shape(x.shape, pspec, mesh.shape)
    gradient = &Nx.divide(enter(&1, pspec, mesh), replicas)
    mark(x, :leave, %{pspec: pspec, mesh: mesh}, global, gradient)
  end

  @spec sum(traced(), PartitionSpec.axes(), Mesh.t()) :: traced()
  def sum(x, [], _mesh), do: x

  def sum(x, axes, mesh),
    do: collective(x, {:reduce, [:sum, axes]}, mesh, x.shape, &sum(&1, axes, mesh))

  @doc "`call` names a function of `NxShard.IR.PerDevice` and its further arguments."
  @spec collective(traced(), {atom(), list()}, Mesh.t(), tuple(), gradient()) :: traced()
  def collective(x, call, mesh, shape, gradient),
    do: mark(x, :collective, %{call: call, mesh: mesh}, shape, gradient)

  defp others(pspec, mesh), do: PartitionSpec.all_axes(mesh.shape) -- Enum.concat(pspec)
end
