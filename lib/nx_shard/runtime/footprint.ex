defmodule NxShard.Runtime.Footprint do
  @moduledoc false
  # The memory that a term keeps alive outside the heap: binaries, tensors and programs' constants.

  alias NxShard.Runtime.NIF

  @spec bytes(term()) :: non_neg_integer()
  def bytes(term) when is_bitstring(term), do: byte_size(term)
  def bytes(term) when is_reference(term), do: NIF.held_bytes(term)
  def bytes(term) when is_tuple(term), do: bytes(Tuple.to_list(term))
  def bytes(term) when is_map(term), do: bytes(Map.keys(term)) + bytes(Map.values(term))
  def bytes(term) when is_function(term), do: bytes(Function.info(term, :env))
  def bytes([head | tail]), do: bytes(head) + bytes(tail)
  def bytes(_immediate), do: 0
end
