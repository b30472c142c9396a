# Loads the example's modules: Code.require_file("examples/gpt2/load.exs")

for file <- ~w(files hub tokenizer checkpoint model gpt2) do
  Code.require_file("#{file}.ex", __DIR__)
end
