defmodule NxShard.Visualization.Text do
  @moduledoc false
  # Draws a diagram with box characters.

  alias NxShard.Visualization.Diagram

  @spec render(Diagram.t()) :: String.t()
  def render(%{title: title, panels: panels}) do
    margin = longest(for panel <- panels, row <- panel.rows, do: row.label)
    labels = for panel <- panels, column <- panel.columns, do: column.label
    ids = for panel <- panels, row <- panel.cells, cell <- row, line <- cell.lines, do: line
    width = longest(labels ++ ids) + 2

    lines =
      for panel <- panels,
          line <- List.wrap(panel.caption) ++ table(panel, margin, width),
          String.trim(line) != "",
          do: String.trim_trailing(line)

    Enum.join([title | lines], "\n")
  end

  defp table(panel, margin, width) do
    line = fn label, [left, middle, right], entries ->
      start = if margin > 0, do: String.pad_leading(label, margin) <> " ", else: ""
      start <> left <> Enum.map_join(entries, middle, &centre(&1, width)) <> right
    end

    rule = &line.("", &1, Enum.map(panel.columns, fn _ -> String.duplicate("─", width) end))

    rows =
      Enum.zip_with(panel.rows, panel.cells, fn row, cells ->
        for number <- 0..(Enum.max(Enum.map(cells, &length(&1.lines))) - 1) do
          label = if number == 0, do: row.label, else: ""
          line.(label, ~w(│ │ │), Enum.map(cells, &Enum.at(&1.lines, number, "")))
        end
      end)

    List.flatten([
      line.("", [" ", " ", ""], Enum.map(panel.columns, & &1.label)),
      rule.(~w(┌ ┬ ┐)),
      Enum.intersperse(rows, rule.(~w(├ ┼ ┤))),
      rule.(~w(└ ┴ ┘))
    ])
  end

  defp centre(text, width) do
    text
    |> String.pad_leading(div(width + String.length(text), 2))
    |> String.pad_trailing(width)
  end

  defp longest(texts), do: texts |> Enum.map(&String.length/1) |> Enum.max()
end
