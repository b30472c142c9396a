defmodule NxShard.Defn.ManualBody do
  @moduledoc false
  # Prepares the traced body of a manual region for a gradient that is taken from outside it.
  #
  # A tensor that the body captured enters as a replicated argument, so that its gradient is summed.
  #
  # Nx moves all that comes before a branch into that branch's gradient, collectives included, where
  # only some devices would reach them. So a branch gets a gradient that stops at the nearest markers.

  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor

  @typep traced :: NxShard.Defn.Markers.traced()

  @doc "`enter` makes a replicated argument of a tensor."
  @spec prepare(term(), (traced() -> traced())) :: term()
  def prepare(results, enter) do
    results |> Composite.traverse(%{memo: %{}, enter: enter}, &operand/2) |> elem(0)
  end

  defp operand(node, state) do
    case visit(node, state) do
      {{node, :outside}, state} -> {wrap_real(node, state.enter), state}
      {{node, _origin}, state} -> {node, state}
    end
  end

  # A node's origin is `:constant`, `:outside`, or the nearest markers that it depends on, by id.
  defp visit(%Tensor{data: %Expr{id: id}} = node, state) do
    case state.memo do
      %{^id => {data, origin}} ->
        {{%{node | data: data}, origin}, state}

      %{} ->
        {{new, origin}, state} = first_visit(node, state)
        {{new, origin}, put_in(state.memo[id], {new.data, origin})}
    end
  end

  defp first_visit(%{data: %Expr{op: op, id: id}} = node, state) do
    case {op, marker(node)} do
      {:parameter, _} -> {{node, :outside}, state}
      {:fun, _} -> {{node, :constant}, state}
      {_, {:enter, _attrs}} -> {{node, %{id => node}}, state}
      {_, {:leave, _attrs}} -> {{node, :outside}, state}
      {_, marker} -> derived(node, marker, state)
    end
  end

  defp derived(node, marker, state) do
    {_node, {origin, state}} =
      map_operands(node, {:constant, state}, fn operand, {origin, state} ->
        {{_new, more}, state} = visit(operand, state)
        {operand, {merge(origin, more), state}}
      end)

    cond do
      match?({:collective, _attrs}, marker) ->
        {node, state} = map_operands(node, state, &operand/2)
        {{node, %{node.data.id => node}}, state}

      is_map(origin) ->
        {node, state} = map_operands(node, state, &operand/2)
        {{if(branch?(node), do: confine(node, origin), else: node), origin}, state}

      true ->
        {{node, if(differentiated?(node), do: :outside, else: origin)}, state}
    end
  end

  defp merge(a, b) when is_map(a) and is_map(b), do: Map.merge(a, b)
  defp merge(a, b) when is_map(a) or b == :constant, do: a
  defp merge(_a, b), do: b

  defp marker(%{data: %Expr{op: :metadata, args: [_inner, %{nx_shard: marker}]}}), do: marker
  defp marker(_node), do: nil

  defp differentiated?(node), do: match?([_inner, %{Nx.Defn.Grad => :to_grad}], node.data.args)

  defp branch?(%{data: %Expr{op: :elem, args: [tuple, _index]}}), do: branch?(tuple)
  defp branch?(node), do: node.data.op == :cond

  # A collective that stands in the branch must keep its gradient there.
  defp confine(node, markers) do
    markers = for {_id, marker} <- markers, real?(marker), do: marker

    if markers == [] or Enum.any?(markers, &match?({_op, %{place: :branch}}, marker(&1))),
      do: node,
      else: wrap_real(node, &Expr.metadata(&1, %{custom_grad: {markers, backward(&1, markers)}}))
  end

  # Nx takes a tensor that the function captures for a constant, so the branch hides in a closure.
  defp backward(branch, markers) do
    rebased = fn fresh ->
      memo = Map.new(Enum.zip_with(markers, Tuple.to_list(fresh), &{&1.data.id, &2.data}))
      elem(substitute(branch, memo), 0)
    end

    fn cotangent ->
      markers
      |> List.to_tuple()
      |> Nx.Defn.grad(&Nx.sum(Nx.multiply(rebased.(&1), cotangent)))
      |> Tuple.to_list()
    end
  end

  defp substitute(%Tensor{data: %Expr{id: id}} = node, memo) when is_map_key(memo, id),
    do: {%{node | data: memo[id]}, memo}

  defp substitute(node, memo) do
    {new, memo} = map_operands(node, memo, &substitute/2)
    {new, Map.put(memo, node.data.id, new.data)}
  end

  # Nx follows a custom gradient's inputs in place of the operand.
  defp map_operands(node, acc, fun) do
    {args, acc} =
      case Tree.apply_args(node, :scope, acc, fun) do
        {[inner, %{custom_grad: {inputs, backward}} = metadata], acc} ->
          {inputs, acc} = Enum.map_reduce(inputs, acc, fun)
          {[inner, %{metadata | custom_grad: {inputs, backward}}], acc}

        plain ->
          plain
      end

    {put_in(node.data.args, args), acc}
  end

  defp wrap_real(node, wrap),
    do: if(real?(node), do: %{node | data: wrap.(Nx.devectorize(node)).data}, else: node)

  defp real?(%{type: {family, _bits}}), do: family not in [:s, :u, :tuple]
end
