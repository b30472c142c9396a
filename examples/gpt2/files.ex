defmodule GPT2.Error do
  @moduledoc "A fault in the model's files or in a request, which the user can mend."
  defexception [:message]
end

defmodule GPT2.Files do
  @moduledoc "Reads a model's files, and names the file when that fails."

  @spec read!(Path.t()) :: binary()
  def read!(path), do: path |> File.read() |> unwrap!(path)

  @spec json!(Path.t()) :: map()
  def json!(path), do: path |> read!() |> object!(path)

  @doc "Decodes a JSON object that came from `path`."
  @spec object!(binary(), Path.t()) :: map()
  def object!(text, path) do
    %{} = :json.decode(text)
  rescue
    _error in [ErlangError, MatchError] -> raise GPT2.Error, "#{path} does not hold a JSON object"
  end

  @doc "Unwraps the result of a file operation on `path`."
  @spec unwrap!({:ok, value} | {:error, File.posix()}, Path.t()) :: value when value: term()
  def unwrap!({:ok, value}, _path), do: value

  def unwrap!({:error, reason}, path),
    do: raise(GPT2.Error, "cannot read #{path}: #{:file.format_error(reason)}")
end
