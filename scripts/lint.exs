# The Elixir checks that Mix lacks: warnings in the scripts, and Dialyzer on lib/.

defmodule Lint do
  @moduledoc false

  @doc "Compiles the scripts without running them, and returns whether they are free of warnings."
  @spec scripts([Path.t()]) :: boolean()
  def scripts(paths) do
    folder = Path.join(Mix.Project.build_path(), "lint")

    copies =
      for path <- paths do
        copy = Path.join(folder, path)
        File.mkdir_p!(Path.dirname(copy))
        File.write!(copy, inert(path))
        copy
      end

    case Kernel.ParallelCompiler.compile(copies, return_diagnostics: true) do
      {:ok, _modules, %{compile_warnings: [], runtime_warnings: []}} -> true
      _ -> false
    end
  end

  # Keeps a script's modules, and moves its other statements into a function that nobody calls.
  defp inert(path) do
    forms =
      case Code.string_to_quoted!(File.read!(path), file: path) do
        {:__block__, _meta, forms} -> forms
        form -> [form]
      end

    {modules, statements} = Enum.split_with(forms, &match?({:defmodule, _, _}, &1))

    Macro.to_string(
      quote do
        unquote_splicing(modules)

        defmodule unquote(:"script_#{:erlang.phash2(path)}") do
          def run, do: (unquote_splicing(statements))
        end
      end
    )
  end

  @doc "Runs Dialyzer on the compiled project, and returns whether it found nothing."
  @spec dialyzer(Path.t()) :: boolean()
  def dialyzer(cache) do
    apps = [:erts | Application.spec(:nx_shard, :applications)]
    indirect = if :nx in apps, do: [:complex, :telemetry], else: []

    # An installed library may lack the debug information that Dialyzer reads.
    {readable, opaque} = Enum.split_with(indirect, &debug_info?/1)
    ebins = Enum.map(readable ++ apps, &ebin/1)
    unknown = if opaque == [], do: "-Wunknown", else: "-Wno_unknown"

    # One table per set of libraries, so that builds with and without Nx do not evict each other.
    plt = Path.join(cache, "dialyzer-#{:erlang.phash2({System.version(), ebins})}.plt")

    if not File.exists?(plt) do
      IO.puts("Building Dialyzer's table in #{plt}; this takes a few minutes, once")
      File.mkdir_p!(cache)
      # Its warnings are about the libraries, so its output matters only if it wrote no table.
      {output, _status} = run_dialyzer(["--build_plt", "--output_plt", plt | ebins], "")
      File.exists?(plt) || Mix.raise(output)
    end

    args = ["--plt", plt, unknown, "--fullpath", Mix.Project.compile_path()]
    match?({_output, 0}, run_dialyzer(args, IO.stream()))
  end

  defp debug_info?(app) do
    [beam | _] = Path.wildcard(Path.join(ebin(app), "*.beam"))

    {:ok, {_module, [debug_info: info]}} =
      :beam_lib.chunks(to_charlist(beam), [:debug_info], [:allow_missing_chunks])

    match?({:debug_info_v1, _backend, data} when data != :none and elem(data, 0) != :none, info)
  end

  defp ebin(:erts),
    do: Path.join([:code.lib_dir(), "erts-#{:erlang.system_info(:version)}", "ebin"])

  defp ebin(app), do: Path.expand(Application.app_dir(app, "ebin"))

  defp run_dialyzer(args, into) do
    # Dialyzer reads Elixir's debug information through Elixir's own modules.
    System.cmd("dialyzer", ["-pa", ebin(:elixir) | args], into: into)
  end
end

scripts? =
  if Mix.Project.config()[:nx_source] == :none do
    IO.puts("Without Nx, only the core is compiled and analysed.")
    true
  else
    # A script that needs further libraries is checked by the tests, where those are installed.
    "{bench,examples}/**/*.{ex,exs}"
    |> Path.wildcard()
    |> Enum.reject(
      &(Path.extname(&1) == ".exs" and File.read!(&1) =~ ~r{Mix\.(ensure_application!|install)})
    )
    |> Lint.scripts()
  end

dialyzer? = Lint.dialyzer(System.fetch_env!("NX_SHARD_CACHE"))

if not (scripts? and dialyzer?), do: exit({:shutdown, 1})
