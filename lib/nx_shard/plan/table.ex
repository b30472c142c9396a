defmodule NxShard.Plan.Table do
  @moduledoc false
  # Plain-text tables, for the structs that print as one.

  import Inspect.Algebra

  @doc """
  Pads each column to its widest cell. A row may be short, and the first `:right` columns are set
  right. A cell beyond `:widest` only pushes its own row out, so one long line cannot widen all.
  """
  @spec format([[String.t()]], indent: String.t(), right: integer(), widest: integer()) ::
          String.t()
  def format(rows, opts \\ []) do
    {indent, right, widest} = {opts[:indent] || "", opts[:right] || 0, opts[:widest] || 56}

    widths =
      for row <- rows, {cell, column} <- Enum.with_index(row), reduce: %{} do
        widths ->
          width = with long when long > widest <- String.length(cell), do: 0
          Map.update(widths, column, width, &max(&1, width))
      end

    pad = fn
      cell, column when column < right -> String.pad_leading(cell, widths[column])
      cell, column -> String.pad_trailing(cell, widths[column])
    end

    Enum.map_join(rows, fn row ->
      String.trim_trailing(indent <> Enum.join(Enum.with_index(row, pad), "  ")) <> "\n"
    end)
  end

  @spec bytes(non_neg_integer()) :: String.t()
  def bytes(count) when count < 10_000, do: "#{count} B"
  def bytes(count) when count < 1024 * 1024, do: "#{Float.round(count / 1024, 1)} KiB"
  def bytes(count), do: "#{Float.round(count / (1024 * 1024), 1)} MiB"

  @doc "`scale` picks the unit, so that a column has only one."
  @spec time(number(), number()) :: String.t()
  def time(us, scale) when scale < 10_000, do: "#{decimals(us, 1)} µs"
  def time(us, _scale), do: "#{decimals(us / 1000, 2)} ms"

  @spec decimals(number(), pos_integer()) :: String.t()
  def decimals(number, count), do: :erlang.float_to_binary(number / 1, decimals: count)

  @spec percent(number()) :: String.t()
  def percent(share), do: "#{round(100 * share)}%"

  @doc "Shows `text` as the inside of an inspected struct."
  @spec boxed(String.t(), String.t()) :: Inspect.Algebra.t()
  def boxed(name, text) do
    lines = text |> String.split("\n", trim: true) |> Enum.flat_map(&[line(), string(&1)])
    force_unfit(concat(["##{name}<", nest(concat(lines), 2), line(), ">"]))
  end
end
