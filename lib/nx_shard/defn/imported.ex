defmodule NxShard.Defn.Imported do
  @moduledoc false
  # Calls an imported program with Nx's tensors, where a boolean is a u8.

  alias NxShard.{Backend, Profile}
  alias NxShard.Dispatch.{Data, Runner}
  alias NxShard.MLIR.{Call, Program, Types}

  @spec call(Program.t(), [term()], keyword()) ::
          [Backend.tensor()] | NxShard.Plan.t() | Profile.t()
  def call(program, args, opts) do
    {mode, opts} = Keyword.pop(Keyword.delete(opts, :compiler), :nx_shard_mode)
    {tensors, given} = tensors!(program, args)

    case mode do
      :explain -> Call.explain(program, given, opts)
      nil -> run(program, prepare(program, given, opts), buffers(tensors), opts)
      :profile -> profile(prepare(program, given, opts), buffers(tensors), opts)
    end
  end

  defp tensors!(program, args) do
    check_filled!(program.inputs ++ program.outputs)
    wanted = Stream.concat(Enum.map(program.inputs, &elem(&1, 0)), Stream.cycle([nil]))
    {tensors, given} = args |> Enum.zip_with(wanted, &tensor/2) |> Enum.unzip()
    Call.check_arguments!(program, given)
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

  defp prepare(program, given, opts) do
    metadata = %{function: {NxShard.MLIR, :run, 3}, changes: []}

    Call.prepare(program, given, opts, fn compile ->
      :telemetry.span([:nx_shard, :compile], metadata, fn ->
        compiled = compile.()
        {compiled, Map.put(metadata, :mesh, compiled.mesh)}
      end)
    end)
  end

  defp run(program, %{executable: executable, mesh: mesh} = compiled, inputs, opts) do
    # A symbolic size may have come to 0.
    check_filled!(compiled.outputs)
    metadata = %{function: {NxShard.MLIR, :run, 3}, mesh: mesh}
    placed? = opts[:mesh] != nil or (program.mesh != nil and opts[:shardings] != :strip)

    buffers =
      :telemetry.span([:nx_shard, :run], metadata, fn ->
        {Runner.run(executable, inputs ++ compiled.constants, mesh, nil, opts), metadata}
      end)

    for {buffer, sharding, {type, shape}} <-
          Enum.zip([buffers, compiled.shardings, compiled.outputs]) do
      %{
        Nx.template(shape, Types.storage(type))
        | data: %Backend{buffer: buffer, sharding: sharding, placed?: placed?}
      }
    end
  end

  defp profile(compiled, inputs, opts),
    do:
      Runner.profile(compiled.executable, inputs ++ compiled.constants, compiled.mesh, nil, opts)
end
