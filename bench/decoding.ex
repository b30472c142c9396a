defmodule Bench.Decoding do
  @moduledoc "Times GPT-2's greedy decoding beside each variant of `gpt2_peers.py`."

  alias Bench.{Costs, Peer, Runner}

  @variants ~w(transformers plain plain_flipped_layers plain_flipped_embedding plain_flipped_both)a
  @prompt "The most surprising thing about the history of computing is that nobody"

  @typedoc "The model's folder, the prompt's ids, and how many tokens to add."
  @type task :: %{folder: Path.t(), prompt: [non_neg_integer()], new_tokens: pos_integer()}

  @doc "Downloads the model if need be."
  @spec task(Runner.config()) :: task()
  def task(config) do
    folder = GPT2.Hub.folder!(config.model)
    prompt = folder |> GPT2.Tokenizer.load!() |> GPT2.Tokenizer.encode(@prompt)
    %{folder: Path.expand(folder), prompt: prompt, new_tokens: config.tokens}
  end

  @doc "The script and arguments that start a variant."
  @spec peer_args(atom(), task()) :: [String.t()]
  def peer_args(variant, task),
    do: ["gpt2_peers.py", "#{variant}", Enum.join(task.prompt, ","), "#{task.new_tokens}"]

  @doc "Hands each token to a hook, as streaming does."
  @spec generate(GPT2.t(), task()) :: [non_neg_integer()]
  def generate(model, task),
    do:
      GPT2.generate(model, task.prompt, new_tokens: task.new_tokens, stop: false, on_token: & &1)

  @doc "A round is one generation, prompt included. `:torch` is the fastest of the `:variants`."
  @spec compare(Runner.config()) :: Runner.result()
  def compare(config) do
    task = task(config)
    mesh = Nx.Defn.Mesh.new(model: System.schedulers_online())
    model = GPT2.load!(task.folder, mesh: mesh)
    compile_ms = compile_ms(model, mesh, task)
    ours = generate(model, task)

    peers = for name <- @variants, do: {name, Peer.start(config.python, peer_args(name, task))}
    for {_name, peer} <- peers, do: Peer.ask(peer, "load #{task.folder}")
    differing = for {name, peer} <- peers, elem(ask_peer(peer), 1) != ours, do: name

    our_timer = fn -> elem(:timer.tc(fn -> generate(model, task) end), 0) / 1000 end
    timers = for {name, peer} <- peers, do: {name, fn -> elem(ask_peer(peer), 0) end}

    {our_ms, variants} =
      [{:ours, our_timer} | timers] |> Runner.alternate(config.rounds) |> Map.pop!(:ours)

    for {_name, peer} <- peers, do: Port.close(peer)

    %{
      status: status(differing),
      ms: %{ours: our_ms, torch: variants |> Map.values() |> Enum.min_by(&Runner.median/1)},
      variants: variants,
      tokens: {length(task.prompt), task.new_tokens},
      compile_ms: %{ours: compile_ms},
      cost: Costs.decoding(model.params, length(task.prompt), task.new_tokens)
    }
  end

  defp status([]), do: :ok
  defp status(differing), do: {:wrong, "other tokens than #{Enum.join(differing, ", ")}"}

  defp compile_ms(model, mesh, task) do
    [params, prompt, opts] =
      GPT2.arguments!(model, task.prompt, new_tokens: task.new_tokens, stop: false)

    Runner.compile_ms(&GPT2.Model.generate(&1, &2, opts), [params, prompt],
      mesh: mesh,
      input_shardings: [&GPT2.spec/2, :auto],
      hooks: %{token: & &1}
    )
  end

  defp ask_peer(peer) do
    [ms | tokens] = peer |> Peer.ask("generate") |> String.split()
    {String.to_float(ms), Enum.map(tokens, &String.to_integer/1)}
  end
end
