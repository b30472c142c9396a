defmodule Bench.Chart do
  @moduledoc "Draws speed-ups as bars on a log axis, so that a loss is as long as the equal win."

  @typedoc "A heading, and its rows. A ratio of nil marks a workload that failed."
  @type group :: {String.t(), [{String.t(), float() | nil}]}

  @width 760
  @left 190
  @right 700
  @top 64
  @row 20
  @win "#1f6fb2"
  @loss "#d1491c"

  @spec svg([group()]) :: iodata()
  def svg(groups) do
    lines = for {heading, [_ | _] = rows} <- groups, line <- [heading | rows], do: line
    logs = for {_label, ratio} when ratio != nil <- lines, do: :math.log2(ratio)
    {low, high} = {floor(Enum.min([-1 | logs])), ceil(Enum.max([1 | logs]))}
    x = &round(@left + (@right - @left) * (&1 - low) / (high - low))
    bottom = @top + @row * length(lines) + 6

    [
      ~s(<svg xmlns="http://www.w3.org/2000/svg" width="#{@width}" height="#{bottom + 28}" ),
      ~s(font-family="sans-serif" font-size="12">\n),
      rect(0, 0, @width, bottom + 28, "#ffffff"),
      text(12, 24, "NxShard's speed over the peer's, on a log axis", ~s(font-size="15")),
      text(x.(0) - 8, @top - 12, "slower", ~s(text-anchor="end" fill="#{@loss}")),
      text(x.(0) + 8, @top - 12, "faster", ~s(fill="#{@win}")),
      for(power <- low..high, do: tick(power, x.(power), bottom)),
      Enum.with_index(lines, &line(&1, @top + @row * &2, x)),
      "</svg>\n"
    ]
  end

  defp tick(power, x, bottom) do
    label = if power < 0, do: "1/#{2 ** -power}", else: "#{2 ** power}x"

    [
      rect(x, @top - 4, 1, bottom - @top + 4, if(power == 0, do: "#333333", else: "#e2e2e2")),
      text(x, bottom + 16, label, ~s(text-anchor="middle"))
    ]
  end

  defp line({label, nil}, y, x),
    do: [text(24, y + 14, label), text(x.(0) + 6, y + 14, "failed", ~s(fill="#{@loss}"))]

  defp line({label, ratio}, y, x) do
    {axis, tip} = {x.(0), x.(:math.log2(ratio))}
    value = Bench.Format.ratio(ratio)

    bar =
      if ratio >= 1 do
        [rect(axis + 1, y + 3, tip - axis, 14, @win), text(tip + 6, y + 14, value)]
      else
        [
          rect(tip, y + 3, axis - tip, 14, @loss),
          text(tip - 6, y + 14, value, ~s(text-anchor="end"))
        ]
      end

    [text(24, y + 14, label) | bar]
  end

  defp line(heading, y, _x), do: text(12, y + 14, heading, ~s(font-weight="bold"))

  defp rect(x, y, width, height, fill),
    do: ~s(<rect x="#{x}" y="#{y}" width="#{width}" height="#{height}" fill="#{fill}"/>\n)

  defp text(x, y, words, style \\ ""), do: ~s(<text x="#{x}" y="#{y}" #{style}>#{words}</text>\n)
end
