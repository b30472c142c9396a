Code.require_file("scripts/compile_nif.exs", __DIR__)

defmodule NxShard.MixProject do
  use Mix.Project

  @nx_versions [{"0.12", "~> 0.12.1"}, {"0.13", "~> 0.13.1"}, {"1.0", "~> 1.0"}]
  @any_nx Enum.map_join(@nx_versions, " or ", &elem(&1, 1))
  @calls_nx ~w(lib/nx_shard.ex lib/nx_shard/checkpoint.ex lib/nx_shard/collective.ex lib/nx_shard/backend.ex lib/nx_shard/backend lib/nx_shard/defn)

  # The benchmark's tables are wide, and the highlighter takes a visualization's lines for errors.
  @docs_style """
  <style>
    .content-inner table { font-size: 0.875em }
    .content-inner table td { line-height: 1.5 }
    .content-inner pre .makeup .err { color: inherit; background: none }
  </style>
  """

  # Mix evaluates a dependency's mix.exs while the project that depends on it is loaded.
  @root? Mix.Project.get() == nil

  def project do
    nx = nx_source()

    [
      app: :nx_shard,
      name: "NxShard",
      version: "0.1.0",
      elixir: "~> 1.17",
      description: "An Nx compiler and backend that shards tensors over a mesh of CPU threads",
      compilers: [:nx_shard_nif | Mix.compilers()],
      elixirc_paths: lib_paths(nx) ++ support_paths(nx, Mix.env()),
      test_pattern: if(nx == :none, do: "core/**/*_test.exs", else: "*_test.exs"),
      # Consolidation skips OTP's lib folder, so it would lose an installed Nx's implementations.
      consolidate_protocols: nx != :installed and Mix.env() != :test,
      deps: deps(nx),
      aliases: [
        "nx.source": &print_nx_source/1,
        "nx.require": &require_nx/1,
        docs: [&load_ex_doc/1, "docs"]
      ],
      docs: docs(),
      package: package(),
      nx_source: nx
    ] ++ if(@root?, do: folders(nx), else: [])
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
      "Nx #{nx_requirement()} is not installed as an OTP application, and has not been " <>
        "fetched (`mix deps.get` needs to reach Hex)"
    end
  end

  defp package do
    [
      licenses: ["Apache-2.0"],
      links: %{},
      files: ~w(lib c_src docs mix.exs Makefile environment.yml README.md LICENSE
                scripts/compile_nif.exs scripts/native.mk scripts/toolchain.sh
                scripts/find_openblas.c scripts/fetch_nx.sh)
    ]
  end

  defp docs do
    guides = [
      "Getting started": ["README.md" | pages(~w(getting_started.livemd moving_from_exla.md))],
      Models: pages(~w(bumblebee.md quantization.md axon.md checkpoints.md)),
      Sharding: pages(~w(sharding.md when_to_shard.md plans.md specs.md shard_map.md shards.md)),
      "Nodes and JAX": pages(~w(nodes.md large_models.md jax.md)),
      Production: pages(~w(deployment.md guarantees.md telemetry.md)),
      Reference:
        pages(~w(settings.md backend_documentation/nx.md backend_documentation/nx_lin_alg.md
                 numerics.md nx_versions.md performance.md)) ++ ["LICENSE"],
      Internals: pages(~w(internals.md architecture.md program_format.md building.md testing.md))
    ]

    [
      main: "readme",
      formatters: ["html"],
      before_closing_head_tag: %{html: @docs_style},
      assets: %{"docs/images" => "images"},
      extras: guides |> Keyword.values() |> Enum.concat() |> Enum.map(&extra/1),
      groups_for_extras: guides,
      # The private fields of its struct have the types of hidden modules.
      skip_undefined_reference_warnings_on: ["NxShard.Backend"],
      groups_for_docs:
        for(group <- ~w(Compiling Sharding Inspecting), do: {group, &(&1[:group] == group)}),
      groups_for_modules: [
        "Compiler and backend": [NxShard, NxShard.Backend],
        Sharding: [
          Nx.Defn.Mesh,
          NxShard.Sharding,
          NxShard.OpSharding,
          NxShard.Collective,
          NxShard.Block
        ],
        Checkpoints: [NxShard.Checkpoint],
        Inspection: [NxShard.Plan, NxShard.Profile, NxShard.Visualization],
        "JAX programs": [NxShard.MLIR, NxShard.MLIR.Program, NxShard.Array, NxShard.Npy],
        Exceptions: [
          NxShard.CheckpointError,
          NxShard.MemoryLimitError,
          NxShard.NodeError,
          NxShard.TimeoutError
        ]
      ]
    ]
  end

  defp pages(names), do: Enum.map(names, &"docs/#{&1}")

  defp extra("README.md"), do: {"README.md", title: "Overview"}
  defp extra("LICENSE"), do: {"LICENSE", title: "License"}
  defp extra(path), do: path

  # Compiling drops from the code path whatever is not a dependency, as an installed ExDoc is not.
  defp load_ex_doc(args) do
    require_nx(args)
    installed? = Code.ensure_loaded?(Mix.Tasks.Docs)

    if Mix.Project.config()[:nx_source] == :installed do
      installed? ||
        Mix.raise(
          "Nx is installed as an OTP application, so ExDoc must be too. Or set NX_SHARD_NX=hex"
        )

      Mix.Task.run("compile")
      Mix.ensure_application!(:ex_doc)
    end
  end

  defp deps(:hex) do
    [{:nx, nx_requirement()}, {:ex_doc, "~> 0.40", only: :dev, runtime: false}] ++
      test_deps(chosen_nx())
  end

  defp deps(_nx), do: []

  # Bumblebee 0.7 takes no other Nx.
  defp test_deps("0.12"), do: [{:bumblebee, "~> 0.7.0", only: :test}]
  defp test_deps(_version), do: []

  # Each Nx has its own, so that switching between them rebuilds nothing.
  defp folders(:installed), do: [build_path: "_build/installed-nx-#{installed_nx()[:version]}"]
  defp folders(:none), do: [build_path: "_build/no-nx"]

  defp folders(:hex) do
    if version = chosen_nx() do
      root = "_build/hex-nx-#{version}"
      [build_path: root, deps_path: "#{root}/deps", lockfile: "#{root}/mix.lock"]
    else
      []
    end
  end

  defp lib_paths(:none) do
    Enum.flat_map(["lib/*", "lib/nx_shard/*"], &Path.wildcard/1) -- ["lib/nx_shard" | @calls_nx]
  end

  defp lib_paths(_nx), do: ["lib"]

  defp support_paths(:none, :test), do: ["test/core/support"]
  defp support_paths(_nx, :test), do: ["test/core/support", "test/nx/support"]
  defp support_paths(_nx, _env), do: []

  defp chosen_nx do
    version = if @root?, do: System.get_env("NX", ""), else: ""

    cond do
      version == "" -> nil
      List.keymember?(@nx_versions, version, 0) -> version
      true -> Mix.raise("NX must be 0.12, 0.13 or 1.0, got: #{inspect(version)}")
    end
  end

  defp nx_requirement, do: Map.get(Map.new(@nx_versions), chosen_nx(), @any_nx)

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
    cond do
      installed_nx() -> :installed
      fetched_nx?() or task?("deps.") -> :hex
      true -> :none
    end
  end

  defp task?(prefix), do: Enum.any?(System.argv(), &String.starts_with?(&1, prefix))

  defp fetched_nx? do
    deps = System.get_env("MIX_DEPS_PATH", folders(:hex)[:deps_path] || "deps")
    File.exists?(Path.join(deps, "nx/mix.exs"))
  end

  defp installed_nx do
    with path when is_list(path) <- :code.where_is_file(~c"nx.app"),
         {:ok, [{:application, :nx, spec}]} <- :file.consult(path),
         {version, name} <- identify_nx(to_string(spec[:vsn]), spec[:modules]),
         true <- chosen_nx() in [nil, version] do
      folder = Path.expand("../..", path)
      [version: version, description: "#{name}, installed as an OTP application in #{folder}"]
    else
      _ -> nil
    end
  end

  # Shortly before 1.0, Nx's main branch still had the number 0.13.1, but no tokens.
  defp identify_nx(number, modules) do
    case Enum.find(@nx_versions, &Version.match?(number, elem(&1, 1))) do
      {"0.13", _requirement} ->
        if Nx.Defn.Token in modules,
          do: {"0.13", number},
          else: {"1.0", "the main branch after #{number}, in place of 1.0"}

      found ->
        found && {elem(found, 0), number}
    end
  end

  defp print_nx_source(_args) do
    case Mix.Project.config()[:nx_source] do
      :installed ->
        IO.puts(installed_nx()[:description] || "missing, although NX_SHARD_NX is installed")

      :hex ->
        IO.puts("#{nx_requirement()}, from Hex")

      :none ->
        IO.puts("missing, so only the core is built: #{why_no_nx()}")
    end
  end

  defp require_nx(_args) do
    source = Mix.Project.config()[:nx_source]

    if source == :none or (source == :hex and not fetched_nx?()),
      do: Mix.raise("This cannot run without Nx. #{why_no_nx()}")
  end
end
