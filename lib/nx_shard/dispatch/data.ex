defmodule NxShard.Dispatch.Data do
  @moduledoc false
  # A tensor's elements: a buffer on this node, or shards on the nodes of a mesh.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Run.{DevicePut, Leases, Remote}
  alias NxShard.IR.Type
  alias NxShard.Runtime
  alias NxShard.Runtime.{Buffer, Bytes, NIF}
  alias NxShard.Sharding.{PartitionSpec, Region}

  @type t :: NIF.buffer() | Remote.t()

  @doc "A buffer with all of it."
  @spec here(t()) :: NIF.buffer()
  def here(%Remote{} = remote), do: Remote.gather(remote)
  def here(buffer), do: buffer

  @doc "Another handle on the same elements, which is deallocated separately."
  @spec share(t()) :: t()
  def share(%Remote{} = remote), do: Remote.share(remote)
  def share(buffer), do: Buffer.share(buffer)

  @doc "Like `share/1`, with the elements where the mesh's devices can reach them."
  @spec place(t(), Type.t(), tuple(), PartitionSpec.t(), Mesh.t()) :: t()
  def place(data, _type, _shape, _pspec, %{nodes: nil}), do: Buffer.share(here(data))
  def place(data, type, shape, pspec, mesh), do: DevicePut.place(data, type, shape, pspec, mesh)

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
    data = Remote.read(remote, Region.leading(remote.shape, max(count, 1)))
    # What this node holds is read in place, and would keep its whole shard alive.
    data = if count < Tuple.product(remote.shape), do: Bytes.copy(data), else: data
    Buffer.leading(data, type, count)
  end

  def to_binary(buffer, type, count), do: Buffer.to_binary(buffer, type, count)
end
