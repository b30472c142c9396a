defmodule NxShard.Passes.Sharding.Blocks do
  @moduledoc false
  # Splits that keep whole blocks together, such as the heads of attention. A split only passes through
  # a reshape of 576 into 9 x 64 if it divides the 9. But where a mesh's `blocks` cut 576 into 384 and
  # 192, and 9 into 6 and 3, each device reshapes what it holds. Such a reshape is marked `uneven`.

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Edit, Graph, Op, Rules}
  alias NxShard.Sharding.PartitionSpec

  @doc "Marks the reshapes of the sizes that have blocks, or of `:all`."
  @spec mark(Graph.t(), Mesh.blocks() | :all | nil) :: Graph.t()
  def mark(graph, nil), do: graph

  def mark(graph, blocks) do
    sizes = if blocks != :all, do: for({{size, _parts}, _block} <- blocks, do: size)

    Edit.flat_map(graph, fn op, edit ->
      uneven =
        for {dims, cut, _count} <- outer_factors(op, graph),
            !sizes or cut -- sizes != cut,
            do: dims

      Edit.put(edit, if(uneven == [], do: op, else: put_in(op.attrs[:uneven], uneven)))
    end)
  end

  # The factors that are outermost in a dimension of the operand and in one of the result, though not
  # all of both. Gives those dimensions, their sizes, and the factor's.
  defp outer_factors(%Op{name: :reshape, args: [x], results: [y]} = op, graph) do
    %{operands: [operand], results: [result]} = rule = Rules.for_op(%{op | attrs: %{}}, graph)

    for {[factor | _], from} <- Enum.with_index(operand),
        {[^factor | _], to} <- Enum.with_index(result),
        factor in rule.exact,
        do:
          {{from, to}, [elem(Graph.shape(graph, x), from), elem(Graph.shape(graph, y), to)],
           rule.sizes[factor]}
  end

  defp outer_factors(_op, _graph), do: []

  @doc "The blocks that let the splits along `axes` pass through every reshape, or nil if they do anyway."
  @spec find(Graph.t(), Graph.pspecs(), PartitionSpec.axes(), PartitionSpec.mesh_shape()) ::
          Mesh.blocks() | nil
  def find(graph, pspecs, axes, mesh) do
    # Sizes that a reshape ties together must have as many blocks.
    classes =
      for op <- Graph.ops(graph),
          {{from, _to}, sizes, count} <- outer_factors(op, graph),
          split = Enum.at(pspecs[hd(op.args)], from),
          split -- axes != split,
          uniq: true,
          do: {Enum.map(sizes, &{&1, PartitionSpec.parts(split, mesh)}), count}

    blocks =
      for {keys, count} <- Enum.reduce(classes, [], &unite/2),
          {size, parts} = key <- keys,
          count > 1 and rem(count, parts) != 0,
          into: %{},
          do: {key, div(size, count)}

    if blocks != %{}, do: blocks
  end

  defp unite({keys, _count} = class, classes) do
    {met, others} = Enum.split_with(classes, fn {known, _count} -> known -- keys != known end)
    {keys, counts} = Enum.unzip([class | met])
    [{Enum.uniq(Enum.concat(keys)), Enum.reduce(counts, &Integer.gcd/2)} | others]
  end
end
