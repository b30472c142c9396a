defmodule NxShard.Runtime.Heap do
  @moduledoc false
  # A process's heap grows in small steps, and each copies all that is alive. That would take nearly
  # half the time of a large compilation, and a tenth of a small one.

  @fewest_words 32 * 1024
  @most_words 8 * 1024 * 1024
  # A smaller heap can wait for the process's next collection, to shrink again.
  @large_words 256 * 1024

  @doc "Calls `fun` with a heap of about that many words, unless the heap has a limit."
  @spec with_room(non_neg_integer(), (-> result)) :: result when result: term()
  def with_room(words, fun) do
    words = words |> max(@fewest_words) |> min(@most_words)

    case Process.info(self(), [:max_heap_size, :min_heap_size]) do
      [max_heap_size: %{size: 0}, min_heap_size: before] when before < words ->
        Process.flag(:min_heap_size, words)

        try do
          fun.()
        after
          Process.flag(:min_heap_size, before)
          if words >= @large_words, do: :erlang.garbage_collect()
        end

      _limited ->
        fun.()
    end
  end
end
