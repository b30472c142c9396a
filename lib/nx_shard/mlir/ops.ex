defmodule NxShard.MLIR.Ops do
  @moduledoc false
  # Which module lowers which op. The ops that compute come in families, which see only tensors.
  #
  # A family's `names/0` lists its ops, and its custom calls by target, as in `@ApproxTopK`. Its
  # `lower/4` gets the name without the dialect, the op, the operands, and a combiner for each region.

  alias NxShard.IR.Expr
  alias NxShard.MLIR.{Combiner, Op, Source, Types}
  alias NxShard.MLIR.Ops.{Arithmetic, Indexing, LinAlg, Products, Random}
  alias NxShard.MLIR.Ops.{Reductions, Shapes, Sorting, Special}

  @families [Arithmetic, Indexing, LinAlg, Products, Random, Reductions, Shapes, Sorting, Special]
  @family_of for family <- @families, name <- family.names(), into: %{}, do: {name, family}

  @structural ~w(builtin.module func.func func.call func.return sdy.mesh sdy.return
                 sdy.manual_computation sdy.sharding_group sdy.propagation_barrier) ++
                Enum.map(
                  ~w(return while case if composite custom_call tuple get_tuple_element
                     optimization_barrier create_token after_all),
                  &"stablehlo.#{&1}"
                ) ++ NxShard.MLIR.Collectives.names() ++ NxShard.MLIR.Shardings.names()

  @spec check_known!(Op.t()) :: :ok
  def check_known!(%{name: name}) when is_map_key(@family_of, name) or name in @structural,
    do: :ok

  def check_known!(op), do: unknown!(op, "op #{Source.excerpt(op.name)}")

  @spec unknown!(Op.t(), String.t()) :: no_return()
  defp unknown!(op, what) do
    advice =
      if what =~ ~r/callback|debug/,
        do: "Remove jax.debug and callbacks from the function",
        else: "Write that step with the ops that docs/jax.md lists, and lower for the CPU"

    Source.fail!(op, "NxShard does not know the #{what}. #{advice}")
  end

  @doc "`combiners` is only called if the op has anything to compute."
  @spec lower(Op.t(), [Expr.t()], (-> [Combiner.t()])) :: [Expr.t()]
  def lower(op, args, combiners) do
    family = @family_of[op.name] || unknown!(op, kind(op))
    Op.fit!(op, op.outputs != [] and not List.keymember?(op.inputs ++ op.outputs, :tuple, 0))

    if Enum.all?(op.outputs, &Types.empty?/1),
      do: Enum.map(op.outputs, &empty/1),
      else: op |> short_name() |> family.lower(op, args, combiners.()) |> List.wrap()
  end

  defp kind(%{name: "@" <> target}), do: "custom call #{Source.excerpt(target)}"
  defp kind(op), do: "use of #{op.name} in this place"

  @spec short_name(Op.t()) :: String.t()
  def short_name(op), do: op.name |> :binary.split(".") |> List.last()

  @doc "The IR has no empty tensors. This stands for one, and no node may use it."
  @spec empty(Types.tensor()) :: Expr.t()
  def empty({element, shape}), do: Expr.new(:empty, [], Types.storage(element), shape)
end
