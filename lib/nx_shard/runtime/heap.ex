defmodule NxShard.Runtime.Heap do
  @moduledoc false
  # A process's heap grows in small steps, and each copies all that is alive. That would take nearly
  # half the time of a large compilation.

  @fewest_words 256 * 1024
  @most_words 8 * 1024 * 1024

  @doc "Calls `fun` with a heap of about that many words, unless they are few or the heap has a limit."
  @spec with_room(non_neg_integer(), (-> result)) :: result when result: term()
  def with_room(words, fun) when words < @fewest_words, do: fun.()

  def with_room(words, fun) do
    case Process.info(self(), [:max_heap_size, :min_heap_size]) do
      [max_heap_size: %{size: 0}, min_heap_size: before] when before < words ->
        Process.flag(:min_heap_size, min(words, @most_words))

        try do
          fun.()
        after
          Process.flag(:min_heap_size, before)
          :erlang.garbage_collect()
        end

      _limited ->
        fun.()
    end
  end
end
