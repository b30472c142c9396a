defmodule NxShard.Backend do
  @moduledoc """
  The Nx backend whose tensors live in NxShard's runtime.

  Compiled functions return such tensors, and they stay sharded between calls. Nx's functions work
  on them outside `defn` too, each as a small program on the tensors' mesh.

      Nx.tensor([1.0, 2.0], backend: NxShard.Backend)

  The backend has no options, and ignores EXLA's. Use `NxShard.shard/3` to place a tensor on a mesh, and
  `NxShard.sharding/1` to see where one is. The struct's fields are private.
  """

  @behaviour Nx.Backend

  # No backend with a field fits the types of these callbacks, which describe a bare struct.
  @dialyzer :no_behaviours

  alias Nx.Defn.Mesh
  alias Nx.Tensor
  alias NxShard.Backend.Eager
  alias NxShard.Dispatch.Data
  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Buffer, Bytes, NIF}

  defstruct [:buffer, :sharding, :origin, placed?: false]

  # `placed?` tells a mesh that the user chose from one that the compiler did. `origin` is the plan
  # that gave the tensor.
  @typedoc "The data of a tensor on this backend. Its fields are private."
  @type t :: %__MODULE__{
          buffer: Data.t(),
          sharding: NxShard.Sharding.t() | nil,
          origin: NxShard.Defn.Placement.origin() | nil,
          placed?: boolean()
        }

  @typedoc "A tensor on this backend."
  @type tensor :: %Tensor{data: t()}

  @doc false
  @spec buffer(tensor() | Tensor.t()) :: NIF.buffer()
  def buffer(tensor), do: Data.here(data(tensor))

  @doc false
  @spec data(tensor() | Tensor.t()) :: Data.t()
  def data(%Tensor{data: %__MODULE__{buffer: data}}), do: data

  def data(%Tensor{data: %module{}} = tensor)
      when module in [Nx.Defn.Expr, Nx.TemplateBackend] do
    raise ArgumentError,
          "expected a tensor that has data, got a template or an expression: #{Kernel.inspect(tensor)}"
  end

  def data(%Tensor{} = tensor), do: Buffer.from_binary(Nx.to_binary(tensor), tensor.type)

  @impl true
  def init(opts) do
    # A configuration written for EXLA may have these.
    Keyword.validate!(opts, [:client, :device_id])
  end

  @impl true
  def from_binary(out, data, _opts) do
    %{out | data: %__MODULE__{buffer: Buffer.from_binary(data, out.type)}}
  end

  @impl true
  def to_binary(tensor, limit) do
    Data.to_binary(tensor.data.buffer, tensor.type, min(limit, Nx.flat_size(tensor)))
  end

  @impl true
  def constant(%Tensor{shape: {}} = out, number, opts) do
    from_binary(out, Nx.to_binary(Nx.BinaryBackend.constant(out, number, [])), opts)
  end

  def constant(out, number, opts) do
    broadcast(out, constant(%{out | shape: {}, names: []}, number, opts), out.shape, [])
  end

  @impl true
  def eye(out, _opts), do: Eager.run(:eye, out, [[]])

  @impl true
  def iota(out, axis, _opts), do: Eager.run(:iota, out, [axis, []])

  @impl true
  def backend_deallocate(tensor), do: Data.deallocate(tensor.data.buffer)

  @impl true
  def backend_copy(tensor, __MODULE__, _opts), do: update_in(tensor.data.buffer, &Data.share/1)

  def backend_copy(tensor, backend, opts),
    do: backend.from_binary(tensor, Nx.to_binary(tensor), opts)

  @impl true
  def backend_transfer(tensor, __MODULE__, _opts) do
    Data.check!(tensor.data.buffer)
    tensor
  end

  def backend_transfer(tensor, backend, opts) do
    copy = backend_copy(tensor, backend, opts)
    backend_deallocate(tensor)
    copy
  end

  @impl true
  def to_batched(out, tensor, opts) do
    {size, total} = {elem(out.shape, 0), elem(tensor.shape, 0)}
    rows = &Nx.slice_along_axis(tensor, &1, &2)
    last = if opts[:leftover] == :repeat, do: total - 1, else: total - size

    Stream.map(0..last//size, fn
      start when start + size <= total -> rows.(start, size)
      start -> Nx.concatenate([rows.(start, total - start), rows.(0, start + size - total)])
    end)
  end

  @impl true
  def inspect(tensor, opts) do
    values = values(tensor, opts)

    if Application.get_env(:nx_shard, :add_backend_on_inspect, true),
      do: Inspect.Algebra.line(label(NxShard.sharding(tensor)), values),
      else: values
  end

  defp values(tensor, opts) do
    if Data.held?(tensor.data.buffer) do
      limit = if opts.limit == :infinity, do: Nx.size(tensor), else: opts.limit + 1
      # Not every Nx can show 2- and 4-bit elements.
      data = Bytes.unpack(to_binary(tensor, limit), tensor.type)
      type = {elem(tensor.type, 0), 8 * Type.width(tensor.type)}
      Nx.Backend.inspect(%{tensor | type: type}, data, opts)
    else
      "(deallocated or donated)"
    end
  rescue
    error in NxShard.NodeError -> "(on #{Kernel.inspect(error.node)}, which did not answer)"
  end

  defp label(%{mesh: mesh, dims: dims}) do
    "NxShard.Backend<#{Mesh.describe(mesh)}, dims: #{Kernel.inspect(dims, charlists: :as_lists)}>"
  end

  @impl true
  def from_pointer(%Nx.Pointer{kind: :local} = pointer, type, shape, _backend_opts, opts) do
    out = Nx.template(shape, type, names: opts[:names])

    if pointer.data_size != Nx.byte_size(out) or elem(type, 1) < 8 do
      raise ArgumentError,
            "expected a pointer to #{Nx.byte_size(out)} bytes of a type of 8 bits or more, " <>
              "got #{Kernel.inspect(pointer.data_size)} bytes of #{Kernel.inspect(type)}"
    end

    %{
      out
      | data: %__MODULE__{
          buffer: Runtime.unwrap!(NIF.from_address(pointer.address, pointer.data_size))
        }
    }
  end

  def from_pointer(pointer, _type, _shape, _backend_opts, _opts) do
    raise ArgumentError,
          "expected an %Nx.Pointer{} of the kind :local, got: #{Kernel.inspect(pointer)}"
  end

  @impl true
  def to_pointer(tensor, opts) do
    if Keyword.get(opts, :mode, :local) != :local or elem(tensor.type, 1) < 8 do
      raise ArgumentError,
            "NxShard only gives :local pointers, to types of 8 bits or more, " <>
              "got #{Kernel.inspect(opts)} for #{Kernel.inspect(tensor.type)}"
    end

    if not is_reference(tensor.data.buffer) do
      raise ArgumentError,
            "a tensor on a mesh of nodes has no one address. Move it to this node with NxShard.shard/3"
    end

    address = Runtime.unwrap!(NIF.address(tensor.data.buffer))
    %Nx.Pointer{kind: :local, address: address, data_size: Nx.byte_size(tensor)}
  end

  @impl true
  def slice(out, tensor, starts, lengths, strides) do
    Eager.run(:slice, out, [tensor, as_data(starts), lengths, strides])
  end

  @impl true
  def put_slice(out, tensor, starts, update) do
    Eager.run(:put_slice, out, [tensor, as_data(starts), update])
  end

  # Starts are inputs, so that one compilation serves every offset.
  defp as_data(starts) do
    for start <- starts do
      if is_integer(start),
        do: Nx.tensor(start, type: :s64, backend: Nx.BinaryBackend),
        else: start
    end
  end

  @impl true
  def concatenate(out, tensors, axis), do: Eager.join(:concatenate, out, tensors, axis)

  @impl true
  def stack(out, tensors, axis), do: Eager.join(:stack, out, tensors, axis)

  @impl true
  def reduce(out, tensor, initial, opts, fun) do
    out = %{out | data: nil}

    Eager.jit(fn [x, initial] -> Nx.Defn.Expr.reduce(out, x, initial, opts, fun) end, [
      tensor,
      initial
    ])
  end

  @impl true
  def window_reduce(out, tensor, initial, window, opts, fun) do
    out = %{out | data: nil}
    reduce = fn [x, initial] -> Nx.Defn.Expr.window_reduce(out, x, initial, window, opts, fun) end
    Eager.jit(reduce, [tensor, initial])
  end

  # Nx documents this error. A compiled function cannot stop for it, and gives NaNs.
  @impl true
  def triangular_solve(out, a, b, opts) do
    singular = fn [a] -> Nx.any(Nx.logical_and(Nx.eye(a.shape), Nx.equal(a, 0))) end

    if Nx.to_number(Eager.jit(singular, [a])) == 1,
      do: raise(ArgumentError, "can't solve for singular matrix")

    Eager.run(:triangular_solve, out, [a, b, opts])
  end

  @impl true
  def block(block, _out, args, fun) do
    {tensors, opts} = Enum.split_while(args, &(not is_list(&1)))
    Eager.jit(&Nx.Defn.Expr.block(block, nil, &1 ++ opts, fun), tensors)
  end

  for {op, arity} <- Nx.Backend.behaviour_info(:callbacks),
      not Module.defines?(__MODULE__, {op, arity}) do
    args = Macro.generate_arguments(arity - 1, __MODULE__)

    @impl true
    def unquote(op)(out, unquote_splicing(args)), do: Eager.run(unquote(op), out, unquote(args))
  end
end
