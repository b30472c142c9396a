defmodule NxShard.MLIR.Import.Ops do
  @moduledoc false
  # Which module lowers which op. The ops that compute come in families, which see only tensors.
  #
  # A family's `signatures/0` has a `NxShard.MLIR.Import.Signature` for each of its ops, and for its
  # custom calls by target, as in `@ApproxTopK`. Its `lower/4` gets the name without the dialect,
  # the op, the operands, and a combiner for each region. It checks the attributes, and what they
  # ask of the shapes. An exception there is a bug of ours.

  alias NxShard.IR.Expr
  alias NxShard.MLIR.Import.{Collectives, Combiner, Shardings, Signature}

  alias NxShard.MLIR.Import.Ops.{
    Arithmetic,
    Contractions,
    Fourier,
    Indexing,
    LinAlg,
    Random,
    Reductions,
    Shapes,
    Sorting,
    Special
  }

  alias NxShard.MLIR.{Op, Source, Types}

  @families [Arithmetic, Fourier, Indexing, LinAlg, Contractions, Random] ++
              [Reductions, Shapes, Sorting, Special]
  @family_of for family <- @families,
                 {name, _text} <- family.signatures(),
                 into: %{},
                 do: {name, family}

  # These are read where they belong, and are never evaluated.
  @declarations ~w(builtin.module func.func func.return stablehlo.return sdy.return sdy.mesh)

  # `NxShard.MLIR.Refine` replaces these before anything is evaluated.
  @dynamic NxShard.MLIR.Refine.StaticForms.names()

  @identity "any[*s] -> any[*s]"

  # `NxShard.MLIR.Import.Lower` has these.
  @structural %{
    "func.call" => "_... -> _...",
    "stablehlo.composite" => "_... -> _...",
    "stablehlo.custom_call" => "_... -> _...",
    "stablehlo.optimization_barrier" => "_... -> _...",
    "stablehlo.tuple" => "_... -> _",
    "stablehlo.get_tuple_element" => "_ -> _",
    "stablehlo.create_token" => "-> i1[0]",
    "stablehlo.after_all" => "i1[0]... -> i1[0]",
    "stablehlo.while" => "_[*]... -> _[*]... with 2",
    "stablehlo.if" => "i1[] -> _[*]... with 2",
    "stablehlo.case" => "i32[] -> _[*]... with some",
    "sdy.manual_computation" => "_[*]... -> _[*]... with 1",
    "sdy.sharding_group" => "_[*] ->",
    "sdy.propagation_barrier" => @identity,
    "@Sharding" => "_... -> _...",
    "@LayoutConstraint" => @identity,
    "@annotate_device_placement" => "_... -> _...",
    "@SPMDFullToShardShape" => "any[*] -> any[*]",
    "@SPMDShardToFullShape" => "any[*] -> any[*]"
  }

  @signatures [@structural, Map.new(Shardings.names(), &{&1, @identity})]
              |> Enum.concat(Enum.map([Collectives | @families], & &1.signatures()))
              |> Enum.concat()
              |> Signature.table()

  @spec check_known!(Op.t()) :: :ok
  def check_known!(%{name: name}) when name in @dynamic, do: :ok

  def check_known!(%{name: name}) when is_map_key(@signatures, name) or name in @declarations,
    do: :ok

  def check_known!(op), do: unknown!(op, "op #{Source.excerpt(op.name)}")

  @doc "Checks an op that is about to be evaluated against its signature."
  @spec check!(Op.t()) :: :ok
  def check!(op), do: Signature.check!(@signatures[op.name] || unknown!(op, kind(op)), op)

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
    family = Map.fetch!(@family_of, op.name)

    name = short_name(op)

    if Enum.all?(op.outputs, &Types.empty?/1) do
      Enum.map(op.outputs, &empty/1)
    else
      filled? = takes_empties?(name) or not Enum.any?(op.inputs, &Types.empty?/1)
      Op.check!(op, filled?, "an operand is empty, but its result is not")
      List.wrap(family.lower(name, op, args, combiners.()))
    end
  end

  defp takes_empties?("@lapack_" <> _routine), do: true

  defp takes_empties?(name) do
    name in ~w(concatenate pad dynamic_update_slice get_dimension_size gather scatter dot dot_general
               convolution reduce reduce_window select_and_scatter)
  end

  defp kind(%{name: "@" <> target}), do: "custom call #{Source.excerpt(target)}"
  defp kind(op), do: "use of #{op.name} in this place"

  @spec short_name(Op.t()) :: String.t()
  def short_name(op), do: op.name |> :binary.split(".") |> List.last()

  @doc "The IR has no empty tensors. This stands for one, and no node may use it."
  @spec empty(Types.tensor()) :: Expr.t()
  def empty({element, shape}), do: Expr.new(:empty, [], Types.storage(element), shape)
end
