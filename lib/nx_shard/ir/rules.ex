defmodule NxShard.IR.Rules do
  @moduledoc false
  # The sharding rules of a graph's ops, with their sizes filled in.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Graph, Op, Rule}

  @doc "Is nil for an opaque op."
  @spec for_op(Op.t(), Graph.t()) :: Rule.t() | nil
  def for_op(op, _graph) when is(op, :opaque), do: nil

  def for_op(op, graph) do
    operands = Enum.map(op.args, &Graph.shape(graph, &1))
    results = Enum.map(op.results, &Graph.shape(graph, &1))
    with_sizes(definition(op).rule(op, operands, results), operands ++ results)
  end

  @doc """
  Pairs each op with `fun.(op)`, which is called once for ops that have the same rule and `detail`.
  The layers of a model repeat, and the garbage collector has far less to copy if they share.
  """
  @spec map_alike([Op.t()], Graph.t(), (Op.t() -> term()), (Op.t() -> value)) :: [{Op.t(), value}]
        when value: term()
  def map_alike(ops, graph, detail \\ fn _op -> nil end, fun) do
    {pairs, _known} =
      Enum.map_reduce(ops, %{}, fn op, known ->
        shapes = Enum.map(op.results ++ op.args, &Graph.shape(graph, &1))
        key = {op.name, op.args != [] && not is(op, :opaque) && op.attrs, shapes, detail.(op)}

        case known do
          %{^key => value} -> {{op, value}, known}
          %{} -> with value = fun.(op), do: {{op, value}, Map.put(known, key, value)}
        end
      end)

    pairs
  end

  @doc "The rule that ties together values of one shape, such as those in one slot of a loop."
  @spec identity(tuple(), pos_integer()) :: Rule.t()
  def identity(shape, operand_count) do
    operands = List.duplicate(shape, operand_count)
    with_sizes(Rule.elementwise(operands, [shape]), operands ++ [shape])
  end

  defp with_sizes(rule, shapes) do
    sizes =
      for {tensor, shape} <- Enum.zip(rule.operands ++ rule.results, shapes),
          {[factor], size} <- Enum.zip(tensor, Tuple.to_list(shape)),
          into: %{},
          do: {factor, size}

    sizes = Map.merge(sizes, rule.sizes)
    volume = Enum.max([Enum.product(Map.values(sizes)) | Enum.map(shapes, &Tuple.product/1)])
    %{rule | sizes: sizes, volume: rule.volume || volume}
  end
end
