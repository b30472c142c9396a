defmodule NxShard.Passes.Manual.Predication do
  @moduledoc false
  # Masks for loops and branches whose devices disagree, but must stay together: because they meet
  # in a collective, or are all played by one. Each then computes everything, and keeps what it chose.

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, PerDevice}
  alias NxShard.Sharding.PartitionSpec

  @type value :: PerDevice.t() | Expr.t()

  @doc "The devices of `active`, or of all if that is nil, whose predicate is `wanted`."
  @spec mask(value() | nil, value(), boolean(), PartitionSpec.mesh_shape()) :: PerDevice.t()
  def mask(active, predicate, wanted, mesh) do
    [yes, no] =
      for flag <- [wanted, not wanted], do: Expr.scalar(if(flag, do: 1, else: 0), {:u, 8})

    chosen = select(predicate, yes, no, mesh)
    if active, do: select(active, chosen, Expr.scalar(0, {:u, 8}), mesh), else: chosen
  end

  @spec select(value(), value(), value(), PartitionSpec.mesh_shape()) :: PerDevice.t()
  def select(predicate, yes, no, mesh) do
    [%{node: test}, %{node: yes}, %{node: no}] =
      Enum.map([predicate, yes, no], &PerDevice.lift(&1, mesh))

    ones = List.duplicate(1, Expr.rank(yes) - Expr.rank(test))
    test = Expr.reshape(test, List.to_tuple(Tuple.to_list(test.shape) ++ ones))
    PerDevice.new(Elementwise.select(test, yes, no, yes.type), mesh)
  end

  @spec any(PerDevice.t()) :: PerDevice.t()
  def any(mask), do: PerDevice.reduce(mask, :max, PartitionSpec.all_axes(mask.mesh))
end
