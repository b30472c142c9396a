defmodule Nx.Defn.Mesh do
  @moduledoc """
  A grid of devices with named axes, over which tensors are split.

  A device is one of NxShard's worker threads. You choose the axes' names, and a `t:NxShard.spec/0`
  uses them to say how a tensor is cut. [Sharding step by step](sharding.md) has an introduction.

      iex> mesh = Nx.Defn.Mesh.new(data: 2, model: 3)
      iex> {mesh.shape, mesh.axis_names, mesh.device_ids}
      {{2, 3}, [:data, :model], [0, 1, 2, 3, 4, 5]}

  A device id names one thread of the runtime, which starts on first use. `device_ids` lists them
  in row-major order. Wherever a mesh is expected, a literal with only `name` and `shape` works
  too, and so does `%Nx.Mesh{}`. Their axes are addressed by index.

  `blocks` is nil, except on a mesh that `NxShard.place/3` made to keep heads of attention whole.
  """

  @derive {Inspect, optional: [:blocks]}
  defstruct [:name, :shape, :axis_names, :device_ids, :nodes, :blocks]

  @type axis_name :: atom() | String.t()
  @type axis :: axis_name() | non_neg_integer()

  @type t :: %__MODULE__{
          name: String.t() | nil,
          shape: tuple(),
          axis_names: [axis_name()] | nil,
          device_ids: [non_neg_integer()] | nil,
          nodes: [node()] | nil,
          blocks: blocks() | nil
        }

  @typedoc "A dimension of `size` that is split into `parts` is only cut at multiples of `block`."
  @type blocks :: %{{size :: pos_integer(), parts :: pos_integer()} => block :: pos_integer()}

  @typedoc "A mesh of this module, or an `%Nx.Mesh{}`."
  @type like :: t() | %{__struct__: atom(), name: String.t(), shape: tuple()}

  @max_devices 256
  @max_axes 8
  @reserved [:open, :auto, :replicated, nil]

  @doc """
  Builds a mesh from named sizes, such as `[data: 2, model: 4]`, or from a shape tuple.

  A mesh has at most #{@max_axes} axes and #{@max_devices} devices.

  ## Options

    * `:name` - defaults to `"mesh"`
    * `:device_ids` - distinct ids below #{@max_devices}, one for each position. Defaults to
      counting from 0
    * `:nodes` - connected nodes, each of which gets an equal block of the devices, in
      row-major order. Defaults to this node alone. See [Meshes of nodes](nodes.md)
  """
  @spec new([{axis_name(), pos_integer()}] | tuple(), keyword()) :: t()
  def new(axes, opts \\ []) do
    opts = Keyword.validate!(opts, [:device_ids, :nodes, name: "mesh"])
    {names, shape} = split_axes(axes)
    normalize!(struct!(__MODULE__, [shape: shape, axis_names: names] ++ opts))
  end

  defp split_axes(shape) when is_tuple(shape), do: {nil, shape}

  defp split_axes(axes) do
    if not (is_list(axes) and Enum.all?(axes, &match?({_name, _size}, &1))) do
      raise ArgumentError,
            "expected mesh axes like [data: 2, model: 4] or a shape like {2, 4}, " <>
              "got: #{inspect(axes)}"
    end

    {names, sizes} = Enum.unzip(axes)
    {names, List.to_tuple(sizes)}
  end

  @doc "Returns the number of devices."
  @spec size(like()) :: pos_integer()
  def size(%{shape: shape}), do: Tuple.product(shape)

  @doc """
  Returns the devices at the given coordinates, as a mesh of the other axes.

  The device ids stay global. Submeshes of one shape share their compilations, and disjoint ones
  run at the same time.

      iex> mesh = Nx.Defn.Mesh.submesh(Nx.Defn.Mesh.new(data: 2, model: 3), data: 1)
      iex> {mesh.shape, mesh.axis_names, mesh.device_ids}
      {{3}, [:model], [3, 4, 5]}
  """
  @spec submesh(like(), [{axis(), non_neg_integer()}]) :: t()
  def submesh(mesh, coordinates) do
    mesh = normalize!(mesh)
    fixed = fixed_axes!(mesh, coordinates)
    sizes = Tuple.to_list(mesh.shape)
    free = &for({entry, axis} <- Enum.with_index(&1), not is_map_key(fixed, axis), do: entry)

    chosen =
      for place <- NxShard.Sharding.Tiles.grid(sizes),
          do: Enum.all?(fixed, fn {axis, at} -> Enum.at(place, axis) == at end)

    names = mesh.axis_names && free.(mesh.axis_names)
    %{select(mesh, chosen, List.to_tuple(free.(sizes))) | axis_names: names}
  end

  # The devices for which `chosen` is true, as a mesh of this shape. A node may then hold several
  # blocks, if the nodes' shares differ.
  @doc false
  @spec select(t(), [boolean()], tuple()) :: t()
  def select(mesh, chosen, shape) do
    pick = &for({entry, true} <- Enum.zip(&1, chosen), do: entry)
    runs = mesh |> node_of_each() |> pick.() |> Enum.chunk_by(& &1)
    block = runs |> Enum.map(&length/1) |> Enum.reduce(&Integer.gcd/2)
    nodes = runs |> Enum.concat() |> Enum.take_every(block)
    %{mesh | shape: shape, device_ids: pick.(mesh.device_ids), nodes: elsewhere(nodes)}
  end

  @doc false
  @spec node_of_each(t()) :: [node()]
  def node_of_each(mesh) do
    nodes = mesh.nodes || [node()]
    Enum.flat_map(nodes, &List.duplicate(&1, div(size(mesh), length(nodes))))
  end

  defp fixed_axes!(mesh, coordinates) do
    if not (is_list(coordinates) and Enum.all?(coordinates, &match?({_axis, _at}, &1))) do
      raise ArgumentError,
            "expected coordinates like [data: 1], or [{0, 1}] for an axis without a name, " <>
              "got: #{inspect(coordinates)}"
    end

    Enum.reduce(coordinates, %{}, fn {axis, at}, fixed ->
      index = axis_index(mesh, axis)

      cond do
        index == nil ->
          raise ArgumentError,
                "the mesh has no axis #{inspect(axis)}. Its axes are #{inspect(axes(mesh))}"

        is_map_key(fixed, index) ->
          raise ArgumentError, "mesh axis #{inspect(axis)} is fixed twice. Give each axis once"

        at not in 0..(elem(mesh.shape, index) - 1)//1 ->
          raise ArgumentError,
                "expected the coordinate on mesh axis #{inspect(axis)} to be an integer from " <>
                  "0 to #{elem(mesh.shape, index) - 1}, got: #{inspect(at)}"

        true ->
          Map.put(fixed, index, at)
      end
    end)
  end

  @doc false
  @spec normalize!(term()) :: t()
  def normalize!(%{__struct__: Nx.Mesh, name: name, shape: shape}) do
    normalize!(%__MODULE__{name: name, shape: shape})
  end

  def normalize!(%__MODULE__{} = mesh) do
    check_shape!(mesh.shape)
    check_names!(mesh.axis_names, mesh.shape)

    %{
      mesh
      | device_ids: device_ids!(mesh.device_ids, size(mesh)),
        nodes: nodes!(mesh.nodes, size(mesh))
    }
  end

  def normalize!(other) do
    raise ArgumentError,
          "expected :mesh to be a mesh, such as Nx.Defn.Mesh.new(data: 2), got: #{inspect(other)}"
  end

  defp check_shape!(shape) do
    cond do
      not (is_tuple(shape) and Enum.all?(Tuple.to_list(shape), &(is_integer(&1) and &1 > 0))) ->
        raise ArgumentError,
              "expected the mesh's shape to be a tuple of positive integers, " <>
                "got: #{inspect(shape)}"

      tuple_size(shape) > @max_axes or Tuple.product(shape) > @max_devices ->
        raise ArgumentError,
              "a mesh has at most #{@max_axes} axes and #{@max_devices} devices, " <>
                "got the shape #{inspect(shape)}"

      true ->
        :ok
    end
  end

  defp check_names!(nil, _shape), do: :ok

  defp check_names!(names, shape) do
    cond do
      not (is_list(names) and length(names) == tuple_size(shape)) ->
        raise ArgumentError,
              "expected the mesh's axis_names to be a list of #{tuple_size(shape)} names, " <>
                "one for each axis of #{inspect(shape)}, got: #{inspect(names)}"

      Enum.any?(names, &(&1 in @reserved or not (is_atom(&1) or is_binary(&1)))) ->
        raise ArgumentError,
              "expected each mesh axis name to be a string, or an atom other than " <>
                ":open, :auto, :replicated and nil, got: #{inspect(names)}"

      Enum.uniq(names) != names ->
        raise ArgumentError, "expected distinct mesh axis names, got: #{inspect(names)}"

      true ->
        :ok
    end
  end

  defp nodes!(nil, _count), do: nil

  defp nodes!(nodes, count) do
    if not (is_list(nodes) and nodes != [] and
              Enum.all?(nodes, &(is_atom(&1) and Atom.to_string(&1) =~ "@"))) do
      raise ArgumentError,
            "expected the mesh's nodes to be a list of names like :\"a@host\", got: #{inspect(nodes)}"
    end

    if rem(count, length(nodes)) != 0 do
      raise ArgumentError,
            "the mesh's #{count} device(s) cannot be shared equally among #{length(nodes)} nodes. " <>
              "Give it a multiple of #{length(nodes)}"
    end

    elsewhere(nodes)
  end

  defp elsewhere(nodes), do: if(Enum.any?(nodes, &(&1 != node())), do: nodes)

  defp device_ids!(nil, count), do: Enum.to_list(0..(count - 1))
  defp device_ids!(%Range{} = ids, count), do: device_ids!(Enum.to_list(ids), count)

  defp device_ids!(ids, count) do
    if not (is_list(ids) and length(ids) == count and Enum.uniq(ids) == ids and
              Enum.all?(ids, &(&1 in 0..(@max_devices - 1)))) do
      raise ArgumentError,
            "expected the mesh's device_ids to be #{count} distinct integers from 0 to " <>
              "#{@max_devices - 1}, got: #{inspect(ids, charlists: :as_lists)}"
    end

    ids
  end

  @doc false
  @spec describe(t()) :: String.t()
  def describe(mesh) do
    sizes = Enum.zip_with(axes(mesh), Tuple.to_list(mesh.shape), &"#{&1}: #{&2}")

    "mesh: [#{Enum.join(sizes, ", ")}], devices: [#{Enum.join(mesh.device_ids, ", ")}]" <>
      if(mesh.nodes, do: ", nodes: [#{Enum.join(mesh.nodes, ", ")}]", else: "")
  end

  @doc false
  @spec axes(t()) :: [axis()]
  def axes(%__MODULE__{axis_names: nil, shape: shape}),
    do: Enum.to_list(0..(tuple_size(shape) - 1)//1)

  def axes(%__MODULE__{axis_names: names}), do: names

  @doc false
  @spec axis_index(t(), term()) :: non_neg_integer() | nil
  def axis_index(%__MODULE__{shape: shape}, index) when index in 0..(tuple_size(shape) - 1)//1,
    do: index

  def axis_index(%__MODULE__{axis_names: names}, name),
    do: Enum.find_index(names || [], &(&1 === name))
end
