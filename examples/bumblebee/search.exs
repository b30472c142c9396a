# Finds the passages whose meaning is closest to a question's.
#
#     elixir examples/bumblebee/search.exs "How do I keep bread fresh?"

Mix.install(
  [{:nx_shard, path: Path.expand("../..", __DIR__)}, {:bumblebee, "~> 0.7.0"}],
  config: [nx: [default_backend: NxShard.Backend, default_defn_options: [compiler: NxShard]]]
)

passages = [
  "Wrap a loaf in linen, and it stays soft for days.",
  "A supervisor restarts the processes that crash.",
  "Tomatoes need six hours of sun and deep watering.",
  "The night train to Vienna leaves at a quarter past ten.",
  "Patch a flat tyre after finding the leak under water.",
  "An index makes a database query fast, and a write slower.",
  "Cats purr when they are content, and sometimes when in pain."
]

question = List.first(System.argv(), "What happens when my Elixir server fails?")

repository = {:hf, "sentence-transformers/all-MiniLM-L6-v2"}
{:ok, model} = Bumblebee.load_model(repository)
{:ok, tokenizer} = Bumblebee.load_tokenizer(repository)

serving =
  Bumblebee.Text.text_embedding(model, tokenizer,
    output_attribute: :hidden_state,
    output_pool: :mean_pooling,
    embedding_processor: :l2_norm
  )

embed = fn texts -> serving |> Nx.Serving.run(texts) |> Enum.map(& &1.embedding) |> Nx.stack() end

# The embeddings have length 1, so a product of two is the cosine of their angle.
index = embed.(passages)
{scores, rows} = index |> Nx.dot(embed.([question])[0]) |> Nx.top_k(k: 3)

IO.puts(question)

for {score, row} <- Enum.zip(Nx.to_list(scores), Nx.to_list(rows)) do
  IO.puts("  #{:erlang.float_to_binary(score, decimals: 2)}  #{Enum.at(passages, row)}")
end
