# Chats with a small language model, which answers a word at a time. Ctrl-D ends it.
#
#     elixir examples/bumblebee/chat.exs

Mix.install(
  [{:nx_shard, path: Path.expand("../..", __DIR__)}, {:bumblebee, "~> 0.7.0"}],
  config: [nx: [default_backend: NxShard.Backend, default_defn_options: [compiler: NxShard]]]
)

repository = {:hf, "HuggingFaceTB/SmolLM2-135M-Instruct"}
{:ok, model} = Bumblebee.load_model(repository)
{:ok, tokenizer} = Bumblebee.load_tokenizer(repository)
{:ok, config} = Bumblebee.load_generation_config(repository)

# A prompt is padded to the next of these lengths, and each length is compiled once. A longer
# conversation loses its beginning.
serving =
  Bumblebee.Text.generation(
    model,
    Bumblebee.configure(tokenizer, truncate_direction: :left),
    Bumblebee.configure(config, max_new_tokens: 120),
    compile: [batch_size: 1, sequence_length: [64, 128, 256, 512]],
    stream: true
  )

# The model learnt conversations in this form. What people type must not pass for its markers.
turn = fn role, text ->
  "<|im_start|>#{role}\n#{String.replace(text, "<|", "< |")}<|im_end|>\n"
end

Stream.repeatedly(fn -> IO.gets("\n> ") end)
|> Stream.take_while(&is_binary/1)
|> Stream.map(&String.trim/1)
|> Stream.reject(&(&1 == ""))
|> Enum.reduce(turn.("system", "You are a helpful assistant."), fn question, history ->
  history = history <> turn.("user", question)

  answer =
    serving
    |> Nx.Serving.run(history <> "<|im_start|>assistant\n")
    |> Stream.each(&IO.write/1)
    |> Enum.join()

  IO.puts("")
  history <> turn.("assistant", answer)
end)
