defmodule NxShard.Plan.Table do
  @moduledoc false
  # Plain-text tables, for the structs that print as one.

  import Inspect.Algebra

  @doc "Pads each column to its widest cell."
  @spec format([[String.t()]]) :: String.t()
  def format(rows) do
    widths =
      Enum.zip_with(rows, fn cells -> cells |> Enum.map(&String.length/1) |> Enum.max() end)

    Enum.map_join(rows, fn row ->
      String.trim_trailing(Enum.join(Enum.zip_with(row, widths, &String.pad_trailing/2), "  ")) <>
        "\n"
    end)
  end

  @spec bytes(non_neg_integer()) :: String.t()
  def bytes(count) when count < 10_000, do: "#{count} B"
  def bytes(count) when count < 1024 * 1024, do: "#{Float.round(count / 1024, 1)} KiB"
  def bytes(count), do: "#{Float.round(count / (1024 * 1024), 1)} MiB"

  @spec percent(number()) :: String.t()
  def percent(share), do: "#{round(100 * share)}%"

  @doc "Shows `text` as the inside of an inspected struct."
  @spec boxed(String.t(), String.t()) :: Inspect.Algebra.t()
  def boxed(name, text) do
    lines = text |> String.split("\n", trim: true) |> Enum.flat_map(&[line(), string(&1)])
    force_unfit(concat(["##{name}<", nest(concat(lines), 2), line(), ">"]))
  end
end
