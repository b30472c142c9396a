defmodule NxShard.Plan do
  @moduledoc """
  What a function would do on a mesh, as `NxShard.explain/3` returns it. It prints as a table.

    * `mesh` is the mesh that it would run on.
    * `inputs` and `outputs` have an `NxShard.Sharding` for each tensor, with containers flattened.
    * `collectives` has an entry for each, in program order. `bytes` is the size of the result on
      the device that holds the most, whether or not a copy is needed. A loop's body counts once.
      On a mesh of nodes an entry also has `crossing_bytes`: the most that a node sends to others for it.
    * `work` has each device's estimated share of the work, in mesh order.
    * `peak_bytes` is the memory of a run on all devices together: inputs, results and intermediates.
    * `program` is the SPMD program, and `kernels` the steps that the runtime makes of it. Both are
      text for people, and their form may change.
  """

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.CostAnalysis
  alias NxShard.IR.{Graph, Printer, Type}
  alias NxShard.Plan.Table
  alias NxShard.Runtime.Executable
  alias NxShard.Sharding
  alias NxShard.Sharding.PartitionSpec

  defstruct [:mesh, :inputs, :outputs, :collectives, :work, :peak_bytes, :program, :kernels]

  @type kind :: :all_reduce | :reduce_scatter | :all_gather | :all_to_all | :collective_permute
  @type collective :: %{
          :kind => kind(),
          :axes => [Mesh.axis()],
          :bytes => pos_integer(),
          optional(:crossing_bytes) => non_neg_integer()
        }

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
    sharding = &Sharding.from_pspec(Graph.pspec(graph, &1), mesh)

    %{work: work} =
      analysis = if mesh.nodes, do: CostAnalysis.new(graph, mesh), else: analysis(graph, mesh)

    describe = fn op ->
      entry = collective(op, graph, mesh)

      if entry && mesh.nodes,
        do: Map.put(entry, :crossing_bytes, analysis.crossing[hd(op.results)] || 0),
        else: entry
    end

    note = fn op ->
      with %{bytes: bytes} = entry <- describe.(op),
           do: "#{Table.bytes(bytes)} for #{op.attrs.cause || "a result"}#{crossing([entry])}"
    end

    %__MODULE__{
      mesh: mesh,
      inputs: Enum.map(graph.body.params, sharding),
      outputs: Enum.map(graph.body.results, sharding),
      collectives: Enum.flat_map(Graph.ops(graph), &List.wrap(describe.(&1))),
      work: Enum.map(work, &(&1 / max(Enum.sum(work), 1))),
      peak_bytes: analysis.peak_bytes,
      program: graph |> Printer.rows(Mesh.axes(mesh), note) |> Table.format(),
      kernels: analysis.kernels
    }
  end

  defp analysis(graph, mesh) do
    {kernels, arena_bytes, work} = graph |> Executable.new(mesh.shape) |> Executable.describe()

    held =
      for value <- Enum.uniq(graph.body.params ++ graph.body.results),
          {type, shape} = graph.types[value],
          do: Type.bytes(type, shape)

    %{kernels: kernels, work: work, peak_bytes: arena_bytes + Enum.sum(held)}
  end

  @doc false
  @spec crossing([collective()]) :: String.t()
  def crossing(collectives) do
    case for(%{crossing_bytes: bytes} <- collectives, do: bytes) do
      [] -> ""
      bytes -> ", #{Table.bytes(Enum.sum(bytes))} from a node to others"
    end
  end

  defp collective(%{attrs: %{over: [_ | _] = axes}, results: [result]} = op, graph, mesh) do
    {type, shape} = graph.types[result]

    elements =
      op.attrs[:elements] ||
        Tuple.product(PartitionSpec.local_shape(shape, Graph.pspec(graph, result), mesh.shape))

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
      collectives: #{length(plan.collectives)}, #{Table.bytes(bytes)} on a device#{NxShard.Plan.crossing(plan.collectives)}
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
