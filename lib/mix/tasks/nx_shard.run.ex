defmodule Mix.Tasks.NxShard.Run do
  @shortdoc "Runs a JAX export or a StableHLO program on NumPy files"

  @moduledoc """
  Runs a program from JAX on its mesh. It does not need Nx.

      mix nx_shard.run PROGRAM IN.npy... --out DIR
      mix nx_shard.run PROGRAM IN.npz --out DIR

  `PROGRAM` is a serialized export, or StableHLO as bytecode or text. The input files hold its
  arguments in order: one in an `.npy`, and in an `.npz` as many as `numpy.savez` was given. The
  results are written to `DIR/out0.npy`, `DIR/out1.npy` and so on.

  ## Options

    * `--out DIR` - the folder for the results, which is made if it is missing
    * `--explain` - prints the sharding plan. Without `--out` nothing runs, and only a program
      with symbolic sizes needs its inputs
    * `--listing` - like `--explain`, but prints every op, where a long program gets a summary
    * `--strip` - drops the shardings, and runs on one device
    * `--timeout MS` - stops a run that takes longer
    * `--help` - prints this
  """

  use Mix.Task

  alias NxShard.{MLIR, Npy}
  alias NxShard.Npy.Npz

  # Mix is no dependency of the application, so Dialyzer does not know it, and this never calls it.
  @dialyzer :no_undefined_callbacks

  @requirements ["app.config"]

  @switches [
    out: :string,
    explain: :boolean,
    listing: :boolean,
    strip: :boolean,
    timeout: :integer,
    help: :boolean
  ]

  @more "--listing shows every op."

  @impl true
  def run(argv) do
    {opts, files, invalid} = OptionParser.parse(argv, strict: @switches, aliases: [h: :help])

    cond do
      opts[:help] ->
        IO.puts(@moduledoc)

      invalid != [] ->
        usage!("#{elem(hd(invalid), 0)} is not an option, or lacks its value")

      files == [] ->
        usage!("expected the file of a program")

      !opts[:out] and !opts[:explain] and !opts[:listing] ->
        usage!("expected --out DIR, or --explain")

      true ->
        execute(hd(files), tl(files), opts)
    end
  end

  @spec fail!(String.t()) :: no_return()
  defp fail!(message), do: raise(%Mix.Error{message: message, mix: 1})

  @spec usage!(String.t()) :: no_return()
  defp usage!(reason), do: fail!("#{reason}. See mix nx_shard.run --help")

  defp execute(path, inputs, opts) do
    {:ok, _started} = Application.ensure_all_started(:nx_shard)

    program = parse!(path)
    if opts[:out], do: check_writable!(program.outputs)
    arrays = Enum.flat_map(inputs, &Npz.read!/1)

    options =
      [shardings: if(opts[:strip], do: :strip, else: :keep)] ++ Keyword.take(opts, [:timeout])

    given = if inputs == [], do: declared!(program), else: Enum.map(arrays, &{&1.type, &1.shape})

    MLIR.Compiler.check_arguments!(program, given)

    if opts[:explain] || opts[:listing] do
      plan = MLIR.Compiler.explain(program, given, options)

      IO.puts(
        if opts[:listing], do: NxShard.Plan.listing(plan), else: NxShard.Plan.text(plan, @more)
      )
    end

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

  defp declared!(%{inputs: inputs}) do
    if not Enum.all?(inputs, &MLIR.Types.static?/1),
      do: usage!("expected input files, to give the sizes of #{MLIR.Types.format(inputs)}")

    inputs
  end

  defp check_writable!(outputs) do
    for {{element, _shape} = type, index} <- Enum.with_index(outputs), not Npy.holds?(element) do
      fail!(
        "out#{index}.npy cannot hold a #{MLIR.Types.format(type)}, as NumPy has no such dtype. " <>
          "Have the function return a wider type"
      )
    end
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
