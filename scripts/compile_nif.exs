defmodule Mix.Tasks.Compile.NxShardNif do
  @moduledoc false
  # Builds the NIF with make. As a dependency it first looks for the same build in the user's cache,
  # since each `Mix.install` and each project has a build folder of its own.

  use Mix.Task.Compiler

  @kept_builds 8

  @impl true
  def run(_args) do
    if NxShard.MixProject.root?(), do: make!(["nif"], IO.stream()), else: reuse_or_build()
    {:noop, []}
  end

  defp reuse_or_build do
    app_path = Mix.Project.app_path()
    nif = Path.join(app_path, "priv/nx_shard.so")

    # A checkout's environments share their objects; a dependency writes only to the build path.
    build = "BUILD=#{path_for_make(app_path)}/obj"
    cached = Path.join([cache(), "nif", fingerprint(build) <> ".so"])

    case File.read(cached) do
      {:ok, code} ->
        if File.read(nif) != {:ok, code}, do: :ok = replace(nif, code)

      {:error, _reason} ->
        # What is there may be another build from the cache, and newer than the objects.
        File.rm(nif)
        make!(["nif", build], IO.stream())
        # A cache that cannot be written only costs time.
        with :ok <- replace(cached, File.read!(nif)), do: prune(Path.dirname(cached))
    end
  end

  defp cache do
    System.get_env("NX_SHARD_CACHE") ||
      Path.join(
        System.get_env("XDG_CACHE_HOME") || "#{System.get_env("HOME")}/.cache",
        "nx_shard"
      )
  end

  defp fingerprint(build) do
    sources =
      for path <- ["scripts/native.mk" | Path.wildcard("c_src/**/*.{c,h}")], do: File.read!(path)

    inputs = make!(["nif-inputs", build], "")
    [inputs | sources] |> :erlang.term_to_binary() |> :erlang.md5() |> Base.encode16(case: :lower)
  end

  # By renaming, so that nobody reads half a file, and a VM that has the old one loaded keeps it.
  defp replace(path, contents) do
    draft = "#{path}.#{System.pid()}-#{System.os_time()}"

    with :ok <- File.mkdir_p(Path.dirname(path)),
         :ok <- File.write(draft, contents),
         do: File.rename(draft, path)
  end

  defp prune(folder) do
    for(name <- File.ls!(folder), do: Path.join(folder, name))
    |> Enum.sort_by(&Mix.Utils.last_modified/1, :desc)
    |> Enum.drop(@kept_builds)
    |> Enum.each(&File.rm/1)
  end

  defp make!(args, into) do
    make = System.get_env("MAKE") || System.find_executable("gmake") || "make"

    System.find_executable(make) ||
      Mix.raise("""
      NxShard needs GNU make and a C compiler, and #{make} is not on PATH. To install them:
        Debian, Ubuntu  sudo apt-get install build-essential
        Fedora          sudo dnf install gcc make
        macOS           xcode-select --install\
      """)

    env = [
      {"ERTS_INCLUDE_DIR", System.get_env("ERTS_INCLUDE_DIR", erts_include_dir())},
      {"MIX_APP_PATH", path_for_make(Mix.Project.app_path())},
      # An outer make's job slots do not survive the way through the VM.
      {"MAKEFLAGS", nil}
    ]

    case System.cmd(make, ["--no-print-directory" | args],
           env: env,
           into: into,
           stderr_to_stdout: true
         ) do
      {output, 0} ->
        output

      {output, _status} ->
        if is_binary(output), do: IO.write(output)
        Mix.raise("Could not build NxShard's NIF; the reason is above")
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
