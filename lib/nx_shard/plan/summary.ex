defmodule NxShard.Plan.Summary do
  @moduledoc false
  # The sections that plans and profiles print, each a heading over its largest rows.

  alias NxShard.Plan.Table

  @type limit :: pos_integer() | :infinity | nil

  @doc "Whether a listing of so many lines is short enough to be its own summary."
  @spec fits?(non_neg_integer()) :: boolean()
  def fits?(lines), do: lines <= 24

  @doc "Reads the option `:rows`. With nil, each section has its own default."
  @spec limit!(keyword()) :: limit()
  def limit!(opts) do
    case Keyword.validate!(opts, [:rows])[:rows] do
      rows when rows in [nil, :infinity] or (is_integer(rows) and rows > 0) ->
        rows

      other ->
        raise ArgumentError,
              "expected :rows to be a positive integer or :infinity, got: #{inspect(other)}"
    end
  end

  @doc "Folded kernels, with their `share`. A profile's also have their time."
  @spec costs(String.t(), [map()], limit()) :: String.t()
  def costs(_title, [], _limit), do: ""

  def costs(title, [first | _] = rows, limit) do
    kinds =
      rows
      |> Enum.group_by(& &1.op)
      |> Enum.map(fn {op, rows} -> {total(rows, :share), op} end)
      |> Enum.sort(:desc)
      |> Enum.take(4)
      |> Enum.reject(fn {share, _op} -> share < 0.005 end)
      |> Enum.map_join(", ", fn {share, op} -> "#{op} #{Table.percent(share)}" end)

    scale = first[:us] && total(rows, :us)
    times = if scale, do: [{"time", :us, &Table.time(&1, scale)}], else: []
    amounts = [{"share", :share, &"#{Table.decimals(100 * &1, 1)}%"} | times]

    String.trim_trailing("\n#{title}: #{kinds}") <>
      "\n" <> table(rows, limit || 8, amounts, ~w(op where result), &[&1.op, place(&1), &1.type])
  end

  @spec collectives([map()], limit()) :: String.t()
  def collectives([], _limit), do: "\ncollectives: none\n"

  def collectives([first | _] = rows, limit) do
    crossing = if first[:crossing_bytes], do: [{"to nodes", :crossing_bytes, &Table.bytes/1}]
    amounts = [{"size", :bytes, &Table.bytes/1} | crossing || []]
    cells = &[Enum.join([&1.kind | &1.axes], "/"), place(&1), &1.type]

    "\ncollectives: #{total(rows, :count)}, #{traffic(rows, " on a device")}\n" <>
      table(rows, limit || 4, amounts, ~w(collective where operand), cells)
  end

  @doc "The bytes of some collectives, then `note`, then the bytes that leave a node."
  @spec traffic([map()], String.t()) :: String.t()
  def traffic(entries, note) do
    crossing =
      if match?([%{crossing_bytes: _} | _], entries),
        do: ", #{Table.bytes(total(entries, :crossing_bytes))} from a node to others"

    "#{Table.bytes(total(entries, :bytes))}#{note}#{crossing}"
  end

  @spec undone([map()], limit()) :: String.t()
  def undone([], _limit), do: ""

  def undone(rows, limit) do
    {shown, rest} = split(rows, limit || 3)

    lines =
      for row <- shown do
        where = if place(row) != "", do: "#{place(row)}: "
        times = if row.count > 1, do: ", #{row.count} times"

        "  #{where}#{row.type} is gathered over #{Enum.join(row.axes, " and ")}#{times}\n    because #{row.reason}\n"
      end

    more = if rest != [], do: "  and #{total(rest, :count)} more\n"
    "\nsplits undone: #{total(rows, :count)}\n#{lines}#{more}"
  end

  @spec inputs([map()], limit()) :: String.t()
  def inputs([], _limit), do: ""

  def inputs(rows, limit) do
    amounts = [{"size", :bytes, &Table.bytes/1}]

    "\ninputs: #{total(rows, :count)}, #{Table.bytes(total(rows, :bytes))} in all\n" <>
      table(rows, limit || 4, amounts, ~w(input type), &[&1.name, &1.type])
  end

  @doc "Explains the notation on the first split in `rows`, if there is one."
  @spec legend([map()]) :: String.t()
  def legend(rows) do
    case Enum.find_value(rows, &Regex.run(~r{(\d+)/([^,\]/]+)(?=[,\]])}, &1.type)) do
      [split, size, axis] ->
        "#{split} is a dimension of #{size}, split over the mesh axis #{axis}.\n"

      nil ->
        ""
    end
  end

  defp table(rows, limit, amounts, headings, cells) do
    {shown, rest} = split(rows, limit)

    numbers = fn rows ->
      for({_heading, key, show} <- amounts, do: show.(total(rows, key))) ++
        ["#{total(rows, :count)}"]
    end

    head = Enum.map(amounts, &elem(&1, 0)) ++ ["count" | headings]
    body = for row <- shown, do: numbers.([row]) ++ cells.(row)
    others = if rest == [], do: [], else: [numbers.(rest) ++ ["others"]]
    Table.format([head | body] ++ others, indent: "  ", right: length(amounts) + 1, widest: 72)
  end

  # One row more takes no more room than a line about it.
  defp split(rows, limit) when limit == :infinity or length(rows) <= limit + 1, do: {rows, []}
  defp split(rows, limit), do: Enum.split(rows, limit)

  defp place(%{in_loop?: true, name: name}), do: String.trim_leading("#{name} (in a loop)")
  defp place(row), do: row.name

  defp total(rows, key), do: rows |> Enum.map(& &1[key]) |> Enum.sum()
end
