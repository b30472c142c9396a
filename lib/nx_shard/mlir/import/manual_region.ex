defmodule NxShard.MLIR.Import.ManualRegion do
  @moduledoc false
  # Shardy's `manual_computation`, and the pair of custom calls that stood for it before.

  alias Nx.Defn.Mesh
  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.Expr
  alias NxShard.MLIR.Import.{Collectives, Lower, Ops, Shardings}
  alias NxShard.MLIR.{Op, Source}
  alias NxShard.Sharding.{Annotation, PartitionSpec}

  @doc "`body` maps the shards, and the axes that are manual inside, to its results."
  @spec lower(Op.t(), [Expr.t()], Shardings.t(), axes, ([Expr.t()], axes -> [Expr.t()])) :: [
          Expr.t()
        ]
        when axes: PartitionSpec.axes()
  def lower(op, args, shardings, outer, body) do
    [ins, outs] =
      for {key, types} <- [{"in_shardings", op.inputs}, {"out_shardings", op.outputs}],
          do:
            Op.fetch!(
              op,
              key,
              nil,
              "a sharding for each tensor",
              &shardings?(&1, length(types))
            )

    case manual_axes(op, List.first(ins ++ outs), shardings) do
      [] ->
        body.(args, outer)

      axes ->
        Op.check!(op, axes -- outer == axes, "it takes an axis that is manual already")

        border = %{
          op: op,
          shardings: shardings,
          axes: axes,
          outside: %{mesh: shardings.mesh, axes: outer}
        }

        results = body.(Enum.zip_with(args, ins, &enter(&1, &2, border)), outer ++ axes)

        Op.check!(
          op,
          length(results) == length(outs),
          "its region must give #{length(outs)} result(s)"
        )

        Enum.zip_with([results, outs, op.outputs], fn [x, sharding, type] ->
          leave(x, sharding, type, border)
        end)
    end
  end

  defp shardings?(list, count),
    do: is_list(list) and length(list) == count and Enum.all?(list, &match?(%{dims: _}, &1))

  defp manual_axes(_op, nil, _shardings), do: []

  defp manual_axes(op, sharding, shardings) do
    names = Op.fetch!(op, "manual_axes", nil, "a set of axes", &is_list/1)

    Op.check!(
      op,
      Enum.all?(names, &is_binary/1) and names == Enum.uniq(names),
      "manual_axes must be distinct whole axes"
    )

    axes = Shardings.axes(shardings, op, sharding, names)
    sizes = Map.new(Shardings.own_axes(shardings, op, sharding))

    if names != [] and
         PartitionSpec.parts(axes, shardings.mesh.shape) !=
           Enum.product(Enum.map(names, &sizes[&1])) do
      Source.fail!(
        op,
        "this region's mesh does not fit the program's #{Mesh.describe(shardings.mesh)}. " <>
          "Use one mesh for both"
      )
    end

    axes
  end

  defp enter(x, sharding, %{op: op, outside: %{mesh: mesh} = outside} = border) do
    {annotation, pspec, pending} = read(sharding, x.shape, border)

    sizes =
      Enum.zip_with(Tuple.to_list(x.shape), pspec, &(&1 / PartitionSpec.parts(&2, mesh.shape)))

    Op.check!(
      op,
      Enum.all?(sizes, &(&1 == trunc(&1))),
      "its manual axes must divide an operand evenly"
    )

    if x.op == :empty do
      %{x | shape: List.to_tuple(Enum.map(sizes, &trunc/1))}
    else
      shard = Collectives.enter(Lower.constrain(x, annotation), pspec, outside, border.axes)

      # Of the parts of an unreduced value, the first is the whole.
      if pending == [],
        do: shard,
        else: Elementwise.select(Collectives.number(pending, mesh), 0, shard, x.type)
    end
  end

  defp leave(%{op: :empty}, _sharding, type, _border), do: Ops.empty(type)

  defp leave(x, sharding, _type, %{outside: outside} = border) do
    {annotation, pspec, pending} = read(sharding, x.shape, border)

    x
    |> Collectives.reduce(:sum, pending, outside.mesh)
    |> Collectives.leave(pspec, outside)
    |> Lower.constrain(annotation)
  end

  defp read(sharding, shape, %{op: op, shardings: shardings, axes: axes}) do
    annotation = Shardings.resolve(shardings, op, sharding, shape)
    Op.check!(op, annotation, "its shardings must be on a mesh that has axes")
    manual = &Enum.filter(&1, fn axis -> axis in axes end)
    unreduced = Shardings.axes(shardings, op, sharding, sharding.unreduced)
    {annotation, Enum.map(Annotation.pspec(annotation), manual), manual.(unreduced)}
  end

  @doc "The older form has the sharding on the whole tensor's side of each call."
  @spec border(Op.t(), Expr.t(), Shardings.t()) :: Expr.t()
  def border(_op, x, %{mesh: nil}), do: x

  def border(%{name: "@SPMDFullToShardShape"} = op, x, %{mesh: mesh}) do
    all = fully_manual!(op, op.attrs["mhlo.sharding"], mesh)

    pspec =
      if x.op == :constrain,
        do: Annotation.pspec(Annotation.new(x.attrs.spec, 0)),
        else: PartitionSpec.replicated(x.shape)

    Collectives.enter(x, pspec, %{mesh: mesh, axes: []}, all)
  end

  def border(%{name: "@SPMDShardToFullShape"} = op, x, shardings) do
    [annotation] = Shardings.of(shardings, op, op.attrs, [x.shape])
    Op.check!(op, annotation, "it needs a sharding that says where each shard goes")
    Collectives.leave(x, Annotation.pspec(annotation), %{mesh: shardings.mesh, axes: []})
  end

  defp fully_manual!(_op, "{manual}", mesh), do: PartitionSpec.all_axes(mesh.shape)

  defp fully_manual!(op, _partly, _mesh),
    do:
      Source.fail!(
        op,
        "NxShard reads partly manual regions only in Shardy's form. Export with Shardy on"
      )

  @doc "The mesh, if this may be a manual region. The older form, with no names, marks only borders."
  @spec mesh(Shardings.t(), PartitionSpec.axes()) :: Mesh.t() | nil
  def mesh(%{mesh: mesh}, manual),
    do: if(mesh && (manual != [] or mesh.axis_names == nil), do: mesh)
end
