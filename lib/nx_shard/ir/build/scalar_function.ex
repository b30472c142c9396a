defmodule NxShard.IR.Build.ScalarFunction do
  @moduledoc false
  # A function that was built on scalars, such as a reducer, to be applied to whole tensors at once.

  alias NxShard.IR.Expr

  @doc "The maps made after `since` that lead to `results`, in order. Nil if other ops take part."
  @spec steps([Expr.t()], integer()) :: [Expr.t()] | nil
  def steps(results, since) do
    nodes = results |> Enum.reduce(%{}, &collect(&1, &2, since)) |> Map.values()
    {steps, others} = nodes |> Enum.sort_by(& &1.id) |> Enum.split_with(&(&1.op == :map))
    if Enum.all?(others, &(&1.op == :constant)), do: steps
  end

  defp collect(%{id: id}, nodes, since) when id < since or is_map_key(nodes, id), do: nodes

  defp collect(node, nodes, since),
    do: Enum.reduce(node.args, Map.put(nodes, node.id, node), &collect(&1, &2, since))

  @doc "The arguments are scalars, or share one shape."
  @spec call(%{:params => nodes, :steps => nodes, :results => nodes, atom() => term()}, nodes) ::
          nodes
        when nodes: [Expr.t()]
  def call(function, args) do
    shape = Enum.find_value(args, {}, &(&1.shape != {} && &1.shape))
    bound = Map.new(Enum.zip_with(function.params, args, &{&1.id, &2}))

    nodes =
      Enum.reduce(function.steps, bound, fn step, nodes ->
        operands = Enum.map(step.args, &Map.get(nodes, &1.id, &1))
        Map.put(nodes, step.id, Expr.map(step.attrs.function, operands, step.type))
      end)

    Enum.map(function.results, &Expr.broadcast(Map.get(nodes, &1.id, &1), shape))
  end
end
