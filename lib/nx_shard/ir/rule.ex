defmodule NxShard.IR.Rule do
  @moduledoc false
  # An op's loops, called factors, and the dimensions that each one indexes. Propagation, the
  # automatic mode and partitioning read nothing else about an op.
  #
  # A dimension lists its factors, major to minor. With none, the op needs it whole. Factors are
  # parallel unless `reductions` gives them a kind, or they are `whole`: the op cannot split those,
  # though its results inherit their operands' splits. In `windows`, a factor has a reach into each
  # operand, so splitting it takes halos. One that is `exact` is only part of some dimension, so it
  # can only be split evenly. The op reads a single index of its operand's `picked` dimensions.
  # Splitting a `searched` factor saves memory but no time, as each device still reads every index.
  # Factor `d` is usually dimension `d` of the result, and smaller factors are outer loops.
  #
  # `volume` counts the op's iterations, roughly. The costs of one, and of an operand's element, are
  # in the time that it takes to stream an element through a core. A `sparse?` op touches no more of
  # a tensor than its volume, at the places that its second operand gives.

  alias NxShard.Sharding.PartitionSpec

  defstruct operands: [],
            results: [],
            sizes: %{},
            reductions: %{},
            whole: [],
            windows: %{},
            picked: [],
            exact: [],
            searched: [],
            volume: nil,
            iteration_cost: 1,
            operand_cost: 1,
            sparse?: false

  @type factor :: term()

  @typedoc "Iteration `i` reads an operand from `(i * step + low) / scale` to `(i * step + high) / scale`."
  @type reach :: %{step: integer(), low: integer(), high: integer(), scale: pos_integer()}

  @type tensor :: [[factor()]]
  @type t :: %__MODULE__{
          operands: [tensor()],
          results: [tensor()],
          sizes: %{factor() => pos_integer()},
          reductions: %{factor() => NxShard.IR.Expr.kind()},
          whole: [factor()],
          windows: %{factor() => [reach()]},
          picked: [non_neg_integer()],
          exact: [factor()],
          searched: [factor()],
          volume: pos_integer() | nil,
          iteration_cost: number(),
          operand_cost: number(),
          sparse?: boolean()
        }

  @typedoc "The mesh axes that split each factor. No axis occurs twice."
  @type assignment :: %{factor() => PartitionSpec.axes()}

  @spec elementwise([tuple()], [tuple()]) :: t()
  def elementwise(operands, results),
    do: %__MODULE__{
      operands: Enum.map(operands, &parallel/1),
      results: Enum.map(results, &parallel/1)
    }

  @doc "A factor for each dimension, but for those of `whole` that have size 1."
  @spec parallel(tuple(), [non_neg_integer()]) :: tensor()
  def parallel(shape, whole \\ []) do
    for dim <- dims(shape), do: if(dim in whole and elem(shape, dim) == 1, do: [], else: [dim])
  end

  @doc "The reach into an operand that starts at `offset`, with its elements `scale` apart."
  @spec shifted(integer(), pos_integer()) :: reach()
  def shifted(offset, scale), do: %{step: 1, low: -offset, high: -offset, scale: scale}

  @spec dims(tuple()) :: [non_neg_integer()]
  def dims(shape), do: Enum.to_list(0..(tuple_size(shape) - 1)//1)

  @doc "For each operand, the dimensions that a window slides along, with its factor and reach."
  @spec reaches(t()) :: [[{non_neg_integer(), factor(), reach()}]]
  def reaches(rule) do
    windows = Map.new(rule.windows, fn {factor, reaches} -> {factor, List.to_tuple(reaches)} end)

    Enum.with_index(rule.operands, fn tensor, operand ->
      for {[factor], dim} when is_map_key(windows, factor) <- Enum.with_index(tensor),
          do: {dim, factor, elem(windows[factor], operand)}
    end)
  end

  @doc "Reads a tensor's partition spec as splits of factors, as far as it is one."
  @spec project(t(), tensor(), PartitionSpec.t(), PartitionSpec.mesh_shape()) :: [
          {factor(), PartitionSpec.axes()}
        ]
  def project(rule, tensor, pspec, mesh) do
    tensor |> Enum.zip_with(pspec, &project_dimension(rule, &1, &2, mesh)) |> Enum.concat()
  end

  defp project_dimension(_rule, factors, axes, _mesh) when factors == [] or axes == [], do: []

  defp project_dimension(rule, [factor | minor], axes, mesh) do
    if factor in rule.exact do
      {taken, rest, left} = take_dividing(axes, rule.sizes[factor], mesh, [])
      [{factor, taken} | if(left == 1, do: project_dimension(rule, minor, rest, mesh), else: [])]
    else
      [{factor, axes}]
    end
  end

  defp take_dividing([axis | axes], left, mesh, taken) when rem(left, elem(mesh, axis)) == 0 do
    take_dividing(axes, div(left, elem(mesh, axis)), mesh, [axis | taken])
  end

  defp take_dividing(axes, left, _mesh, taken), do: {Enum.reverse(taken), axes, left}

  @doc "The partition spec that an assignment gives a tensor."
  @spec pspec(t(), tensor(), assignment(), PartitionSpec.mesh_shape()) :: PartitionSpec.t()
  def pspec(rule, tensor, assignment, mesh) do
    Enum.map(tensor, &dimension_axes(rule, &1, assignment, mesh))
  end

  defp dimension_axes(_rule, [], _assignment, _mesh), do: []
  defp dimension_axes(_rule, [factor], assignment, _mesh), do: Map.get(assignment, factor, [])

  # A minor factor only shows in a dimension's pieces once the major one is split all the way.
  defp dimension_axes(rule, [factor | minor], assignment, mesh) do
    axes = Map.get(assignment, factor, [])
    exhausted? = PartitionSpec.parts(axes, mesh) == rule.sizes[factor]
    if exhausted?, do: axes ++ dimension_axes(rule, minor, assignment, mesh), else: axes
  end

  @doc """
  Grants preferences in order. Each extends its factor's axes if it starts with them, up to the
  first axis that another factor has.
  """
  @spec assign([{factor(), PartitionSpec.axes()}]) :: assignment()
  def assign(preferences) do
    {assignment, _taken} =
      Enum.reduce(preferences, {%{}, []}, fn {factor, axes}, {assignment, taken} ->
        case extension(Map.get(assignment, factor, []), axes, taken) do
          [] -> {assignment, taken}
          more -> {Map.update(assignment, factor, more, &(&1 ++ more)), more ++ taken}
        end
      end)

    assignment
  end

  @doc "Takes the `weak` axes, whose devices share memory, from the preferences of searched factors."
  @spec unsearched([{factor(), PartitionSpec.axes()}], t(), PartitionSpec.axes()) :: [
          {factor(), PartitionSpec.axes()}
        ]
  def unsearched(preferences, %__MODULE__{searched: []}, _weak), do: preferences

  def unsearched(preferences, rule, weak) do
    for {factor, axes} <- preferences do
      {factor,
       if(factor in rule.searched, do: Enum.take_while(axes, &(&1 not in weak)), else: axes)}
    end
  end

  @doc "What `wanted` adds to its prefix `current`, up to the first axis that is `taken`."
  @spec extension(PartitionSpec.axes(), PartitionSpec.axes(), PartitionSpec.axes()) ::
          PartitionSpec.axes()
  def extension([same | current], [same | wanted], taken), do: extension(current, wanted, taken)
  def extension([], wanted, taken), do: Enum.take_while(wanted, &(&1 not in taken))
  def extension(_current, _wanted, _taken), do: []

  @doc "Drops the splits that some tensor of the op cannot express."
  @spec realizable(t(), assignment(), PartitionSpec.mesh_shape()) :: assignment()
  def realizable(%__MODULE__{exact: []}, assignment, _mesh), do: assignment

  def realizable(rule, assignment, mesh) do
    narrowed =
      Enum.reduce(rule.operands ++ rule.results, assignment, fn tensor, assignment ->
        shown = project(rule, tensor, pspec(rule, tensor, assignment, mesh), mesh)
        assignment |> Map.drop(Enum.concat(tensor)) |> Map.merge(assign(shown))
      end)

    if narrowed == assignment, do: assignment, else: realizable(rule, narrowed, mesh)
  end
end
