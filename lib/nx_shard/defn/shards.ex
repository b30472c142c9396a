defmodule NxShard.Defn.Shards do
  @moduledoc false
  # Takes a tensor apart into one for each device, and puts such tensors together.

  alias Nx.Defn.Mesh
  alias NxShard.{Backend, Sharding}
  alias NxShard.Cluster.Run.{DevicePut, Spans, Wire}
  alias NxShard.Defn.{Adapter, Specs}
  alias NxShard.Dispatch.Data
  alias NxShard.IR.Type
  alias NxShard.Runtime.{Buffer, Bytes, Limits}
  alias NxShard.Sharding.{PartitionSpec, Region, Spec, Tiles}

  @typedoc "A tensor for each position of a mesh, or nil where it holds nothing."
  @type pieces :: [Backend.tensor() | Nx.Tensor.t() | nil]

  @label "NxShard.from_shards/3"

  @spec place(Backend.tensor() | Nx.Tensor.t(), PartitionSpec.t(), Mesh.t(), keyword()) ::
          Backend.tensor()
  def place(tensor, pspec, mesh, opts \\ []) do
    data = Data.place(Backend.data(tensor), tensor.type, shape(tensor), pspec, mesh, opts)
    placed(tensor, data, pspec, mesh)
  end

  @doc "Checks the options of placing, also where no node is involved."
  @spec options!(keyword()) :: keyword()
  def options!(opts), do: [timeout: Limits.fetch!(:timeout, Keyword.validate!(opts, [:timeout]))]

  defp placed(tensor, data, pspec, mesh),
    do: %{
      tensor
      | data: %Backend{buffer: data, sharding: Sharding.from_pspec(pspec, mesh), placed?: true}
    }

  @doc "What `NxShard.shard_from/4` does."
  @spec from_function(Nx.Tensor.t(), Mesh.like(), term(), function(), keyword()) ::
          Backend.tensor()
  def from_function(%Nx.Tensor{type: type} = template, mesh, spec, fun, opts)
      when is_function(fun, 1) do
    opts = options!(opts)
    mesh = Mesh.normalize!(mesh)
    [annotation] = Specs.for_container(spec, template, mesh, "spec given to NxShard.shard_from/4")
    pspec = close(annotation, template)

    data =
      DevicePut.make(
        {__MODULE__, :make_shard, [fun, type]},
        type,
        shape(template),
        pspec,
        mesh,
        opts
      )

    placed(Adapter.undonated(template), data, pspec, mesh)
  end

  def from_function(template, _mesh, _spec, fun, _opts) do
    raise ArgumentError,
          "expected NxShard.shard_from/4 to be given a template and a function of one argument, " <>
            "got: #{inspect(template, limit: 8)} and #{inspect(fun)}"
  end

  @spec make_shard(function(), Type.t(), map()) :: NxShard.Runtime.NIF.buffer()
  def make_shard(fun, type, entry) do
    shard = Nx.devectorize(Nx.to_tensor(fun.(entry)))

    if {shard.type, shard.shape} != {type, entry.shape} do
      fail!(
        "NxShard.shard_from/4",
        "expected #{describe(Nx.template(entry.shape, type))} for device #{entry.device_id}, got #{describe(shard)}"
      )
    end

    Buffer.share(Data.here(Backend.data(shard)))
  end

  @spec split(Backend.tensor(), PartitionSpec.t(), Mesh.t()) :: [NxShard.shard()]
  def split(tensor, pspec, mesh) do
    {bytes, tiles} = {Wire.bytes(Backend.buffer(tensor)), Tiles.held(pspec, mesh.shape)}

    cuts =
      Map.new(Enum.uniq(tiles), fn tile ->
        box = Tiles.box(shape(tensor), pspec, mesh, tile)
        {tile, {box, Tiles.shape(box) && cut(tensor, bytes, Region.of_box(box))}}
      end)

    Enum.zip_with(mesh.device_ids, tiles, fn id, tile ->
      {box, data} = cuts[tile]
      piece = data && on_device(tensor, Tiles.shape(box), data, id)
      %{device_id: id, offsets: Tiles.offsets(box), tensor: piece}
    end)
  end

  defp cut(%{type: type} = tensor, bytes, part) do
    spans = Spans.new(Region.whole(shape(tensor)), part, Type.width(type))
    bytes |> Spans.cut(spans, 0, spans.size) |> Bytes.pack(type)
  end

  # It does not count as placed, so that the shards of different devices can meet in one call.
  defp on_device(like, shape, data, id) do
    mesh = Mesh.new([cores: 1], device_ids: [id])
    sharding = Sharding.from_pspec(PartitionSpec.replicated(shape), mesh)
    build(like, shape, Buffer.from_binary(data, like.type), sharding)
  end

  @doc "What `NxShard.from_shards/3` does."
  @spec from_list(term(), Mesh.like(), term()) :: Backend.tensor()
  def from_list(entries, mesh, spec) do
    mesh = Mesh.normalize!(mesh)

    if not (is_list(entries) and length(entries) == Mesh.size(mesh)) do
      got = if is_list(entries), do: length(entries), else: inspect(entries, limit: 8)
      fail!(@label, "expected a list of #{Mesh.size(mesh)}, one for each device, got #{got}")
    end

    pieces = Enum.map(entries, &piece!/1)
    first = hd(pieces) || fail!(@label, "the first is nil, but only later shards can be empty")
    [annotation] = Specs.for_container(spec, first, mesh, "spec given to #{@label}")
    pspec = close(annotation, first)
    shape = whole_shape!(pieces, pspec, mesh, @label)
    check_offsets!(entries, shape, pspec, mesh)

    with [{_axis, first, second} | _] <- unequal_replicas(pieces, pspec, mesh) do
      fail!(
        @label,
        "devices #{first} and #{second} are replicas under this spec, but their values differ. " <>
          "Give them the same tensor, or split a dimension between them"
      )
    end

    join(pieces, shape, pspec, mesh)
  end

  defp piece!(%{offsets: _, tensor: tensor}), do: piece!(tensor)
  defp piece!(nil), do: nil
  defp piece!(tensor) when is_struct(tensor) or is_number(tensor), do: Nx.to_tensor(tensor)

  defp piece!(other) do
    fail!(
      @label,
      "expected each to be a tensor, nil or an entry of NxShard.shards/1, " <>
        "got: #{inspect(other, limit: 8)}"
    )
  end

  defp check_offsets!(entries, shape, pspec, mesh) do
    for {%{offsets: given}, id, tile} <-
          Enum.zip([entries, mesh.device_ids, Tiles.held(pspec, mesh.shape)]),
        expected = Tiles.offsets(Tiles.box(shape, pspec, mesh, tile)),
        given != expected do
      fail!(
        @label,
        "device #{id}'s has the offsets #{inspect(given, charlists: :as_lists)}, but the spec " <>
          "puts it at #{inspect(expected, charlists: :as_lists)}. Give the shards in mesh order"
      )
    end
  end

  @doc "The partition spec of a piece's annotation. What that leaves open is whole."
  @spec close(Spec.annotation() | nil, Backend.tensor() | Nx.Tensor.t()) :: PartitionSpec.t()
  def close(annotation, piece),
    do: Spec.close(annotation || PartitionSpec.replicated(shape(piece)))

  @doc "The shape that the pieces make up. It checks that they are that shape's shards."
  @spec whole_shape!(pieces(), PartitionSpec.t(), Mesh.t(), String.t()) :: tuple()
  def whole_shape!([first | _] = pieces, pspec, mesh, label) do
    held = Enum.zip([pieces, mesh.device_ids, Tiles.held(pspec, mesh.shape)])

    for {piece, id, _tile} <- held, piece != nil and kind(piece) != kind(first) do
      fail!(
        label,
        "expected one type, rank and set of names, but device #{hd(mesh.device_ids)} has " <>
          "#{describe(first)} and device #{id} has #{describe(piece)}"
      )
    end

    shape = List.to_tuple(for dim <- 0..(length(pspec) - 1)//1, do: total(held, dim))

    for {piece, id, tile} <- held do
      expected = Tiles.shape(Tiles.box(shape, pspec, mesh, tile))

      if (piece && shape(piece)) != expected do
        fail!(
          label,
          "they add up to #{inspect(shape)}, of which device #{id} holds #{inspect(expected)}, " <>
            "but it was given #{inspect(piece && shape(piece))}. A dimension of n split k ways " <>
            "has pieces of ceil(n / k), and only the last may be short, or nil"
        )
      end
    end

    shape
  end

  defp total(held, dim) do
    for({piece, _id, tile} <- held, piece, do: {Enum.at(tile, dim), elem(shape(piece), dim)})
    |> Enum.uniq_by(&elem(&1, 0))
    |> Enum.reduce(0, &(elem(&1, 1) + &2))
  end

  defp kind(piece), do: {piece.type, piece.names, Keyword.keys(piece.vectorized_axes)}

  defp describe(piece) do
    Nx.Type.to_string(piece.type) <>
      Nx.Shape.to_string(shape(piece), Nx.devectorize(piece).names)
  end

  @doc "For each mesh axis along which replicas differ in their bits, two such devices."
  @spec unequal_replicas(pieces(), PartitionSpec.t(), Mesh.t()) ::
          [{axis :: non_neg_integer(), non_neg_integer(), non_neg_integer()}]
  def unequal_replicas(pieces, pspec, mesh) do
    places = Tiles.grid(Tuple.to_list(mesh.shape))
    at = Map.new(Enum.zip(places, Enum.zip_with(mesh.device_ids, pieces, &{&1, &2 && data(&2)})))

    for axis <- PartitionSpec.all_axes(mesh.shape) -- Enum.concat(pspec),
        found = Enum.find_value(places, &unequal(axis, at[List.replace_at(&1, axis, 0)], at[&1])),
        do: found
  end

  defp unequal(_axis, {_first, same}, {_second, same}), do: nil
  defp unequal(axis, {first, _}, {second, _}), do: {axis, first, second}

  @doc "Places the whole tensor on the mesh. Each tile comes from its first holder that is not nil."
  @spec join(pieces(), tuple(), PartitionSpec.t(), Mesh.t()) :: Backend.tensor()
  def join(pieces, shape, pspec, mesh) do
    like = Enum.find(pieces, & &1)

    parts =
      for {tile, replicas} <- Tiles.group(pieces, pspec, mesh.shape),
          piece = Enum.find(replicas, & &1),
          do: {piece, Region.of_box(Tiles.box(shape, pspec, mesh, tile))}

    buffer =
      case parts do
        [_whole] -> Buffer.from_binary(data(like), like.type)
        _several -> Wire.join(like.type, Region.whole(shape), parts, &Backend.buffer/1)
      end

    like |> build(shape, buffer, nil) |> place(pspec, mesh)
  end

  defp build(like, shape, buffer, sharding) do
    {outer, inner} = Enum.split(Tuple.to_list(shape), length(like.vectorized_axes))

    %{
      Adapter.undonated(like)
      | shape: List.to_tuple(inner),
        vectorized_axes: Enum.zip(Keyword.keys(like.vectorized_axes), outer),
        data: %Backend{buffer: buffer, sharding: sharding}
    }
  end

  defp shape(tensor), do: Nx.devectorize(tensor).shape

  defp data(tensor),
    do: Buffer.to_binary(Backend.buffer(tensor), tensor.type, Nx.flat_size(tensor))

  @spec fail!(String.t(), String.t()) :: no_return()
  defp fail!(label, message), do: raise(ArgumentError, "invalid shards for #{label}: #{message}")
end
