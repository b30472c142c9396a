defmodule NxShard.Backend do
  @moduledoc """
  The Nx backend whose tensors live in NxShard's runtime.

  Compiled functions return such tensors, and they stay sharded between calls. Nx's functions work
  on them outside `defn` too, each as a small program on the tensors' mesh.

      Nx.tensor([1.0, 2.0], backend: NxShard.Backend)

  The backend takes no options. Use `NxShard.shard/3` to place a tensor on a mesh, and
  `NxShard.sharding/1` to see where one is. The struct's fields are private.
  """

  @behaviour Nx.Backend

  alias Nx.Tensor
  alias NxShard.Backend.Eager
  alias NxShard.Runtime.{Buffer, NIF}

  defstruct [:buffer, :sharding, placed?: false]

  @typedoc "`placed?` tells a mesh that the user chose from one that the compiler did."
  @type t :: %__MODULE__{
          buffer: reference(),
          sharding: NxShard.Sharding.t() | nil,
          placed?: boolean()
        }

  @doc false
  @spec buffer(Tensor.t()) :: NIF.buffer()
  def buffer(%Tensor{data: %__MODULE__{buffer: buffer}}), do: buffer

  def buffer(%Tensor{data: %module{}} = tensor)
      when module in [Nx.Defn.Expr, Nx.TemplateBackend] do
    raise ArgumentError,
          "expected a tensor that has data, got a template or an expression: #{Kernel.inspect(tensor)}"
  end

  def buffer(%Tensor{} = tensor), do: Buffer.from_binary(Nx.to_binary(tensor), tensor.type)

  @impl true
  def init(opts), do: Keyword.validate!(opts, [])

  @impl true
  def from_binary(out, data, _opts) do
    %{out | data: %__MODULE__{buffer: Buffer.from_binary(data, out.type)}}
  end

  @impl true
  def to_binary(tensor, limit) do
    Buffer.to_binary(tensor.data.buffer, tensor.type, min(limit, Nx.flat_size(tensor)))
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
  def backend_deallocate(tensor), do: NIF.deallocate(tensor.data.buffer)

  @impl true
  def backend_copy(tensor, __MODULE__, _opts), do: update_in(tensor.data.buffer, &Buffer.share/1)

  def backend_copy(tensor, backend, opts),
    do: backend.from_binary(tensor, Nx.to_binary(tensor), opts)

  @impl true
  def backend_transfer(tensor, __MODULE__, _opts), do: tensor

  def backend_transfer(tensor, backend, opts) do
    copy = backend_copy(tensor, backend, opts)
    backend_deallocate(tensor)
    copy
  end

  @impl true
  def to_batched(out, tensor, opts) do
    whole = backend_copy(tensor, Nx.BinaryBackend, [])

    out
    |> Nx.BinaryBackend.to_batched(whole, opts)
    |> Stream.map(&Nx.backend_copy(&1, __MODULE__))
  end

  @impl true
  def inspect(tensor, opts) do
    limit = if opts.limit == :infinity, do: Nx.size(tensor), else: opts.limit + 1
    Nx.Backend.inspect(tensor, to_binary(tensor, limit), opts)
  end

  @impl true
  @spec from_pointer(term(), tuple(), tuple(), keyword(), keyword()) :: no_return()
  def from_pointer(_pointer, _type, _shape, _backend_opts, _opts) do
    raise ArgumentError, "NxShard does not support the operation from_pointer"
  end

  @impl true
  @spec to_pointer(Tensor.t(), keyword()) :: no_return()
  def to_pointer(_tensor, _opts) do
    raise ArgumentError, "NxShard does not support the operation to_pointer"
  end

  @impl true
  def block(block, _out, args, fun) do
    {tensors, opts} = Enum.split_while(args, &(not is_list(&1)))
    Eager.jit(&apply(fun, [block | &1 ++ opts]), tensors)
  end

  for {op, arity} <- Nx.Backend.behaviour_info(:callbacks),
      not Module.defines?(__MODULE__, {op, arity}) do
    args = Macro.generate_arguments(arity - 1, __MODULE__)

    @impl true
    def unquote(op)(out, unquote_splicing(args)), do: Eager.run(unquote(op), out, unquote(args))
  end
end
