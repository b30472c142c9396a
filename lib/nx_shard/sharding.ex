defmodule NxShard.Sharding do
  @moduledoc """
  How a tensor is split over a mesh, as `NxShard.sharding/1` returns it.

    * `mesh` is the `Nx.Defn.Mesh`.
    * `dims` has an entry for each dimension, vectorized ones first: the mesh axes that split it,
      major to minor. `[[:data], []]` splits rows and keeps columns whole. The tensor is
      replicated over the axes that do not appear. A mesh without names gives indices.
    * `partial` is `nil`, or like `{:sum, [:model]}` for a value whose parts on those axes are yet
      to be combined. That only happens inside a program, never in a stored tensor.

  A dimension of size `n` that is split `k` ways in all has pieces of `ceil(n / k)`, so the last
  ones may be short or empty. Where the mesh has `blocks` for that dimension, `n` counts those.
  """

  alias Nx.Defn.Mesh
  alias NxShard.Sharding.Spec

  @enforce_keys [:mesh, :dims]
  defstruct [:mesh, :dims, :partial]

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          dims: [[Mesh.axis()]],
          partial: nil | {:sum | :product | :max | :min | :and | :or | :xor, [Mesh.axis()]}
        }

  @typedoc "What one mesh axis does to a tensor."
  @type placement ::
          {:shard, non_neg_integer()} | :replicate | {:partial, kind :: atom()}

  @doc """
  Returns the view of PyTorch's DTensor: a placement for each mesh axis.

      iex> mesh = Nx.Defn.Mesh.new(data: 2, model: 2)
      iex> NxShard.Sharding.placements(%NxShard.Sharding{mesh: mesh, dims: [[], [:data]]})
      [{:shard, 1}, :replicate]

  Such a list is also a spec. It does not record the order of several axes on one dimension, and as
  a spec it takes them in the mesh's order.
  """
  @spec placements(t()) :: [placement()]
  def placements(%__MODULE__{} = sharding) do
    {pspec, mesh} = to_pspec(sharding)
    {kind, pending} = sharding.partial || {nil, []}
    pending = Enum.map(pending, &Mesh.axis_index(mesh, &1))

    for axis <- 0..(tuple_size(mesh.shape) - 1)//1 do
      cond do
        dim = Enum.find_index(pspec, &(axis in &1)) -> {:shard, dim}
        axis in pending -> {:partial, kind}
        true -> :replicate
      end
    end
  end

  def placements(other), do: refuse!(other)

  @doc false
  @spec refuse!(term()) :: no_return()
  def refuse!(other) do
    raise ArgumentError,
          "expected an %NxShard.Sharding{}, such as NxShard.sharding/1 returns, " <>
            "got: #{inspect(other, limit: 8)}"
  end

  # The struct may be a literal, so this checks it as a spec.
  @doc false
  @spec to_pspec(t()) :: {NxShard.Sharding.PartitionSpec.t(), Mesh.t()}
  def to_pspec(%__MODULE__{mesh: mesh, dims: dims}) do
    mesh = Mesh.normalize!(mesh)
    spec = Map.new(Enum.with_index(dims, &{&2, &1}))

    {spec |> Spec.resolve!(Enum.map(dims, fn _ -> nil end), mesh, "sharding") |> Spec.close(),
     mesh}
  end

  @doc false
  @spec from_pspec(NxShard.Sharding.PartitionSpec.t(), Mesh.t()) :: t()
  def from_pspec(pspec, mesh) do
    %__MODULE__{mesh: mesh, dims: Enum.map(pspec, &name_axes(&1, mesh))}
  end

  @doc false
  @spec name_axes([non_neg_integer()], Mesh.t()) :: [Mesh.axis()]
  def name_axes(indices, mesh), do: Enum.map(indices, &Enum.at(Mesh.axes(mesh), &1))
end
