defmodule NxShard.Dispatch.Runner do
  @moduledoc false
  # Compiles and runs a partitioned graph on any mesh: natively here, or with a part on each node.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Program
  alias NxShard.Dispatch.Data
  alias NxShard.IR.Graph
  alias NxShard.Profile
  alias NxShard.Runtime.Executable

  @type t :: Executable.t() | Program.t()

  @doc "All of a mesh, besides its names, that a compilation depends on."
  @spec key(Mesh.t()) :: term()
  def key(%{nodes: nil, shape: shape}), do: shape
  def key(%{nodes: nodes, shape: shape}), do: {shape, length(nodes)}

  @spec new(Graph.t(), Mesh.t()) :: t()
  def new(graph, %{nodes: nil} = mesh), do: Executable.new(graph, mesh.shape)
  def new(graph, mesh), do: Program.new(graph, mesh)

  @spec run(t(), [Data.t()], Mesh.t(), Executable.host() | nil, keyword()) :: [Data.t()]
  def run(%Executable{} = executable, inputs, mesh, host, opts),
    do: Executable.run(executable, Enum.map(inputs, &Data.here/1), mesh.device_ids, host, opts)

  def run(program, inputs, mesh, host, opts),
    do: elem(Program.run(program, inputs, mesh, host, opts), 0)

  @doc "Runs it once, and drops its result. The inputs stay, even those marked for donation."
  @spec profile(t(), [Data.t()], Mesh.t(), Executable.host() | nil, keyword()) :: Profile.t()
  def profile(runner, inputs, mesh, host, opts) do
    inputs = Enum.map(inputs, &Data.share/1)
    {total, partitions} = :timer.tc(fn -> time(runner, inputs, mesh, host, opts) end, :nanosecond)
    ids = Enum.chunk_every(mesh.device_ids, div(Mesh.size(mesh), length(partitions)))

    profiles =
      Enum.zip_with(partitions, ids, fn {steps, times}, ids ->
        Profile.new(steps.(), times, total, ids)
      end)

    %{hd(profiles) | devices: Enum.flat_map(profiles, & &1.devices)}
  end

  defp time(%Executable{} = executable, inputs, mesh, host, opts) do
    times =
      Executable.time(executable, Enum.map(inputs, &Data.here/1), mesh.device_ids, host, opts)

    [{fn -> elem(Executable.describe(executable), 0) end, times}]
  end

  defp time(program, inputs, mesh, host, opts) do
    {_results, reports} = Program.run(program, inputs, mesh, host, [timed: true] ++ opts)
    for {steps, times} <- reports, do: {fn -> steps end, times}
  end
end
