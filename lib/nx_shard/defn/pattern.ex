defmodule NxShard.Defn.Pattern do
  @moduledoc false
  # Tells whether two of Nx's expressions take the same steps from one input. Constants and a
  # block's options may differ, since an algorithm's tolerances are among them.

  alias Nx.Defn.Expr
  alias Nx.Tensor

  defstruct [:input, verdicts: %{}]

  @opaque t :: %__MODULE__{input: term(), verdicts: %{{term(), term()} => boolean()}}

  @spec new(%Tensor{}) :: t()
  def new(%Tensor{data: %{id: id}}), do: %__MODULE__{input: id}

  @doc "What two nodes that match have in common, apart from their operands."
  @spec head(%Tensor{}) :: term()
  def head(%Tensor{data: %{op: op}} = node),
    do: {op, node.type, Keyword.values(node.vectorized_axes) ++ Tuple.to_list(node.shape)}

  @doc "The ids of the nodes that have matched a part of some model."
  @spec matched(t()) :: [term()]
  def matched(pattern), do: for({{_model, id}, true} <- pattern.verdicts, do: id)

  @spec match(t(), term(), term()) :: {boolean(), t()}
  def match(%{input: input} = pattern, %Tensor{data: %Expr{id: input}}, node),
    do: {match?(%Tensor{data: %Expr{id: ^input}}, node), pattern}

  def match(pattern, %Tensor{data: %Expr{}} = model, %Tensor{data: %Expr{}} = node) do
    key = {model.data.id, node.data.id}

    cond do
      head(model) != head(node) ->
        {false, pattern}

      is_map_key(pattern.verdicts, key) ->
        {pattern.verdicts[key], pattern}

      true ->
        {same?, pattern} = match(pattern, operands(model.data), operands(node.data))
        {same?, put_in(pattern.verdicts[key], same?)}
    end
  end

  def match(pattern, [model | models], [node | nodes]) do
    with {true, pattern} <- match(pattern, model, node), do: match(pattern, models, nodes)
  end

  def match(pattern, models, nodes) when is_tuple(models) and is_tuple(nodes),
    do: match(pattern, Tuple.to_list(models), Tuple.to_list(nodes))

  def match(pattern, model, static), do: {model === static, pattern}

  defp operands(%Expr{op: :constant}), do: []
  defp operands(%Expr{op: :block, args: [%module{}, args | _default]}), do: [module, args]
  defp operands(%Expr{op: :metadata, args: [inner, _metadata]}), do: inner
  defp operands(%Expr{args: args}), do: args
end
