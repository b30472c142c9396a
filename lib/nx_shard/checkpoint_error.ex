defmodule NxShard.CheckpointError do
  @moduledoc """
  Raised when a file of a checkpoint is missing, damaged or unfit, or cannot be written.

  `:path` is that file, or the folder if no one file is at fault.
  """

  defexception [:path, :problem]

  @type t :: %__MODULE__{path: Path.t(), problem: String.t()}

  @impl true
  def message(error), do: "#{error.path} #{error.problem}"
end
