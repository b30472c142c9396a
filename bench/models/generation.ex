defmodule Bench.Models.Generation do
  @moduledoc """
  SmolLM2's speed and accuracy. A prompt's time is that of generating one token, and a token's is
  the difference between a long and a short generation, for each token that the long one adds.
  """

  alias Bench.Models.{Forward, Pretrained, Timing}
  alias Bench.{Models, Peer}

  @model "smollm2"
  @prompt 128

  # Decoding follows a short prompt, and all of it fits a small cache.
  @opening 12
  @short 3
  @long 35
  @slots 48
  @many_slots 1024

  @windows "8x512"
  @gguf %{16 => "F16", 8 => "Q8_0", 4 => "Q4_0"}

  # The mean regret, as `pretrained.py` defines it, beyond which tokens are wrong.
  @tolerance %{32 => 1.0e-3, 16 => 0.5, 8 => 0.5, 4 => 2.0}

  @doc "The generation that is timed, and its arguments."
  @spec decoding(Pretrained.model(), Models.config()) :: {fun(), [Nx.Container.t()]}
  def decoding(model, config),
    do: Pretrained.generation(model, text(@opening, config), @long, @slots)

  @doc "The prompt in f32. Generating returns no logits, so a plain pass supplies those to check."
  @spec prompt(String.t(), Models.config()) :: [Models.finding()]
  def prompt(label, config) do
    model = Pretrained.load(@model, 32, config)
    {run, tokens} = first_token(model, config)
    last = Pretrained.predict(model, & &1.logits[[.., -1]])
    logits = NxShard.jit_apply(last, [model.params, text(@prompt, config)])
    result = Forward.against_peers(run, logits, "#{@model} 1x#{@prompt}", 32, config)
    status = with :ok <- result.status, do: check([NxShard: tokens], @prompt, 32, config)
    [{:f32, label, %{result | status: status}}]
  end

  @spec against_llama(String.t(), 16 | 8 | 4, Models.config()) :: [Models.finding()]
  def against_llama(label, bits, config) do
    model = Pretrained.load(@model, bits, config)
    llama = config.peers.llama
    variants = llama |> Peer.ask("load #{@gguf[bits]}") |> String.split()

    compare = fn measure, tokens, prompt, count, timed ->
      Peer.ask(llama, "task 1x#{prompt} #{count} #{timed}")

      theirs =
        for name <- variants, do: {"llama.cpp", String.split(Peer.ask(llama, "tokens #{name}"))}

      status = check([{"NxShard", tokens} | theirs], prompt, bits, config)
      timers = [Timing.ours(measure, config) | Timing.peer(:llama, variants, config)]
      Timing.compare(timers, status, config)
    end

    {measure, tokens} = token_time(model, @slots, config)
    token = compare.(measure, tokens, @opening, @long, @long - @short)
    {run, tokens} = first_token(model, config)
    prompt = compare.(fn -> Timing.elapsed_ms(run) end, tokens, @prompt, 1, 1)
    [{{:token, bits}, "#{label}, a token", token}, {{:prompt, bits}, "#{label}, prompt", prompt}]
  end

  @doc "The same tokens at the same positions in f32, with a small cache and a large one."
  @spec cache(String.t(), Models.config()) :: [Models.finding()]
  def cache(label, config) do
    model = Pretrained.load(@model, 32, config)

    {timers, tokens} =
      Enum.unzip(
        for {key, slots} <- [small: @slots, large: @many_slots] do
          {measure, tokens} = token_time(model, slots, config)
          {Timing.ours(key, measure, config), {"#{slots} slots", tokens}}
        end
      )

    result = Timing.compare(timers, check(tokens, @opening, 32, config), config)
    [{:cache, label, Map.put(result, :slots, {@slots, @many_slots})}]
  end

  @doc "PyTorch checks ours in f32, and runs the weights that Q4_0 has rounded."
  @spec perplexity(String.t(), Models.config()) :: [Models.finding()]
  def perplexity(label, config) do
    inputs = Pretrained.inputs(@model, @windows, config)
    ours = Map.new([32, 8, 4], &{&1, perplexity_of(Pretrained.load(@model, &1, config), inputs)})
    Peer.ask(config.peers.torch, "load #{@model} #{@windows}")

    [f32, q4_0] =
      for type <- ~w(F32 Q4_0),
          do: config.peers.torch |> Peer.ask("perplexity #{type}") |> String.to_float()

    status = if abs(ours[32] / f32 - 1) < 1.0e-4, do: :ok, else: {:wrong, "PyTorch has #{f32}"}
    tokens = Nx.size(inputs["input_ids"])
    [{:perplexity, label, %{status: status, ours: ours, q4_0: q4_0, tokens: tokens}}]
  end

  defp perplexity_of(model, %{"input_ids" => windows}) do
    predict = Pretrained.predict(model, & &1.logits[[0, 0..-2//1]])

    loss =
      NxShard.jit(fn params, ids ->
        logits = predict.(params, %{"input_ids" => ids})
        next = Nx.take_along_axis(logits, Nx.new_axis(ids[[0, 1..-1//1]], 1), axis: 1)
        logits |> Nx.logsumexp(axes: [1], keep_axes: true) |> Nx.subtract(next) |> Nx.mean()
      end)

    losses = for ids <- Nx.to_batched(windows, 1), do: Nx.to_number(loss.(model.params, ids))
    :math.exp(Enum.sum(losses) / length(losses))
  end

  defp text(length, config), do: Pretrained.inputs(@model, "1x#{length}", config)

  defp first_token(model, config) do
    generation = Pretrained.generation(model, text(@prompt, config), 1, @prompt + 1)
    {run, result} = Pretrained.warm(generation)
    {run, Nx.to_flat_list(result.token_ids)}
  end

  defp token_time(model, slots, config) do
    inputs = text(@opening, config)

    [{short, _tokens}, {long, tokens}] =
      for count <- [@short, @long] do
        {run, result} = Pretrained.warm(Pretrained.generation(model, inputs, count, slots))
        [^count] = Nx.to_flat_list(result.length)
        # The last token was forced.
        {run, result.token_ids |> Nx.to_flat_list() |> Enum.take(count - 1)}
      end

    {fn -> (Timing.elapsed_ms(long) - Timing.elapsed_ms(short)) / (@long - @short) end, tokens}
  end

  defp check(generations, prompt, bits, %{peers: %{torch: torch}}) do
    Peer.ask(torch, "load #{@model} 1x#{prompt}")

    Enum.find_value(generations, :ok, fn {who, tokens} ->
      regret = torch |> Peer.ask("regret #{Enum.join(tokens, " ")}") |> String.to_float()

      if regret > @tolerance[bits],
        do: {:wrong, "the tokens of #{who} have a regret of #{regret}"}
    end)
  end
end
