defmodule GPT2.Hub do
  @moduledoc "Finds a model's folder, and downloads it from Hugging Face on first use."

  @files ~w(config.json vocab.json merges.txt model.safetensors)

  @doc "`source` is a folder, or a repository such as `openai-community/gpt2`."
  @spec folder!(String.t()) :: Path.t()
  def folder!(source) do
    cond do
      File.dir?(source) -> source
      source =~ ~r{\A\w[\w.-]*/\w[\w.-]*\z} -> fetch!(source)
      true -> raise GPT2.Error, "#{source} is neither a folder nor a repository like owner/name"
    end
  end

  defp fetch!(repository) do
    folder = Path.join([cache(), "models", repository])
    endpoint = String.trim_trailing(setting("HF_ENDPOINT") || "https://huggingface.co", "/")

    for file <- @files, path = Path.join(folder, file), not File.exists?(path) do
      if String.upcase(setting("HF_HUB_OFFLINE") || "") in ~w(1 ON YES TRUE) do
        raise GPT2.Error, "#{path} is missing, and HF_HUB_OFFLINE forbids downloading it"
      end

      download!("#{endpoint}/#{repository}/resolve/main/#{file}", path)
    end

    folder
  end

  defp cache do
    setting("NX_SHARD_CACHE") ||
      Path.join(setting("XDG_CACHE_HOME") || Path.expand("~/.cache"), "nx_shard")
  end

  # curl already honours the usual proxy and certificate variables.
  defp download!(url, path) do
    System.find_executable("curl") || raise GPT2.Error, "downloading #{url} needs curl"
    IO.puts(:stderr, "Downloading #{url}")
    File.mkdir_p!(Path.dirname(path))

    # Only a complete file gets its name, so an interrupted download is not mistaken for one.
    partial = "#{path}.#{System.pid()}.partial"
    patience = setting("HF_HUB_DOWNLOAD_TIMEOUT") || "30"
    timeouts = ["--connect-timeout", patience, "--speed-time", patience]
    args = ~w(--fail --location --silent --show-error) ++ timeouts ++ ["--output", partial]

    case System.cmd("curl", args ++ ["--url", url], stderr_to_stdout: true) do
      {_output, 0} ->
        File.rename!(partial, path)

      {output, _status} ->
        File.rm(partial)
        raise GPT2.Error, "cannot download #{url}: #{String.trim(output)}"
    end
  end

  defp setting(name), do: with("" <- System.get_env(name), do: nil)
end
