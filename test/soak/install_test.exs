defmodule NxShard.Soak.InstallTest do
  # Installs NxShard as a user would, outside the checkout.
  use ExUnit.Case

  @moduletag :soak
  @moduletag timeout: 900_000

  @demo """
  defmodule Demo do
    import Nx.Defn

    defn total(a, b), do: Nx.sum(Nx.dot(a, b))

    def main do
      mesh = Nx.Defn.Mesh.new(data: 2, model: 2)
      opts = [compiler: NxShard, mesh: mesh, input_shardings: [%{0 => :data}, %{1 => :model}]]
      x = Nx.broadcast(0.5, {64, 64})
      IO.puts("total \#{Nx.to_number(Nx.Defn.jit(&total/2, opts).(x, x))}")
    end
  end
  """
  @answer "total 65536.0"

  setup do
    folder =
      Path.join(
        System.tmp_dir!(),
        "nx_shard install #{System.pid()}-#{System.unique_integer([:positive])}"
      )

    File.mkdir_p!(folder)
    on_exit(fn -> File.rm_rf!(folder) end)
    %{folder: folder}
  end

  defp installed_nx?, do: Mix.Project.config()[:nx_source] == :installed

  defp attempt([program | args], folder, env) do
    inherited = for name <- ~w(MIX_ENV MAKEFLAGS MAKELEVEL MFLAGS), do: {name, nil}
    nx = if installed_nx?(), do: [{"NX_SHARD_NX", "installed"}], else: []
    env = Map.new(inherited ++ nx ++ env)
    System.cmd(program, args, cd: folder, env: env, stderr_to_stdout: true)
  end

  defp run!(command, folder, env \\ []) do
    {output, status} = attempt(command, folder, env)
    assert status == 0, output
    refute output =~ "warning", output
    output
  end

  defp copy(entries, to) do
    for entry <- entries do
      File.mkdir_p!(Path.dirname(Path.join(to, entry)))
      File.cp_r!(entry, Path.join(to, entry))
    end

    to
  end

  defp package(folder),
    do: copy(Mix.Project.config()[:package][:files], Path.join(folder, "package"))

  defp app(folder, source) do
    app = Path.join(folder, "app")
    File.mkdir_p!(Path.join(app, "lib"))
    File.write!(Path.join(app, "lib/demo.ex"), @demo)

    File.write!(Path.join(app, "mix.exs"), """
    defmodule Demo.MixProject do
      use Mix.Project

      def project do
        [app: :demo, version: "1.0.0", deps: [{:nx_shard, #{inspect(source)}}],
         consolidate_protocols: #{not installed_nx?()}]
      end

      def application, do: [extra_applications: [:nx]]
    end
    """)

    run!(~w(mix deps.get), app)
    app
  end

  test "as a git dependency, which survives a recompile in iex", %{folder: folder} do
    repository = copy(File.ls!() -- ~w(.git _build deps tmp), Path.join(folder, "repository"))
    identity = ~w(-c user.name=Test -c user.email=test@example.com)
    run!(~w(git init --quiet --initial-branch=main), repository)
    run!(~w(git add --all), repository)
    run!(["git" | identity] ++ ~w(commit --quiet --message=Import), repository)

    app = app(folder, git: "file://#{repository}")
    assert run!(~w[mix run -e Demo.main()], app) =~ @answer
    assert run!(~w(git status --porcelain), Path.join(app, "deps/nx_shard")) == ""

    File.write!(Path.join(app, "session"), """
    Demo.main()
    kept = Nx.iota({5}, backend: NxShard.Backend); nil
    File.write!("lib/demo.ex", String.replace(File.read!("lib/demo.ex"), "Nx.sum", "Nx.mean"))
    recompile(force: true)
    Demo.main()
    IO.puts("kept \#{Nx.to_number(Nx.sum(kept))}")
    System.halt(0)
    """)

    assert run!(["sh", "-c", "iex -S mix <session"], app) =~ ~r/#{@answer}.*total 16.0.*kept 10/s
  end

  test "from the package's files, into a release that is moved", %{folder: folder} do
    package = package(folder)
    app = app(folder, path: package)
    run!(~w(mix release), app, [{"MIX_ENV", "prod"}])

    moved = Path.join(folder, "moved")
    File.rename!(Path.join(app, "_build/prod/rel/demo"), moved)
    Enum.each([app, package], &File.rm_rf!/1)
    start = "{:ok, _} = Application.ensure_all_started(:demo); Demo.main()"
    assert run!([Path.join(moved, "bin/demo"), "eval", start], moved) =~ @answer

    # Unlike `eval`, this boots in embedded mode, which loads the NIF before any application starts.
    env = [{"RELEASE_DISTRIBUTION", "none"}, {"ERL_AFLAGS", "-s Elixir.Demo main -s init stop"}]
    assert run!([Path.join(moved, "bin/demo"), "start"], moved, env) =~ @answer

    # As if OpenBLAS had stayed behind.
    [nif] = Path.wildcard("#{moved}/lib/nx_shard-*/priv/nx_shard.so")
    File.write!(nif, String.replace(File.read!(nif), "libopenblas", "libopenbla_"))
    assert {output, 0} = attempt([Path.join(moved, "bin/demo"), "start"], moved, env)
    assert output =~ @answer and output =~ "sudo apt-get install libopenblas0", output
  end

  test "under Mix.install and in a project, which compile the NIF only once", %{folder: folder} do
    package = package(folder)

    compiles? = fn command, where, env ->
      {output, status} = attempt(command, where, [{"NX_SHARD_CACHE", "#{folder}/cache"} | env])
      assert status == 0 and output =~ @answer, output
      output =~ "  CC  "
    end

    File.write!(Path.join(folder, "script.exs"), """
    Mix.install([{:nx_shard, path: #{inspect(package)}}], verbose: true, consolidate_protocols: #{not installed_nx?()})
    #{@demo}
    Demo.main()
    """)

    install = &compiles?.(~w(elixir script.exs), folder, [{"MIX_INSTALL_DIR", "#{folder}/#{&1}"}])
    assert install.("first")
    refute install.("second")

    app = app(folder, path: package)
    build = &compiles?.(~w[mix run -e Demo.main()], app, &1)
    refute build.([])

    # Each of these makes another NIF, and going back finds the first again.
    assert build.([{"CFLAGS", "-O0"}])
    refute build.([])
    File.write!(Path.join(package, "c_src/base/status.c"), "/* Edited. */\n", [:append])
    assert build.([])
  end

  test "a missing tool says how to get it", %{folder: folder} do
    app = app(folder, path: package(folder))

    commands = [
      "apt-get install build-essential",
      "dnf install gcc make",
      "xcode-select --install"
    ]

    for setting <- [{"MAKE", "no-make"}, {"CC", "no-cc"}] do
      {output, status} = attempt(~w(mix compile), app, [setting])
      assert status != 0 and Enum.all?(commands, &(output =~ &1)), output
    end
  end
end
