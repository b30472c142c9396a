defmodule GPT2 do
  @moduledoc "Generates text with GPT-2, its heads, MLP columns and vocabulary split over a mesh."

  alias GPT2.{Checkpoint, Hub, Model, Tokenizer}
  alias Nx.Defn.Mesh

  @enforce_keys [:folder, :config, :params]
  defstruct @enforce_keys

  @type t :: %__MODULE__{folder: Path.t(), config: Checkpoint.config(), params: Model.params()}

  @doc """
  Loads a folder or a Hugging Face repository onto `:mesh`, which needs a `:model` axis.

  The default mesh has a device for each online scheduler.
  """
  @spec load!(String.t(), keyword()) :: t()
  def load!(source \\ "openai-community/gpt2", opts \\ []) do
    opts = Keyword.validate!(opts, mesh: Mesh.new(model: System.schedulers_online()))
    folder = Hub.folder!(source)
    config = Checkpoint.config!(folder)
    params = NxShard.shard(Checkpoint.params!(folder, config), opts[:mesh], &spec/2)
    %__MODULE__{folder: folder, config: config, params: params}
  end

  @doc "How a weight is split. Each pair of products splits the dimension between them."
  @spec spec([term()], Nx.t()) :: NxShard.spec()
  def spec(path, _template) do
    case Enum.take(path, -2) do
      [:embedding] -> %{0 => :model}
      [:qkv, _weight_or_bias] -> %{-2 => :model}
      [:out, :weight] -> %{0 => :model}
      [:up, _weight_or_bias] -> %{-1 => :model}
      [:down, :weight] -> %{0 => :model}
      _other -> :replicated
    end
  end

  @doc """
  Continues `prompt`, calls `emit` with each piece of text as it is decoded, and returns them all.

  A piece is never part of a character. The options are those of `arguments!/3`.
  """
  @spec stream(t(), Tokenizer.t(), String.t(), (String.t() -> term()), keyword()) :: String.t()
  def stream(
        %__MODULE__{config: %{end_token: end_token}} = model,
        tokenizer,
        prompt,
        emit,
        opts \\ []
      ) do
    # GPT-2 saw the end token before each document, so that stands for an empty prompt.
    ids = with [] <- Tokenizer.encode(tokenizer, prompt), do: [end_token]
    {:ok, held} = Agent.start_link(fn -> "" end)
    emit = &if(&1 != "", do: emit.(&1))

    on_token = fn
      ^end_token ->
        :ok

      id ->
        {text, rest} = Tokenizer.decode_next(tokenizer, id, Agent.get(held, & &1))
        Agent.update(held, fn _bytes -> rest end)
        emit.(text)
    end

    try do
      new_ids = generate(model, ids, [on_token: on_token] ++ opts)
      emit.(String.replace_invalid(Agent.get(held, & &1)))
      Tokenizer.decode(tokenizer, Enum.reject(new_ids, &(&1 == end_token)))
    after
      Agent.stop(held)
    end
  end

  @doc "Returns the ids that follow `ids`. `:on_token` is called with each as it is chosen."
  @spec generate(t(), [Tokenizer.id()], keyword()) :: [Tokenizer.id()]
  def generate(model, ids, opts \\ []) do
    {on_token, opts} = Keyword.pop(opts, :on_token)
    hooks = if on_token, do: %{token: &on_token.(hd(Nx.to_list(&1)))}, else: %{}
    args = arguments!(model, ids, opts)
    {tokens, count} = NxShard.jit_apply(&Model.generate/3, args, hooks: hooks)
    Enum.take(Nx.to_list(tokens), Nx.to_number(count))
  end

  @doc """
  Returns the arguments of `GPT2.Model.generate/3`, which `NxShard.explain/3` and `profile/3` take too.

    * `:new_tokens` - the most to generate; 50 by default.
    * `:stop` - whether the end token ends the text; true by default.
  """
  @spec arguments!(t(), [Tokenizer.id()], keyword()) :: [term()]
  def arguments!(%__MODULE__{config: config, params: params}, ids, opts \\ []) do
    opts = Keyword.validate!(opts, new_tokens: 50, stop: true)
    check!(config, ids, opts[:new_tokens])
    stop = if opts[:stop], do: config.end_token, else: -1
    prompt = Nx.tensor(ids, type: :s32)
    [params, prompt, [new_tokens: opts[:new_tokens], stop: stop, epsilon: config.epsilon]]
  end

  defp check!(%{positions: positions, vocabulary: vocabulary}, ids, new_tokens) do
    cond do
      not is_integer(new_tokens) or new_tokens < 1 ->
        raise GPT2.Error, "expected at least one new token, got: #{inspect(new_tokens)}"

      ids == [] ->
        raise GPT2.Error, "the prompt has no tokens"

      length(ids) + new_tokens > positions ->
        raise GPT2.Error,
              "the prompt's #{length(ids)} tokens and #{new_tokens} new ones " <>
                "exceed the model's #{positions} positions"

      id = Enum.find(ids, &(&1 not in 0..(vocabulary - 1))) ->
        raise GPT2.Error, "token #{inspect(id)} is outside the vocabulary of #{vocabulary}"

      true ->
        :ok
    end
  end
end
