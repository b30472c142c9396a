defmodule NxShard.OpSharding.Parser do
  @moduledoc false
  # Reads and checks XLA's text for one sharding.

  alias NxShard.Sharding.Tiles

  # The iota form is written out, so a few characters could otherwise fill the memory.
  @max_devices 1_048_576

  @type parsed ::
          :replicated
          | {:maximal, non_neg_integer()}
          | {:tiled, counts :: [pos_integer()], replicas :: pos_integer(), [non_neg_integer()]}

  @spec parse!(term()) :: parsed()
  def parse!(text) when is_binary(text) do
    case tokens(text) do
      ["{", "replicated", "}"] -> :replicated
      ["{", "maximal", "device", "=", [id], "}"] -> {:maximal, id}
      ["{", "devices", "=", "[", grid, "]" | rest] when is_list(grid) -> tiled(grid, rest, text)
      _other -> unknown!(text)
    end
  end

  def parse!(other), do: unknown!(other)

  # A run of integers with commas between them is one token, a list.
  defp tokens(text) do
    for [token] <- Regex.scan(~r/\d+(?:\s*+,\s*+\d+)*+|\w+|<=|\S/, text) do
      if String.first(token) in ~w(0 1 2 3 4 5 6 7 8 9),
        do: token |> String.split(",") |> Enum.map(&String.to_integer(String.trim(&1))),
        else: token
    end
  end

  defp tiled(grid, tokens, text) do
    if Enum.product(grid) not in 1..@max_devices do
      fail!(text, "expected a grid of 1 to #{@max_devices} tiles, got #{Enum.product(grid)}")
    end

    {ids, rest} = devices(tokens, Enum.product(grid), text)

    if repeated = List.first(ids -- Enum.uniq(ids)) do
      fail!(text, "it names device #{repeated} twice. A device holds one tile")
    end

    {counts, [replicas]} = if replicas?(rest, text), do: Enum.split(grid, -1), else: {grid, [1]}
    {:tiled, counts, replicas, ids |> Enum.chunk_every(replicas) |> Enum.flat_map(&Enum.sort/1)}
  end

  defp devices([ids | rest], count, text) when is_list(ids) do
    check_count!(length(ids), count, text)
    {ids, rest}
  end

  defp devices(["<=", "[", sizes, "]" | rest], count, text) when is_list(sizes) do
    check_count!(Enum.product(sizes), count, text)

    case rest do
      ["T", "(", order, ")" | rest] when is_list(order) -> {iota(sizes, order, text), rest}
      rest -> {Enum.to_list(0..(count - 1)), rest}
    end
  end

  defp devices(_tokens, _count, text), do: unknown!(text)

  defp check_count!(count, count, _text), do: :ok

  defp check_count!(found, count, text),
    do: fail!(text, "its grid needs #{count} device(s), but it gives #{found}")

  # Counts from 0 in the shape `sizes`, transposes that by `order`, and flattens it.
  defp iota(sizes, order, text) do
    last = length(sizes) - 1

    if Enum.sort(order) != Enum.to_list(0..last) do
      fail!(text, "expected T(...) to list each of 0 to #{last} once")
    end

    strides = Enum.map(order, &Enum.product(Enum.drop(sizes, &1 + 1)))

    for index <- Tiles.grid(Enum.map(order, &Enum.at(sizes, &1))),
        do: Enum.zip_reduce(index, strides, 0, &(&1 * &2 + &3))
  end

  defp replicas?(["}"], _text), do: false
  defp replicas?(["last_tile_dim_replicate", "}"], _text), do: true
  defp replicas?(["last_tile_dims", "=", "{", "replicated", "}", "}"], _text), do: true
  defp replicas?(_tokens, text), do: unknown!(text)

  @spec unknown!(term()) :: no_return()
  defp unknown!(text) do
    fail!(
      text,
      "expected a string like {replicated}, {maximal device=3}, {devices=[2,2]0,2,1,3}, " <>
        "{devices=[2,2]<=[2,2]T(1,0)} or {devices=[2,1,2]<=[4] last_tile_dim_replicate}"
    )
  end

  @spec fail!(term(), String.t()) :: no_return()
  defp fail!(text, message),
    do: raise(ArgumentError, "cannot read the sharding #{inspect(text)}: #{message}")
end
