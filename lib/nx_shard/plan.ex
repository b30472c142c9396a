defmodule NxShard.Plan do
  @moduledoc """
  What a function would do on a mesh, as `NxShard.explain/3` returns it. It prints as a listing.

    * `mesh` is the mesh that it would run on.
    * `inputs` and `outputs` have an `NxShard.Sharding` for each tensor, with containers flattened.
    * `collectives` has an entry for each, in program order. `bytes` is the size of the result on
      the device that holds the most, whether or not a copy is needed. A loop's body counts once.
    * `program` is the SPMD program, and `kernels` the steps that the runtime makes of it. Both are
      text for people, and their form may change.
  """

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Printer, Type}
  alias NxShard.Runtime.Executable
  alias NxShard.Sharding
  alias NxShard.Sharding.Layout

  defstruct [:mesh, :inputs, :outputs, :collectives, :program, :kernels]

  @type kind :: :all_reduce | :reduce_scatter | :all_gather | :all_to_all | :collective_permute
  @type collective :: %{kind: kind(), axes: [Mesh.axis()], bytes: pos_integer()}

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          inputs: [Sharding.t()],
          outputs: [Sharding.t()],
          collectives: [collective()],
          program: String.t(),
          kernels: String.t()
        }

  @doc false
  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(graph, mesh) do
    sharding = &Sharding.from_layout(Graph.layout(graph, &1), mesh)

    collectives =
      for %{attrs: %{over: [_ | _] = axes}, results: [result]} = op <- Graph.ops(graph) do
        {type, shape} = graph.types[result]
        local = Layout.local_shape(shape, Graph.layout(graph, result), mesh.shape)
        %{kind: op.name, axes: Sharding.name_axes(axes, mesh), bytes: Type.bytes(type, local)}
      end

    %__MODULE__{
      mesh: mesh,
      inputs: Enum.map(graph.body.params, sharding),
      outputs: Enum.map(graph.body.results, sharding),
      collectives: collectives,
      program: Printer.print(graph, Mesh.axes(mesh)),
      kernels: graph |> Executable.new(mesh.shape) |> Executable.describe()
    }
  end

  defimpl String.Chars do
    @spec to_string(NxShard.Plan.t()) :: String.t()
    def to_string(%{mesh: mesh} = plan) do
      collectives =
        for %{kind: kind, axes: axes, bytes: bytes} <- plan.collectives do
          "  #{kind} over #{Enum.join(axes, ", ")}: #{bytes} bytes\n"
        end

      """
      #{Mesh.describe(mesh)}

      #{plan.program}
      #{if collectives == [], do: "no collectives\n", else: ["collectives:\n", collectives]}\
      """
    end
  end

  defimpl Inspect do
    import Inspect.Algebra

    @spec inspect(NxShard.Plan.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
    def inspect(plan, _opts) do
      lines = plan |> to_string() |> String.split("\n", trim: true)
      body = lines |> Enum.flat_map(&[line(), string(&1)]) |> concat() |> nest(2)
      force_unfit(concat(["#NxShard.Plan<", body, line(), ">"]))
    end
  end
end
