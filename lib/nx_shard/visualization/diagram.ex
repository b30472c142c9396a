defmodule NxShard.Visualization.Diagram do
  @moduledoc false
  # What a picture shows, in either format. Two dimensions make a table of tiles. There is such a
  # panel for each piece of the other dimensions, and a wide one is broken into several.

  alias Nx.Defn.Mesh
  alias NxShard.Sharding
  alias NxShard.Sharding.Tiles

  @max_columns 8
  @ids_per_line 4

  @typedoc "A row or a column. `share` is its length over the longest one's."
  @type band :: %{label: String.t(), share: number()}

  @typedoc "`lines` name the devices, of which `device` is the first."
  @type cell :: %{lines: [String.t()], device: non_neg_integer(), empty?: boolean()}

  @type panel :: %{
          caption: String.t() | nil,
          rows: [band()],
          columns: [band()],
          cells: [[cell()]]
        }
  @type t :: %{title: String.t(), panels: [panel()]}

  @spec new(Sharding.t(), String.t(), tuple(), [atom()]) :: t()
  def new(sharding, type, shape, names) do
    {pspec, mesh} = Sharding.to_pspec(sharding)
    counts = Tiles.counts(pspec, mesh.shape)
    {down, across} = drawn(counts)

    context = %{
      down: down,
      across: across,
      counts: counts,
      holders: Tiles.group(mesh.device_ids, pspec, mesh.shape),
      box: &Tiles.box(shape, pspec, mesh, &1)
    }

    corners = Tiles.grid(Enum.with_index(counts, &if(&2 in [down, across], do: 1, else: &1)))

    panels =
      for corner <- corners,
          columns <- Enum.chunk_every(along(corner, across, counts), @max_columns),
          do: panel(columns, context)

    %{title: title(type, shape, names, pspec, mesh), panels: panels}
  end

  # The dimensions that go down and across: split ones first, and then the last.
  defp drawn([]), do: {nil, nil}
  defp drawn([_count]), do: {nil, 0}

  defp drawn(counts) do
    counts
    |> Enum.with_index(&{&1 > 1, &2})
    |> Enum.sort(:desc)
    |> Enum.take(2)
    |> Enum.map(&elem(&1, 1))
    |> Enum.min_max()
  end

  defp along(tile, nil, _counts), do: [tile]

  defp along(tile, dim, counts),
    do: for(number <- 0..(Enum.at(counts, dim) - 1), do: List.replace_at(tile, dim, number))

  defp panel([corner | _] = top, %{down: down, counts: counts} = context) do
    tiles = top |> Enum.map(&along(&1, down, counts)) |> Enum.zip_with(& &1)

    %{
      caption: caption(context.box.(corner), context),
      rows: Enum.map(tiles, &band(hd(&1), down, context)),
      columns: Enum.map(top, &band(&1, context.across, context)),
      cells: for(row <- tiles, do: Enum.map(row, &cell(&1, context)))
    }
  end

  defp caption(box, _context) when length(box) <= 2, do: nil

  defp caption(box, %{down: down, across: across}) do
    entries =
      Enum.with_index(box, fn
        _span, ^down -> "rows"
        _span, ^across -> "columns"
        span, _dim -> range(span)
      end)

    "[#{Enum.join(entries, ", ")}]"
  end

  defp band(_tile, nil, _context), do: %{label: "", share: 0}

  defp band(tile, dim, context) do
    {_start, length} = span = Enum.at(context.box.(tile), dim)
    {0, longest} = Enum.at(context.box.(List.replace_at(tile, dim, 0)), dim)
    %{label: range(span), share: length / longest}
  end

  defp range({_start, 0}), do: "empty"
  defp range({start, length}), do: "#{start}..#{start + length - 1}"

  defp cell(tile, context) do
    ids = Enum.sort(context.holders[tile])
    empty? = Tiles.shape(context.box.(tile)) == nil
    text = ids |> runs() |> Enum.chunk_every(@ids_per_line) |> Enum.map_join(",\n", &commas/1)
    lines = String.split(if(empty?, do: "(#{text})", else: text), "\n")
    %{lines: lines, device: hd(ids), empty?: empty?}
  end

  # More consecutive ids than fit on a line are abbreviated.
  defp runs(ids) do
    ids
    |> Enum.with_index()
    |> Enum.chunk_by(fn {id, index} -> id - index end)
    |> Enum.flat_map(fn
      [{first, _} | rest] when length(rest) >= @ids_per_line ->
        ["#{first}-#{first + length(rest)}"]

      run ->
        Enum.map(run, &elem(&1, 0))
    end)
  end

  defp title(type, shape, names, pspec, mesh) do
    dims =
      Enum.zip_with([names, Tuple.to_list(shape), pspec], fn [name, size, axes] ->
        split = Enum.join([size | Sharding.name_axes(axes, mesh)], "/")
        if name, do: "#{name}: #{split}", else: split
      end)

    sizes = Enum.zip_with(Mesh.axes(mesh), Tuple.to_list(mesh.shape), &"#{&1}: #{&2}")
    "#{type}[#{commas(dims)}] on mesh [#{commas(sizes)}]"
  end

  defp commas(entries), do: Enum.join(entries, ", ")
end
