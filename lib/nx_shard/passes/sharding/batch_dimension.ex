defmodule NxShard.Passes.Sharding.BatchDimension do
  @moduledoc false
  # Finds a graph's batch: the first dimension of an input that most matmuls have among their loops,
  # and that meets no other dimension of an input. A weight's dimensions meet those of other weights.

  import NxShard.Sharding.PartitionSpec, only: [dimension: 1]

  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.Sharding.Propagate

  @typedoc "`dims` has the dimension of each value that is the batch."
  @type t :: %{size: pos_integer(), dims: %{Op.value() => non_neg_integer()}}

  @doc "Only the `candidates` among the inputs may have the batch."
  @spec find(Graph.t(), [Op.value()]) :: t() | nil
  def find(graph, candidates) do
    blank = %{Propagate.run(graph, %{}, {1}) | weak: [0]}
    allowed = MapSet.new(candidates)

    matmuls = for op <- Graph.ops(graph), op.name in [:dot, :attention], do: op.args

    {found, _tried} =
      Enum.flat_map_reduce(candidates, MapSet.new(), fn input, tried ->
        with false <- input in tried,
             [size | others] when size > 1 <- Tuple.to_list(Graph.shape(graph, input)) do
          pspec = [[0] | Enum.map(others, fn _ -> [] end)]
          %{pspecs: pspecs} = Propagate.spread(%{blank | mesh: {size}}, input, pspec)

          reached =
            for param <- graph.body.params, dim = dimension(pspecs[param]), do: {param, dim}

          count = Enum.count(matmuls, fn args -> Enum.any?(args, &dimension(pspecs[&1])) end)
          fits? = Enum.all?(reached, fn {param, dim} -> dim == 0 and param in allowed end)

          {if(fits?, do: [{count, size, pspecs}], else: []),
           Enum.into(for({param, 0} <- reached, do: param), tried)}
        else
          _other -> {[], tried}
        end
      end)

    with {count, size, pspecs} when matmuls == [] or 2 * count > length(matmuls) <-
           Enum.max_by(found, &elem(&1, 0), fn -> nil end) do
      %{
        size: size,
        dims: for({value, pspec} <- pspecs, dim = dimension(pspec), into: %{}, do: {value, dim})
      }
    else
      _none -> nil
    end
  end
end
