Code.require_file("load.exs", __DIR__)

defmodule GPT2.Command do
  @moduledoc "The command line: the text goes to standard output, and all else to standard error."

  @usage ~s(usage: mix run examples/gpt2/generate.exs [--tokens N] [--devices N] [--model FOLDER_OR_REPOSITORY] "prompt")

  @spec main([String.t()]) :: :ok
  def main(argv) do
    case OptionParser.parse(argv, strict: [tokens: :integer, devices: :integer, model: :string]) do
      {options, [prompt], []} -> run(prompt, options)
      _other -> fail(@usage)
    end
  rescue
    error in [GPT2.Error, File.Error] -> fail("error: #{Exception.message(error)}")
  end

  defp run(prompt, options) do
    mesh = mesh(Keyword.get(options, :devices, System.schedulers_online()))
    model = GPT2.load!(Keyword.get(options, :model, "openai-community/gpt2"), mesh: mesh)
    tokenizer = GPT2.Tokenizer.load!(model.folder)
    GPT2.stream(model, tokenizer, prompt, &IO.write/1, new_tokens: options[:tokens] || 50)
    IO.puts("")
  end

  defp mesh(devices) do
    Nx.Defn.Mesh.new(model: devices)
  rescue
    error in ArgumentError -> fail("error: --devices #{devices}: #{error.message}")
  end

  defp fail(message) do
    IO.puts(:stderr, message)
    exit({:shutdown, 1})
  end
end

GPT2.Command.main(System.argv())
