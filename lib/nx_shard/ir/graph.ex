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

  @doc "The op that makes each result of these ops."
  @spec makers([Op.t()]) :: %{Op.value() => Op.t()}
  def makers(ops), do: for(op <- ops, value <- op.results, into: %{}, do: {value, op})

  @doc "What the frontend attached to each call to the host, by the number that a run reports."
  @spec callees(t()) :: %{integer() => term()}
  def callees(graph) do
    for %Op{attrs: %{callee: callee, host: host}} <- ops(graph), into: %{}, do: {callee, host}
  end
end
