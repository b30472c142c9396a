defmodule NxShard.Defn.Placement do
  @moduledoc false
  # Where a call runs and how its tensors are to be split, from its options and its inputs.

  alias Nx.Defn.Mesh
  alias NxShard.{Backend, Sharding}
  alias NxShard.Defn.{Specs, StageMeshes, Trace}
  alias NxShard.IR.Graph
  alias NxShard.Runtime.Cache
  alias NxShard.Sharding.{PartitionSpec, Spec}

  defstruct [:mesh, :inputs, :outputs, :binding?, :keeps?, :pipeline]

  @typedoc """
  With no mesh the compiler chooses. There is an entry for each used input, or none at all.
  With `keeps?`, a result that updates an input is split as that is. The mesh of a pipeline is its
  first stage's.
  """
  @type t :: %__MODULE__{
          mesh: Mesh.t() | nil,
          binding?: boolean(),
          keeps?: boolean(),
          inputs: [Spec.annotation() | nil],
          outputs: [Spec.annotation() | nil] | nil,
          pipeline: pipeline() | nil
        }

  @typedoc "`stages` has the one that each input of the trace is on, or nil."
  @type pipeline :: %{meshes: StageMeshes.t(), stages: [non_neg_integer() | nil]}

  @typedoc "A trace's id, and a placement as a binary, which many tensors can share."
  @type origin :: {reference(), binary()}

  @doc "`inputs` are the used ones. Anything that is not a tensor on the backend counts as unplaced."
  @spec new(Trace.t(), [term()], [term()], keyword()) :: t()
  def new(trace, vars, inputs, opts) do
    arrived = Enum.map(inputs, &placed_as/1)

    mesh =
      if opts[:mesh], do: Mesh.normalize!(opts[:mesh]), else: common_mesh(arrived) || trace.mesh

    mesh =
      with %Mesh{blocks: nil} <- mesh,
           do: %{mesh | blocks: Enum.find_value(arrived, &(&1 && &1.mesh.blocks))}

    {declared, outputs} =
      declared(trace, vars, mesh, opts[:input_shardings], opts[:output_shardings])

    # Which partition of a serving a batch lands on is chance, so replies must be free to mix.
    binding? = mesh != nil and opts[:nx_shard_partition] != true

    %__MODULE__{
      mesh: mesh,
      inputs: Enum.zip_with(declared, arrived, &(&1 || carry_over(&2, mesh))),
      outputs: outputs,
      binding?: binding?,
      keeps?: vars != [] and opts[:input_shardings] == nil and Enum.any?(arrived)
    }
  end

  @doc "The annotation of each input of the trace's graph. An unused one is whole."
  @spec all_inputs(t(), Trace.t(), Graph.t()) :: [Spec.annotation() | nil]
  def all_inputs(placement, trace, graph) do
    used = Map.new(Enum.zip(trace.used, placement.inputs))

    Enum.with_index(graph.body.params, fn param, position ->
      Map.get(used, position, PartitionSpec.replicated(Graph.shape(graph, param)))
    end)
  end

  @doc "All that `new/4` and `resume/3` read of an input. `id` is the trace's, or nil without a mesh."
  @spec arrival(Nx.Tensor.t(), reference() | nil) :: term()
  def arrival(input, nil), do: placed_as(input)
  def arrival(input, id), do: {placed_as(input), origin_in(input, id)}

  @spec origin(t(), Trace.t()) :: origin()
  def origin(placement, trace),
    do: {trace.id, :erlang.term_to_binary({placement.inputs, placement.keeps?, frame(placement)})}

  defp frame(%{mesh: mesh, outputs: outputs}),
    do: {mesh && {mesh.shape, mesh.axis_names}, outputs}

  @doc """
  A function that is called again with its own results runs as it did, however those came back split.
  Gives that earlier placement, if only such results set this one apart from it.
  """
  @spec resume(t(), Trace.t(), [Nx.Tensor.t()]) :: t()
  def resume(%{mesh: nil} = placement, _trace, _inputs), do: placement

  def resume(placement, trace, inputs) do
    origins = Enum.map(inputs, &origin_in(&1, trace.id))

    with <<origin::binary>> <- Enum.find(origins, & &1),
         {earlier, keeps?, frame} = :erlang.binary_to_term(origin),
         true <- frame == frame(placement),
         true <- Enum.all?(Enum.zip([origins, placement.inputs, earlier]), &resumes?/1) do
      %{placement | inputs: earlier, keeps?: keeps?}
    else
      _other -> placement
    end
  end

  defp origin_in(%{data: %Backend{origin: {id, placement}}}, id), do: placement
  defp origin_in(_other, _id), do: nil

  defp resumes?({origin, now, before}), do: origin != nil or now == before

  defp placed_as(%Nx.Tensor{data: %Backend{placed?: true, sharding: sharding}}), do: sharding
  defp placed_as(_other), do: nil

  defp common_mesh(arrived) do
    meshes = for %Sharding{mesh: mesh} <- arrived, do: mesh

    case Enum.uniq_by(meshes, &%{&1 | name: nil, blocks: nil}) do
      [first, second | _] ->
        raise ArgumentError,
              "the arguments are placed on different meshes, #{inspect(first)} and " <>
                "#{inspect(second)}. Pass the :mesh option, or move one with NxShard.shard/3"

      meshes ->
        List.first(meshes)
    end
  end

  defp declared(trace, _vars, _mesh, nil, nil), do: {Enum.map(trace.used, fn _ -> nil end), nil}

  defp declared(trace, vars, mesh, inputs, outputs) do
    Cache.fetch({:specs, trace.id, mesh && Mesh.axes(mesh), inputs, outputs}, fn ->
      {inputs |> Specs.for_inputs(vars, mesh) |> Trace.take(trace.used),
       outputs && Specs.for_container(outputs, trace.output, mesh, ":output_shardings")}
    end)
  end

  defp carry_over(nil, _mesh), do: nil

  # On another mesh, a dimension keeps its axes if they exist there, and is open otherwise.
  defp carry_over(%Sharding{dims: dims}, mesh) do
    for axes <- dims do
      indices = Enum.map(axes, &Enum.find_index(Mesh.axes(mesh), fn axis -> axis === &1 end))
      if nil in indices, do: :open, else: indices
    end
  end
end
