defmodule NxShard.Runtime do
  @moduledoc false
  # Facts about the native runtime, and its errors.

  alias NxShard.Runtime.{NIF, OpenBLAS}

  @spec info() :: %{isa: String.t(), blas: String.t()}
  def info, do: %{isa: hd(NIF.instruction_sets()), blas: OpenBLAS.describe()}

  @spec devices() :: [%{id: non_neg_integer(), runs: pos_integer(), busy_us: non_neg_integer()}]
  def devices do
    for {id, runs, busy} <- NIF.devices(), runs > 0, do: %{id: id, runs: runs, busy_us: busy}
  end

  @spec memory() :: %{live: non_neg_integer(), pooled: non_neg_integer(), peak: non_neg_integer()}
  def memory do
    {live, pooled, peak} = NIF.memory()
    %{live: live, pooled: pooled, peak: peak}
  end

  @spec unwrap!({:ok, value} | NIF.error()) :: value when value: term()
  def unwrap!({:ok, value}), do: value
  def unwrap!({:error, message}) when is_binary(message), do: raise(ArgumentError, message)

  def unwrap!({:error, :deallocated}) do
    raise ArgumentError,
          "the tensor has been deallocated, donated or sent from another node, or binary_to_term " <>
            "restored it after its memory was freed. To store or send a tensor, use Nx.serialize/1"
  end

  def unwrap!({:error, :out_of_memory}), do: raise("NxShard could not allocate enough memory")
  def unwrap!({:error, :no_thread}), do: raise("NxShard could not start a device's thread")

  def unwrap!({:error, :cancelled}),
    do: raise("NxShard's run was cancelled, because the :nx_shard application stopped")
end
