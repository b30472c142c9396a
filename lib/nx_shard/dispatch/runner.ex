defmodule NxShard.Dispatch.Runner do
  @moduledoc false
  # Compiles, caches and runs a partitioned graph, for every frontend and on any mesh: natively
  # here, or with a part on each node.

  alias Nx.Defn.Mesh
  alias NxShard.Cluster.Program
  alias NxShard.Dispatch.Data
  alias NxShard.IR.Graph
  alias NxShard.Profile
  alias NxShard.Runtime.{Cache, Cores, Executable, NIF}
  alias NxShard.Sharding.PartitionSpec

  defstruct [:executable, :mesh, :pspecs, :callees, :info, :constants, :any_of]

  @typedoc """
  `pspecs` are those of the results. A run takes the `constants` after the arguments, and until
  then the frontend may keep numbers in their place. `info` is what it keeps with a compilation.
  A program for one device that was given no mesh runs on the least busy of the first `any_of`.
  """
  @type t :: %__MODULE__{
          executable: Executable.t() | Program.t(),
          mesh: Mesh.t(),
          pspecs: [PartitionSpec.t()],
          callees: %{integer() => term()},
          any_of: pos_integer() | nil,
          info: term(),
          constants: [Data.t() | non_neg_integer()]
        }

  @typedoc "Serves a call to the host, given what the frontend attached to it."
  @type host :: (term(), [NIF.buffer()] -> [NIF.buffer()]) | nil

  @doc """
  Calls `compile`, unless `key` has been compiled for a mesh of that shape. With no mesh, `compile`
  chooses one.
  """
  @spec fetch(term(), Mesh.t() | nil, (-> t())) :: t()
  def fetch(key, nil, compile) do
    devices = Cores.devices()
    Cache.fetch({key, devices}, fn -> %{compile.() | any_of: devices} end)
  end

  def fetch(key, %{nodes: nodes} = mesh, compile),
    do: %{Cache.fetch({key, mesh.shape, nodes && length(nodes)}, compile) | mesh: mesh}

  @spec new(Graph.t(), Mesh.t(), term(), [Data.t() | non_neg_integer()]) :: t()
  def new(graph, mesh, info, constants \\ []) do
    executable =
      if mesh.nodes || graph.pipeline,
        do: Program.new(graph, mesh),
        else: Executable.new(graph, mesh.shape)

    %__MODULE__{
      executable: executable,
      mesh: mesh,
      pspecs: Enum.map(graph.body.results, &Graph.pspec(graph, &1)),
      callees: Graph.callees(graph),
      info: info,
      constants: constants
    }
  end

  @spec run(t(), [Data.t()], host(), keyword()) :: [Data.t()]
  def run(
        %{executable: %Executable{} = here, mesh: mesh, any_of: any_of} = runner,
        inputs,
        host,
        opts
      ),
      do:
        Executable.run(
          here,
          inputs(runner, inputs),
          devices(mesh, any_of),
          serve(runner, host),
          opts
        )

  def run(%{executable: program, mesh: mesh} = runner, inputs, host, opts),
    do: elem(Program.run(program, inputs(runner, inputs), mesh, serve(runner, host), opts), 0)

  defp devices(%{device_ids: [0]}, any_of) when any_of != nil, do: any_of
  defp devices(mesh, _any_of), do: mesh.device_ids

  defp serve(%{callees: callees}, host), do: &host.(callees[&1], &2)

  defp inputs(%{constants: constants, mesh: mesh}, inputs) do
    inputs = if buffers?(inputs) || mesh.nodes, do: inputs, else: Enum.map(inputs, &Data.here/1)
    if constants == [], do: inputs, else: inputs ++ Enum.map(constants, &Data.share/1)
  end

  defp buffers?([input | inputs]), do: is_reference(input) and buffers?(inputs)
  defp buffers?([]), do: true

  @doc "Runs it once, and drops its result. The inputs stay, even those marked for donation."
  @spec profile(t(), [Data.t()], host(), keyword()) :: Profile.t()
  def profile(%{executable: executable, mesh: mesh} = runner, inputs, host, opts) do
    {inputs, host} = {inputs(runner, Enum.map(inputs, &Data.share/1)), serve(runner, host)}

    {total, partitions} =
      :timer.tc(fn -> time(executable, inputs, mesh, host, opts) end, :nanosecond)

    ids = Enum.chunk_every(mesh.device_ids, div(Mesh.size(mesh), length(partitions)))

    profiles =
      Enum.zip_with(partitions, ids, fn {steps, times}, ids ->
        Profile.new(steps.(), times, total, ids)
      end)

    %{hd(profiles) | devices: Enum.flat_map(profiles, & &1.devices)}
  end

  defp time(%Executable{} = executable, inputs, mesh, host, opts) do
    times =
      Executable.time(executable, inputs, mesh.device_ids, host, opts)

    [{fn -> elem(Executable.describe(executable), 0) end, times}]
  end

  defp time(program, inputs, mesh, host, opts) do
    {_results, reports} = Program.run(program, inputs, mesh, host, [timed: true] ++ opts)
    for {steps, times} <- reports, do: {fn -> steps end, times}
  end
end
