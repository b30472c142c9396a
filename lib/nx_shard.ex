defmodule NxShard do
  @moduledoc """
  An Nx compiler that runs `defn` programs on the CPU, split over threads or nodes.

  With no options, it divides large operations among all cores:

      iex> double = Nx.Defn.jit(&Nx.multiply(&1, 2), compiler: NxShard)
      iex> Nx.to_list(double.(Nx.tensor([1, 2, 3])))
      [2, 4, 6]

  You can also choose the split. A *device* is a worker thread, and a *mesh* (`Nx.Defn.Mesh`) is a grid
  of devices with named axes. A *spec* (`t:spec/0`) says which axes cut which dimensions of a tensor, and
  the pieces are its *shards*. Here the rows of one matrix and the columns of the other are cut, so each
  of four devices computes a quarter of the result:

      iex> mesh = Nx.Defn.Mesh.new(data: 2, model: 2)
      iex> specs = [%{0 => [:data]}, %{1 => [:model]}]
      iex> product = Nx.Defn.jit(&Nx.dot/2, compiler: NxShard, mesh: mesh, input_shardings: specs)
      iex> y = product.(Nx.iota({2, 3}), Nx.iota({3, 2}))
      iex> Nx.to_list(y)
      [[10, 13], [28, 40]]
      iex> NxShard.sharding(y).dims
      [[:data], [:model]]

  [Getting started](getting_started.livemd) and [Sharding step by step](sharding.md) introduce these ideas.

  ## Options

  The functions that compile take `:mesh`, `:input_shardings`, `:output_shardings`, `:check_indices`,
  `:flush_subnormals`, `:pipeline`, `:timeout` and `:memory_limit`. [Options and settings](settings.md#options-of-a-call) describes each.
  """

  @behaviour Nx.Defn.Compiler

  import Nx.Defn, only: [deftransform: 2]

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.{Backend, Plan, Runtime, Sharding, Visualization}
  alias NxShard.Defn.{Adapter, Compiler, Imported, Leaves, Markers}
  alias NxShard.Defn.{Repeat, ShardJit, Shards, Specs}
  alias NxShard.MLIR.Program
  alias NxShard.Sharding.PartitionSpec

  @typedoc """
  A partition spec, which says how to split a tensor. It is usually a map from dimensions to mesh axes, such as `%{0 => [:data]}`.

  A dimension is an index, a negative index or a name. An axis is an index or a name, and a single
  one needs no list. Dimensions that are left out stay whole, and `:open` leaves one to the
  compiler. `:replicated` and `:auto` do the same for a whole tensor or container.

  A list of placements is a spec too: `{:shard, dimension}` or `:replicate` for each mesh axis.

  A container also takes a matching container of specs, or a function that gets each tensor's path
  and template and returns its spec. [Partition specs](specs.md) has examples of each form.
  """
  @type spec ::
          %{optional(integer() | atom()) => [Mesh.axis()] | Mesh.axis()}
          | [{:shard, integer() | atom()} | :replicate]
          | :replicated
          | :auto
          | ([term()], Nx.Tensor.t() -> spec())
          | tuple()
          | map()
          | nil

  @typedoc "What one device holds. `offsets` has an entry for each dimension, vectorized ones first."
  @type shard :: %{
          device_id: non_neg_integer(),
          offsets: [non_neg_integer()],
          tensor: Backend.tensor() | nil
        }

  @doc """
  Returns a version of `fun` that is compiled when it is first called, and again for each new shape.

  This is `Nx.Defn.jit/2` with this compiler. It takes the [options of a call](settings.md#options-of-a-call).

      iex> mesh = Nx.Defn.Mesh.new(data: 2)
      iex> total = NxShard.jit(&Nx.sum/1, mesh: mesh, input_shardings: [%{0 => :data}])
      iex> Nx.to_number(total.(Nx.tensor([1, 2, 3, 4])))
      10
  """
  @doc group: "Compiling"
  @spec jit(function(), keyword()) :: function()
  def jit(fun, opts \\ []) when is_function(fun) and is_list(opts),
    do: Adapter.wrap(fun, &jit_apply(fun, &1, opts))

  @doc """
  Compiles `fun` as `jit/2` does, and calls it with `args`.

  This is `Nx.Defn.jit_apply/3` with this compiler. It also takes a program from
  `NxShard.MLIR.parse!/1`, with that module's options, and then returns a list of tensors.
  """
  @doc group: "Compiling"
  @spec jit_apply(function() | Program.t(), [term()], keyword()) :: term()
  def jit_apply(fun, args, opts \\ [])
  def jit_apply(%Program{} = program, args, opts), do: Imported.call(program, args, opts)

  def jit_apply(fun, args, []) when is_function(fun) and is_list(args),
    do: Repeat.apply(fun, args, __MODULE__)

  def jit_apply(fun, args, opts), do: Nx.Defn.jit_apply(fun, args, with_compiler(opts))

  @doc """
  Compiles `fun` now, for arguments of the templates' shapes and types.

  This is `Nx.Defn.compile/3` with this compiler. It compiles for the specs in `opts`. Arguments that
  arrive with other shardings add a compilation, but `fun` is never traced again.
  """
  @doc group: "Compiling"
  @spec compile(function(), [term()], keyword()) :: function()
  def compile(fun, templates, opts \\ []),
    do: Nx.Defn.compile(fun, templates, with_compiler(opts))

  @doc """
  Compiles `fun` for callers that hold each device's shards as separate tensors.

  This is `Nx.Defn.shard_jit/3` with this compiler. The returned function takes a list of arguments
  for each device, and returns a result for each, in mesh order. `fun` sees whole tensors.
  `:input_shardings` is required, and says how the devices' arguments make them up.

      iex> mesh = Nx.Defn.Mesh.new(data: 2)
      iex> centre = &Nx.subtract(&1, Nx.mean(&1))
      iex> fun = NxShard.shard_jit(centre, mesh, input_shardings: [%{0 => :data}])
      iex> fun.([[Nx.tensor([1, 2])], [Nx.tensor([3, 6])]]) |> Enum.map(&Nx.to_list/1)
      [[-2.0, -1.0], [0.0, 3.0]]
  """
  @doc group: "Compiling"
  @spec shard_jit(function(), Mesh.like(), keyword()) :: ([[term()]] -> [term()])
  def shard_jit(fun, mesh, opts \\ []), do: ShardJit.wrap(fun, mesh, with_compiler(opts))

  @doc """
  Returns the `NxShard.Plan` for a call, without running it. The arguments may be templates.

      iex> mesh = Nx.Defn.Mesh.new(data: 2)
      iex> opts = [mesh: mesh, input_shardings: [%{0 => :data}]]
      iex> NxShard.explain(&Nx.sum/1, [Nx.template({8}, :f32)], opts).collectives
      [%{kind: :all_reduce, axes: [:data], bytes: 4}]
  """
  @doc group: "Inspecting"
  @spec explain(function() | Program.t(), [term()], keyword()) :: Plan.t()
  def explain(fun, args, opts \\ []), do: jit_apply(fun, args, [nx_shard_mode: :explain] ++ opts)

  @doc "Runs a call once, like `jit_apply/3`, and returns an `NxShard.Profile` in place of its result."
  @doc group: "Inspecting"
  @spec profile(function() | Program.t(), [term()], keyword()) :: NxShard.Profile.t()
  def profile(fun, args, opts \\ []), do: jit_apply(fun, args, [nx_shard_mode: :profile] ++ opts)

  @doc """
  Inside `defn`, fixes the sharding of a tensor or container, and of its gradient.

  The sharding spreads from there, backward and forward. Constraints with a lower `:priority` spread
  first; the default, 0, is also that of `:input_shardings`. With another compiler, or with no mesh,
  it does nothing.

      iex> by_column = fn x -> x |> Nx.exp() |> NxShard.constrain(%{1 => :x}) end
      iex> y = NxShard.jit_apply(by_column, [Nx.iota({2, 4})], mesh: Nx.Defn.Mesh.new(x: 2))
      iex> NxShard.sharding(y).dims
      [[], [:x]]
  """
  @doc group: "Sharding"
  @spec constrain(Nx.Container.t(), spec(), keyword()) :: Nx.Container.t()
  deftransform constrain(tensor_or_container, spec, opts \\ []) do
    Markers.constrain(tensor_or_container, spec, opts)
  end

  @doc """
  Returns a function that runs `fun` on each device's shards of its arguments.

  `in_specs` has a spec for each argument, and `out_specs` says how the devices' results fit together.
  Dimensions must divide evenly, and a result may not vary along an axis that its spec leaves out.
  `fun` communicates through `NxShard.Collective`, and must take tensors only as arguments.

  The function can be called directly or inside a compiled one, and differentiated. From outside, the
  gradient of a replicated argument is summed over the devices. See [Per-device code](shard_map.md).
  """
  @doc group: "Sharding"
  @spec shard_map(function(), Mesh.like(), [spec()], spec()) :: function()
  deftransform shard_map(fun, mesh, in_specs, out_specs) do
    Markers.shard_map(fun, mesh, in_specs, out_specs)
  end

  @doc """
  Stores the large matrices of a tensor or container in 8 or 4 bits a weight.

  The result has the same structure, shapes and types, so a model takes it unchanged. Every operation
  sees the rounded values. A matmul with such a matrix also rounds its other operand to 8 bits, and
  multiplies integers. See [Quantization](quantization.md).

    * `:bits` is 8, the default, or 4.
    * `:only` is a function of a matrix's path and template, and says whether to quantize it.

  A matrix is large if it has 16,384 elements or more, and sides of at least 64. Only `:f32`, `:bf16` and
  `:f16` are quantized. A matrix with a NaN or an infinity is refused.

      iex> params = %{kernel: Nx.sin(Nx.iota({256, 128})), bias: Nx.iota({128})}
      iex> quantized = NxShard.quantize(params, bits: 8)
      iex> {Nx.shape(quantized.kernel), Nx.type(quantized.kernel)}
      {{256, 128}, {:f, 32}}
      iex> Nx.to_number(Nx.all_close(quantized.kernel, params.kernel, atol: 0.01))
      1
  """
  @doc group: "Compiling"
  @spec quantize(Nx.Container.t(), keyword()) :: Nx.Container.t()
  defdelegate quantize(tensor_or_container, opts \\ []), to: NxShard.Defn.Quantize, as: :run

  defp with_compiler(opts), do: Keyword.put(opts, :compiler, __MODULE__)

  @doc """
  Places a tensor or container on `mesh`, or redistributes it. Within a node, no data is copied.

  The result is an ordinary tensor with its whole shape. Functions that are given it run on `mesh`, and
  their results stay there. In `spec`, `:auto` and `:open` keep dimensions whole.

  The only option is `:timeout`, the milliseconds that each tensor may take to go to or come from
  other nodes. It defaults to the setting.

      iex> mesh = Nx.Defn.Mesh.new(data: 2)
      iex> x = NxShard.shard(Nx.iota({4, 3}), mesh, %{0 => :data})
      iex> NxShard.sharding(Nx.add(x, 1)).dims
      [[:data], []]
  """
  @doc group: "Sharding"
  @spec shard(Nx.Container.t(), Mesh.like(), spec(), keyword()) :: Nx.Container.t()
  def shard(tensor_or_container, mesh, spec, opts \\ []) do
    opts = Shards.options!(opts)
    mesh = Mesh.normalize!(mesh)
    container = Composite.traverse(tensor_or_container, &Nx.to_tensor/1)
    annotations = Specs.for_container(spec, container, mesh, "spec given to NxShard.shard/3")
    Leaves.zip(container, annotations, &Shards.place(&1, Shards.close(&2, &1), mesh, opts))
  end

  @doc """
  Returns `args`, placed on the `:mesh` as a plan for calling `fun` with them wants.

  It splits the weights of a model in pairs of matrices that take one reduction, and keeps heads of
  attention whole. `fun` is only traced, and a template stays as it is.
  [Large models](large_models.md) says how each axis is used.

      iex> mlp = fn x, up, down -> x |> Nx.dot(up) |> Nx.max(0) |> Nx.dot(down) end
      iex> args = for shape <- [{1, 4}, {4, 8}, {8, 4}], do: Nx.iota(shape, type: :f32)
      iex> placed = NxShard.place(mlp, args, mesh: Nx.Defn.Mesh.new(model: 2))
      iex> Enum.map(placed, &NxShard.sharding(&1).dims)
      [[[], []], [[], [:model]], [[:model], []]]

  It takes the [options of a call](settings.md#options-of-a-call), and one of its own.

    * `:input_shardings` fixes some splits, and the others follow. How `args` are placed now does not count.
    * `:memory_limit` has weights and optimizer state split further, until a call fits on each node.
      If it cannot, an `NxShard.MemoryLimitError` is raised before anything moves.
    * `:pipeline` puts the layers on the stages, in the order of their use and in about equal bytes.
    * `donate: true` frees each tensor as soon as it has moved, so that no node holds its share twice.
  """
  @doc group: "Sharding"
  @spec place(function(), [term()], keyword()) :: [term()]
  def place(fun, args, opts) when is_function(fun) and is_list(args) do
    placed = jit_apply(fun, args, [nx_shard_mode: :place] ++ opts)

    # Nx shows a compiler no list, function or tuple of functions.
    {args, []} =
      Enum.map_reduce(args, placed, fn
        arg, placed when is_list(arg) or is_function(arg) -> {arg, placed}
        arg, placed when is_tuple(arg) and is_function(elem(arg, 0)) -> {arg, placed}
        _arg, [first | placed] -> {first, placed}
      end)

    args
  end

  @doc """
  Returns how a tensor of `NxShard.Backend` is split, and over which mesh.

  A tensor that has no sharding is reported as whole, on one device.
  """
  @doc group: "Sharding"
  @spec sharding(Backend.tensor()) :: Sharding.t()
  def sharding(%Nx.Tensor{data: %Backend{sharding: sharding}} = tensor) do
    sharding || Sharding.from_pspec(whole(tensor), Mesh.new(cores: 1))
  end

  def sharding(other) do
    raise ArgumentError,
          "expected a tensor on NxShard.Backend, such as NxShard.shard/3 returns, " <>
            "got: #{inspect(other, limit: 8)}"
  end

  defp whole(tensor), do: PartitionSpec.replicated(Nx.devectorize(tensor).shape)

  @doc """
  Returns what each device holds of a tensor, in mesh order. An empty shard's `tensor` is nil.

      iex> x = NxShard.shard(Nx.iota({3}), Nx.Defn.Mesh.new(data: 2), %{0 => :data})
      iex> for shard <- NxShard.shards(x), do: {shard.offsets, Nx.to_list(shard.tensor)}
      [{[0], [0, 1]}, {[2], [2]}]
  """
  @doc group: "Sharding"
  @spec shards(Backend.tensor()) :: [shard()]
  def shards(tensor) do
    {pspec, mesh} = Sharding.to_pspec(sharding(tensor))
    Shards.split(tensor, pspec, mesh)
  end

  @doc """
  Builds a placed tensor from what each device holds: the inverse of `shards/1`.

  `shards` is in mesh order, and has tensors on any backend, nil for an empty shard, or the entries
  of `shards/1`. Replicas must be equal.

      iex> pieces = [Nx.tensor([0, 1]), Nx.tensor([2])]
      iex> Nx.to_list(NxShard.from_shards(pieces, Nx.Defn.Mesh.new(data: 2), %{0 => :data}))
      [0, 1, 2]
  """
  @doc group: "Sharding"
  @spec from_shards([piece], Mesh.like(), spec()) :: Backend.tensor()
        when piece: shard() | Backend.tensor() | Nx.Tensor.t() | number() | nil
  defdelegate from_shards(shards, mesh, spec), to: Shards, as: :from_list

  @doc """
  Builds a placed tensor by calling `fun` for each distinct shard, on the node that holds it.

  `fun` gets the shard's `:device_id`, `:offsets` and `:shape`, and returns a tensor of that shape and
  of the template's type. Its code must be on that node. It is not called for an empty shard, and
  replicas on different nodes each get a call. On a mesh of nodes, `:timeout` is as for `shard/4`.

      iex> rows = fn %{offsets: [first], shape: shape} -> Nx.add(Nx.iota(shape), 10 * first) end
      iex> mesh = Nx.Defn.Mesh.new(data: 2)
      iex> x = NxShard.shard_from(Nx.template({3}, :s32), mesh, %{0 => :data}, rows)
      iex> Nx.to_list(x)
      [0, 1, 20]
  """
  @doc group: "Sharding"
  @spec shard_from(Nx.Tensor.t(), Mesh.like(), spec(), (map() -> Nx.t()), keyword()) ::
          Backend.tensor()
  defdelegate shard_from(template, mesh, spec, fun, opts \\ []), to: Shards, as: :from_function

  @doc """
  Draws which device holds which shard of a tensor.

  The `NxShard.Visualization` prints as text and also holds an SVG. Where Kino is installed, this
  call shows the SVG in Livebook.
  """
  @doc group: "Inspecting"
  @spec visualize(Backend.tensor()) :: Visualization.t()
  def visualize(tensor) do
    sharding = sharding(tensor)
    %{type: type, shape: shape, names: names} = Nx.devectorize(tensor)
    sharding |> Visualization.new(Nx.Type.to_string(type), shape, names) |> Visualization.show()
  end

  @doc """
  Lists the devices that have been used, with their runs and the time that they have worked.

  A run too small to be worth waking a thread executes in the caller, and still counts for its devices.
  """
  @doc group: "Inspecting"
  @spec devices() :: [%{id: non_neg_integer(), runs: pos_integer(), busy_us: non_neg_integer()}]
  defdelegate devices, to: Runtime

  @doc """
  Returns the runtime's memory in bytes.

  `live` covers tensors, runs under way and the constants of compiled programs, and `peak` is its
  highest. `pooled` is kept for reuse, and returns to the system after three idle seconds.
  """
  @doc group: "Inspecting"
  @spec memory() :: %{live: non_neg_integer(), pooled: non_neg_integer(), peak: non_neg_integer()}
  defdelegate memory, to: Runtime

  @impl true
  defdelegate __jit__(key, vars, fun, args_list, opts), to: Compiler, as: :jit

  @impl true
  defdelegate __compile__(key, vars, fun, opts), to: Compiler, as: :compile

  @impl true
  defdelegate __shard_jit__(key, mesh, vars, fun, args_list, opts), to: ShardJit, as: :run

  @impl true
  defdelegate __partitions_options__(opts), to: Compiler, as: :partitions

  @impl true
  def __to_backend__(_opts), do: {Backend, []}
end
