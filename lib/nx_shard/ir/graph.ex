defmodule NxShard.IR.Op do
  @moduledoc false
  # `NxShard.IR.Expr` describes each op's operands and attributes. A region may use the values of
  # the regions around it. The two regions of a `:while` share their parameters.

  defstruct [:name, args: [], results: [], attrs: %{}, regions: []]

  @type value :: non_neg_integer()
  @type region :: %{params: [value()], ops: [t()], results: [value()]}
  @type t :: %__MODULE__{
          name: atom(),
          args: [value()],
          results: [value()],
          attrs: map(),
          regions: [region()]
        }

  @spec map_regions(t(), (region() -> region())) :: t()
  def map_regions(%{regions: []} = op, _fun), do: op
  def map_regions(op, fun), do: %{op | regions: Enum.map(op.regions, fun)}

  @doc "A loop or a branch with only the slots for which `kept` is true."
  @spec keep_slots(t(), [boolean()]) :: t()
  def keep_slots(op, kept) do
    keep = &for({value, true} <- Enum.zip(&1, kept), do: value)
    op = %{op | results: keep.(op.results)}

    case op do
      %{name: :while, regions: [test, body]} ->
        params = keep.(body.params)

        regions = [
          %{test | params: params},
          %{body | params: params, results: keep.(body.results)}
        ]

        %{op | args: keep.(op.args), regions: regions}

      _branch ->
        map_regions(op, &%{&1 | results: keep.(&1.results)})
    end
  end

  @doc "What to call the op in front of people."
  @spec label(t()) :: String.t()
  def label(%{name: :map, attrs: attrs}), do: to_string(attrs.function)
  def label(%{name: :routine, attrs: attrs}), do: to_string(attrs.name)
  def label(op), do: to_string(op.name)
end

defmodule NxShard.IR.Graph do
  @moduledoc false
  # A program in SSA form, at global shapes. Partitioning fills in `shardings`. The caller
  # gives up the inputs in `donated`. Only the partitioned graph of a pipeline has a `pipeline`.

  alias NxShard.IR.{Op, Type}
  alias NxShard.Sharding.PartitionSpec

  defstruct [:body, :pipeline, types: %{}, shardings: %{}, donated: []]

  @type pspecs :: %{Op.value() => PartitionSpec.t()}
  @type partial :: nil | {:sum | :product | :max | :min | :and | :or | :xor, PartitionSpec.axes()}

  @typedoc "`inputs` has the stage that each is on, or nil, and `outputs` the one that each belongs on."
  @type pipeline :: %{
          axis: term(),
          stages: pos_integer(),
          microbatches: pos_integer(),
          inputs: [non_neg_integer() | nil],
          outputs: [non_neg_integer() | nil]
        }

  @type t :: %__MODULE__{
          body: Op.region(),
          pipeline: pipeline() | nil,
          types: %{Op.value() => {Type.t(), tuple()}},
          shardings: %{Op.value() => {PartitionSpec.t(), partial()}},
          donated: [Op.value()]
        }

  @spec shape(t(), Op.value()) :: tuple()
  def shape(graph, value), do: elem(Map.fetch!(graph.types, value), 1)

  @doc "The number of elements."
  @spec size(t(), Op.value()) :: non_neg_integer()
  def size(graph, value), do: Tuple.product(shape(graph, value))

  @spec bytes(t(), Op.value()) :: non_neg_integer()
  def bytes(graph, value), do: Type.width(elem(graph.types[value], 0)) * size(graph, value)

  @doc "The bytes of its largest shard."
  @spec shard_bytes(t(), Op.value(), PartitionSpec.mesh_shape()) :: non_neg_integer()
  def shard_bytes(graph, value, mesh) do
    {type, shape} = graph.types[value]
    Type.bytes(type, PartitionSpec.local_shape(shape, pspec(graph, value), mesh))
  end

  @spec pspec(t(), Op.value()) :: PartitionSpec.t()
  def pspec(graph, value), do: elem(Map.fetch!(graph.shardings, value), 0)

  @doc "For each of `params`, whether the caller gives it up."
  @spec donations(t(), [Op.value()]) :: [boolean()]
  def donations(graph, params) do
    donated = MapSet.new(graph.donated)
    Enum.map(params, &(&1 in donated))
  end

  @doc "Takes, for each input, whether the caller gives it up."
  @spec donate(t(), [boolean()]) :: t()
  def donate(graph, donations),
    do: %{
      graph
      | donated: for({param, true} <- Enum.zip(graph.body.params, donations), do: param)
    }

  @doc "Adds a value with the type and shape of `model`. Values are never removed from `types`."
  @spec fresh(t(), Op.value()) :: {Op.value(), t()}
  def fresh(graph, model), do: new_value(graph, Map.fetch!(graph.types, model))

  @spec new_value(t(), {Type.t(), tuple()}) :: {Op.value(), t()}
  def new_value(graph, type) do
    value = map_size(graph.types)
    {value, %{graph | types: Map.put(graph.types, value, type)}}
  end

  @doc "Every op, each before those in its regions."
  @spec ops(t() | Op.region()) :: [Op.t()]
  def ops(%__MODULE__{body: body}), do: ops(body)

  def ops(region), do: prepend_ops(region, [])

  defp prepend_ops(%{ops: ops}, later), do: prepend_ops(ops, later)
  defp prepend_ops([], later), do: later
  defp prepend_ops([%Op{regions: []} = op | ops], later), do: [op | prepend_ops(ops, later)]

  defp prepend_ops([op | ops], later),
    do: [op | List.foldr(op.regions, prepend_ops(ops, later), &prepend_ops/2)]

  @doc "Every region, each before those within it."
  @spec regions(t()) :: [Op.region()]
  def regions(graph), do: [graph.body | Enum.flat_map(ops(graph), & &1.regions)]

  @doc "Gives every region other ops, after the regions within it."
  @spec update_ops(t() | Op.region(), ([Op.t()] -> [Op.t()])) :: t() | Op.region()
  def update_ops(%__MODULE__{} = graph, fun), do: %{graph | body: update_ops(graph.body, fun)}

  def update_ops(region, fun),
    do: %{region | ops: fun.(for op <- region.ops, do: Op.map_regions(op, &update_ops(&1, fun)))}

  @doc "The ops that read each value, and then nil for each region that gives it."
  @spec users(t()) :: %{Op.value() => [Op.t() | nil]}
  def users(graph) do
    read = for op <- ops(graph), value <- op.args, do: {value, op}
    given = for region <- regions(graph), value <- region.results, do: {value, nil}
    Enum.group_by(read ++ given, &elem(&1, 0), &elem(&1, 1))
  end

  @doc "All that `next` leads to from `starts`, with those."
  @spec reach([vertex], (vertex -> [vertex]), MapSet.t(vertex)) :: MapSet.t(vertex)
        when vertex: term()
  def reach(starts, next, seen \\ MapSet.new())
  def reach([], _next, seen), do: seen

  def reach([vertex | others], next, seen) do
    if vertex in seen,
      do: reach(others, next, seen),
      else: reach(next.(vertex) ++ others, next, MapSet.put(seen, vertex))
  end

  @doc "The op that makes each result of these ops."
  @spec makers([Op.t()]) :: %{Op.value() => Op.t()}
  def makers(ops), do: for(op <- ops, value <- op.results, into: %{}, do: {value, op})

  @doc "What the frontend attached to each call to the host, by the number that a run reports."
  @spec callees(t()) :: %{integer() => term()}
  def callees(graph) do
    for %Op{attrs: %{callee: callee, host: host}} <- ops(graph), into: %{}, do: {callee, host}
  end
end
