defmodule NxShard.Dispatch.Data do
  @moduledoc false
  # A tensor's elements: a buffer on this node, or shards on the nodes of a mesh.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Run.{DevicePut, Leases, Remote}
  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Buffer, NIF}
  alias NxShard.Sharding.{PartitionSpec, Region}

  @type t :: NIF.buffer() | Remote.t()

  @doc "A buffer with all of it."
  @spec here(t(), keyword()) :: NIF.buffer()
  def here(data, opts \\ [])
  def here(%Remote{} = remote, opts), do: Remote.read(remote, Region.whole(remote.shape), opts)
  def here(buffer, _opts), do: buffer

  @doc "A result where tensors of its mesh are kept. A pipeline leaves shards also if it has no nodes."
  @spec settle(Remote.t(), Mesh.t()) :: t()
  def settle(remote, %{nodes: nil}),
    do: tap(here(remote), fn _buffer -> deallocate(remote) end)

  def settle(remote, _mesh), do: remote

  @doc "Another handle on the same elements, which is deallocated separately."
  @spec share(t()) :: t()
  def share(%Remote{} = remote), do: Remote.share(remote)
  def share(buffer), do: Buffer.share(buffer)

  @doc "Like `share/1`, with the elements where the mesh's devices can reach them."
  @spec place(t(), Type.t(), tuple(), PartitionSpec.t(), Mesh.t(), keyword()) :: t()
  def place(data, type, shape, pspec, mesh, opts \\ []) do
    if mesh.nodes,
      do: DevicePut.place(data, type, shape, pspec, mesh, opts),
      else: Buffer.share(here(data, opts))
  end

  @spec deallocate(t()) :: :ok | :already_deallocated
  def deallocate(%Remote{} = remote), do: Remote.deallocate(remote)
  def deallocate(buffer), do: NIF.deallocate(buffer)

  @spec held?(t()) :: boolean()
  def held?(%Remote{} = remote), do: Leases.held?(remote.id, remote.lease)
  def held?(buffer), do: NIF.held_bytes(buffer) > 0

  @doc "Raises if it has been deallocated."
  @spec check!(t()) :: term()
  def check!(%Remote{} = remote), do: Remote.check!(remote)
  def check!(buffer), do: held?(buffer) or Runtime.unwrap!(NIF.address(buffer))

  @doc "Reads the first `count` elements. Few more than those leave other nodes."
  @spec to_binary(t(), Type.t(), non_neg_integer()) :: bitstring()
  def to_binary(%Remote{} = remote, type, count) do
    buffer = Remote.read(remote, Region.leading(remote.shape, max(count, 1)), [])
    tap(Buffer.to_binary(buffer, type, count), fn _data -> NIF.deallocate(buffer) end)
  end

  def to_binary(buffer, type, count), do: Buffer.to_binary(buffer, type, count)
end
