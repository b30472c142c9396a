defmodule NxShard.Collective do
  @moduledoc """
  Communication between devices, inside a function given to `NxShard.shard_map/4`.

  A collective is an exchange in which a group of devices take part. Outside `shard_map` the compiler
  inserts them for you. [Per-device code](shard_map.md) has an introduction.

  Each takes a tensor, and then a mesh axis by name or index. Devices that differ only along that axis
  take part together. A container of tensors works too, and the reductions take a list of axes. All have
  gradients.

      iex> mesh = Nx.Defn.Mesh.new(x: 2)
      iex> add_up = &NxShard.Collective.psum(&1, :x)
      iex> total = NxShard.shard_map(add_up, mesh, [%{0 => :x}], :replicated)
      iex> Nx.to_list(total.(Nx.tensor([1, 2, 10, 20])))
      [11, 22]

  A gradient taken inside the function is that of the sum of all devices' values. So for the mean of
  the devices' losses, take `pmean/2` of the gradient of each one's own loss.

  Every device must reach a collective. One inside a loop or branch whose condition may differ
  between devices is refused when the function is compiled.
  """

  import Nx.Defn

  alias Nx.Defn.Mesh
  alias NxShard.Defn.Markers
  alias NxShard.Sharding.PartitionSpec

  @typedoc "A tensor expression, at the shape that one device sees."
  @type result :: %Nx.Tensor{}

  @typedoc "One result, or a container of them like the one given."
  @type results :: result() | Nx.Container.t()

  @doc "The sum of the devices' tensors, in their type."
  @spec psum(Nx.t() | Nx.Container.t(), Mesh.axis() | [Mesh.axis()]) :: results()
  deftransform psum(tensors, axes) do
    each(tensors, &Markers.sum(&1, axes!(axes), Markers.mesh!()))
  end

  @doc "The mean of the devices' tensors."
  @spec pmean(Nx.t() | Nx.Container.t(), Mesh.axis() | [Mesh.axis()]) :: results()
  deftransform pmean(tensors, axes) do
    count = PartitionSpec.parts(axes!(axes), Markers.mesh!().shape)

    tensors
    |> each(
      &Markers.sum(Nx.as_type(&1, Nx.Type.to_aggregate(&1.type)), axes!(axes), Markers.mesh!())
    )
    |> Nx.Defn.Composite.traverse(&Nx.divide(&1, count))
  end

  @doc "The elementwise maximum of the devices' tensors."
  @spec pmax(Nx.t() | Nx.Container.t(), Mesh.axis() | [Mesh.axis()]) :: results()
  deftransform pmax(tensors, axes),
    do: each(tensors, &extreme(&1, :max, axes!(axes), Markers.mesh!()))

  @doc "The elementwise minimum of the devices' tensors."
  @spec pmin(Nx.t() | Nx.Container.t(), Mesh.axis() | [Mesh.axis()]) :: results()
  deftransform pmin(tensors, axes),
    do: each(tensors, &extreme(&1, :min, axes!(axes), Markers.mesh!()))

  @doc "Concatenates the devices' tensors along the dimension `:axis`, which defaults to 0."
  @spec all_gather(Nx.t(), Mesh.axis(), keyword()) :: result()
  deftransform all_gather(tensor, mesh_axis, opts \\ []) do
    dim = Keyword.validate!(opts, axis: 0)[:axis]
    each(tensor, &gather(&1, axis!(mesh_axis), Nx.axis_index(&1, dim), Markers.mesh!()))
  end

  @doc "Sums the devices' tensors, and gives each its piece of the dimension `:axis`, which defaults to 0."
  @spec reduce_scatter(Nx.t(), Mesh.axis(), keyword()) :: result()
  deftransform reduce_scatter(tensor, mesh_axis, opts \\ []) do
    dim = Keyword.validate!(opts, axis: 0)[:axis]
    each(tensor, &scatter(&1, axis!(mesh_axis), Nx.axis_index(&1, dim), Markers.mesh!()))
  end

  @doc """
  Sends piece `i` of the dimension `:split_axis` to device `i`, which concatenates what it gets along
  `:concat_axis`. Both default to 0.
  """
  @spec all_to_all(Nx.t(), Mesh.axis(), keyword()) :: result()
  deftransform all_to_all(tensor, mesh_axis, opts \\ []) do
    opts = Keyword.validate!(opts, split_axis: 0, concat_axis: 0)

    each(tensor, fn x ->
      [split, concat] = for key <- [:split_axis, :concat_axis], do: Nx.axis_index(x, opts[key])
      exchange(x, axis!(mesh_axis), split, concat, Markers.mesh!())
    end)
  end

  @doc "Sends the tensor along `{source, destination}` pairs of indices. A device that gets none has zeros."
  @spec ppermute(Nx.t(), Mesh.axis(), [{non_neg_integer(), non_neg_integer()}]) :: result()
  deftransform ppermute(tensor, mesh_axis, pairs) do
    {axis, mesh} = {axis!(mesh_axis), Markers.mesh!()}
    indices = Enum.to_list(0..(elem(mesh.shape, axis) - 1))

    if not (is_list(pairs) and Enum.all?(pairs, &match?({_, _}, &1)) and
              pairs |> Enum.unzip() |> Tuple.to_list() |> Enum.all?(&(&1 -- indices == []))) do
      raise ArgumentError,
            "expected {source, destination} pairs of indices below #{length(indices)}, with no " <>
              "source and no destination twice, got: #{inspect(pairs)}"
    end

    each(tensor, &permute(&1, axis, pairs, mesh))
  end

  @doc "This device's index along the mesh axis, as an s32 scalar."
  @spec axis_index(Mesh.axis()) :: result()
  deftransform axis_index(mesh_axis) do
    Markers.collective(
      Nx.Defn.Expr.tensor(0),
      {:axis_index, [axis!(mesh_axis)]},
      Markers.mesh!(),
      {},
      &Nx.multiply(&1, 0)
    )
  end

  # The gradient goes to the devices that hold the extreme, in equal shares.
  defp extreme(x, kind, axes, mesh) do
    Markers.collective(x, {:reduce, [kind, axes]}, mesh, x.shape, fn g ->
      holds = Nx.as_type(Nx.equal(x, extreme(x, kind, axes, mesh)), g.type)

      g
      |> Markers.sum(axes, mesh)
      |> Nx.multiply(holds)
      |> Nx.divide(Markers.sum(holds, axes, mesh))
    end)
  end

  defp gather(x, axis, dim, mesh) do
    shape = joined(x.shape, dim, axis, mesh)
    Markers.collective(x, {:all_gather, [axis, dim]}, mesh, shape, &scatter(&1, axis, dim, mesh))
  end

  defp scatter(x, axis, dim, mesh) do
    shape = cut!(x.shape, dim, axis, mesh)

    Markers.collective(
      x,
      {:reduce_scatter, [axis, dim]},
      mesh,
      shape,
      &gather(&1, axis, dim, mesh)
    )
  end

  defp exchange(x, axis, split, concat, mesh) do
    shape = x.shape |> cut!(split, axis, mesh) |> joined(concat, axis, mesh)

    Markers.collective(
      x,
      {:all_to_all, [axis, split, concat]},
      mesh,
      shape,
      &exchange(&1, axis, concat, split, mesh)
    )
  end

  defp permute(x, axis, pairs, mesh) do
    back = for {source, destination} <- pairs, do: {destination, source}
    source_of = Map.new(back)
    sources = for index <- 0..(elem(mesh.shape, axis) - 1), do: source_of[index]

    Markers.collective(
      x,
      {:permute, [axis, sources]},
      mesh,
      x.shape,
      &permute(&1, axis, back, mesh)
    )
  end

  defp joined(shape, dim, axis, mesh),
    do: put_elem(shape, dim, elem(shape, dim) * elem(mesh.shape, axis))

  defp cut!(shape, dim, axis, mesh) do
    if rem(elem(shape, dim), elem(mesh.shape, axis)) != 0 do
      raise ArgumentError,
            "dimension #{dim} of the shape #{inspect(shape)} does not divide evenly among the " <>
              "#{elem(mesh.shape, axis)} devices of the mesh axis"
    end

    put_elem(shape, dim, div(elem(shape, dim), elem(mesh.shape, axis)))
  end

  defp each(tensors, fun),
    do: tensors |> Nx.Defn.Composite.traverse(&fun.(tensor!(&1))) |> Markers.note_place()

  defp tensor!(tensor) do
    Markers.mesh!()

    case Nx.Defn.Expr.tensor(tensor) do
      %{vectorized_axes: []} = x ->
        x

      _vectorized ->
        raise ArgumentError, "a collective cannot take a vectorized tensor. Devectorize it first"
    end
  end

  defp axes!(axes), do: axes |> List.wrap() |> Enum.map(&axis!/1) |> Enum.uniq()

  defp axis!(axis) do
    mesh = Markers.mesh!()

    Mesh.axis_index(mesh, axis) ||
      raise ArgumentError,
            "the mesh has no axis #{inspect(axis)}. Its axes are #{inspect(Mesh.axes(mesh))}"
  end
end
