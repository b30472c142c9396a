defmodule NxShard.MLIR do
  @moduledoc """
  Imports programs that JAX has exported or written as StableHLO, with their shardings.

  `NxShard.jit_apply/3`, `NxShard.explain/3` and `NxShard.profile/3` take such a program in place of a
  function. `run/3` and `explain/2` do the same without Nx. [Running JAX programs](jax.md) covers
  exporting, and the supported operations.

  ## Options

    * `:mesh` - other devices to run on, in the shape of the program's own mesh. Without
      annotations any shape will do, and the compiler chooses the shardings.

    * `:shardings` - `:keep`, the default, or `:strip` to drop the annotations. The program then runs on
      one device, or on `:mesh`. A manual region keeps its meaning.

    * `:flush_subnormals`, `:timeout` and `:memory_limit` - as for any call.
  """

  alias NxShard.{Array, Plan, Runtime}
  alias NxShard.Dispatch.{Data, Runner}
  alias NxShard.IR.Type
  alias NxShard.MLIR.{Compiler, Program, Source, Types}
  alias NxShard.Runtime.{Buffer, NIF}

  @doc """
  Reads a program, whose form is told from its contents:

    * the bytes of `jax.export.export(...)(...).serialize()`
    * StableHLO as MLIR bytecode, such as an export's `mlir_module_serialized`
    * StableHLO as text, such as `jax.jit(f).lower(...).as_text()` gives

  It raises an `ArgumentError` with the line and column, or the byte, of anything that it cannot run.
  With symbolic sizes some of those errors wait for the first call. Keep the result, since
  compilations are cached for it and not for its source.
  """
  @spec parse!(binary()) :: Program.t()
  def parse!(source), do: Program.new(Source.new(source))

  @doc "Runs a program on plain arrays."
  @spec run(Program.t(), [Array.t()], keyword()) :: [Array.t()]
  def run(%Program{} = program, arrays, opts \\ []) do
    given = Enum.map(arrays, &signature!/1)
    Compiler.check_arguments!(program, given)
    %{info: outputs} = runner = Compiler.prepare(program, given, opts)

    # An array holds its elements as the runtime does, so none needs unpacking.
    inputs =
      for %{data: data, type: type} <- arrays,
          data != "",
          do: Buffer.from_binary(data, {:u, 8 * width(type)})

    runner
    |> Runner.run(inputs, nil, opts)
    |> Enum.map(&Runtime.unwrap!(NIF.to_binary(Data.here(&1))))
    |> Types.fill_in(outputs, fn _empty -> "" end)
    |> Enum.zip_with(outputs, fn data, {type, shape} ->
      %Array{type: type, shape: shape, data: data}
    end)
  end

  @doc """
  Returns the plan of a program. Empty tensors have no place in it.

  A program with symbolic sizes also needs the option `:shapes`, a list with each argument's shape.
  """
  @spec explain(Program.t(), keyword()) :: Plan.t()
  def explain(%Program{} = program, opts \\ []) do
    {types, own} = Enum.unzip(program.inputs)
    {shapes, opts} = Keyword.pop(opts, :shapes, own)

    if not (is_list(shapes) and length(shapes) == length(own) and Enum.all?(shapes, &shape?/1)) do
      raise ArgumentError,
            "expected :shapes to have a tuple of sizes for each of " <>
              "#{Types.format(program.inputs)}, got: #{inspect(shapes, limit: 8)}"
    end

    given = Enum.zip(types, shapes)
    Compiler.check_arguments!(program, given)
    Compiler.explain(program, given, opts)
  end

  defp shape?(shape), do: is_tuple(shape) and Enum.all?(Tuple.to_list(shape), &is_integer/1)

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
