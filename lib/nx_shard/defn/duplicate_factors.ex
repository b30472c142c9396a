defmodule NxShard.Defn.DuplicateFactors do
  @moduledoc false
  # To differentiate a factorisation, Nx traces its default again, and uses that copy's factors. If
  # they differ from the block's, if only in a vector's sign, the gradient is wrong. This finds the
  # copies, so that the block can stand in for them, which also spares running their loops. Nothing
  # marks a copy, so it is recognised by its structure, even where the block itself is gone.

  alias Nx.Block.LinAlg.{Cholesky, Eigh, LU, QR, SVD}
  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor
  alias NxShard.Defn.{LinAlg, Pattern}

  # A block that runs its default exactly as Nx wrote it.
  defstruct []

  @doc "Searches one scope. Returns what to lower in place of the nodes with these ids."
  @spec find(Tensor.t() | tuple() | [Tensor.t()]) :: %{optional(term()) => Tensor.t()}
  def find(body) do
    roots = body |> List.wrap() |> Composite.flatten_list()
    {nodes, batches} = reachable(roots, [])

    if batches != [] and Enum.any?(nodes, &control?/1) and NxShard.Runtime.OpenBLAS.found?() do
      index = Enum.group_by(nodes, &Pattern.head/1)
      written = for block <- nodes, factorisation?(block), do: search(block, index)
      found = Enum.reject(written, &(&1.copies == [])) ++ guess(batches, written, index)
      inputs = Enum.map(found, &input(&1.block))

      {left, _batches} =
        reachable(roots ++ inputs, for(%{copies: c} <- found, {n, _} <- c, do: n))

      loops = for node <- left, control?(node), into: MapSet.new(), do: node.data.id
      found |> Enum.flat_map(&substitutes(&1, loops)) |> Map.new()
    else
      %{}
    end
  end

  # Operands come first. Leaves out `stops`, and whatever only they lead to.
  defp reachable(roots, stops) do
    seen = Map.new(stops, &{&1.data.id, true})
    {_seen, nodes, batches} = Enum.reduce(roots, {seen, [], []}, &collect/2)
    {Enum.reverse(nodes), batches |> Enum.reverse() |> Enum.uniq_by(&elem(&1, 1).data.id)}
  end

  defp collect(%Tensor{data: %Expr{id: id}} = node, {seen, nodes, batches}) do
    {seen, nodes, batches} =
      if is_map_key(seen, id) do
        {seen, nodes, batches}
      else
        start = {Map.put(seen, id, true), nodes, batches}
        {_args, acc} = Tree.apply_args(node, :scope, start, &{&1, collect(&1, &2)})
        put_elem(acc, 1, [node | elem(acc, 1)])
      end

    {seen, nodes, as_batch(node) ++ batches}
  end

  defp collect(_static, acc), do: acc

  # Each default first gathers its matrices along one axis, under one of these names.
  defp as_batch(node) do
    case Keyword.keys(node.vectorized_axes) ++ node.names do
      [name, nil, nil] when name in [:collapsed_axes, :vector] -> [{name, node}]
      _names -> []
    end
  end

  defp factorisation?(%Tensor{data: %Expr{op: :block, args: [%module{} | _]}} = block),
    do: module in [Cholesky, Eigh, LU, QR, SVD] and matrices?(input(block))

  defp factorisation?(_node), do: false

  # A 1x1 matrix has factors that are constants, which any other such constant would match.
  defp matrices?(a), do: Nx.rank(a) >= 2 and Nx.axis_size(a, -2) * Nx.axis_size(a, -1) > 1

  defp input(%Tensor{data: %Expr{args: [_struct, [a] | _default]}}), do: a
  defp control?(node), do: node.data.op in [:while, :cond]

  # The gradient of a loss that is linear in the factors has no block, only the copy.
  defp guess(batches, written, index) do
    known = for %{inside: inside} <- written, id <- inside, into: MapSet.new(), do: id

    {found, _state} =
      for({name, batch} <- batches, a <- sources(batch), do: {name, batch.data.id, a})
      |> Enum.flat_map_reduce({known, MapSet.new()}, fn {name, id, a}, {known, hopeless} ->
        kind = {name, a.type, a.shape}

        if id in known or kind in hopeless do
          {[], {known, hopeless}}
        else
          blocks = Enum.filter(blocks(name, a), &possible?(&1, index))

          found =
            for block <- blocks, %{copies: [_ | _]} = found <- [search(block, index)], do: found

          known = found |> Enum.flat_map(& &1.inside) |> Enum.into(known)
          {found, {known, if(blocks == [], do: MapSet.put(hopeless, kind), else: hopeless)}}
        end
      end)

    found
  end

  # Tracing is slow, and a user's own axis may have one of those names, on every tensor.
  defp possible?(%Tensor{data: %Expr{args: [_struct, _args, default, _callback]}}, index) do
    {nodes, _batches} = reachable(Composite.flatten_list([default]), [])
    Enum.any?(nodes, &(control?(&1) and is_map_key(index, Pattern.head(&1))))
  end

  # Gathering is a reshape, unless the matrices already lie along one axis.
  defp sources(%Tensor{data: %Expr{op: op, args: args}} = batch) do
    candidates = if op == :reshape, do: [batch, hd(args)], else: [batch]

    for candidate <- candidates,
        op not in [:constant, :eye, :iota],
        a =
          candidate
          |> Nx.devectorize()
          |> then(&%{&1 | names: Enum.map(&1.names, fn _ -> nil end)}),
        matrices?(a),
        do: a
  end

  defp blocks(name, a) do
    for factorise <- factorisations(name, a) do
      case [traced(fn -> factorise.(a) end)] |> Composite.flatten_list() |> hd() do
        %Tensor{data: %Expr{op: :elem, args: [block, _index]}} -> block
        block -> block
      end
    end
  end

  defp factorisations(:vector, %{type: {:c, _}}), do: []

  defp factorisations(:vector, _a),
    do: for(full? <- [true, false], do: &Nx.LinAlg.svd(&1, full_matrices?: full?))

  defp factorisations(:collapsed_axes, a) do
    case {Nx.axis_size(a, -2), Nx.axis_size(a, -1)} do
      {n, n} -> [&Nx.LinAlg.qr/1, &Nx.LinAlg.eigh/1, &Nx.LinAlg.lu/1, &Nx.LinAlg.cholesky/1]
      {_m, _n} -> [&Nx.LinAlg.qr/1, &Nx.LinAlg.qr(&1, mode: :complete)]
    end
  end

  # Gives each copy of one of the block's results with its position, and the ids within the copies.
  defp search(%Tensor{data: %Expr{args: [struct, [a], _default, callback]}} = block, index) do
    results = [traced(fn -> callback.(struct, a) end)] |> Composite.flatten_list()

    {copies, pattern} =
      for {result, position} <- results |> Enum.map(&bare/1) |> Enum.with_index(),
          node <- Map.get(index, Pattern.head(result), []),
          reduce: {[], Pattern.new(a)} do
        {copies, pattern} ->
          {same?, pattern} = Pattern.match(pattern, result, node)
          {if(same?, do: [{node, position} | copies], else: copies), pattern}
      end

    %{
      block: block,
      copies: copies,
      inside: if(copies == [], do: [], else: Pattern.matched(pattern))
    }
  end

  # The block's own default will not do: Nx rewrites as it traces, depending on the arguments.
  defp traced(fun), do: Nx.Defn.debug_expr_apply(fun, [], on_conflict: :force)

  # A custom gradient refers to the factors inside the metadata that carries it.
  defp bare(%Tensor{data: %Expr{op: :metadata, args: [inner, _metadata]}}), do: bare(inner)

  defp bare(%Tensor{data: %Expr{op: :elem, args: [%{data: %{op: :metadata}} = tuple, index]}}),
    do: tuple |> bare() |> elem(index) |> bare()

  defp bare(factors), do: factors

  defp substitutes(%{block: %{data: %{args: [struct | rest]}} = block} = found, loops) do
    # A second derivative goes through the copy's own steps, so only the default agrees with it.
    if Enum.any?(found.inside, &(&1 in loops)) do
      [{block.data.id, rebuilt(block, :block, [%__MODULE__{} | rest])}]
    else
      exact = rebuilt(block, :block, [%LinAlg{block: struct} | rest])
      for {node, position} <- found.copies, do: {node.data.id, result(exact, position, node)}
    end
  end

  defp result(%{type: {:tuple, _size}} = block, index, node),
    do: rebuilt(node, :elem, [block, index])

  defp result(block, 0, _node), do: block

  defp rebuilt(node, op, args),
    do: %{node | data: %{node.data | id: make_ref(), op: op, args: args}}
end
