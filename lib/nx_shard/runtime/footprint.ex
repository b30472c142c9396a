defmodule NxShard.Runtime.Footprint do
  @moduledoc false
  # The memory that a term takes in a table, and that it keeps alive: binaries, tensors and programs.

  alias NxShard.Runtime.NIF

  @word 8

  @spec bytes(term()) :: non_neg_integer()
  def bytes(term) when is_bitstring(term), do: 6 * @word + byte_size(term)
  def bytes(term) when is_reference(term), do: 4 * @word + NIF.held_bytes(term)
  def bytes(term) when is_tuple(term), do: bytes(Tuple.to_list(term))
  def bytes(term) when is_map(term), do: bytes(Map.keys(term)) + bytes(Map.values(term))
  def bytes(term) when is_function(term), do: bytes(Function.info(term, :env))
  def bytes([head | tail]), do: 2 * @word + bytes(head) + bytes(tail)
  def bytes(_immediate), do: 0
end
