defmodule Bench.Models.Pretrained do
  @moduledoc "Loads Bumblebee's models and their inputs, and builds their functions as a user would."

  alias Bench.{Models, Peer, Runner}

  @compile {:no_warn_undefined, [Axon, Bumblebee, Bumblebee.Text.Generation]}

  @type model :: %{model: struct(), params: struct(), spec: struct()}
  @type bits :: 32 | 16 | 8 | 4

  @spec start() :: :ok
  def start do
    Mix.ensure_application!(:bumblebee)
    {:ok, _started} = Application.ensure_all_started(:bumblebee)
    Nx.global_default_backend(NxShard.Backend)
    Nx.Defn.global_default_options(compiler: NxShard)
    Enum.each([:axon, :bumblebee], &Code.ensure_all_loaded!(Application.spec(&1, :modules)))
  end

  @doc "`name` is a key of `REPOSITORIES` in `pretrained.py`."
  @spec load(String.t(), bits(), Models.config()) :: model()
  def load(name, bits, config) when bits in [8, 4],
    do: Map.update!(load(name, 32, config), :params, &NxShard.quantize(&1, bits: bits))

  def load(name, bits, config) do
    folder = Peer.ask(config.peers.torch, "folder #{name}")
    type = if bits == 16, do: :bf16, else: :f32
    architecture = if name in ~w(minilm bert whisper), do: [architecture: :base], else: []
    {:ok, model} = Bumblebee.load_model({:local, folder}, [type: type] ++ architecture)
    model
  end

  @doc "The peers' input of that size, under the model's name for it."
  @spec inputs(String.t(), String.t(), Models.config()) :: %{String.t() => Nx.t()}
  def inputs(name, size, config) do
    Peer.ask(config.peers.torch, "input #{name} #{size} #{Path.join(config.folder, "0.npy")}")
    input = Runner.input(config.folder, 0)

    case name do
      "whisper" -> %{"input_features" => input, "decoder_input_ids" => Nx.u32([[0]])}
      name when name in ~w(resnet vit) -> %{"pixel_values" => input}
      _text -> %{"input_ids" => input, "attention_mask" => Nx.broadcast(Nx.u32(1), input)}
    end
  end

  @doc "A function of the parameters and inputs, which returns what `pick` makes of the outputs."
  @spec predict(model(), (map() -> Nx.t())) :: (struct(), map() -> Nx.t())
  def predict(model, pick) do
    {_init, predict} = Axon.build(model.model)
    &pick.(predict.(&1, &2))
  end

  @doc """
  Greedy generation with a cache of `slots`, and its arguments. If `count` new tokens do not fill
  the cache, the last of them is forced to be one that ends the text.
  """
  @spec generation(model(), map(), pos_integer(), pos_integer()) :: {fun(), [Nx.Container.t()]}
  def generation(model, inputs, count, slots) do
    length = Nx.axis_size(inputs["input_ids"], 1) + count
    # The model's own token for that could come sooner. Its rarest one does not.
    stop = model.spec.vocab_size - 1

    config =
      Bumblebee.configure(Bumblebee.Text.GenerationConfig,
        max_length: slots,
        eos_token_id: stop,
        forced_token_ids: if(length < slots, do: [{length - 1, stop}], else: [])
      )

    {Bumblebee.Text.Generation.build_generate(model.model, model.spec, config),
     [model.params, Map.put(inputs, "seed", Nx.s64([0]))]}
  end

  @doc "Compiles as a serving does, and runs until the weights are packed. Also returns a result."
  @spec warm({fun(), [Nx.Container.t()]}) :: {(-> term()), term()}
  def warm({fun, args}) do
    compiled = NxShard.compile(fun, Enum.map(args, &Nx.to_template/1))
    run = fn -> apply(compiled, args) end
    run.()
    run.()
    {run, run.()}
  end
end
