defmodule NxShard.Sharding.Spec do
  @moduledoc false
  # Checks what a user wrote for one tensor, and turns it into an annotation for propagation.

  alias Nx.Defn.Mesh
  alias NxShard.Sharding.PartitionSpec

  @typedoc "For each dimension, its axes, or `:open` to leave it to propagation."
  @type annotation :: [PartitionSpec.axes() | :open]

  @doc "`names` has an entry for each dimension. `label` says in errors whose spec it is."
  @spec resolve!(term(), [atom()], Mesh.t() | nil, String.t()) :: annotation()
  def resolve!(:replicated, names, _mesh, _label), do: Enum.map(names, fn _ -> [] end)
  def resolve!(:auto, names, _mesh, _label), do: Enum.map(names, fn _ -> :open end)

  def resolve!(spec, names, mesh, label) when is_map(spec) and not is_struct(spec) do
    entries =
      for {dim, axes} <- spec, do: {dimension!(dim, names, label), axes!(axes, mesh, label)}

    {dims, axes} = Enum.unzip(entries)

    if dim = first_repeated(dims) do
      fail!(label, "#{inspect(spec)} names dimension #{dim} twice. Give each dimension once")
    end

    if axis = axes |> Enum.reject(&(&1 == :open)) |> Enum.concat() |> first_repeated() do
      fail!(
        label,
        "#{inspect(spec)} uses mesh axis #{inspect(Enum.at(Mesh.axes(mesh), axis))} twice. " <>
          "An axis can split only one dimension, once"
      )
    end

    by_dim = Map.new(entries)
    for dim <- 0..(length(names) - 1)//1, do: Map.get(by_dim, dim, [])
  end

  def resolve!(other, names, mesh, label) do
    cond do
      other == [] or placements?(other) ->
        from_placements!(other, names, mesh, label)

      placement?(other) ->
        fail!(
          label,
          "#{inspect(other)} is a placement, and a spec is a list of those, one for each mesh " <>
            "axis. :input_shardings takes such a list for each argument, as in " <>
            "[[{:shard, 0}, :replicate]]"
        )

      true ->
        fail!(
          label,
          "expected a spec like %{0 => [:data]}, :replicated or :auto, got: #{inspect(other)}"
        )
    end
  end

  @doc "Whether the term is meant as a list of placements."
  @spec placements?(term()) :: boolean()
  def placements?(term), do: is_list(term) and Enum.any?(term, &placement?/1)

  defp placement?({tag, _argument}), do: tag in [:shard, :partial]
  defp placement?(other), do: other == :replicate

  defp from_placements!(placements, _names, nil, label) do
    fail!(
      label,
      "there is no mesh for the placements #{inspect(placements)}. " <>
        "Pass the :mesh option, or place an argument with NxShard.shard/3"
    )
  end

  defp from_placements!(placements, names, mesh, label) do
    if length(placements) != tuple_size(mesh.shape) do
      fail!(
        label,
        "expected #{tuple_size(mesh.shape)} placement(s), one for each of the mesh axes " <>
          "#{inspect(Mesh.axes(mesh))}, got: #{inspect(placements)}"
      )
    end

    split = Enum.with_index(placements, &{placed_dimension!(&1, names, label), &2})
    for dim <- 0..(length(names) - 1)//1, do: for({^dim, axis} <- split, do: axis)
  end

  defp placed_dimension!(:replicate, _names, _label), do: nil
  defp placed_dimension!({:shard, dim}, names, label), do: dimension!(dim, names, label)

  defp placed_dimension!(other, _names, label) do
    why = if match?({:partial, _}, other), do: ". Only the compiler leaves a value partial"

    fail!(
      label,
      "expected each placement to be {:shard, dimension} or :replicate, " <>
        "got: #{inspect(other)}#{why}"
    )
  end

  @doc "Settles the open dimensions as whole."
  @spec close(annotation()) :: PartitionSpec.t()
  def close(annotation), do: Enum.map(annotation, &if(&1 == :open, do: [], else: &1))

  defp first_repeated(list), do: List.first(list -- Enum.uniq(list))

  defp dimension!(dim, names, _label) when dim in -length(names)..(length(names) - 1)//1 do
    Integer.mod(dim, length(names))
  end

  defp dimension!(dim, names, label) do
    (dim != nil && Enum.find_index(names, &(&1 === dim))) ||
      fail!(label, "the tensor has no dimension #{inspect(dim)}. #{dimension_choices(names)}")
  end

  defp dimension_choices([]), do: "It is a scalar, so its spec is %{} or :replicated"

  defp dimension_choices(names) do
    named = Enum.reject(names, &is_nil/1)

    "It has rank #{length(names)}, so use an index from #{-length(names)} to #{length(names) - 1}" <>
      if(named == [], do: "", else: " or one of #{inspect(named)}")
  end

  defp axes!(:open, _mesh, _label), do: :open
  defp axes!(axes, mesh, label) when is_list(axes), do: Enum.map(axes, &axis!(&1, mesh, label))
  defp axes!(axis, mesh, label), do: [axis!(axis, mesh, label)]

  defp axis!(axis, nil, label) do
    fail!(
      label,
      "there is no mesh with the axis #{inspect(axis)}. " <>
        "Pass the :mesh option, or place an argument with NxShard.shard/3"
    )
  end

  defp axis!(axis, mesh, label) do
    Mesh.axis_index(mesh, axis) ||
      fail!(
        label,
        "the mesh has no axis #{inspect(axis)}. Its axes are #{inspect(Mesh.axes(mesh))}"
      )
  end

  @spec fail!(String.t(), String.t()) :: no_return()
  defp fail!(label, message), do: raise(ArgumentError, "invalid #{label}: #{message}")
end
