defmodule NxShard.MockFiles do
  @moduledoc false

  @doc "Writes a file under `root`, and makes its folders."
  @spec write(Path.t(), Path.t(), iodata()) :: :ok
  def write(root, path, text) do
    path = Path.join(root, path)
    File.mkdir_p!(Path.dirname(path))
    File.write!(path, text)
  end
end
