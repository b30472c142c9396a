defmodule NxShard.Defn.ShardJit do
  @moduledoc false
  # `Nx.Defn.shard_jit/3`: joins the devices' arguments, runs an ordinary call, and deals out its
  # result.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.Defn.{Compiler, Leaves, Shards, Specs}
  alias NxShard.Sharding
  alias NxShard.Sharding.{PartitionSpec, Tiles}

  @doc "What `NxShard.shard_jit/3` does. Nx would fail obscurely on anything but lists of arguments."
  @spec wrap(function(), Mesh.like(), keyword()) :: ([[term()]] -> [term()])
  def wrap(fun, mesh, opts) do
    mesh = Mesh.normalize!(mesh)
    jitted = Nx.Defn.shard_jit(fun, mesh, opts)
    &jitted.(check_lists!(&1, mesh))
  end

  @doc "The compiler's callback. `vars` has the shapes of the first device's arguments."
  @spec run(function(), Mesh.like(), [term()], function(), [Compiler.thunks()], keyword()) ::
          [term()]
  def run(fun, mesh, vars, _traced, args_list, opts) do
    mesh = Mesh.normalize!(mesh)
    inputs = inputs!(vars, check_lists!(args_list, mesh), mesh, opts[:input_shardings])

    # Nx has already dealt with a compilation that is under way.
    opts = Keyword.merge(opts, mesh: mesh, input_shardings: nil, on_conflict: :force)

    # EXLA's tests give replicas different values, and expect each device to use its own. So there
    # is a run for each group of devices whose replicas are equal: normally, one for all.
    unequal = Enum.flat_map(inputs, &unequal_replicas(&1, mesh))
    axes = unequal |> Enum.map(& &1.axis) |> Enum.uniq()
    groups = Tiles.held(Enum.map(axes, &[&1]), mesh.shape)

    results =
      Map.new(Enum.uniq(groups), fn group ->
        args = Leaves.arguments(vars, Enum.map(inputs, &join(&1, Enum.zip(axes, group), mesh)))
        if unequal != [], do: check_apart!(unequal, NxShard.explain(fun, args, opts), mesh)
        {group, deal(NxShard.jit_apply(fun, args, opts), inputs, mesh, opts[:output_shardings])}
      end)

    Enum.with_index(groups, &Enum.at(results[&1], &2))
  end

  defp check_lists!(lists, mesh) do
    lists? = is_list(lists) and Enum.all?(lists, &is_list/1)

    if not (lists? and length(lists) == Mesh.size(mesh)) do
      raise ArgumentError,
            "expected shard_jit to be given a list of #{Mesh.size(mesh)} argument list(s), one " <>
              "for each device of the mesh, got " <>
              if(lists?, do: "#{length(lists)}", else: inspect(lists, limit: 8))
    end

    lists
  end

  defp inputs!(_vars, _args_list, _mesh, nil) do
    raise ArgumentError,
          "input_shardings are required for sharding with shard_jit, to say how the devices' " <>
            "arguments fit together. Pass a spec for each argument, such as [%{0 => [0]}]"
  end

  defp inputs!(vars, [first | _] = args_list, mesh, specs) do
    for {thunks, id} <- Enum.zip(args_list, mesh.device_ids), length(thunks) != length(first) do
      raise ArgumentError,
            "expected shard_jit's argument lists to be alike, but device #{hd(mesh.device_ids)}'s " <>
              "has #{length(first)} tensor(s) and device #{id}'s has #{length(thunks)}"
    end

    columns = Enum.zip_with(args_list, fn thunks -> Enum.map(thunks, & &1.()) end)

    Enum.zip_with([columns, Specs.for_inputs(specs, vars, mesh), labels(vars)], fn
      [pieces, annotation, label] ->
        pspec = Shards.close(annotation, hd(pieces))
        shape = Shards.whole_shape!(pieces, pspec, mesh, label)
        %{pieces: pieces, pspec: pspec, shape: shape, label: label}
    end)
  end

  defp labels(vars) do
    for {var, number} <- Enum.with_index(vars, 1),
        {leaf, count} <- Enum.with_index(Composite.flatten_list([var]), 1) do
      within = if not is_struct(var, Nx.Tensor), do: "tensor #{count} of "
      {leaf.data.args, "#{within}argument #{number} of shard_jit"}
    end
    |> Enum.sort()
    |> Enum.map(&elem(&1, 1))
  end

  defp unequal_replicas(input, mesh) do
    for {axis, first, second} <- Shards.unequal_replicas(input.pieces, input.pspec, mesh),
        do: %{axis: axis, devices: "#{first} and #{second}", label: input.label}
  end

  # Of the replicas, takes those at the `fixed` coordinates.
  defp join(input, fixed, mesh) do
    fixed = Enum.reject(fixed, fn {axis, _at} -> axis in Enum.concat(input.pspec) end)

    input.pieces
    |> Enum.zip_with(Tiles.grid(Tuple.to_list(mesh.shape)), fn piece, place ->
      if Enum.all?(fixed, fn {axis, at} -> Enum.at(place, axis) == at end), do: piece
    end)
    |> Shards.join(input.shape, input.pspec, mesh)
  end

  defp check_apart!(unequal, plan, mesh) do
    for %{axis: axis, devices: devices, label: label} <- unequal,
        [name] = Sharding.name_axes([axis], mesh),
        collective <- plan.collectives,
        name in collective.axes do
      raise ArgumentError,
            "invalid shards for #{label}: devices #{devices} are replicas under its spec, but " <>
              "their values differ, and the function has a collective (#{collective.kind}) over " <>
              "their mesh axis #{inspect(name)}. Give them the same tensor, or split a " <>
              "dimension between them"
    end
  end

  defp deal(result, inputs, mesh, specs) do
    annotations = Specs.for_container(specs, result, mesh, ":output_shardings")
    given = Enum.flat_map(inputs, &Enum.zip(Tuple.to_list(&1.shape), &1.pspec))

    shards =
      Enum.zip_with(Composite.flatten_list([result]), annotations, fn tensor, annotation ->
        List.to_tuple(Shards.split(tensor, result_pspec(tensor, annotation, given), mesh))
      end)

    for position <- 0..(Mesh.size(mesh) - 1),
        do: Leaves.zip(result, shards, fn _tensor, shards -> elem(shards, position).tensor end)
  end

  # A result has no offsets, so it is split unevenly only where the caller expects that: as a spec
  # says, or as an argument is. Elsewhere it loses minor axes until it divides, as in EXLA.
  defp result_pspec(tensor, annotation, given) do
    {pspec, mesh} = Sharding.to_pspec(NxShard.sharding(tensor))
    sizes = Tuple.to_list(Nx.devectorize(tensor).shape)

    Enum.zip_with([sizes, pspec, annotation || Enum.map(sizes, fn _ -> :open end)], fn
      [size, axes, :open] ->
        length(axes)..0//-1
        |> Enum.map(&Enum.take(axes, &1))
        |> Enum.find(
          &({size, &1} in given or rem(size, PartitionSpec.parts(&1, mesh.shape)) == 0)
        )

      [_size, _axes, declared] ->
        declared
    end)
  end
end
