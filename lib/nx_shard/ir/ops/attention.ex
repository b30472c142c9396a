defmodule NxShard.IR.Ops.Attention do
  @moduledoc false
  # A softmax of dot products that weighs some values, as docs/program_format.md defines it. All
  # but the last of the result's dimensions pick a query. Every operand starts with those, and has
  # size 1 in the ones that it repeats along.

  use NxShard.IR.OpDef

  alias NxShard.IR.Rule

  @impl true
  def rule(_op, [_queries, keys | _others] = operands, [shape]) do
    rank = tuple_size(shape) - 1
    factor = &if(&2 < rank and elem(&1, &2) == elem(shape, &2), do: [&2], else: [])
    factors = fn tensor -> Enum.map(Rule.dims(tensor), &factor.(tensor, &1)) end
    {width, depth} = {elem(shape, rank), elem(keys, rank + 1)}

    %Rule{
      operands: Enum.map(operands, factors),
      results: [factors.(shape)],
      volume: div(Tuple.product(shape), width) * elem(keys, rank) * (depth + width),
      iteration_cost: 0.06,
      operand_cost: 2
    }
  end

  @impl true
  def words(%{attrs: %{masked: terms}}, _graph),
    do: [:attention | for(term <- [:score, :bias], do: if(term in terms, do: 1, else: 0))]

  @impl true
  def batch_attrs(attrs, _rank), do: attrs
end
