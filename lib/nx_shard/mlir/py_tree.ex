defmodule NxShard.MLIR.PyTree do
  @moduledoc false
  # The containers of an export's arguments or results, from which plans take their names.

  alias NxShard.MLIR.FlatBuffer

  @slots %{kind: 0, children: 1, keys: 2}
  @leaf 0

  # Tables can share their children, so a small file could describe a huge tree.
  @nodes_per_leaf 64
  @deepest 32
  @key_bytes 400

  @doc "The keys and indices that lead to each of `count` leaves, or nil if the tree has others."
  @spec paths(FlatBuffer.place() | nil, non_neg_integer()) :: [[binary() | integer()]] | nil
  def paths(nil, _count), do: nil

  def paths(root, count) do
    paths = walk([{root, []}], @nodes_per_leaf * (count + 1), [])
    if paths && length(paths) == count, do: paths
  end

  defp walk([], _budget, found), do: Enum.reverse(found)

  defp walk([{_node, path} | _], budget, _found) when budget < 0 or length(path) > @deepest,
    do: nil

  defp walk([{node, path} | rest], budget, found) do
    if FlatBuffer.integer(node, @slots.kind, 8) == @leaf do
      walk(rest, budget, [Enum.reverse(path) | found])
    else
      children = FlatBuffer.tables(node, @slots.children)
      names = node |> FlatBuffer.strings(@slots.keys) |> Stream.map(&key/1)
      keys = Stream.concat(names, Stream.iterate(0, &(&1 + 1)))
      next = Enum.zip_with(children, keys, &{&1, [&2 | path]})
      walk(next ++ rest, budget - length(children), found)
    end
  end

  defp key(bytes), do: :binary.copy(binary_slice(bytes, 0, @key_bytes))
end
