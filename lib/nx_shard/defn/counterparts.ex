defmodule NxShard.Defn.Counterparts do
  @moduledoc false
  # Finds the input that a result stands for, as a gradient does for its weight, though the graph does
  # not say so. It has the input's shape, and its path ends in the same keys. Failing that, results
  # take the inputs in order.

  @type tensor :: {shape :: tuple(), path :: [term()]}

  @doc "For each result, the label of its input, or nil."
  @spec match([tensor()], [{tensor(), label}]) :: [label | nil] when label: term()
  def match(results, inputs) do
    by_shape = Enum.group_by(inputs, fn {{shape, _path}, _label} -> shape end)

    labels =
      results
      |> Enum.with_index()
      |> Enum.group_by(
        fn {{shape, path}, _at} -> closest(Map.get(by_shape, shape, []), path) end,
        &elem(&1, 1)
      )
      |> Enum.flat_map(fn {inputs, positions} ->
        deal(Enum.map(inputs, &elem(&1, 1)), positions)
      end)
      |> Map.new()

    Enum.with_index(results, fn _result, at -> labels[at] end)
  end

  defp closest(inputs, path) do
    inputs
    |> Enum.group_by(fn {{_shape, other}, _label} -> likeness(path, other) end)
    |> Enum.max_by(&elem(&1, 0), fn -> {0, []} end)
    |> elem(1)
  end

  # Indices alone say nothing, as a loss may come before the gradients in a tuple.
  defp likeness(path, other) do
    ending =
      Enum.zip(Enum.reverse(path), Enum.reverse(other))
      |> Enum.take_while(fn {a, b} -> a == b end)

    if Enum.all?(ending, &is_integer(elem(&1, 0))), do: 0, else: length(ending)
  end

  defp deal([], _positions), do: []

  defp deal(labels, positions) do
    if rem(length(positions), length(labels)) == 0 or match?([_], Enum.uniq(labels)),
      do: Enum.zip(positions, Stream.cycle(labels)),
      else: []
  end
end
