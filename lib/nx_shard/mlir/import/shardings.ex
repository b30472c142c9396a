defmodule NxShard.MLIR.Import.Shardings do
  @moduledoc false
  # A program's meshes, and its shardings as annotations on the one mesh that it runs on.
  #
  # Any axis, whether of another mesh, a sub-axis or one of XLA's tile assignments, is a stride and a
  # size in the order of the devices. It is honoured if whole axes of the program's mesh make that
  # up. Otherwise its dimension is only split by the axes before it, which changes no result.

  alias Nx.Defn.Mesh
  alias NxShard.MLIR.Import.Tilings
  alias NxShard.MLIR.{Op, Source}
  alias NxShard.MLIR.Text.Attributes
  alias NxShard.Sharding.{Annotation, PartitionSpec}

  defstruct [:mesh, named: %{}]

  @type t :: %__MODULE__{mesh: Mesh.t() | nil, named: %{String.t() => Attributes.mesh()}}

  @doc "The ops that give their operand a sharding, and do nothing else."
  @spec names() :: [String.t()]
  def names do
    Enum.map(
      ~w(sharding_constraint reshard all_gather all_slice all_to_all all_reduce reduce_scatter
         collective_permute sharded_to_unreduced replicated_to_unreduced),
      &"sdy.#{&1}"
    )
  end

  @doc "The program's mesh is its largest, and among those the first with the most axes."
  @spec new([Op.t()]) :: t()
  def new(ops) do
    declared =
      for %{name: "sdy.mesh"} = op <- ops,
          do: {op, Op.fetch!(op, "mesh", nil, "a mesh", &match?({:mesh, _, _}, &1))}

    inline = for op <- ops, %{mesh: {:mesh, _, _} = mesh} <- written(op), do: {op, mesh}

    meshes =
      for {op, {:mesh, [_ | _] = axes, ids}} <- declared ++ inline, do: mesh!(op, axes, ids)

    tilings = for op <- ops, text when is_binary(text) <- written(op), do: {op, text}

    named = Map.new(declared, fn {op, mesh} -> {Op.string!(op, "sym_name"), mesh} end)

    mesh =
      Enum.max_by(meshes, &{Mesh.size(&1), tuple_size(&1.shape)}, fn -> Tilings.mesh(tilings) end)

    for %{name: "sdy.manual_computation"} = op <- ops,
        %{mesh: _, dims: _} = sharding <- Enum.take(written(op), 1),
        reduce: %__MODULE__{named: named, mesh: mesh} do
      shardings ->
        %{shardings | mesh: refine(shardings.mesh, own_axes(shardings, op, sharding), op)}
    end
  end

  # A manual region cannot be coarsened, so the mesh's axes are cut where the region's mesh cuts them.
  defp refine(%{axis_names: [_ | _]} = mesh, other, op) do
    cuts =
      other |> Enum.map(&elem(&1, 1)) |> List.to_tuple() |> PartitionSpec.strides() |> Enum.uniq()

    strides = PartitionSpec.strides(mesh.shape)

    axes =
      for {name, size, stride} <- Enum.zip([mesh.axis_names, Tuple.to_list(mesh.shape), strides]) do
        inner =
          for cut <- cuts,
              cut > stride and cut < stride * size,
              rem(cut, stride) == 0 and rem(stride * size, cut) == 0,
              do: cut

        sizes = Enum.zip_with([stride * size | inner], inner ++ [stride], &div/2)
        if inner == [], do: [{name, size}], else: Enum.with_index(sizes, &{"#{name}.#{&2}", &1})
      end

    mesh!(op, Enum.concat(axes), mesh.device_ids)
  end

  defp refine(mesh, _other, _op), do: mesh

  defp written(%{attrs: attrs}) do
    owners =
      for %{} = owner <- List.flatten([attrs, attrs["arg_attrs"], attrs["res_attrs"]]), do: owner

    keys = ~w(mhlo.sharding sdy.sharding sharding out_sharding in_shardings out_shardings)
    List.flatten(for owner <- owners, key <- keys, do: Map.get(owner, key, []))
  end

  defp mesh!(op, axes, ids) do
    Mesh.new(axes, device_ids: ids)
  rescue
    error in ArgumentError -> Source.fail!(op, error.message)
  end

  @doc "An annotation or nil for each of `shapes`, from the attributes of an op, argument or result."
  @spec of(t(), Op.t(), term(), [tuple()]) :: [Annotation.t() | nil]
  def of(shardings, op, attrs, shapes) do
    written =
      case attrs do
        %{"sdy.sharding" => written} -> List.wrap(written)
        %{"mhlo.sharding" => text} when is_binary(text) -> Tilings.split(text, length(shapes))
        _none -> Enum.map(shapes, fn _ -> nil end)
      end

    Op.check!(
      op,
      shapes == [] or length(written) == length(shapes),
      "it needs a sharding for each result"
    )

    Enum.zip_with(written, shapes, &(&1 && resolve(shardings, op, &1, &2)))
  end

  @spec resolve(t(), Op.t(), term(), tuple()) :: Annotation.t() | nil
  def resolve(shardings, op, text, shape) when is_binary(text) do
    with %{} = mesh <- shardings.mesh,
         dims when is_list(dims) <- Tilings.dimensions(op, text, shape) do
      open = Tilings.unspecified(op)
      %Annotation{dims: Enum.with_index(dims, &{cover_all(mesh, &1), &2 in open, 0})}
    end
  end

  def resolve(shardings, op, %{dims: dims, replicated: replicated} = sharding, shape) do
    axes = &axes(shardings, op, sharding, &1)
    splits = Enum.map(dims, &axes.(elem(&1, 0)))

    if own_axes(shardings, op, sharding) != [] do
      Op.check!(
        op,
        length(dims) == tuple_size(shape),
        "a sharding has #{length(dims)} dimension(s), but its tensor has #{tuple_size(shape)}"
      )

      used = Enum.concat(splits)
      Op.check!(op, used == Enum.uniq(used), "a sharding uses a mesh axis twice")

      %Annotation{
        dims:
          Enum.zip_with(splits, dims, fn axes, {_, open?, priority} -> {axes, open?, priority} end),
        barred: Enum.flat_map(replicated, &axes.([&1]))
      }
    end
  end

  def resolve(_shardings, op, _other, _shape), do: Op.invalid!(op, "expected a sharding")

  @doc "The axes of the program's mesh for those of a sharding, up to the first that it lacks."
  @spec axes(t(), Op.t(), Attributes.sharding(), [Attributes.axis()]) :: PartitionSpec.axes()
  def axes(%{mesh: mesh} = shardings, op, sharding, axes) do
    own = own_axes(shardings, op, sharding)

    axes
    |> Enum.map(fn axis ->
      {name, before, size} = with name when is_binary(name) <- axis, do: {name, 1, nil}
      index = Enum.find_index(own, &(elem(&1, 0) == name))
      Op.check!(op, index, "the mesh has no axis \"#{Source.excerpt(name)}\"")
      [whole | minor] = own |> Enum.drop(index) |> Enum.map(&elem(&1, 1))
      size = size || whole

      Op.check!(
        op,
        before > 0 and size > 0 and rem(whole, before * size) == 0,
        "a sub-axis does not divide its axis"
      )

      if size == whole and own == Enum.zip(mesh.axis_names, Tuple.to_list(mesh.shape)),
        do: [index],
        else: cover(mesh, {Enum.product(minor) * div(whole, before * size), size})
    end)
    |> Enum.take_while(& &1)
    |> Enum.concat()
  end

  @doc "The axes of the mesh that a sharding is written for."
  @spec own_axes(t(), Op.t(), Attributes.sharding()) :: [{String.t(), integer()}]
  def own_axes(_shardings, _op, %{mesh: {:mesh, axes, _ids}}), do: axes

  def own_axes(shardings, op, %{mesh: name}) do
    Op.check!(op, shardings.named[name], "there is no mesh @#{Source.excerpt(name)}")
    elem(shardings.named[name], 1)
  end

  defp cover_all(mesh, runs),
    do: runs |> Enum.map(&cover(mesh, &1)) |> Enum.take_while(& &1) |> Enum.concat()

  defp cover(mesh, {stride, size}) do
    axes =
      for {low, axis} <- Enum.with_index(PartitionSpec.strides(mesh.shape)),
          elem(mesh.shape, axis) > 1 and low >= stride and
            low * elem(mesh.shape, axis) <= stride * size,
          do: axis

    if PartitionSpec.parts(axes, mesh.shape) == size, do: axes
  end
end
