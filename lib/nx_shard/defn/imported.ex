defmodule NxShard.Defn.Imported do
  @moduledoc false
  # Calls an imported program with Nx's tensors, where a boolean is a u8.

  alias NxShard.{Backend, Profile}
  alias NxShard.Defn.{Call, Prepared}
  alias NxShard.Dispatch.{Data, Runner}
  alias NxShard.MLIR.{Compiler, Program, Types}

  @function {NxShard.MLIR, :run, 3}

  @spec call(Program.t(), [term()], keyword()) ::
          [Backend.tensor()] | NxShard.Plan.t() | Profile.t()
  def call(program, args, opts) do
    {mode, opts} = Keyword.pop(Keyword.delete(opts, :compiler), :nx_shard_mode)
    {tensors, given} = tensors!(program, args)

    case mode do
      :explain -> Compiler.explain(program, given, opts)
      nil -> run(program, prepare(program, given, opts), buffers(tensors), opts)
      :profile -> profile(program, given, buffers(tensors), opts)
    end
  end

  defp tensors!(program, args) do
    check_filled!(program.inputs ++ program.outputs)
    wanted = Stream.concat(Enum.map(program.inputs, &elem(&1, 0)), Stream.cycle([nil]))
    {tensors, given} = args |> Enum.zip_with(wanted, &tensor/2) |> Enum.unzip()
    Compiler.check_arguments!(program, given)
    {tensors, given}
  end

  defp check_filled!(types) do
    if Enum.any?(types, &Types.empty?/1) do
      raise ArgumentError,
            "the program takes or gives an empty tensor, which Nx cannot hold. Use NxShard.MLIR.run/3"
    end
  end

  # A number takes the argument's type, unless that would drop its fraction.
  defp tensor(number, {family, _bits} = type)
       when is_integer(number) or (is_float(number) and family not in [:s, :u]),
       do: tensor(Nx.tensor(number, type: type, backend: Nx.BinaryBackend), type)

  defp tensor(arg, wanted) do
    tensor = arg |> Nx.to_tensor() |> Nx.devectorize()

    {tensor,
     {if(wanted == :bool and tensor.type == {:u, 8}, do: :bool, else: tensor.type), tensor.shape}}
  end

  # The program donates nothing, so handles of its own keep the caller's tensors as they are.
  defp buffers(tensors), do: Enum.map(tensors, &Data.share(Backend.data(&1)))

  defp prepare(program, given, opts),
    do: Compiler.prepare(program, given, opts, &Call.report_compile(@function, [], &1))

  defp profile(program, given, inputs, opts) do
    profile = Runner.profile(prepare(program, given, opts), inputs, nil, opts)
    Compiler.name(profile, program, given, opts)
  end

  defp run(program, %{info: outputs} = runner, inputs, opts) do
    # A symbolic size may have come to 0.
    check_filled!(outputs)
    placed? = opts[:mesh] != nil or (program.mesh != nil and opts[:shardings] != :strip)
    templates = for {type, shape} <- outputs, do: Nx.template(shape, Types.storage(type))
    places = List.duplicate({runner.mesh, placed?, nil}, length(outputs))
    prepared = Prepared.new(@function, runner, List.to_tuple(templates), places, opts)
    Tuple.to_list(Prepared.run(prepared, inputs))
  end
end
