defmodule NxShard.IR.Edit do
  @moduledoc false
  # Replaces ops where they stand. It is cheaper than `NxShard.IR.Rebuild`, and moves nothing.

  alias NxShard.IR.{Graph, Op, Type, View}

  @typedoc "The ops that replace one op, last first, and the graph that has their types."
  @type t :: {[Op.t()], Graph.t()}

  @doc "`replace` gets each op, before those in its regions, and an empty edit."
  @spec flat_map(Graph.t(), (Op.t(), t() -> t())) :: Graph.t()
  def flat_map(graph, replace) do
    {body, graph} = region(graph.body, graph, replace)
    %{graph | body: body}
  end

  defp region(region, graph, replace) do
    {ops, graph} = Enum.reduce(region.ops, {[], graph}, &visit(&1, &2, replace))
    {%{region | ops: Enum.reverse(ops)}, graph}
  end

  defp visit(%Op{regions: []} = op, {earlier, graph}, replace) do
    {ops, graph} = replace.(op, {[], graph})
    {ops ++ earlier, graph}
  end

  defp visit(op, {earlier, graph}, replace) do
    {[last | ops], graph} = replace.(op, {[], graph})
    {regions, graph} = Enum.map_reduce(last.regions, graph, &region(&1, &2, replace))
    {[%{last | regions: regions} | ops] ++ earlier, graph}
  end

  @spec put(t(), Op.t()) :: t()
  def put({ops, graph}, op), do: {[op | ops], graph}

  @doc "Adds an op with one new result."
  @spec add(t(), atom(), [Op.value()], {Type.t(), tuple()}, map()) :: {Op.value(), t()}
  def add({ops, graph}, name, args, type, attrs \\ %{}) do
    {value, graph} = Graph.new_value(graph, type)
    {value, {[%Op{name: name, args: args, results: [value], attrs: attrs} | ops], graph}}
  end

  @doc "Adds a view of `x`, unless that would be `x`."
  @spec view(t(), Op.value(), tuple(), View.t()) :: {Op.value(), t()}
  def view({_ops, graph} = edit, x, shape, view) do
    {type, from} = graph.types[x]
    view = View.canonical(view, shape)

    if shape == from and view == View.identity(shape),
      do: {x, edit},
      else: add(edit, :view, [x], {type, shape}, view)
  end
end
