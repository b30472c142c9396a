defmodule NxShard.Plan.Fold do
  @moduledoc false
  # Folds the entries of repeated layers into one row. They are those that differ only in their
  # amounts and in the numbers in their names, so "block1.w" and "block2.w" become "block{1,2}.w".

  @most_runs 3

  @doc "Each row has a `count`, and the sums of the `amounts`. The first of those orders the rows."
  @spec rows([%{:name => String.t(), atom() => term()}], [atom(), ...]) :: [map()]
  def rows(entries, [main | _] = amounts) do
    entries
    |> Enum.with_index(&{Regex.split(~r/[0-9]+/, &1.name, include_captures: true), &1, &2})
    |> Enum.group_by(fn {pieces, entry, _position} ->
      {Enum.take_every(pieces, 2), Map.drop(entry, [:name | amounts])}
    end)
    |> Enum.map(fn {_alike, [{_pieces, _entry, first} | _] = group} ->
      {row(group, amounts), first}
    end)
    |> Enum.sort_by(fn {row, first} -> {-row[main], first} end)
    |> Enum.map(&elem(&1, 0))
  end

  defp row(group, amounts) do
    [first | _] = entries = Enum.map(group, &elem(&1, 1))
    name = group |> Enum.map(&elem(&1, 0)) |> Enum.zip_with(&merge(Enum.uniq(&1))) |> Enum.join()

    for amount <- amounts,
        is_map_key(first, amount),
        into: Map.merge(first, %{name: name, count: length(entries)}),
        do: {amount, entries |> Enum.map(& &1[amount]) |> Enum.sum()}
  end

  defp merge([same]), do: same

  defp merge(numbers) do
    runs = numbers |> Enum.sort_by(&String.to_integer/1) |> runs() |> Enum.map(&run/1)
    shown = if length(runs) > @most_runs, do: Enum.take(runs, 2) ++ ["...", List.last(runs)]
    "{#{Enum.join(shown || runs, ",")}}"
  end

  defp runs(numbers) do
    numbers
    |> Enum.with_index()
    |> Enum.chunk_by(fn {number, position} -> String.to_integer(number) - position end)
    |> Enum.map(fn run -> Enum.map(run, &elem(&1, 0)) end)
  end

  defp run([first, _, _ | _] = numbers), do: "#{first}..#{List.last(numbers)}"
  defp run(numbers), do: Enum.join(numbers, ",")
end
