defmodule NxShard.DocsTest do
  use ExUnit.Case

  alias NxShard.Guide

  @moduletag :capture_log

  setup do: NxShard.Doctests.use_backend()

  doctest_file("README.md")
  doctest_file("docs/when_to_shard.md")
  doctest_file("docs/quantization.md")
  doctest_file("docs/specs.md")
  doctest_file("docs/shard_map.md")
  doctest_file("docs/jax.md")
  doctest_file("docs/settings.md")
  doctest_file("docs/backend_documentation/nx.md")

  describe "the examples run in" do
    test "the notebook, which learns as much on a mesh as without" do
      {values, binding} = Guide.run("docs/getting_started.livemd")
      assert Enum.all?(values, &(not (inspect(&1) =~ "Inspect.Error")))

      [loss, sharded_loss] = for name <- [:loss, :sharded_loss], do: Nx.to_number(binding[name])
      assert loss < Nx.to_number(Nx.variance(binding[:y]))
      assert_in_delta loss, sharded_loss, 1.0e-3
    end

    test "the guide to sharding" do
      Guide.run("docs/sharding.md")
    end

    test "the guide to plans" do
      Guide.run("docs/plans.md")
    end

    test "the page on internals, which quotes its plan" do
      {_values, binding} = Guide.run("docs/internals.md")
      page = File.read!("docs/internals.md")
      assert page =~ binding[:plan].program
      assert page =~ binding[:plan].kernels
    end

    test "the guide to telemetry" do
      Guide.run("docs/telemetry.md")
    end

    test "the guide to nodes" do
      Guide.run("docs/nodes.md", given: [nodes: NxShard.Nodes.start(2)])
    end

    test "the guide to large models" do
      Guide.run("docs/large_models.md", given: [nodes: NxShard.Nodes.start(2)])
    end

    @tag :axon
    @tag :tmp_dir
    test "the guide to checkpoints", %{tmp_dir: folder} do
      Guide.run("docs/checkpoints.md", given: [folder: folder])
    end

    @tag :axon
    test "the guide to Axon" do
      Guide.run("docs/axon.md")
    end
  end

  describe "the pages" do
    test "are all in ExDoc's groups" do
      assert Path.wildcard("docs/**/*.{md,livemd}") -- pages() == []
    end

    test "all configure Nx alike, and use only settings that exist" do
      nx = [default_backend: NxShard.Backend, default_defn_options: [compiler: NxShard]]

      for page <- pages(), block <- Guide.blocks(page) do
        for [line] <- Regex.scan(~r/^config :.*$/m, block) do
          case Config.Reader.eval!(page, "import Config\n" <> line) do
            [nx: settings] -> assert settings == nx
            [nx_shard: settings] -> assert Keyword.keys(settings) -- settings() == []
          end
        end

        with "Mix.install(" <> _ <- block do
          {_install, _meta, [_deps, opts]} = Code.string_to_quoted!(block)
          assert {[config: [nx: ^nx]], _binding} = Code.eval_quoted(opts)
        end
      end
    end

    test "link to files and headings that exist" do
      broken =
        for page <- pages(),
            text = String.replace(File.read!(page), ~r/^```.*?^```/ms, ""),
            [_all, link] <- Regex.scan(~r/\]\(([^)\s`]+)\)/, text),
            %{scheme: nil, path: path, fragment: anchor} <- [URI.parse(link)],
            target = if(path, do: Path.expand(path, Path.dirname(page)), else: page),
            not (File.exists?(target) and (anchor == nil or anchor in anchors(target))),
            do: {page, link}

      assert broken == []
    end
  end

  describe "the reference" do
    test "has exactly the settings that the code reads" do
      assert listed(&(&1 == "Settings")) == names(settings(), ":")
    end

    test "has exactly the options that the code accepts" do
      assert listed(&String.starts_with?(&1, "Options")) ==
               Enum.sort(names([:hooks | options()], ":") ++ names(switches(), "--"))
    end

    test "has NxShard's environment variables" do
      read =
        for path <- ["mix.exs" | Path.wildcard("{lib,c_src,scripts}/**/*.{ex,exs,c}")],
            [_all, name] <- Regex.scan(~r/get_?env\("(NX_SHARD_\w+)"/, File.read!(path)),
            do: name

      listed = listed(&(&1 == "Environment variables"))
      assert Enum.filter(listed, &(&1 =~ "NX_SHARD_")) == names(read, "")
    end
  end

  defp pages, do: Enum.concat(Keyword.values(Mix.Project.config()[:docs][:groups_for_extras]))

  # ExDoc and repository browsers make different anchors of a heading with punctuation in it.
  defp anchors(path) do
    for [_all, heading] <- Regex.scan(~r/^#+ ([\w -]+)$/m, File.read!(path)),
        do: heading |> String.downcase() |> String.replace(" ", "-")
  end

  # The names in the first column of the tables under some headings.
  defp listed(heading?) do
    for section <- String.split(File.read!("docs/settings.md"), "\n## "),
        [heading | lines] = String.split(section, "\n"),
        heading?.(heading),
        "| " <> row <- lines,
        [_all, name] <- Regex.scan(~r/`([^` ]+)[^`]*`/, hd(String.split(row, "|"))) do
      name
    end
    |> names("")
  end

  defp names(names, prefix), do: Enum.sort(for name <- names, uniq: true, do: "#{prefix}#{name}")

  defp settings do
    in_code(fn
      {{:., _, [{_, _, [:Application]}, _]}, _, [:nx_shard, name | _]} when name != :vsn -> [name]
      {{:., _, [{_, _, [:Limits]}, :fetch!]}, _, [name | _]} -> [name]
      _other -> []
    end)
  end

  # Options that start with nx_shard_ pass between NxShard's own modules.
  defp options do
    in_code(fn
      {{:., _, [{_, _, [:Keyword]}, :validate!]}, _, args} -> List.wrap(List.last(args))
      {{:., _, [{_, _, [:Keyword]}, :pop]}, _, [_opts, name | _]} -> [name]
      {{:., _, [{_, _, [:Limits]}, :boolean!]}, _, [_opts, name]} -> [name]
      {:@, _, [{:options, _, [names]}]} -> List.wrap(names)
      _other -> []
    end)
    |> Enum.reject(&String.starts_with?("#{&1}", "nx_shard_"))
  end

  defp switches do
    in_code(fn
      {:@, _, [{:switches, _, [switches]}]} -> switches
      _other -> []
    end)
  end

  # The atoms and keywords' keys that `pick` finds in the syntax of lib/.
  defp in_code(pick) do
    for path <- Path.wildcard("lib/**/*.ex"),
        node <- path |> File.read!() |> Code.string_to_quoted!() |> Macro.prewalker(),
        found <- pick.(node),
        name = with({key, _value} <- found, do: key),
        is_atom(name),
        do: name
  end
end

defmodule NxShard.BumblebeeGuideTest do
  use NxShard.BumblebeeCase

  test "the examples run in the guide to Bumblebee" do
    NxShard.Guide.run("docs/bumblebee.md", rewrite: &stand_in/1)
  end
end
