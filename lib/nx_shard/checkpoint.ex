defmodule NxShard.Checkpoint do
  @moduledoc """
  Saves containers of tensors as safetensors files, and loads them onto any mesh.

      NxShard.Checkpoint.save(params, "checkpoints/latest")
      NxShard.Checkpoint.load("checkpoints/latest", like: params, mesh: mesh)

  On a mesh of nodes, each node writes and reads its own shards. See [Checkpoints](checkpoints.md).
  It needs Erlang/OTP 27 or later.
  """

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.{Backend, Sharding}
  alias NxShard.Checkpoint.{Catalog, Files, Reader, Stored, Writer}
  alias NxShard.Defn.{Adapter, Deferred, Leaves, Shards, Specs}
  alias NxShard.Runtime.Limits

  @doc """
  Saves the tensors of a container in `folder`, which is made if need be.

  It replaces the checkpoint that is there in one step, so a failure at any moment leaves a whole
  one. Other files in the folder stay. All nodes that hold shards must see the folder at that path.

  It raises an `NxShard.CheckpointError` if a file cannot be written, and an `NxShard.NodeError` if
  a node is lost.
  """
  @spec save(Nx.Container.t() | Nx.Tensor.t(), Path.t()) :: :ok
  def save(container, folder) do
    folder = absolute!(folder)
    container = Composite.traverse(container, &Nx.to_tensor/1)

    for {name, tensor} <- named!(container) do
      stored = %Stored{name: name, type: tensor.type, shape: shape(tensor), axes: axes(tensor)}
      {stored, Backend.data(tensor)}
    end
    |> Writer.save(folder)
  end

  @doc """
  Loads a checkpoint's folder, a safetensors file, or a folder or index in Hugging Face's layout.

  The tensors are on `NxShard.Backend`. It raises an `NxShard.CheckpointError` that names any file
  that is missing or damaged, or that does not fit `:like`.

  ## Options

    * `:like` - a container of tensors or templates. The result is that container with the saved
      values, and only those are read. Without it, the result is a map of all tensors by name

    * `:mesh` - the mesh to place the tensors on. Without it, a tensor is placed as the one in
      `:like` is, or else not at all

    * `:spec` - how to split the result over `:mesh`, as for `NxShard.shard/3`. A tensor without
      a spec is split as it was when saved, along those axes that the mesh has

    * `:lazy` - if true, each tensor is an `Nx.LazyContainer`, which is read whenever
      `Nx.to_tensor/1` is called on it. Defaults to false
  """
  @spec load(Path.t(), keyword()) :: Nx.Container.t() | Nx.Tensor.t()
  def load(path, opts \\ []) do
    opts = Keyword.validate!(opts, [:like, :mesh, :spec, lazy: false])
    {path, mesh} = {absolute!(path), opts[:mesh] && Mesh.normalize!(opts[:mesh])}

    if opts[:spec] && !mesh,
      do: raise(ArgumentError, "the :spec option of NxShard.Checkpoint.load/2 needs a :mesh")

    lazy? = Limits.boolean!(opts, :lazy)
    catalog = Catalog.read!(path)
    {like, stored} = match!(opts[:like], catalog, path)
    specs = Specs.for_container(opts[:spec], like, mesh, ":spec of NxShard.Checkpoint.load/2")
    targets = Enum.zip_with([leaves(like), stored, specs], &target(&1, mesh))
    requests = Enum.zip(stored, targets)
    templates = Enum.map(leaves(like), &%{Adapter.undonated(&1) | data: %Nx.TemplateBackend{}})

    tensors =
      if lazy?,
        do: Enum.zip_with(templates, requests, &deferred/2),
        else: read(templates, requests)

    Leaves.zip(like, tensors, fn _leaf, tensor -> tensor end)
  end

  defp deferred(template, request),
    do: %Deferred{template: template, make: fn -> hd(read([template], [request])) end}

  defp read(templates, requests) do
    Enum.zip_with([templates, requests, Reader.load(requests)], fn [template, {_, target}, data] ->
      sharding = with {pspec, mesh} <- target, do: Sharding.from_pspec(pspec, mesh)
      %{template | data: %Backend{buffer: data, sharding: sharding, placed?: target != nil}}
    end)
  end

  defp absolute!(path) when is_binary(path) and path != "", do: Path.expand(path)
  defp absolute!([_ | _] = path), do: Path.expand(path)

  defp absolute!(other),
    do: raise(ArgumentError, "expected a path, got: #{inspect(other, limit: 8)}")

  defp match!(nil, catalog, path) do
    stored =
      Map.new(catalog, fn {name, _entry} -> {name, Catalog.fetch!(catalog, name, path)} end)

    like = Map.new(stored, fn {name, one} -> {name, Nx.template(one.shape, one.type)} end)
    {like, for([name] <- Specs.paths(like), do: stored[name])}
  end

  defp match!(like, catalog, path) do
    like = Composite.traverse(like, &Nx.to_tensor/1)

    stored =
      for {name, tensor} <- named!(like) do
        stored = Catalog.fetch!(catalog, name, path)

        {found, wanted} =
          {describe(stored.type, stored.shape), describe(tensor.type, shape(tensor))}

        if found != wanted,
          do: Files.fail!(path, "has #{inspect(name)} as #{found}, but expected #{wanted}")

        stored
      end

    {like, stored}
  end

  defp describe(type, shape), do: "#{Nx.Type.to_string(type)} of shape #{inspect(shape)}"

  defp target([%{data: %Backend{placed?: true, sharding: sharding}}, _stored, _spec], nil),
    do: Sharding.to_pspec(sharding)

  defp target(_leaf, nil), do: nil

  defp target([_tensor, %{axes: [_ | _] = axes}, nil], mesh) do
    names = Enum.map(Mesh.axes(mesh), &to_string/1)
    index = fn axis -> Enum.find_index(names, &(&1 == axis)) end
    {for(split <- axes, do: for(axis <- split, at = index.(axis), do: at)), mesh}
  end

  defp target([tensor, _stored, spec], mesh), do: {Shards.close(spec, tensor), mesh}

  defp axes(%{data: %Backend{placed?: true, sharding: %{dims: dims}}}) do
    # A mesh may have both :x and "x", which a file cannot tell apart.
    axes = for split <- dims, do: Enum.map(split, &to_string/1)
    if Enum.concat(axes) == Enum.uniq(Enum.concat(axes)), do: axes
  end

  defp axes(_tensor), do: nil

  defp named!(container) do
    names = Enum.map(Specs.paths(container), &name/1)

    case names -- Enum.uniq(names -- ["__metadata__"]) do
      [] ->
        Enum.zip(names, leaves(container))

      [name | _] ->
        raise ArgumentError,
              "the name #{inspect(name)} is taken. A tensor's name in a checkpoint is its keys " <>
                "joined by dots, and must differ from all others and from \"__metadata__\""
    end
  end

  defp name([]), do: "tensor"
  defp name(path), do: Enum.map_join(path, ".", &key/1)

  defp key(key) when is_atom(key), do: Atom.to_string(key)

  defp key(key),
    do: if(is_binary(key) and String.valid?(key), do: key, else: inspect(key, limit: :infinity))

  defp leaves(container), do: Composite.flatten_list([container])
  defp shape(tensor), do: Nx.devectorize(tensor).shape
end
