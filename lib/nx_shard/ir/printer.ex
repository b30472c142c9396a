defmodule NxShard.IR.Printer do
  @moduledoc false
  # A graph as text for people. `f32[8/data, 4]` is split by rows over the axis `:data`.

  alias NxShard.IR.{Graph, Op, Type}

  @doc """
  A row for each op: the op, its results' types, and what `note` says of it, if anything.
  `note` also gets an op named `:input` for each input. `axis_names` label the mesh axes of a partitioned graph.
  """
  @spec rows(Graph.t(), [term()], (Op.t() -> String.t() | nil)) :: [[String.t()]]
  def rows(graph, axis_names, note) do
    context = %{graph: graph, axis_names: axis_names, numbers: number_values(graph), note: note}
    inputs = for param <- graph.body.params, do: %Op{name: :input, results: [param]}
    region(context, %{graph.body | ops: inputs ++ graph.body.ops}, "", "return")
  end

  @doc "A value's type, with its splits."
  @spec type(Graph.t(), [term()], Op.value()) :: String.t()
  def type(graph, axis_names, value), do: type(%{graph: graph, axis_names: axis_names}, value)

  defp number_values(graph) do
    defined =
      Enum.flat_map(Graph.ops(graph), fn op ->
        op.results ++ Enum.flat_map(op.regions, & &1.params)
      end)

    (graph.body.params ++ defined) |> Enum.uniq() |> Enum.with_index() |> Map.new()
  end

  defp region(context, region, indent, ending) do
    last = [indent <> words([ending, values(context, region.results)]), "", ""]
    Enum.flat_map(region.ops, &op(context, &1, indent)) ++ [last]
  end

  defp op(context, op, indent) do
    call = words([name(op, context), values(context, op.args), attributes(op.attrs)])

    regions =
      Enum.flat_map(op.regions, fn region ->
        [
          ["#{indent}  (#{values(context, region.params)}) ->", "", ""]
          | region(context, region, indent <> "    ", "yield")
        ]
      end)

    [row(context, indent, op.results, call, context.note.(op)) | regions]
  end

  defp name(%{name: :constant, results: [value], attrs: %{data: data}}, context) do
    with {type, {}} <- context.graph.types[value], {:ok, number} <- Type.decode(data, type) do
      "constant #{number}"
    else
      _ -> "constant"
    end
  end

  defp name(%{attrs: %{over: axes}} = op, context), do: "#{op.name}#{split(context, axes)}"
  defp name(op, _context), do: Op.label(op)

  defp attributes(%{starts: starts, dims: dims}) do
    indices =
      Enum.with_index(starts, fn start, dim ->
        terms =
          for {{^dim, step}, r} <- Enum.with_index(dims),
              do: if(step == 1, do: "i#{r}", else: "#{step}*i#{r}")

        Enum.join(if(start == 0 and terms != [], do: terms, else: [start | terms]), "+")
      end)

    "at [#{Enum.join(indices, ", ")}]"
  end

  defp attributes(attrs) do
    attrs
    |> Map.drop([:data, :function, :name, :over, :cause, :elements, :callee, :host])
    |> Enum.sort()
    |> Enum.map_join(" ", fn {key, value} -> "#{key}=#{inspect(value, charlists: :as_lists)}" end)
  end

  defp row(context, indent, results, call, note) do
    [
      "#{indent}#{values(context, results)} = #{call}",
      Enum.map_join(results, ", ", &type(context, &1)),
      note || ""
    ]
  end

  defp type(%{graph: graph} = context, value) do
    {type, shape} = graph.types[value]
    sizes = Tuple.to_list(shape)
    {pspec, partial} = Map.get(graph.shardings, value, {Enum.map(sizes, fn _ -> [] end), nil})
    dims = Enum.zip_with(sizes, pspec, &"#{&1}#{split(context, &2)}")
    pending = with {kind, axes} <- partial, do: " partial #{kind}#{split(context, axes)}"
    "#{Type.name(type)}[#{Enum.join(dims, ", ")}]#{pending}"
  end

  defp split(context, axes), do: Enum.map_join(axes, &"/#{Enum.at(context.axis_names, &1, &1)}")
  defp values(context, values), do: Enum.map_join(values, ", ", &"%#{context.numbers[&1]}")
  defp words(words), do: words |> Enum.reject(&(&1 == "")) |> Enum.join(" ")
end
