defmodule Mix.Tasks.NxShard.Run do
  @shortdoc "Runs a StableHLO program on .npy files"

  @moduledoc """
  Runs a program that JAX has written as StableHLO, on its mesh. It does not need Nx.

      mix nx_shard.run PROGRAM.mlir IN.npy... --out DIR

  There is an input file for each argument of the program, in order. The results are written to
  `DIR/out0.npy`, `DIR/out1.npy` and so on.

  ## Options

    * `--out DIR` - the folder for the results, which is made if it is missing
    * `--explain` - prints the sharding plan. Without `--out` nothing runs, and no inputs are needed
    * `--strip` - drops the shardings, and runs on one device
    * `--timeout MS` - stops a run that takes longer
    * `--help` - prints this
  """

  use Mix.Task

  alias NxShard.{MLIR, Npy}

  # Mix is no dependency of the application, so Dialyzer does not know it, and this never calls it.
  @dialyzer :no_undefined_callbacks

  @requirements ["app.config"]

  @switches [out: :string, explain: :boolean, strip: :boolean, timeout: :integer, help: :boolean]

  @impl true
  def run(argv) do
    {opts, files, invalid} = OptionParser.parse(argv, strict: @switches, aliases: [h: :help])

    cond do
      opts[:help] -> IO.puts(@moduledoc)
      invalid != [] -> usage!("#{elem(hd(invalid), 0)} is not an option, or lacks its value")
      files == [] -> usage!("expected the file of a program")
      !opts[:out] and !opts[:explain] -> usage!("expected --out DIR, or --explain")
      true -> execute(hd(files), tl(files), opts)
    end
  end

  @spec fail!(String.t()) :: no_return()
  defp fail!(message), do: raise(%Mix.Error{message: message, mix: 1})

  @spec usage!(String.t()) :: no_return()
  defp usage!(reason), do: fail!("#{reason}. See mix nx_shard.run --help")

  defp execute(path, inputs, opts) do
    {:ok, _started} = Application.ensure_all_started(:nx_shard)

    program = parse!(path)
    arrays = Enum.map(inputs, &Npy.read!/1)

    options =
      [shardings: if(opts[:strip], do: :strip, else: :keep)] ++ Keyword.take(opts, [:timeout])

    if inputs != [],
      do: MLIR.Call.check_arguments!(program, Enum.map(arrays, &{&1.type, &1.shape}))

    if opts[:explain], do: IO.puts(MLIR.explain(program, options))
    if opts[:out], do: program |> MLIR.run(arrays, options) |> write!(opts[:out])
  rescue
    error in [
      ArgumentError,
      File.Error,
      RuntimeError,
      NxShard.MemoryLimitError,
      NxShard.TimeoutError
    ] ->
      fail!(Exception.message(error))
  end

  defp parse!(path) do
    path |> File.read!() |> MLIR.parse!()
  rescue
    error in ArgumentError -> fail!("#{path}: #{error.message}")
  end

  defp write!(arrays, folder) do
    File.mkdir_p!(folder)

    for {array, index} <- Enum.with_index(arrays) do
      path = Path.join(folder, "out#{index}.npy")
      Npy.write!(array, path)
      IO.puts("#{path}: #{MLIR.Types.format({array.type, array.shape})}")
    end
  end
end
