defmodule NxShard.MLIR.Import.Idioms do
  @moduledoc false
  # Undoes two changes that JAX makes to a program when it exports it. Both keep the results, but
  # hide ops that the runtime has fast kernels for.
  #
  #   * Some of CHLO's ops become composites, which spell them out: a `top_k` as a whole sort, say.
  #   * Constants move to the top of their function, out of the comparator of a sort for example.

  alias NxShard.MLIR.Import.Ops.{Arithmetic, Sorting, Special}
  alias NxShard.MLIR.Op

  @chlo for family <- [Arithmetic, Sorting, Special],
            {"chlo." <> _ = op, _signature} <- family.signatures(),
            do: op

  @isolated ~w(builtin.module func.func sdy.manual_computation)
  @control ~w(stablehlo.while stablehlo.case stablehlo.if)

  @spec restore([Op.t()]) :: [Op.t()]
  def restore(ops), do: block(ops, %{})

  defp block(ops, scalars) do
    {ops, _scalars} =
      Enum.map_reduce(ops, scalars, fn
        %{name: "stablehlo.constant", results: [name], outputs: [{_element, {}}]} = op, scalars ->
          {op, Map.put(scalars, name, op)}

        op, scalars ->
          {op(op, scalars), scalars}
      end)

    ops
  end

  defp op(%{name: "stablehlo.composite", attrs: %{"name" => name}} = op, _scalars)
       when name in @chlo,
       do: %{op | name: name, attrs: Map.delete(op.attrs, "decomposition")}

  defp op(%{regions: []} = op, _scalars), do: op

  defp op(op, scalars) do
    regions =
      for %{params: params, ops: ops} = region <- op.regions do
        outer = Map.drop(scalars, for({name, _type} <- params, do: {name, 0}))

        cond do
          op.name in @isolated -> %{region | ops: block(ops, %{})}
          op.name in @control -> %{region | ops: block(ops, outer)}
          true -> %{region | ops: with_own_constants(ops, outer)}
        end
      end

    %{op | regions: regions}
  end

  # No text can spell the names of the copies.
  defp with_own_constants(ops, scalars) do
    used = for op <- ops, {name, _at} <- op.operands, is_map_key(scalars, name), do: name
    copies = Map.new(used, fn {name, index} -> {{name, index}, {"(#{name})", index}} end)
    rename = fn {name, at} -> {Map.get(copies, name, name), at} end

    for(name <- Enum.uniq(used), do: %{scalars[name] | results: [copies[name]]}) ++
      for(op <- ops, do: %{op | operands: Enum.map(op.operands, rename)})
  end
end
