defmodule NxShard.MLIR.Import.Collectives do
  @moduledoc false
  # The borders of manual regions, and the collectives inside them, as the ops that
  # `NxShard.Passes.Manual` lifts. Groups that lie along mesh axes use its collectives. For any
  # others, each device gathers more than it needs and looks its group's members up in a table.

  alias Nx.Defn.Mesh
  alias NxShard.IR.Build.{Elementwise, Indexing}
  alias NxShard.IR.Expr
  alias NxShard.MLIR.Import.{Combiner, Ops}
  alias NxShard.MLIR.Op
  alias NxShard.MLIR.Text.Dense
  alias NxShard.Sharding.PartitionSpec

  @typedoc "The mesh, and those of its axes that are manual here."
  @type region :: %{mesh: Mesh.t(), axes: PartitionSpec.axes()}

  @u32 {:u, 32}

  @spec signatures() :: %{String.t() => String.t()}
  def signatures do
    %{
      "stablehlo.all_reduce" => "_[*], _[*]... -> _[*]... with 1",
      "stablehlo.all_gather" => "_[*], _[*]... -> _[*]...",
      "stablehlo.all_to_all" => "_[*], _[*]... -> _[*]...",
      "stablehlo.reduce_scatter" => "_[*] -> _[*] with 1",
      "stablehlo.collective_permute" => "any[*s] -> any[*s]",
      "stablehlo.collective_broadcast" => "any[*s] -> any[*s]",
      "stablehlo.partition_id" => "-> ui32[]",
      "stablehlo.replica_id" => "-> ui32[]"
    }
  end

  @doc "Takes a device's piece. `region` is the one that it is already in, if any."
  @spec enter(Expr.t(), PartitionSpec.t(), region(), PartitionSpec.axes()) :: Expr.t()
  def enter(x, pspec, %{mesh: mesh, axes: []}, manual) do
    attrs = %{
      pspec: pspec,
      mesh: mesh,
      free: PartitionSpec.effective(all_axes(mesh) -- manual, mesh.shape)
    }

    Expr.new(:enter, [x], x.type, PartitionSpec.local_shape(x.shape, pspec, mesh.shape), attrs)
  end

  def enter(x, pspec, %{mesh: mesh}, _manual) do
    sizes = Tuple.to_list(PartitionSpec.local_shape(x.shape, pspec, mesh.shape))
    start = &Elementwise.compute(:multiply, [number(&1, mesh), &2], {:s, 64})
    Indexing.slice(x, Enum.zip_with(pspec, sizes, start), sizes)
  end

  @doc "The inverse of `enter/4`. Along the axes that `pspec` leaves out, the first device counts."
  @spec leave(Expr.t(), PartitionSpec.t(), region()) :: Expr.t()
  def leave(x, pspec, %{mesh: mesh, axes: []}) do
    shape = PartitionSpec.global_shape(x.shape, pspec, mesh.shape)
    Expr.new(:leave, [x], x.type, shape, %{pspec: pspec, mesh: mesh, first?: true})
  end

  def leave(x, pspec, %{mesh: mesh}),
    do:
      pspec
      |> Enum.with_index()
      |> Enum.reduce(x, fn {axes, dim}, x -> gather(x, axes, dim, mesh) end)

  @spec reduce(Expr.t(), Expr.kind(), PartitionSpec.axes(), Mesh.t()) :: Expr.t()
  def reduce(x, _kind, [], _mesh), do: x
  def reduce(x, kind, axes, mesh), do: collective(x, {:reduce, [kind, axes]}, x.shape, mesh)

  @doc "A device's place along these axes, the first of which is the major one."
  @spec number(PartitionSpec.axes(), Mesh.t()) :: Expr.t()
  def number(axes, mesh) do
    Enum.reduce(axes, Expr.scalar(0, @u32), fn axis, major ->
      scaled = Elementwise.compute(:multiply, [major, elem(mesh.shape, axis)], @u32)
      Elementwise.compute(:add, [scaled, index(axis, mesh)], @u32)
    end)
  end

  @doc "JAX's `axis_index` is `rem(div(partition_id, stride), size)`, which varies along one axis only."
  @spec coordinate(Expr.t(), Expr.t()) :: Expr.t() | nil
  def coordinate(
        %{attrs: %{function: :quotient}, args: [%{attrs: %{position: mesh}}, stride]},
        size
      ) do
    wanted = {Expr.to_number(stride), Expr.to_number(size)}

    Enum.find_value(Enum.with_index(PartitionSpec.strides(mesh.shape)), fn {stride, axis} ->
      if wanted == {{:ok, stride}, {:ok, elem(mesh.shape, axis)}},
        do: Expr.convert(index(axis, mesh), @u32)
    end)
  end

  def coordinate(_dividend, _divisor), do: nil

  @doc "Outside a manual region `mesh` is nil. JAX leaves out a region whose axes all have size 1."
  @spec lower(Op.t(), [Expr.t()], [Combiner.t()], Mesh.t() | nil) :: [Expr.t()]
  def lower(%{name: "stablehlo.replica_id"}, [], [], _mesh), do: [Expr.scalar(0, @u32)]
  def lower(%{name: "stablehlo.partition_id"}, [], [], nil), do: [Expr.scalar(0, @u32)]

  def lower(%{name: "stablehlo.partition_id"}, [], [], mesh) do
    position = Expr.map(:copy, [number(all_axes(mesh), mesh)])
    [put_in(position.attrs[:position], mesh)]
  end

  def lower(op, args, _combiners, nil) do
    alone? = Enum.all?(groups(op), &match?([_only], Enum.uniq(&1)))
    Op.check!(op, alone?, "it stands outside a manual region")
    args
  end

  def lower(op, args, combiners, mesh) do
    name = Ops.short_name(op)
    Op.check!(op, length(args) == length(op.outputs), "it needs a result for each operand")
    Enum.each(combiners, &Combiner.check_reduces!(op, &1, 1))
    groups = with [] when name != "collective_permute" <- groups(op), do: [positions(mesh)]

    Op.check!(
      op,
      Enum.all?(Enum.concat(groups), &(&1 in 0..(Mesh.size(mesh) - 1))),
      "it names a device that the mesh lacks"
    )

    Enum.zip_with(args, op.outputs, fn
      %{op: :empty}, type -> Ops.empty(type)
      x, _type -> exchange(name, op, x, combiners, groups, mesh)
    end)
  end

  defp exchange("collective_permute", op, x, [], pairs, mesh) do
    Op.check!(op, Enum.all?(pairs, &match?([_, _], &1)), "source_target_pairs must be pairs")
    sources = Map.new(pairs, fn [source, target] -> {target, source} end)
    Op.check!(op, map_size(sources) == length(pairs), "two pairs have the same target")
    receive_from(x, sources, mesh)
  end

  defp exchange("collective_broadcast", _op, x, [], groups, mesh),
    do: receive_from(x, Map.new(for group <- groups, id <- group, do: {id, hd(group)}), mesh)

  defp exchange(name, op, x, combiners, groups, mesh) do
    Op.check!(
      op,
      Enum.sort(Enum.concat(groups)) == positions(mesh),
      "its groups must name each device once"
    )

    group = %{all: groups, size: length(hd(groups)), axes: axes_of(groups, mesh), mesh: mesh}
    within(name, op, x, combiners, group)
  end

  defp within("all_reduce", _op, x, [function], group) do
    if (kind = Combiner.kind(function)) && group.axes,
      do: reduce(Expr.convert(x, hd(function.results).type), kind, group.axes, group.mesh),
      else: hd(Ops.Reductions.reduce(function, [members(x, group)], nil, [0]))
  end

  defp within("all_gather", op, x, [], group) do
    dim = Op.axis!(op, "all_gather_dim", Expr.rank(x))
    if group.axes, do: gather(x, group.axes, dim, group.mesh), else: join(members(x, group), dim)
  end

  defp within("reduce_scatter", op, x, [function], %{mesh: mesh} = group) do
    dim = divisible!(op, "scatter_dimension", x, group)

    if Combiner.kind(function) == :sum and group.axes do
      Enum.reduce(group.axes, Expr.convert(x, hd(function.results).type), fn axis, x ->
        shape = scale(x.shape, dim, 1, elem(mesh.shape, axis))
        collective(x, {:reduce_scatter, [axis, dim]}, shape, mesh)
      end)
    else
      own_piece(within("all_reduce", op, x, [function], group), dim, group)
    end
  end

  defp within("all_to_all", op, x, [], %{size: size} = group) do
    {split, joined} =
      {divisible!(op, "split_dimension", x, group),
       Op.axis!(op, "concat_dimension", Expr.rank(x))}

    shape = x.shape |> scale(split, 1, size) |> scale(joined, size, 1)

    case group.axes do
      [axis] -> collective(x, {:all_to_all, [axis, split, joined]}, shape, group.mesh)
      _other -> x |> members(group) |> own_piece(split + 1, group) |> join(joined)
    end
  end

  defp divisible!(op, key, x, group) do
    dim = Op.axis!(op, key, Expr.rank(x))
    Op.check!(op, rem(elem(x.shape, dim), group.size) == 0, "a group's size must divide #{key}")
    dim
  end

  defp groups(op) do
    key =
      if op.name == "stablehlo.collective_permute",
        do: "source_target_pairs",
        else: "replica_groups"

    %{type: {_element, {_count, size}}} =
      Op.fetch!(op, key, nil, "a matrix", &match?(%Dense{type: {_, {_, _}}}, &1))

    Enum.chunk_every(Op.integers!(op, key), max(size, 1))
  end

  # The axes, major to minor, that the groups run through, or nil if there are none such.
  defp axes_of([first | _] = groups, mesh) do
    axes =
      moving([first], mesh)
      |> Enum.sort_by(
        &(-Enum.find_index(first, fn id -> at(id, [&1], mesh) != at(hd(first), [&1], mesh) end))
      )

    places = Enum.to_list(0..(PartitionSpec.parts(axes, mesh.shape) - 1))
    in_order? = fn group -> Enum.map(group, &at(&1, axes, mesh)) == places end
    if moving(groups, mesh) -- axes == [] and Enum.all?(groups, in_order?), do: axes
  end

  defp moving(groups, mesh) do
    for axis <- all_axes(mesh),
        Enum.any?(groups, fn [first | ids] ->
          Enum.any?(ids, &(at(&1, [axis], mesh) != at(first, [axis], mesh)))
        end),
        do: axis
  end

  # A device that has no source gets zeros.
  defp receive_from(x, sources, mesh) do
    axes = moving(Enum.map(sources, &Tuple.to_list/1), mesh)

    from =
      for id <- positions(mesh),
          do: {at(id, axes, mesh), sources[id] && at(sources[id], axes, mesh)}

    with [axis] <- axes,
         along when length(along) == elem(mesh.shape, axis) <- Enum.sort(Enum.uniq(from)) do
      collective(x, {:permute, [axis, Enum.map(along, &elem(&1, 1))]}, x.shape, mesh)
    else
      _ ->
        got = pick(x, axes, for({_own, source} <- from, do: [source || 0]), mesh)
        gets? = lookup(for({_own, source} <- from, do: [if(source, do: 1, else: 0)]), mesh)
        Elementwise.select(Expr.reshape(gets?, {}), Expr.reshape(got, x.shape), 0, x.type)
    end
  end

  # The values of a device's group, along a new first dimension.
  defp members(x, %{axes: nil, mesh: mesh} = group) do
    axes = moving(group.all, mesh)
    rows = for ids <- group.all, id <- ids, do: {id, Enum.map(ids, &at(&1, axes, mesh))}
    pick(x, axes, rows |> Enum.sort() |> Enum.map(&elem(&1, 1)), mesh)
  end

  defp members(x, group), do: stack(x, group.axes, group.mesh)

  defp pick(x, axes, rows, mesh) do
    starts = Expr.reshape(lookup(rows, mesh), {length(hd(rows)), 1})

    x
    |> stack(axes, mesh)
    |> Expr.gather(starts, [0], [1])
    |> Expr.reshape(Tuple.insert_at(x.shape, 0, length(hd(rows))))
  end

  defp own_piece(x, dim, %{mesh: mesh} = group) do
    sizes = Tuple.to_list(scale(x.shape, dim, 1, group.size))

    rows =
      for ids <- group.all,
          {id, place} <- Enum.with_index(ids),
          do: {id, [place * Enum.at(sizes, dim)]}

    start = rows |> Enum.sort() |> Enum.map(&elem(&1, 1)) |> lookup(mesh) |> Expr.reshape({})
    Indexing.slice(x, Enum.map(Expr.axes(x), &if(&1 == dim, do: start, else: 0)), sizes)
  end

  # The row for the device, of one for each.
  defp lookup([row | _] = rows, mesh) do
    table = Expr.integers(Enum.concat(rows), {:s, 64}, {length(rows), length(row)})
    Indexing.slice(table, [number(all_axes(mesh), mesh), 0], [1, length(row)])
  end

  defp stack(x, axes, mesh),
    do: gather(Expr.reshape(x, Tuple.insert_at(x.shape, 0, 1)), axes, 0, mesh)

  defp join(stacked, dim) do
    shape = stacked.shape |> Tuple.delete_at(0) |> scale(dim, elem(stacked.shape, 0), 1)
    stacked |> Expr.move_axis(0, dim) |> Expr.reshape(shape)
  end

  defp gather(x, axes, dim, mesh) do
    List.foldr(axes, x, fn axis, x ->
      shape = scale(x.shape, dim, elem(mesh.shape, axis), 1)
      collective(x, {:all_gather, [axis, dim]}, shape, mesh)
    end)
  end

  defp collective(x, call, shape, mesh),
    do: Expr.new(:collective, [x], x.type, shape, %{call: call, mesh: mesh})

  defp index(axis, mesh),
    do: Expr.new(:collective, [], {:s, 32}, {}, %{call: {:axis_index, [axis]}, mesh: mesh})

  defp scale(shape, dim, times, over),
    do: put_elem(shape, dim, div(elem(shape, dim) * times, over))

  defp all_axes(mesh), do: PartitionSpec.all_axes(mesh.shape)
  defp positions(mesh), do: Enum.to_list(0..(Mesh.size(mesh) - 1))

  defp at(position, axes, %{shape: shape}) do
    strides = PartitionSpec.strides(shape)

    Enum.reduce(
      axes,
      0,
      &(&2 * elem(shape, &1) + rem(div(position, Enum.at(strides, &1)), elem(shape, &1)))
    )
  end
end
