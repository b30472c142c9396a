defmodule Mix.Tasks.Compile.NxShardNif do
  @moduledoc false
  use Mix.Task.Compiler

  @impl true
  def run(_args) do
    make = System.get_env("MAKE") || System.find_executable("gmake") || "make"

    System.find_executable(make) ||
      Mix.raise("""
      NxShard needs GNU make and a C compiler, and #{make} is not on PATH. To install them:
        Debian, Ubuntu  sudo apt-get install build-essential
        Fedora          sudo dnf install gcc make
        macOS           xcode-select --install\
      """)

    app_path = path_for_make(Mix.Project.app_path())

    # A checkout's environments share their objects; a dependency writes only to the build path.
    build = if NxShard.MixProject.root?(), do: [], else: ["BUILD=#{app_path}/obj"]

    env = [
      {"ERTS_INCLUDE_DIR", System.get_env("ERTS_INCLUDE_DIR", erts_include_dir())},
      {"MIX_APP_PATH", app_path},
      # An outer make's job slots do not survive the way through the VM.
      {"MAKEFLAGS", nil}
    ]

    args = ["--no-print-directory", "nif" | build]

    case System.cmd(make, args, env: env, into: IO.stream(), stderr_to_stdout: true) do
      {_output, 0} -> {:noop, []}
      {_output, _status} -> Mix.raise("Could not build NxShard's NIF; the reason is above")
    end
  end

  # Make cannot name a path with a space or the like in it, so such a folder gets a link.
  defp path_for_make(folder) do
    relative = Path.relative_to_cwd(folder, force: true)

    if relative =~ ~r{^[\w./+-]+$} do
      relative
    else
      link = "_build/link-#{:erlang.phash2(folder)}"
      Enum.each([folder, "_build"], &File.mkdir_p!/1)
      if not File.exists?(link), do: File.ln_s!(folder, link)
      link
    end
  end

  defp erts_include_dir do
    Path.join([:code.root_dir(), "erts-#{:erlang.system_info(:version)}", "include"])
  end
end

defmodule NxShard.MixProject do
  use Mix.Project

  @nx_requirement "~> 0.13.1"
  @calls_nx ~w(lib/nx_shard.ex lib/nx_shard/collective.ex lib/nx_shard/backend.ex lib/nx_shard/backend lib/nx_shard/defn)

  # Mix evaluates a dependency's mix.exs while the project that depends on it is loaded.
  @root? Mix.Project.get() == nil

  def project do
    nx = nx_source()

    [
      app: :nx_shard,
      version: "0.1.0",
      elixir: "~> 1.17",
      description: "An Nx compiler and backend that shards tensors over a mesh of CPU threads",
      compilers: [:nx_shard_nif | Mix.compilers()],
      elixirc_paths: lib_paths(nx) ++ support_paths(nx, Mix.env()),
      test_pattern: if(nx == :none, do: "core/**/*_test.exs", else: "*_test.exs"),
      # Consolidation skips OTP's lib folder, so it would lose an installed Nx's implementations.
      consolidate_protocols: nx != :installed and Mix.env() != :test,
      deps: if(nx == :hex, do: [{:nx, @nx_requirement}], else: []),
      aliases: ["nx.source": &print_nx_source/1, "nx.require": &require_nx/1],
      package: package(),
      nx_source: nx
    ]
  end

  def application do
    nx = if Mix.Project.config()[:nx_source] == :installed, do: [:nx], else: []
    [mod: {NxShard.Application, []}, extra_applications: [:logger | nx]]
  end

  def root?, do: @root?

  def why_no_nx do
    if System.get_env("NX_SHARD_NX") == "none" do
      "NX_SHARD_NX is none"
    else
      "Nx #{@nx_requirement} is not installed as an OTP application, and has not been " <>
        "fetched (`mix deps.get` needs to reach Hex)"
    end
  end

  defp package do
    [
      licenses: ["Apache-2.0"],
      links: %{},
      files: ~w(lib c_src docs mix.exs Makefile environment.yml README.md LICENSE
                scripts/native.mk scripts/toolchain.sh scripts/fetch_nx.sh)
    ]
  end

  defp lib_paths(:none) do
    Enum.flat_map(["lib/*", "lib/nx_shard/*"], &Path.wildcard/1) -- ["lib/nx_shard" | @calls_nx]
  end

  defp lib_paths(_nx), do: ["lib"]

  defp support_paths(:none, :test), do: ["test/core/support"]
  defp support_paths(_nx, :test), do: ["test/core/support", "test/nx/support"]
  defp support_paths(_nx, _env), do: []

  defp nx_source do
    case System.get_env("NX_SHARD_NX", "") do
      "hex" -> :hex
      "installed" -> :installed
      "none" -> :none
      "" -> if @root? and not task?("hex."), do: probe_nx(), else: :hex
      other -> Mix.raise("NX_SHARD_NX must be hex, installed or none, got: #{inspect(other)}")
    end
  end

  # Only a root project may probe: once a build has compiled Nx, it would look installed.
  defp probe_nx do
    fetched = Path.join(System.get_env("MIX_DEPS_PATH", "deps"), "nx/mix.exs")

    cond do
      installed_nx() -> :installed
      File.exists?(fetched) or task?("deps.") -> :hex
      true -> :none
    end
  end

  defp task?(prefix), do: Enum.any?(System.argv(), &String.starts_with?(&1, prefix))

  defp installed_nx do
    with path when is_list(path) <- :code.where_is_file(~c"nx.app"),
         {:ok, [{:application, :nx, spec}]} <- :file.consult(path),
         true <- Version.match?(to_string(spec[:vsn]), @nx_requirement) do
      "#{spec[:vsn]}, installed as an OTP application in #{Path.expand("../..", path)}"
    else
      _ -> nil
    end
  end

  defp print_nx_source(_args) do
    case Mix.Project.config()[:nx_source] do
      :installed -> IO.puts(installed_nx() || "missing, although NX_SHARD_NX is installed")
      :hex -> IO.puts("#{@nx_requirement}, from Hex")
      :none -> IO.puts("missing, so only the core is built: #{why_no_nx()}")
    end
  end

  defp require_nx(_args) do
    if Mix.Project.config()[:nx_source] == :none do
      Mix.raise("This cannot run without Nx. #{why_no_nx()}")
    end
  end
end
