defmodule NxShard.Exports do
  @moduledoc false
  # The programs in binary forms. The README of test/fixtures/exports describes the files.

  alias NxShard.{Array, JaxCase, MLIR}
  alias NxShard.Npy.Npz

  @root "test/fixtures/exports"

  @doc "The files of a program from every version of JAX."
  @spec paths(String.t(), String.t()) :: [Path.t()]
  def paths(name, suffix \\ "*"), do: Path.wildcard("#{@root}/0.*/#{name}.#{suffix}")

  @spec path(String.t(), String.t()) :: Path.t()
  def path(name, suffix \\ "export"), do: "#{@root}/0.10.2/#{name}.#{suffix}"

  @spec parse!(String.t(), String.t()) :: MLIR.Program.t()
  def parse!(name, suffix \\ "export"), do: MLIR.parse!(File.read!(path(name, suffix)))

  @doc "An export's `mlir_module_serialized`: the vector that starts as bytecode does."
  @spec module(binary()) :: binary()
  def module(export) do
    {start, _length} = :binary.match(export, "ML\xEFR")
    <<_::binary-size(^start - 4), size::little-32, module::binary-size(size), _::binary>> = export
    module
  end

  @doc "The arguments and JAX's results, for each call."
  @spec calls(String.t()) :: [{[Array.t()], [Array.t()]}]
  def calls(name) do
    for path <- Path.wildcard("#{@root}/calls/#{name}.*.in.npz"),
        do: {Npz.read!(path), Npz.read!(String.replace(path, ".in.", ".out."))}
  end

  @doc "Arguments for the program in that file."
  @spec inputs(Path.t()) :: [Array.t()]
  def inputs(path) do
    name = Path.rootname(Path.basename(path))

    case calls(name) do
      [{inputs, _results} | _others] -> inputs
      [] -> JaxCase.arrays(hd(Path.wildcard("test/fixtures/*/cases/#{name}")), "in")
    end
  end

  @doc "Compares within the corpus's tolerance for f32."
  @spec assert_results([Array.t()], [Array.t()]) :: :ok
  def assert_results(results, expected),
    do: JaxCase.assert_close(results, expected, 1.0e-4, 2.0e-5)
end
