defmodule NxShard.Defn.StageMeshes do
  @moduledoc false
  # Reads the `:pipeline` option. A stage is the submesh at one coordinate of its axis.

  alias Nx.Defn.Mesh

  defstruct [:mesh, :axis, :stages, :microbatches]

  @type t :: %__MODULE__{
          mesh: Mesh.t(),
          axis: Mesh.axis(),
          stages: [Mesh.t(), ...],
          microbatches: pos_integer()
        }

  @most_microbatches 256

  @spec new!(keyword()) :: t()
  def new!(opts) do
    pipeline = opts[:pipeline]

    if not (Keyword.keyword?(pipeline) and Keyword.has_key?(pipeline, :axis) and
              opts[:mesh] != nil) do
      raise ArgumentError,
            "expected :pipeline to be like [axis: :stage, microbatches: 4], together with a :mesh " <>
              "that has that axis, got: #{inspect(pipeline)} and #{inspect(opts[:mesh])}"
    end

    pipeline = Keyword.validate!(pipeline, [:axis, microbatches: 1])
    {mesh, axis, count} = {Mesh.normalize!(opts[:mesh]), pipeline[:axis], pipeline[:microbatches]}

    if count not in 1..@most_microbatches do
      raise ArgumentError,
            "expected :microbatches to be an integer from 1 to #{@most_microbatches}, got: #{inspect(count)}"
    end

    first = Mesh.submesh(mesh, [{axis, 0}])

    stages =
      for at <- 0..(div(Mesh.size(mesh), Mesh.size(first)) - 1),
          do: Mesh.submesh(mesh, [{axis, at}])

    if Enum.any?(stages, &(length(nodes(&1)) != length(nodes(first)))) do
      raise ArgumentError,
            "the stages of a pipeline must each lie over the same number of nodes, " <>
              "but along #{inspect(axis)} they do not in the #{Mesh.describe(mesh)}"
    end

    %__MODULE__{mesh: mesh, axis: axis, stages: stages, microbatches: count}
  end

  defp nodes(mesh), do: mesh.nodes || [node()]

  @doc "One stage's devices and nodes after another's, as `NxShard.Cluster.Program` takes them."
  @spec in_a_row(t()) :: Mesh.t()
  def in_a_row(%{stages: [first | _] = stages}) do
    %Mesh{
      shape: Tuple.insert_at(first.shape, 0, length(stages)),
      device_ids: Enum.flat_map(stages, & &1.device_ids),
      nodes: Enum.flat_map(stages, &nodes/1)
    }
  end

  @doc "The stage that a tensor is placed on, or nil."
  @spec stage_of(t(), term()) :: non_neg_integer() | nil
  def stage_of(pipeline, %{data: %NxShard.Backend{placed?: true, sharding: %{mesh: mesh}}}),
    do: Enum.find_index(pipeline.stages, &(devices(mesh) -- devices(&1) == []))

  def stage_of(_pipeline, _unplaced), do: nil

  defp devices(mesh), do: Enum.zip(Mesh.node_of_each(mesh), mesh.device_ids)
end
