defmodule NxShard.TimeoutError do
  @moduledoc "Raised when a run outlasts its `:timeout`, which the field of that name holds."

  defexception [:timeout]

  @type t :: %__MODULE__{timeout: non_neg_integer()}

  @impl true
  def message(%{timeout: timeout}), do: "NxShard stopped the run at its :timeout of #{timeout} ms"
end

defmodule NxShard.MemoryLimitError do
  @moduledoc "Raised in place of a run that would exceed `:memory_limit`. `needed` and `limit` are in bytes. On a mesh of nodes, `node` is the one that refused."

  defexception [:needed, :limit, :node]

  @type t :: %__MODULE__{needed: pos_integer(), limit: non_neg_integer(), node: node() | nil}

  @impl true
  def message(%{needed: needed, limit: limit, node: node}) do
    "the run needs #{size(needed)} for its inputs, results and intermediates" <>
      "#{node && " on #{inspect(node)}"}, but NxShard's " <>
      ":memory_limit is #{size(limit)}. By default that is the memory of the machine or its cgroup"
  end

  defp size(bytes) when bytes < 0x100000, do: "#{bytes} bytes"
  defp size(bytes) when bytes < 0x40000000, do: "#{bytes} bytes (#{tenths(bytes / 0x100000)} MiB)"
  defp size(bytes), do: "#{bytes} bytes (#{tenths(bytes / 0x40000000)} GiB)"

  defp tenths(number), do: :erlang.float_to_binary(number, decimals: 1)
end
