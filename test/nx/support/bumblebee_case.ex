defmodule NxShard.BumblebeeCase do
  @moduledoc """
  Runs pretrained models from Hugging Face, configured as the README says and in no other way.

  The expected results are those of transformers, from `test/fixtures/bumblebee/export.py`.
  """

  use ExUnit.CaseTemplate

  alias Bumblebee.HuggingFace.Hub
  alias Bumblebee.Utils.HTTP
  alias Nx.Defn.Mesh

  @compile {:no_warn_undefined, [HTTP, Hub]}

  @files ~w(config.json generation_config.json preprocessor_config.json model.safetensors
            tokenizer.json tokenizer_config.json special_tokens_map.json vocab.json merges.txt)

  using do
    quote do
      import NxShard.BumblebeeCase

      alias Nx.Defn.Mesh
      alias NxShard.Tokenizer

      @compile {:no_warn_undefined,
                [
                  Axon,
                  Bumblebee,
                  Bumblebee.Audio,
                  Bumblebee.Text,
                  Bumblebee.Text.Generation,
                  Bumblebee.Vision
                ]}

      @moduletag :bumblebee
      @moduletag :capture_log
      @moduletag timeout: 900_000
    end
  end

  setup_all do
    {:ok, _started} = Application.ensure_all_started(:bumblebee)
    Application.put_env(:bumblebee, :progress_bar_enabled, false)

    [line] = Regex.run(~r/^config :nx, .*$/m, File.read!("README.md"))
    [nx: settings] = Config.Reader.eval!("README.md", "import Config\n" <> line)
    before = Keyword.take(Application.get_all_env(:nx), Keyword.keys(settings))
    Application.put_all_env(nx: settings)
    on_exit(fn -> Application.put_all_env(nx: before) end)
  end

  def expected(model), do: :json.decode(File.read!("test/fixtures/bumblebee/#{model}.json"))

  @doc """
  Downloads a model by name, with Bumblebee's client and into its cache, and links it into a folder.

  `{:hf, name}` would need an ETag on the list of files, which mirrors of the hub may not send.
  """
  def repository(%{"repository" => name}), do: repository(name)

  def repository(name) do
    folder = Path.join([Mix.Project.build_path(), "models", name])
    File.rm_rf!(folder)
    File.mkdir_p!(folder)
    {:ok, %{status: 200, body: list}} = HTTP.request(:get, Hub.file_listing_url(name, nil, nil))

    for %{"path" => file} when file in @files <- :json.decode(list) do
      {:ok, path} = Hub.cached_download(Hub.file_url(name, file, nil))
      File.ln_s!(path, Path.join(folder, file))
    end

    {:local, folder}
  end

  @doc "Options with no mesh, and with a mesh of 3."
  def placements, do: [[], [mesh: Mesh.new(cores: 3)]]

  @doc "Also asserts that NxShard made the tensor, on the mesh that `opts` names."
  def assert_sample(vector, %{"step" => step, "values" => values, "best" => best}, opts) do
    if opts[:mesh], do: assert(NxShard.sharding(vector).mesh == opts[:mesh])
    assert %NxShard.Backend{} = vector.data
    NxShard.Case.assert_close(vector[0..-1//step], Nx.f32(values), 2.0e-5)
    assert Nx.to_number(Nx.argmax(vector)) == best
  end

  @doc "Rewrites a node of an example's code, so that it loads its model and tokenizer as the tests do."
  def stand_in({:., meta, [_bumblebee, :load_tokenizer]} = call) do
    if Code.ensure_loaded?(Tokenizers.Tokenizer),
      do: call,
      else: {:., meta, [NxShard.Tokenizer, :load]}
  end

  def stand_in({:hf, name}), do: repository(name)
  def stand_in(other), do: other

  @doc "Runs an example and returns what it prints. This project stands for its `Mix.install`."
  def run_example(name, input \\ "") do
    path = "examples/bumblebee/#{name}.exs"

    {:__block__, _meta, [{{:., _, [{_, _, [:Mix]}, :install]}, _, _} | forms]} =
      Code.string_to_quoted!(File.read!(path))

    forms =
      Macro.prewalk(forms, fn
        {{:., _, [{_, _, [:System]}, :argv]}, _, []} -> []
        other -> stand_in(other)
      end)

    {output, warnings} =
      Code.with_diagnostics(fn ->
        ExUnit.CaptureIO.capture_io(input, fn ->
          Code.eval_quoted({:__block__, [], forms}, [], file: path)
        end)
      end)

    assert warnings == []
    output
  end
end
