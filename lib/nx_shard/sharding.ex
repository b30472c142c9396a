defmodule NxShard.Sharding do
  @moduledoc """
  How a tensor is laid over a mesh.

    * `mesh` is the `Nx.Defn.Mesh`.
    * `dims` has an entry for each dimension, vectorized ones first: the mesh axes that split it,
      major to minor. `[[:data], []]` splits rows and keeps columns whole. The tensor is
      replicated over the axes that do not appear. A mesh without names gives indices.
    * `partial` is `nil`, or like `{:sum, [:model]}` for a value whose parts on those axes are yet
      to be combined. That only happens inside a program, never in a stored tensor.

  A dimension of size `n` that is split `k` ways in all has pieces of `ceil(n / k)`, so the last
  ones may be short or empty.
  """

  alias Nx.Defn.Mesh

  @enforce_keys [:mesh, :dims]
  defstruct [:mesh, :dims, :partial]

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          dims: [[Mesh.axis()]],
          partial: nil | {:sum | :product | :max | :min, [Mesh.axis()]}
        }

  @doc false
  @spec from_layout(NxShard.Sharding.Layout.t(), Mesh.t()) :: t()
  def from_layout(layout, mesh) do
    %__MODULE__{mesh: mesh, dims: Enum.map(layout, &name_axes(&1, mesh))}
  end

  @doc false
  @spec name_axes([non_neg_integer()], Mesh.t()) :: [Mesh.axis()]
  def name_axes(indices, mesh), do: Enum.map(indices, &Enum.at(Mesh.axes(mesh), &1))
end
