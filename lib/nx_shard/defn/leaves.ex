defmodule NxShard.Defn.Leaves do
  @moduledoc false
  # Puts flat lists back into containers.

  alias Nx.Defn.Composite

  @doc "Maps each leaf with its entry. There are as many entries as leaves."
  @spec zip(term(), [entry], (term(), entry -> term())) :: term() when entry: term()
  def zip(container, entries, fun) do
    {result, []} = Composite.traverse(container, entries, &{fun.(&1, hd(&2)), tl(&2)})
    result
  end

  @doc "Replaces each parameter in the traced arguments by the input at its position."
  @spec arguments([term()], [term()]) :: [term()]
  def arguments(vars, inputs) do
    inputs = List.to_tuple(inputs)
    for var <- vars, do: Composite.traverse(var, &elem(inputs, hd(&1.data.args)))
  end
end
