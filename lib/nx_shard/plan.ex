defmodule NxShard.Plan do
  @moduledoc """
  What a function would do on a mesh, as `NxShard.explain/3` returns it. It prints as a table.

    * `mesh` is the mesh that it would run on.
    * `inputs` and `outputs` have an `NxShard.Sharding` for each tensor, with containers flattened.
    * `collectives` has an entry for each, in program order. `bytes` is the size of the result on
      the device that holds the most, whether or not a copy is needed. A loop's body counts once.
    * `work` has each device's estimated share of the work, in mesh order.
    * `peak_bytes` is the memory of a run on all devices together: inputs, results and intermediates.
    * `program` is the SPMD program, and `kernels` the steps that the runtime makes of it. Both are
      text for people, and their form may change.
  """

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Printer, Type}
  alias NxShard.Plan.Table
  alias NxShard.Runtime.Executable
  alias NxShard.Sharding
  alias NxShard.Sharding.Layout

  defstruct [:mesh, :inputs, :outputs, :collectives, :work, :peak_bytes, :program, :kernels]

  @type kind :: :all_reduce | :reduce_scatter | :all_gather | :all_to_all | :collective_permute
  @type collective :: %{kind: kind(), axes: [Mesh.axis()], bytes: pos_integer()}

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          inputs: [Sharding.t()],
          outputs: [Sharding.t()],
          collectives: [collective()],
          work: [float()],
          peak_bytes: non_neg_integer(),
          program: String.t(),
          kernels: String.t()
        }

  @doc false
  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(graph, mesh) do
    sharding = &Sharding.from_layout(Graph.layout(graph, &1), mesh)
    {kernels, arena_bytes, work} = graph |> Executable.new(mesh.shape) |> Executable.describe()

    held =
      for value <- Enum.uniq(graph.body.params ++ graph.body.results),
          {type, shape} = graph.types[value],
          do: Type.bytes(type, shape)

    note = fn op ->
      with %{bytes: bytes} <- collective(op, graph, mesh),
           do: "#{Table.bytes(bytes)} for #{op.attrs.cause || "a result"}"
    end

    %__MODULE__{
      mesh: mesh,
      inputs: Enum.map(graph.body.params, sharding),
      outputs: Enum.map(graph.body.results, sharding),
      collectives: Enum.flat_map(Graph.ops(graph), &List.wrap(collective(&1, graph, mesh))),
      work: Enum.map(work, &(&1 / max(Enum.sum(work), 1))),
      peak_bytes: arena_bytes + Enum.sum(held),
      program: graph |> Printer.rows(Mesh.axes(mesh), note) |> Table.format(),
      kernels: kernels
    }
  end

  defp collective(%{attrs: %{over: [_ | _] = axes}, results: [result]} = op, graph, mesh) do
    {type, shape} = graph.types[result]

    elements =
      op.attrs[:elements] ||
        Tuple.product(Layout.local_shape(shape, Graph.layout(graph, result), mesh.shape))

    kind = if op.name == :halo, do: :collective_permute, else: op.name
    %{kind: kind, axes: Sharding.name_axes(axes, mesh), bytes: elements * Type.width(type)}
  end

  defp collective(_op, _graph, _mesh), do: nil

  defimpl String.Chars do
    @spec to_string(NxShard.Plan.t()) :: String.t()
    def to_string(plan) do
      bytes = plan.collectives |> Enum.map(& &1.bytes) |> Enum.sum()

      """
      #{Mesh.describe(plan.mesh)}

      #{plan.program}
      collectives: #{length(plan.collectives)}, #{Table.bytes(bytes)} on a device
      work by device: #{Enum.map_join(plan.work, " ", &Table.percent/1)}
      peak memory: #{Table.bytes(plan.peak_bytes)}
      """
    end
  end

  defimpl Inspect do
    @spec inspect(NxShard.Plan.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
    def inspect(plan, _opts), do: Table.boxed("NxShard.Plan", to_string(plan))
  end
end
