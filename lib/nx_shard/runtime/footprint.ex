defmodule NxShard.Runtime.Footprint do
  @moduledoc false
  # The memory that a term takes in a table, and that it keeps alive: binaries, tensors and programs.

  alias NxShard.Runtime.NIF

  @word 8

  @spec bytes(term()) :: non_neg_integer()
  def bytes(term), do: add(term, 0)

  defp add([head | tail], sum), do: add(tail, add(head, sum + 2 * @word))
  defp add(term, sum) when is_bitstring(term), do: sum + 6 * @word + byte_size(term)
  defp add(term, sum) when is_reference(term), do: sum + 4 * @word + NIF.held_bytes(term)
  defp add(term, sum) when is_tuple(term), do: add(Tuple.to_list(term), sum)
  defp add(term, sum) when is_map(term), do: add(Map.values(term), add(Map.keys(term), sum))
  defp add(term, sum) when is_function(term), do: add(:erlang.fun_info(term, :env), sum)
  defp add(_immediate, sum), do: sum
end
