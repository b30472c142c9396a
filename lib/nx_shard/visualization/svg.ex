defmodule NxShard.Visualization.SVG do
  @moduledoc false
  # Draws a diagram as SVG. Tiles are in proportion, as far as their labels allow.

  alias NxShard.Visualization.Diagram

  # In pixels. The font is monospaced, so a text's width follows from its length.
  @font 13
  @character 8
  @line 18
  @padding 16
  @full_width 400
  @full_height 200

  @ink "#1f2933"
  @faint "#66717e"
  @fills ~w(#a8cdf0 #fbc98e #abdcaa #f4aeb0 #cdb9e9 #f1e38d #9adfd9 #f2bde0
            #c9d98b #dcc0a6 #b3bcf2 #cdd3d9)

  @spec render(Diagram.t()) :: String.t()
  def render(%{title: title, panels: panels}) do
    margin = width(for panel <- panels, row <- panel.rows, do: row.label)
    left = if margin > 0, do: @padding + margin + @character, else: @padding
    scales = scales(panels)

    {drawn, {right, bottom}} =
      Enum.map_reduce(panels, {@padding + width([title]), @padding + @line}, fn
        panel, {right, top} ->
          {elements, {x, y}} = panel(panel, left, top + div(@line, 2), scales)
          {elements, {max(right, x), y}}
      end)

    {width, height} = {right + @padding, bottom + @padding}

    IO.iodata_to_binary([
      ~s(<svg xmlns="http://www.w3.org/2000/svg" width="#{width}" height="#{height}" ),
      ~s(viewBox="0 0 #{width} #{height}" role="img" font-size="#{@font}" ),
      ~s(font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace">\n),
      ~s(<title>#{escape(title)}</title>\n),
      ~s(<rect width="#{width}" height="#{height}" fill="#fff"/>\n),
      text(title, @padding, @padding + div(@line, 2), "start", @ink),
      drawn,
      "</svg>\n"
    ])
  end

  # The pixels of the shortest and the longest piece, across and down. All panels share them.
  defp scales([first | _] = panels) do
    labels = for panel <- panels, column <- panel.columns, do: column.label
    lines = for panel <- panels, row <- panel.cells, cell <- row, do: cell.lines
    narrowest = width(labels ++ Enum.concat(lines)) + @padding
    lowest = @line * Enum.max(Enum.map(lines, &length/1)) + div(@padding, 2)
    {scale(first.columns, narrowest, @full_width), scale(first.rows, lowest, @full_height)}
  end

  # Even where labels set the size, a short piece stays shorter than a whole one.
  defp scale(bands, least, full),
    do: {least, max(div(full, max(length(bands), 2)), least + @padding)}

  defp panel(panel, left, top, {wide, high}) do
    captions = List.wrap(panel.caption)
    labelled? = hd(panel.columns).label != ""
    grid_top = top + @line * (length(captions) + if(labelled?, do: 1, else: 0))
    {columns, right} = place(panel.columns, left, wide)
    {rows, bottom} = place(panel.rows, grid_top, high)

    elements = [
      for(caption <- captions, do: text(caption, left, top + div(@line, 2), "start", @ink)),
      for {label, x, width} <- columns do
        text(label, x + div(width, 2), grid_top - div(@line, 2), "middle", @faint)
      end,
      for {label, y, height} <- rows do
        text(label, left - @character, y + div(height, 2), "end", @faint)
      end,
      for {row, cells} <- Enum.zip(rows, panel.cells) do
        Enum.zip_with(cells, columns, &tile(&1, &2, row))
      end
    ]

    {elements, {max(right, left + width(captions)), bottom}}
  end

  defp place(bands, start, {least, longest}) do
    Enum.map_reduce(bands, start, fn band, at ->
      length = max(round(band.share * longest), least)
      {{band.label, at, length}, at + length}
    end)
  end

  defp tile(cell, {_column, x, width}, {_row, y, height}) do
    {paint, ink} =
      if cell.empty?,
        do: {~s(fill="none" stroke="#{@faint}" stroke-dasharray="3 3"), @faint},
        else: {~s(fill="#{Enum.at(@fills, rem(cell.device, length(@fills)))}"), @ink}

    first = y + div(height - @line * (length(cell.lines) - 1), 2)

    [
      ~s(<rect x="#{x + 2}" y="#{y + 2}" width="#{width - 4}" height="#{height - 4}" ),
      ~s(rx="3" #{paint}/>\n),
      Enum.with_index(cell.lines, &text(&1, x + div(width, 2), first + @line * &2, "middle", ink))
    ]
  end

  defp text("", _x, _middle, _anchor, _fill), do: []

  defp text(text, x, middle, anchor, fill) do
    y = middle + div(@font, 3)
    ~s(<text x="#{x}" y="#{y}" text-anchor="#{anchor}" fill="#{fill}">#{escape(text)}</text>\n)
  end

  defp width(texts), do: @character * Enum.reduce(texts, 0, &max(String.length(&1), &2))

  defp escape(text) do
    String.replace(text, ["&", "<", ">"], fn <<character>> -> "&##{character};" end)
  end
end
