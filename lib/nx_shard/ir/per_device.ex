defmodule NxShard.IR.PerDevice do
  @moduledoc false
  # A value of a manual region, as one global tensor. That has a leading dimension for each mesh
  # axis: split over the axis if the value varies along it, and of size 1 if it does not. So a
  # device's box is its local value, and the collectives are changes of sharding.

  alias NxShard.IR.Build.{Elementwise, Reductions}
  alias NxShard.IR.{Expr, View}
  alias NxShard.Sharding.{Annotation, PartitionSpec}

  defstruct [:node, :mesh]

  @type t :: %__MODULE__{node: Expr.t(), mesh: PartitionSpec.mesh_shape()}

  @doc "Pins the sharding, so that propagation leaves it alone."
  @spec new(Expr.t(), PartitionSpec.mesh_shape()) :: t()
  def new(node, mesh) do
    pspec =
      for dim <- Expr.axes(node),
          do: if(dim < tuple_size(mesh) and elem(node.shape, dim) > 1, do: [dim], else: [])

    %__MODULE__{node: Expr.constrain(node, pspec), mesh: mesh}
  end

  @doc "Binds the local dimensions, as far as the annotation names axes that are `free`."
  @spec constrain(t(), Annotation.t(), PartitionSpec.axes()) :: t()
  def constrain(x, _annotation, []), do: x

  def constrain(x, annotation, free) do
    lead = Enum.with_index(lead(x), &{if(&1 > 1, do: [&2], else: []), false, 0})
    usable? = &(&1 in free and elem(x.node.shape, &1) == 1)

    local =
      for {axes, open?, priority} <- annotation.dims,
          do: {Enum.filter(axes, usable?), open?, priority}

    %{x | node: Expr.constrain(x.node, %{annotation | dims: lead ++ local})}
  end

  @doc "The sizes of the leading dimensions."
  @spec lead(t()) :: [pos_integer()]
  def lead(x), do: x.node.shape |> Tuple.to_list() |> Enum.take(tuple_size(x.mesh))

  @spec local(t()) :: [pos_integer()]
  def local(x), do: x.node.shape |> Tuple.to_list() |> Enum.drop(tuple_size(x.mesh))

  @doc "The node with these leading dimensions. An ordinary node is the same on every device."
  @spec spread(t() | Expr.t(), [pos_integer()]) :: Expr.t()
  def spread(%__MODULE__{} = x, lead), do: Expr.broadcast(x.node, List.to_tuple(lead ++ local(x)))

  def spread(node, lead),
    do: Expr.broadcast(node, List.to_tuple(lead ++ Tuple.to_list(node.shape)))

  @doc "Like `spread/2`, and then repeated along the further dimensions of `shape`."
  @spec broadcast(t() | Expr.t(), [pos_integer()], tuple()) :: Expr.t()
  def broadcast(x, lead, shape),
    do: with(node <- spread(x, lead), do: Expr.broadcast(node, shape, Expr.axes(node)))

  @spec lift(t() | Expr.t(), PartitionSpec.mesh_shape()) :: t()
  def lift(%__MODULE__{} = x, _mesh), do: x
  def lift(node, mesh), do: new(spread(node, List.duplicate(1, tuple_size(mesh))), mesh)

  @doc "Keeps one copy along the axes where `lead` is 1, along which the caller knows it to be the same."
  @spec narrow(t(), [pos_integer()]) :: t()
  def narrow(x, lead) do
    for {{now, 1}, axis} when now > 1 <- Enum.with_index(Enum.zip(lead(x), lead)), reduce: x do
      x ->
        x.node
        |> in_sight(x.mesh, axis, false)
        |> Expr.slice_axes(%{axis => {0, 1, 1}})
        |> new(x.mesh)
    end
  end

  defp in_sight(node, mesh, axis, moves?) do
    pin(Expr.new(:permute, [node], node.type, node.shape, %{dim: axis, moves?: moves?}), mesh, %{
      axis => []
    })
  end

  @doc "Gives each device its shard of a global tensor whose dimensions divide evenly."
  @spec enter(Expr.t(), PartitionSpec.t(), PartitionSpec.mesh_shape()) :: t()
  def enter(node, pspec, mesh) do
    {cut, order} = cuts(PartitionSpec.local_shape(node.shape, pspec, mesh), pspec, mesh)
    node |> Expr.constrain(pspec) |> Expr.reshape(cut) |> Expr.transpose(order) |> new(mesh)
  end

  @doc "The inverse of `enter/3`."
  @spec leave(t(), PartitionSpec.t()) :: Expr.t()
  def leave(%{mesh: mesh} = x, pspec) do
    {cut, order} = cuts(List.to_tuple(local(x)), pspec, mesh)
    lead = order |> Enum.take(tuple_size(mesh)) |> Enum.map(&elem(cut, &1))

    if axis = Enum.find_index(Enum.zip_with(lead(x), lead, &>/2), & &1) do
      raise ArgumentError,
            "a result of NxShard.shard_map/4 may differ along mesh axis #{axis}, which its spec " <>
              "leaves out. Split a dimension over that axis, or combine it with NxShard.Collective"
    end

    new(spread(x, lead), mesh).node
    |> Expr.untranspose(order)
    |> Expr.reshape(PartitionSpec.global_shape(List.to_tuple(local(x)), pspec, mesh))
    |> Expr.constrain(pspec)
  end

  # The shape with each dimension cut into its axes and its piece, and how to put the axes first.
  defp cuts(local, pspec, mesh) do
    unused =
      for axis <- PartitionSpec.all_axes(mesh) -- Enum.concat(pspec), do: {{:axis, axis}, 1}

    cuts =
      for {split, dim} <- Enum.with_index(pspec),
          cut <-
            Enum.map(split, &{{:axis, &1}, elem(mesh, &1)}) ++ [{{:piece, dim}, elem(local, dim)}],
          do: cut

    {names, sizes} = Enum.unzip(unused ++ cuts)
    {List.to_tuple(sizes), View.argsort(names)}
  end

  @spec axis_index(non_neg_integer(), PartitionSpec.mesh_shape()) :: t()
  def axis_index(axis, mesh) do
    shape = 1 |> Tuple.duplicate(tuple_size(mesh)) |> put_elem(axis, elem(mesh, axis))
    new(Expr.iota(shape, [axis]), mesh)
  end

  @spec reduce(t(), Expr.kind(), [non_neg_integer()]) :: t()
  def reduce(%{mesh: mesh, node: %{type: type}} = x, kind, axes) do
    {varying, same} = Enum.split_with(axes, &(elem(x.node.shape, &1) > 1))
    shape = Enum.reduce(varying, x.node.shape, &put_elem(&2, &1, 1))
    reduced = new(Expr.reshape(Reductions.reduce(kind, x.node, varying, type), shape), mesh)
    copies = PartitionSpec.parts(same, mesh)

    if kind == :sum and copies > 1,
      do: new(Elementwise.compute(:multiply, [reduced.node, copies], type), mesh),
      else: reduced
  end

  @doc "Joins the devices' values along `dim`."
  @spec all_gather(t(), non_neg_integer(), non_neg_integer()) :: t()
  def all_gather(x, axis, dim) do
    node = along(x, axis)
    node |> pin(x.mesh, %{axis => []}) |> join(x.mesh, axis, dim) |> new(x.mesh)
  end

  @doc "Sums over the axis, and leaves each device its piece of `dim`."
  @spec reduce_scatter(t(), non_neg_integer(), non_neg_integer()) :: t()
  def reduce_scatter(%{mesh: mesh} = x, axis, dim) do
    pieces = x |> along(axis) |> cut(mesh, axis, dim) |> pin(mesh, %{})
    at = tuple_size(mesh) + dim - 1
    Reductions.reduce(:sum, pieces, [axis], pieces.type) |> Expr.move_axis(at, axis) |> new(mesh)
  end

  @doc "Sends piece `i` of `split` to device `i`, which joins what it gets along `joined`."
  @spec all_to_all(t(), non_neg_integer(), non_neg_integer(), non_neg_integer()) :: t()
  def all_to_all(%{mesh: mesh} = x, axis, split, joined) do
    at = tuple_size(mesh) + split

    pieces =
      x
      |> along(axis)
      |> cut(mesh, axis, split)
      |> pin(mesh, %{})
      |> pin(mesh, %{axis => [], at => [axis]})

    order = pieces |> Expr.axes() |> List.replace_at(axis, at) |> List.delete_at(at)
    swapped = Expr.transpose(pieces, List.insert_at(order, tuple_size(mesh) + joined, axis))
    swapped |> merge(tuple_size(mesh) + joined) |> new(mesh)
  end

  @doc "`sources` has, for each index along the axis, whose value it gets, or nil for zeros."
  @spec permute(t(), non_neg_integer(), [non_neg_integer() | nil]) :: t()
  def permute(%{mesh: mesh} = x, axis, sources) do
    node = along(x, axis)
    rows = Expr.integers(Enum.map(sources, &(&1 || 0)), {:s, 64}, {length(sources), 1})
    picked = Expr.gather(in_sight(node, mesh, axis, true), rows, [axis], [1])
    order = picked |> Expr.axes() |> tl() |> List.replace_at(axis, 0)
    moved = picked |> Expr.transpose(order ++ [axis + 1]) |> Expr.reshape(node.shape) |> new(mesh)

    if nil in sources do
      gets = Expr.integers(Enum.map(sources, &if(&1, do: 1, else: 0)), {:u, 8})
      gets = Expr.broadcast(gets, node.shape, [axis])
      new(Elementwise.select(gets, moved.node, 0, node.type), mesh)
    else
      moved
    end
  end

  defp along(x, axis),
    do: new(spread(x, List.replace_at(lead(x), axis, elem(x.mesh, axis))), x.mesh).node

  defp pin(node, mesh, changes) do
    pspec = new(node, mesh).node.attrs.spec
    Expr.constrain(node, Enum.with_index(pspec, &Map.get(changes, &2, &1)))
  end

  # Makes local dimension `dim` two: one for the devices along the axis, and their pieces.
  defp cut(node, mesh, axis, dim) do
    at = tuple_size(mesh) + dim

    shape =
      node.shape
      |> put_elem(at, div(elem(node.shape, at), elem(mesh, axis)))
      |> Tuple.insert_at(at, elem(mesh, axis))

    Expr.reshape(node, shape)
  end

  # Moves the leading dimension `axis` into local dimension `dim`, as its major part.
  defp join(node, mesh, axis, dim) do
    at = tuple_size(mesh) + dim
    moved = Expr.move_axis(node, axis, at - 1)
    moved |> Expr.reshape(Tuple.insert_at(moved.shape, axis, 1)) |> merge(at)
  end

  defp merge(node, at) do
    size = elem(node.shape, at) * elem(node.shape, at + 1)
    Expr.reshape(node, node.shape |> Tuple.delete_at(at + 1) |> put_elem(at, size))
  end
end
