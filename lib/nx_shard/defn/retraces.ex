defmodule NxShard.Defn.Retraces do
  @moduledoc false
  # To differentiate a factorisation, Nx traces its default again, and combines that copy's factors
  # with cotangents that came from the block's. If the two differ, if only in a vector's sign, the
  # gradient is wrong. This finds the copies, so that the block can stand in for them, which also
  # spares running their loops. Nothing marks a copy, so it is recognised by its structure.

  import NxShard.Defn.Adapter, only: [is_hook: 1]

  alias Nx.Block.LinAlg.{Cholesky, Eigh, LU, QR, SVD}
  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor

  # A block that no one lowers, and that therefore runs its default.
  defstruct []

  @doc "Searches one scope. Returns what to lower in place of the nodes with these ids."
  @spec find(Tensor.t() | tuple() | [Tensor.t()]) :: %{optional(term()) => Tensor.t()}
  def find(body) do
    roots = body |> List.wrap() |> Composite.flatten_list()
    nodes = reachable(roots, [])
    blocks = Enum.filter(nodes, &factorisation?/1)

    # Every default loops or branches.
    if blocks != [] and Enum.any?(nodes, &control?/1) do
      {_numbers, state} = number(nodes, %{memo: %{}, forms: %{}})
      blocks |> Enum.flat_map(&substitutes(&1, roots, nodes, state)) |> Map.new()
    else
      %{}
    end
  end

  # Leaves out `stops`, and whatever only they lead to.
  defp reachable(roots, stops) do
    seen = Map.new(stops, &{&1.data.id, nil})
    for {_id, %Tensor{} = node} <- Enum.reduce(roots, seen, &collect/2), do: node
  end

  defp collect(%Tensor{data: %Expr{id: id}} = node, nodes) when not is_map_key(nodes, id) do
    {_args, nodes} = Tree.apply_args(node, :scope, nodes, &{&1, collect(&1, &2)})
    Map.put(nodes, id, node)
  end

  defp collect(_seen_or_static, nodes), do: nodes

  # A 1x1 matrix has factors that are constants, which any other such constant would match.
  defp factorisation?(%Tensor{data: %Expr{op: :block, args: [%module{}, [a] | _]}})
       when module in [Cholesky, Eigh, LU, QR, SVD],
       do: Nx.axis_size(a, -2) * Nx.axis_size(a, -1) > 1

  defp factorisation?(_node), do: false

  defp control?(node), do: node.data.op in [:while, :cond]

  defp substitutes(%{data: %{args: [_struct, args | rest]}} = block, roots, nodes, state) do
    copy = retrace(block)
    {results, %{memo: numbers}} = number(copy, state)
    position = fn node -> Enum.find_index(results, &(&1 == numbers[node.data.id])) end
    copies = Enum.filter(nodes, position)
    loops = for node <- reachable(copy, args), control?(node), do: numbers[node.data.id]

    # A second derivative goes through the copy's own steps, so only the default agrees with it.
    if copies != [] and Enum.any?(reachable(roots, copies), &(numbers[&1.data.id] in loops)) do
      [{block.data.id, rebuilt(block, :block, [%__MODULE__{}, args | rest])}]
    else
      for node <- copies, do: {node.data.id, result(block, position.(node), node)}
    end
  end

  defp result(%{type: {:tuple, _size}} = block, index, node),
    do: rebuilt(node, :elem, [block, index])

  defp result(block, 0, _node), do: block

  defp rebuilt(node, op, args),
    do: %{node | data: %{node.data | id: make_ref(), op: op, args: args}}

  # The block's own default will not do: Nx rewrites as it traces, depending on the arguments.
  defp retrace(%Tensor{data: %Expr{args: [block, args, _default, callback]}}) do
    trace = fn -> apply(callback, [block | args]) end
    result = Nx.Defn.debug_expr_apply(trace, [], on_conflict: :force)
    [result] |> Composite.flatten_list() |> Enum.map(&bare/1)
  end

  # A custom gradient refers to the factors inside the metadata that carries it.
  defp bare(%Tensor{data: %Expr{op: :metadata, args: [inner, _metadata]}}), do: bare(inner)

  defp bare(%Tensor{data: %Expr{op: :elem, args: [%{data: %{op: :metadata}} = tuple, index]}}),
    do: tuple |> bare() |> elem(index) |> bare()

  defp bare(factors), do: factors

  # Replaces each node by a number, which is the same for nodes that compute the same way.
  defp number(%Tensor{data: %Expr{id: id, op: op, args: args}} = node, state) do
    case state.memo do
      %{^id => number} ->
        {number, state}

      %{} ->
        {parts, state} = op |> parts(args, id) |> number(state)
        form = {op, node.type, Nx.devectorize(node).shape, parts}
        forms = Map.put_new(state.forms, form, map_size(state.forms))
        {forms[form], %{memo: Map.put(state.memo, id, forms[form]), forms: forms}}
    end
  end

  defp number(list, state) when is_list(list), do: Enum.map_reduce(list, state, &number/2)
  defp number(tuple, state) when is_tuple(tuple), do: number(Tuple.to_list(tuple), state)
  defp number(static, state), do: {{static}, state}

  defp parts(:block, [block, args | _default], _id), do: [block, args]
  defp parts(:metadata, [inner, _metadata], _id), do: inner
  defp parts(op, _args, id) when is_hook(op) or op == :runtime_call, do: id
  defp parts(_op, args, _id), do: args
end
