defmodule NxShard.Plan.Kernels do
  @moduledoc false
  # Says what each kernel of a compiled graph computes, in the graph's terms. A fused kernel goes
  # by its last op.

  import NxShard.IR.OpTable

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op, Printer}
  alias NxShard.Plan.{Attribution, Names}
  alias NxShard.Runtime.{Encoder, Executable}

  @type kernel :: %{
          name: String.t(),
          op: String.t(),
          type: String.t(),
          in_loop?: boolean(),
          work: float()
        }

  @doc "The lines of a description that stand for a step each."
  @spec steps(String.t()) :: [String.t()]
  def steps(description) do
    description
    |> String.split("\n", trim: true)
    |> Enum.reject(&String.starts_with?(&1, ["barrier", "wait for peers", "tiled group"]))
  end

  @doc "Whether a step moves or computes data, and does not only steer."
  @spec kernel?(String.t()) :: boolean()
  def kernel?(step), do: step =~ "->"

  @doc "An entry for each kernel, in program order. `executable` is `graph`, compiled for `mesh`."
  @spec list(Executable.t(), Graph.t(), Mesh.t(), Names.t()) :: [kernel()]
  def list(executable, graph, mesh, names) do
    subjects = List.to_tuple(Encoder.subjects(graph, mesh.shape))
    makers = Graph.makers(Graph.ops(graph))
    {places, looped} = {Attribution.run(graph, names), in_loops(graph)}
    {description, _arena_bytes, _work} = Executable.describe(executable)

    for {step, %{line: line, work: work}} <-
          Enum.zip(steps(description), Executable.steps(executable)),
        kernel?(step) do
      value = elem(subjects, line - 1)

      %{
        name: Map.get(places, value, ""),
        op: call(step, mesh) || word(step, makers[value], makers),
        type: if(value, do: Printer.type(graph, Mesh.axes(mesh), value), else: ""),
        in_loop?: value in looped,
        work: work
      }
    end
  end

  @doc "The values that a `while` makes anew in each iteration."
  @spec in_loops(Graph.t()) :: MapSet.t(Op.value())
  def in_loops(graph), do: MapSet.new(looped(graph.body))

  defp looped(region) do
    Enum.flat_map(region.ops, fn
      %Op{name: :while, regions: regions} ->
        for region <- regions, op <- Graph.ops(region), value <- op.results, do: value

      op ->
        Enum.flat_map(op.regions, &looped/1)
    end)
  end

  defp call("call" <> _, mesh), do: if(mesh.nodes, do: "exchange", else: "callback")
  defp call(_step, _mesh), do: nil

  defp word(step, op, _makers) when op == nil or is(op, :free) or is(op, :moves),
    do: if(String.starts_with?(step, "copy"), do: "copy", else: "elementwise")

  defp word(_step, %Op{name: :dot, args: args}, makers),
    do: if(Enum.any?(args, &windows?(makers[&1])), do: "convolution", else: "matmul")

  defp word(_step, %Op{name: :map}, _makers), do: "elementwise"
  defp word(_step, %Op{name: :reduce}, _makers), do: "reduction"
  defp word(_step, op, _makers), do: Op.label(op)

  defp windows?(%Op{name: :view, attrs: %{dims: dims}}) do
    moved = for {dim, _step} <- dims, dim, do: dim
    moved != Enum.uniq(moved)
  end

  defp windows?(_op), do: false
end
