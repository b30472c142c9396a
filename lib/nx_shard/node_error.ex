defmodule NxShard.NodeError do
  @moduledoc """
  Raised when a node of a mesh cannot take part in a run, or has lost a tensor's shards.

  `reason` is `:down`, `:not_installed`, `{:version, theirs}`, `{:no_code, module}`, `:lost_shards` or `{:exit, reason}`.
  """

  defexception [:node, :reason]

  @type reason ::
          :down
          | :not_installed
          | {:version, String.t()}
          | {:no_code, module()}
          | :lost_shards
          | {:exit, term()}
  @type t :: %__MODULE__{node: node(), reason: reason()}

  @impl true
  def message(%{node: node, reason: reason}), do: "the node #{inspect(node)} #{explain(reason)}"

  defp explain(:down),
    do: "is down or cannot be reached. Check that Node.ping/1 gets :pong from it"

  defp explain(:not_installed), do: "does not have NxShard. Every node of a mesh needs it"

  defp explain({:version, theirs}),
    do:
      "has NxShard #{theirs}, but this one has #{Application.spec(:nx_shard, :vsn)}. They must be equal"

  defp explain({:no_code, module}),
    do:
      "lacks the code of #{inspect(module)} that it was given to run. Put it in a compiled module that the node has"

  defp explain(:lost_shards),
    do: "no longer has a tensor's shards. It was restarted, or lost its connection to this one"

  defp explain({:exit, reason}),
    do: "stopped its part of the run: #{Exception.format_exit(reason)}"
end
