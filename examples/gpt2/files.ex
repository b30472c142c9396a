defmodule GPT2.Error do
  @moduledoc "A fault in the model's files or in a request, which the user can mend."
  defexception [:message]
end

defmodule GPT2.Files do
  @moduledoc "Reads a model's files, and names the file when that fails."

  @spec read!(Path.t()) :: binary()
  def read!(path) do
    case File.read(path) do
      {:ok, text} -> text
      {:error, reason} -> raise GPT2.Error, "cannot read #{path}: #{:file.format_error(reason)}"
    end
  end

  @spec json!(Path.t()) :: map()
  def json!(path) do
    %{} = :json.decode(read!(path))
  rescue
    _error in [ErlangError, MatchError] -> raise GPT2.Error, "#{path} does not hold a JSON object"
  end
end
