defmodule NxShard.IR.OpDef do
  @moduledoc false
  # What the passes ask of an op. `use` gives a default for all but `rule/3`, and
  # `NxShard.IR.OpTable` lists the definitions.

  alias NxShard.IR.Build.Reductions
  alias NxShard.IR.{Expr, Graph, Op, PerDevice, Rebuild, Rule, Type}
  alias NxShard.Sharding.Region

  @typedoc "The region of each operand that a node partition holds, and the data of constants."
  @type local :: %{graph: Graph.t(), held: [Region.t()], constants: %{Op.value() => binary()}}

  @typedoc "A node partition's data of an operand, which is nil if its region is empty."
  @type operand :: {Expr.t() | nil, Region.t()}

  @typep types :: [{Type.t(), tuple()}]

  @doc "Its loops and their cost, given the shapes. It never looks at a mesh."
  @callback rule(Op.t(), operands :: [tuple()], results :: [tuple()]) :: Rule.t()

  @doc "What its result has pending if it works on these partial operands, or nil if it cannot."
  @callback linear(Op.t(), [Graph.partial()]) :: Graph.partial()

  @doc "Its name and attributes in the runtime's format."
  @callback words(Op.t(), Graph.t()) :: [atom() | integer()]

  @doc "For each result, the values that it is a new version of, with each element in its place."
  @callback updates(Op.t()) :: [[Op.value()]]

  @doc "For each result of an opaque op, that result and the values that are split like it."
  @callback slots(Op.t()) :: [[Op.value()]]

  @doc """
  Its attributes, once all its tensors have this many more leading dimensions. The default only
  serves an op that has none.
  """
  @callback batch_attrs(attrs :: map(), non_neg_integer()) :: map()

  @doc """
  Restates it for all devices of a manual region at once. `lead` has the sizes of the leading
  dimensions, which the results' types already include. The default uses `c:batch_attrs/2`.
  """
  @callback batch(Op.t(), [PerDevice.t() | Expr.t()], lead :: [pos_integer()], types()) :: [
              Expr.t()
            ]

  @doc """
  The result's dimensions whose indices are not simply its operands', or nil for an op that has no
  such. The two callbacks below then get one range of each at a time.
  """
  @callback moving(Op.t(), Graph.t()) :: [non_neg_integer()] | nil

  @doc "The region of each operand that this region of the result needs."
  @callback reads(Op.t(), Region.t(), local()) :: [Region.t()]

  @doc "Restates it on a node partition's data, for these regions of its results, which are not empty."
  @callback localize(Op.t(), [operand()], [Region.t()], Graph.t()) :: [Expr.t()]

  @optional_callbacks rule: 3

  @spec __using__(keyword()) :: Macro.t()
  defmacro __using__(_opts) do
    quote do
      alias NxShard.IR.OpDef
      @behaviour OpDef

      def linear(_op, _partials), do: nil
      def words(op, _graph), do: [op.name]
      def updates(_op), do: []
      def slots(_op), do: []
      def batch_attrs(attrs, _rank) when attrs == %{}, do: attrs
      def moving(_op, _graph), do: nil
      def reads(_op, _region, local), do: local.held
      def localize(op, operands, regions, graph), do: OpDef.shrink(op, operands, regions, graph)

      def batch(op, args, lead, types) do
        op = %{op | attrs: batch_attrs(op.attrs, length(lead))}
        Rebuild.copy(op, Enum.map(args, &PerDevice.spread(&1, lead)), types)
      end

      defoverridable OpDef
    end
  end

  @doc "The data of `part`, which lies within `held`."
  @spec cut(Expr.t(), Region.t(), Region.t()) :: Expr.t()
  def cut(data, held, part) do
    for {{have, want}, dim} <- Enum.with_index(Enum.zip(held, part)),
        have != want,
        reduce: data,
        do: (data -> line_up(for(range <- want, do: {range, have, data}), dim))
  end

  @doc "Joins parts that tile a region, and that are alike before the dimension `dim`."
  @spec join([{Region.t(), Expr.t()}, ...], non_neg_integer()) :: Expr.t()
  def join(parts, dim \\ 0)
  def join([{_region, data}], _dim), do: data

  def join(parts, dim) do
    for {set, slab} <- Enum.group_by(parts, &Enum.at(elem(&1, 0), dim)),
        data = join(slab, dim + 1),
        range <- set do
      {range, set, data}
    end
    |> List.keysort(0)
    |> line_up(dim)
  end

  defp line_up(pieces, dim) do
    for {{a, b}, set, data} <- pieces do
      Expr.slice_axes(data, %{dim => {Region.position(set, a), b - a, 1}})
    end
    |> Expr.concatenate(dim)
  end

  @doc "The same op on smaller tensors. With none of what it reduces, it still owes its part."
  @spec shrink(Op.t(), [operand()], [Region.t()], Graph.t()) :: [Expr.t()]
  def shrink(op, operands, regions, graph) do
    types = Enum.zip_with(op.results, regions, &{elem(graph.types[&1], 0), Region.shape(&2)})

    if List.keymember?(operands, nil, 0) do
      for {type, shape} <- types,
          do: Expr.broadcast(Reductions.neutral(op.attrs[:kind] || :sum, type), shape)
    else
      Rebuild.copy(op, Enum.map(operands, &elem(&1, 0)), types)
    end
  end
end
