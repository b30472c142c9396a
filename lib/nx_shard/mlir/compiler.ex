defmodule NxShard.MLIR.Compiler do
  @moduledoc false
  # Compiles an imported program for a call's options.

  import NxShard.IR.OpTable

  alias Nx.Defn.Mesh
  alias NxShard.Dispatch.Runner
  alias NxShard.IR.Rebuild
  alias NxShard.MLIR.Import.Constants
  alias NxShard.MLIR.{Program, Types}
  alias NxShard.Passes.{Compiler, Manual}
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.{Plan, Profile}

  @doc "`given` has the type and shape of each argument."
  @spec check_arguments!(Program.t(), [Types.tensor()]) :: :ok
  def check_arguments!(%{inputs: inputs}, given) do
    if length(given) != length(inputs) do
      raise ArgumentError,
            "the program takes #{length(inputs)} argument(s), got #{length(given)}. Pass " <>
              "#{Types.format(inputs)}. JAX flattens containers. Except in a serialized export, " <>
              "it drops unused arguments unless jit has keep_unused=True"
    end

    for {{wanted, got}, number} <- Enum.with_index(Enum.zip(inputs, given), 1),
        not Types.fits?(got, wanted) do
      advice =
        if Types.fits?(put_elem(got, 0, elem(wanted, 0)), wanted),
          do: "Convert it",
          else: "Reshape it"

      raise ArgumentError,
            "argument #{number} of the program must be #{describe(wanted)}, got #{describe(got)}. " <>
              "#{advice}, or export the program for it"
    end

    :ok
  end

  defp describe({:bool, shape}), do: "bool with shape #{inspect(shape)}"
  defp describe({type, shape}), do: "#{NxShard.IR.Type.name(type)} with shape #{inspect(shape)}"

  @doc """
  `given` must have been checked. `around` wraps a compilation, if there is one. The result's `info`
  has the outputs' types, with static sizes.
  """
  @spec prepare(Program.t(), [Types.tensor()], keyword(), ((-> Runner.t()) -> Runner.t())) ::
          Runner.t()
  def prepare(program, given, opts, around \\ & &1.()) do
    {mode, mesh} = placement!(program, opts)

    runner =
      Runner.fetch({program.id, if(program.module, do: given), mode}, mesh, fn ->
        around.(fn -> compile(Program.specialize(program, given), mode, mesh) end)
      end)

    %{runner | constants: Constants.buffers(runner.constants, program.constants)}
  end

  # Other nodes get constants once, with their part of the program, but inputs for every run.
  defp compile(program, mode, mesh) do
    {graph, mesh} = partition(program, mode, mesh)

    {graph, constants} =
      if mesh.nodes, do: {graph, []}, else: Constants.hoist(graph, program.constants)

    Runner.new(graph, mesh, program.outputs, constants)
  end

  @spec explain(Program.t(), [Types.tensor()], keyword()) :: Plan.t()
  def explain(program, given, opts), do: with_names(program, given, opts, &Plan.new/3)

  @doc "Adds names to the profile of a call."
  @spec name(Profile.t(), Program.t(), [Types.tensor()], keyword()) :: Profile.t()
  def name(profile, program, given, opts),
    do: with_names(program, given, opts, &Profile.name(profile, &1, &2, &3))

  defp with_names(program, given, opts, fun) do
    {mode, mesh} = placement!(program, opts)
    program = Program.specialize(program, given)
    {graph, mesh} = partition(program, mode, mesh)
    fun.(graph, mesh, Program.names(program))
  end

  defp placement!(program, opts) do
    opts =
      Keyword.validate!(opts, [
        :mesh,
        :timeout,
        :memory_limit,
        :flush_subnormals,
        shardings: :keep
      ])

    mesh = opts[:mesh] && Mesh.normalize!(opts[:mesh])

    case {opts[:shardings], program.mesh} do
      {:strip, _own} ->
        {:strip, mesh || Mesh.new(cores: 1)}

      {:keep, nil} ->
        {:strip, mesh}

      {:keep, own} when mesh == nil or mesh.shape == own.shape ->
        {:keep, if(mesh, do: %{mesh | axis_names: mesh.axis_names || own.axis_names}, else: own)}

      {:keep, own} ->
        raise ArgumentError,
              "the program is written for a mesh of shape #{inspect(own.shape)}, " <>
                "got #{inspect(mesh.shape)}. Pass a mesh of its shape, " <>
                "or shardings: :strip to run it on any"

      {other, _own} ->
        raise ArgumentError, "expected :shardings to be :keep or :strip, got: #{inspect(other)}"
    end
  end

  defp partition(%{annotations: {inputs, outputs}} = program, :keep, mesh) do
    graph = program.graph |> Manual.run(predication: :if_needed) |> Simplify.run()
    {Compiler.partition(graph, mesh, inputs, outputs, auto: false), mesh}
  end

  defp partition(program, :strip, mesh) do
    graph = program.graph |> Manual.run(predication: :always) |> strip() |> Simplify.run()
    mesh = mesh || Compiler.default_mesh(graph)
    free = &Enum.map(&1, fn _value -> nil end)
    {Compiler.partition(graph, mesh, free.(graph.body.params), free.(graph.body.results)), mesh}
  end

  defp strip(graph), do: Rebuild.rewrite(graph, &if(is(&1, :annotation), do: [&2[hd(&1.args)]]))
end
