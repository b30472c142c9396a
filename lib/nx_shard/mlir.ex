defmodule NxShard.MLIR do
  @moduledoc """
  Imports programs that JAX has written as StableHLO, with their shardings.

  `NxShard.jit_apply/3`, `NxShard.explain/3` and `NxShard.profile/3` take such a program in place of a
  function. `run/3` and `explain/2` do the same without Nx. `docs/jax.md` covers exporting, and the ops.

  ## Options

    * `:mesh` - other devices to run on, in the shape of the program's own mesh. Without
      annotations any shape will do, and the compiler chooses the shardings.

    * `:shardings` - `:keep`, the default, or `:strip` to drop the annotations. The program then runs on
      one device, or on `:mesh`. A manual region keeps its meaning.

    * `:timeout` and `:memory_limit` - as for any call.
  """

  alias NxShard.{Array, Data, Plan, Runner, Runtime}
  alias NxShard.IR.Type
  alias NxShard.MLIR.{Call, Program, Source, Types}
  alias NxShard.Runtime.{Buffer, NIF}

  @doc """
  Reads the text of a program, such as `jax.jit(f).lower(...).as_text()` gives.

  It raises an `ArgumentError` with the line and column of anything that it cannot run. Keep the
  result, since compilations are cached for it and not for the text.
  """
  @spec parse!(binary()) :: Program.t()
  def parse!(text), do: Source.read!(text, &Program.new/1)

  @doc "Runs a program on plain arrays."
  @spec run(Program.t(), [Array.t()], keyword()) :: [Array.t()]
  def run(%Program{} = program, arrays, opts \\ []) do
    Call.check_arguments!(program, Enum.map(arrays, &signature!/1))
    %{executable: executable, mesh: mesh} = Call.prepare(program, opts)

    # An array holds its elements as the runtime does, so none needs unpacking.
    inputs =
      for %{data: data, type: type} <- arrays,
          data != "",
          do: Buffer.from_binary(data, {:u, 8 * width(type)})

    executable
    |> Runner.run(inputs, mesh, nil, opts)
    |> Enum.map(&Runtime.unwrap!(NIF.to_binary(Data.here(&1))))
    |> Types.fill_in(program.outputs, fn _empty -> "" end)
    |> Enum.zip_with(program.outputs, fn data, {type, shape} ->
      %Array{type: type, shape: shape, data: data}
    end)
  end

  @doc "Returns the plan of a program. Empty tensors have no place in it."
  @spec explain(Program.t(), keyword()) :: Plan.t()
  def explain(%Program{} = program, opts \\ []), do: Call.explain(program, opts)

  defp signature!(%Array{type: type, shape: shape, data: data}) do
    if byte_size(data) != width(type) * Tuple.product(shape) do
      raise ArgumentError,
            "an array of shape #{inspect(shape)} cannot have #{byte_size(data)} bytes of #{inspect(type)}"
    end

    {type, shape}
  end

  defp signature!(other) do
    raise ArgumentError,
          "expected an %NxShard.Array{}, got: #{inspect(other, limit: 8)}. NxShard.jit_apply/3 takes tensors"
  end

  defp width(type), do: Type.width(Types.storage(type))
end
