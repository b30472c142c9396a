defmodule NxShard.Passes.Manual do
  @moduledoc false
  # Lifts manual regions, which are written at local shapes, to `NxShard.IR.PerDevice` values. A
  # region is whatever depends on an `:enter` or a `:collective`, up to a `:leave`; so gradients,
  # which Nx traces later, land in one too.
  #
  # A loop or branch whose predicate differs between devices lets each go its own way. All that is
  # inside it then counts as varying along every axis, so that no device waits for another.
  # Where that will not do, `NxShard.Passes.Lockstep` keeps them together.

  alias NxShard.IR.{Elementwise, Expr, Graph, Linearize, Op, PerDevice, Rebuild}
  alias NxShard.Passes.{FreeAxes, Lockstep}
  alias NxShard.Sharding.Annotation

  @doc """
  `:lockstep` says when devices that disagree stay together instead: `:never`, `:always`, or
  `:if_needed` for a collective.
  """
  @spec run(Graph.t(), keyword()) :: Graph.t()
  def run(graph, opts \\ []) do
    case mesh(graph) do
      nil ->
        graph

      %{shape: mesh} ->
        free = FreeAxes.find(graph)
        lockstep = Keyword.get(opts, :lockstep, :never)

        context = %{
          graph: graph,
          mesh: mesh,
          free: free,
          lockstep: lockstep,
          active: nil,
          divergent?: false
        }

        graph |> lift_graph(context) |> FreeAxes.open(free, mesh)
    end
  end

  @doc "The mesh of the graph's manual regions, if it has any."
  @spec mesh(Graph.t()) :: Nx.Defn.Mesh.t() | nil
  def mesh(graph) do
    meshes = for %Op{attrs: %{mesh: mesh}} <- Graph.ops(graph), do: mesh

    case Enum.uniq_by(meshes, & &1.shape) do
      [a, b | _] ->
        raise ArgumentError,
              "the NxShard.shard_map/4 calls of one function must have meshes of one shape, " <>
                "got #{inspect(a.shape)} and #{inspect(b.shape)}"

      meshes ->
        List.first(meshes)
    end
  end

  defp lift_graph(graph, context) do
    results = MapSet.new(graph.body.results)

    Rebuild.graph(graph, fn op, nodes ->
      built = build(op, nodes, context)

      for {value, %PerDevice{}} <- Enum.zip(op.results, built), value in results, do: escaped!()
      built
    end)
  end

  @spec escaped!() :: no_return()
  defp escaped! do
    raise ArgumentError,
          "a value from inside NxShard.shard_map/4 is used outside it. Its function must take " <>
            "tensors only as arguments, and give them only as results"
  end

  defp build(%Op{name: name}, _nodes, %{divergent?: true}) when name in [:call, :tap] do
    divergent!("a callback")
  end

  # Nx takes the whole rest of a backward pass into the branches.
  defp build(%Op{name: name}, _nodes, %{divergent?: true}) when name in [:enter, :leave] do
    raise ArgumentError,
          "a gradient cannot be taken from outside NxShard.shard_map/4 through a branch whose " <>
            "condition may differ between devices. Take it inside, or use Nx.select/3"
  end

  defp build(%Op{name: :enter, attrs: attrs} = op, nodes, context) do
    case Rebuild.args(op, nodes) do
      [%PerDevice{}] -> escaped!()
      [node] -> [PerDevice.enter(node, attrs.layout, context.mesh)]
    end
  end

  defp build(%Op{name: :leave, attrs: attrs} = op, nodes, context) do
    x = PerDevice.lift(hd(Rebuild.args(op, nodes)), context.mesh)
    named = Enum.concat(attrs.layout)

    lead =
      Enum.with_index(PerDevice.lead(x), &if(attrs[:first?] && &2 not in named, do: 1, else: &1))

    [PerDevice.leave(PerDevice.narrow(x, lead), attrs.layout)]
  end

  defp build(%Op{name: :collective, attrs: %{call: {:axis_index, [axis]}}}, _nodes, context) do
    [PerDevice.axis_index(axis, context.mesh)]
  end

  defp build(%Op{name: :collective, attrs: %{call: {function, args}}} = op, nodes, context) do
    if context.divergent?, do: divergent!("a collective")

    [
      apply(PerDevice, function, [
        PerDevice.lift(hd(Rebuild.args(op, nodes)), context.mesh) | args
      ])
    ]
  end

  # Lifting builds a body several times, which nested loops would multiply.
  defp build(%Op{name: :while} = op, nodes, context) do
    if loop_mode(context) == :together and ordinary?(op, nodes) do
      Rebuild.same(op, context.graph, nodes, &build(&1, &2, context))
    else
      op
      |> loop(Rebuild.args(op, nodes), nodes, context, loop_mode(context))
      |> rejoin(op, nodes, context)
    end
  end

  defp build(%Op{name: :if, args: [value]} = op, nodes, context) do
    if varies?(nodes[value]) and lockstep?(op, context),
      do: both_branches(op, nodes[value], nodes, context),
      else: op |> branch(nodes[value], nodes, context) |> rejoin(op, nodes, context)
  end

  defp build(
         %Op{name: :constrain, attrs: %{spec: %Annotation{} = annotation}} = op,
         nodes,
         context
       ) do
    case Rebuild.args(op, nodes) do
      [%PerDevice{} = x] -> [PerDevice.constrain(x, annotation, context.free)]
      [node] -> [if(context.divergent?, do: node, else: Expr.constrain(node, annotation))]
    end
  end

  # A block that already sees one shard just runs its function.
  defp build(%Op{name: :block} = op, nodes, context) do
    args = Rebuild.args(op, nodes)

    if common_lead(args, context) do
      params =
        for value <- op.args,
            {type, shape} = context.graph.types[value],
            do: Expr.parameter(type, shape)

      inner = Linearize.run(params, op.attrs.body.(params))
      region(inner.body, args, %{}, %{context | graph: inner})
    else
      Rebuild.copy(op, args, Enum.map(op.results, &context.graph.types[&1]))
    end
  end

  defp build(op, nodes, context) do
    args = Rebuild.args(op, nodes)
    types = Enum.map(op.results, &context.graph.types[&1])

    case args != [] && common_lead(args, context) do
      lead when is_list(lead) ->
        types =
          for {type, shape} <- types, do: {type, List.to_tuple(lead ++ Tuple.to_list(shape))}

        op |> lifted(args, lead, types) |> Enum.map(&PerDevice.new(&1, context.mesh))

      _ordinary ->
        Rebuild.copy(op, args, types)
    end
  end

  @spec divergent!(String.t()) :: no_return()
  defp divergent!(what) do
    raise ArgumentError,
          "#{what} is used only in a loop or branch whose condition may differ between devices, so only " <>
            "some might reach it. Agree on the condition first, with NxShard.Collective.pmax/2, " <>
            "or use Nx.select/3"
  end

  defp region(region, params, nodes, context),
    do: Rebuild.region(region, params, nodes, &build(&1, &2, context))

  defp lockstep?(op, %{lockstep: :if_needed}),
    do:
      Enum.any?(
        Graph.ops(alone(op)),
        &(communicates?(&1) or &1.name == :leave)
      )

  defp lockstep?(_op, context), do: context.lockstep == :always

  defp branch(op, predicate, nodes, context) do
    inner = if varies?(predicate), do: %{context | divergent?: true}, else: context
    predicate = predicate(predicate, inner)
    since = Expr.next_id()
    [yes, no] = Enum.map(op.regions, &region(&1, [], nodes, inner))
    leads = Enum.zip_with(yes, no, &common_lead([&1, &2], inner))

    predicate
    |> Expr.branch(since, conform(yes, leads, inner), conform(no, leads, inner))
    |> wrap(leads, inner)
  end

  # `active` keeps a loop in a branch from running, perhaps for ever, for devices that did not choose it.
  defp both_branches(op, predicate, nodes, %{mesh: mesh} = context) do
    [yes, no] =
      Enum.zip_with(op.regions, [true, false], fn region, wanted ->
        region(region, [], nodes, %{
          context
          | active: Lockstep.mask(context.active, predicate, wanted, mesh)
        })
      end)

    Enum.zip_with(yes, no, &Lockstep.select(predicate, &1, &2, mesh))
  end

  defp ordinary?(op, nodes) do
    not Enum.any?(Graph.ops(alone(op)), &(&1.name in [:enter, :collective])) and
      not Enum.any?(Graph.uses(alone(op)), &match?(%PerDevice{}, nodes[&1]))
  end

  defp alone(op), do: %{params: [], ops: [op], results: []}

  defp loop_mode(%{divergent?: true}), do: :apart
  defp loop_mode(%{active: nil}), do: :together
  defp loop_mode(_context), do: :masked

  # A loop's test and step, as functions of its state.
  defp loop_parts(%Op{regions: [test, body]}, nodes, %{mesh: mesh} = context, :masked) do
    going = &Lockstep.mask(context.active, hd(region(test, &1, nodes, context)), true, mesh)

    {&Lockstep.any(going.(&1)),
     fn state ->
       active = going.(state)
       next = region(body, state, nodes, %{context | active: active})
       Enum.zip_with(next, state, &Lockstep.select(active, &1, &2, mesh))
     end}
  end

  defp loop_parts(%Op{regions: [test, body]}, nodes, context, _mode),
    do: {&hd(region(test, &1, nodes, context)), &region(body, &1, nodes, context)}

  # Builds the loop again until its state varies along all the axes that its body makes it.
  defp loop(op, state, nodes, context, mode) do
    inner = %{context | divergent?: mode == :apart}
    {test, step} = loop_parts(op, nodes, inner, mode)
    leads = Enum.map(state, &common_lead([&1], inner))
    initial = conform(state, leads, inner)
    params = wrap(Enum.map(initial, &Expr.parameter(&1.type, &1.shape)), leads, inner)

    next_leads =
      Enum.zip_with(params, step.(params), &common_lead([&1, &2], inner))

    cond do
      mode == :together and varies?(test.(params)) ->
        loop(op, state, nodes, context, if(lockstep?(op, context), do: :masked, else: :apart))

      next_leads != leads ->
        loop(
          op,
          state |> conform(next_leads, inner) |> wrap(next_leads, inner),
          nodes,
          context,
          mode
        )

      true ->
        initial
        |> Expr.while(
          &predicate(test.(wrap(&1, leads, inner)), inner),
          &conform(step.(wrap(&1, leads, inner)), leads, inner)
        )
        |> wrap(leads, inner)
    end
  end

  # Once the devices are together again, results only vary along the axes that something inside did.
  defp rejoin(results, _op, _nodes, context) when context.divergent? or context.active != nil,
    do: results

  defp rejoin(results, op, nodes, %{mesh: mesh} = context) do
    alone = alone(op)

    indices =
      for %Op{attrs: %{call: {:axis_index, [axis]}}} <- Graph.ops(alone),
          do: PerDevice.axis_index(axis, mesh)

    collective? = Enum.any?(Graph.ops(alone), &communicates?/1)
    lead = common_lead(indices ++ Enum.map(Graph.uses(alone), &nodes[&1]), context)

    for x <- results,
        do:
          if(lead && not collective? && match?(%PerDevice{}, x),
            do: PerDevice.narrow(x, lead),
            else: x
          )
  end

  defp communicates?(%Op{attrs: %{call: {:axis_index, _axis}}}), do: false
  defp communicates?(op), do: op.name in [:collective, :enter]

  defp varies?(x), do: match?(%PerDevice{}, x) and Enum.any?(PerDevice.lead(x), &(&1 > 1))

  defp predicate(x, %{divergent?: true, mesh: mesh} = context),
    do: hd(conform([x], [Tuple.to_list(mesh)], context))

  defp predicate(%PerDevice{node: node}, _context), do: Expr.reshape(node, {})
  defp predicate(node, _context), do: node

  # Nil if all the values are ordinary.
  defp common_lead(_values, %{divergent?: true, mesh: mesh}), do: Tuple.to_list(mesh)

  defp common_lead(values, _context) do
    case for(%PerDevice{} = x <- values, do: PerDevice.lead(x)) do
      [] -> nil
      leads -> Enum.zip_with(leads, &Enum.max/1)
    end
  end

  defp conform(values, leads, context) do
    Enum.zip_with(
      values,
      leads,
      &if(&2, do: PerDevice.new(PerDevice.spread(&1, &2), context.mesh).node, else: &1)
    )
  end

  defp wrap(nodes, leads, context),
    do: Enum.zip_with(nodes, leads, &if(&2, do: PerDevice.new(&1, context.mesh), else: &1))

  defp lifted(%Op{name: name}, _args, _lead, _types) when name in [:call, :tap] do
    raise ArgumentError,
          "a callback takes whole tensors, so it cannot stand inside NxShard.shard_map/4"
  end

  defp lifted(%Op{name: :add_dependency}, args, lead, _types) do
    [x | others] = Enum.map(args, &PerDevice.spread(&1, lead))
    [Expr.add_dependency(x, others)]
  end

  defp lifted(%Op{name: :constrain}, [x | _alike], lead, _types), do: [PerDevice.spread(x, lead)]

  defp lifted(%Op{name: :map, attrs: %{function: function}}, args, lead, [{type, shape}]) do
    widen = fn
      %Expr{shape: {}} = scalar ->
        Expr.broadcast(scalar, shape)

      x ->
        with node <- PerDevice.spread(x, lead), do: Expr.broadcast(node, shape, Expr.axes(node))
    end

    [Expr.map(function, Enum.map(args, widen), type)]
  end

  defp lifted(%Op{name: :pad, attrs: %{amounts: amounts}}, [x, fill], lead, [{type, shape}]) do
    {x, amounts} = {PerDevice.spread(x, lead), Enum.map(lead, fn _ -> {0, 0, 0} end) ++ amounts}

    case fill do
      %Expr{} ->
        [Expr.pad(x, fill, amounts)]

      %PerDevice{} ->
        inside =
          Expr.pad(
            Expr.broadcast(Expr.scalar(1, {:u, 8}), x.shape),
            Expr.scalar(0, {:u, 8}),
            amounts
          )

        fill =
          with node <- PerDevice.spread(fill, lead),
               do: Expr.broadcast(node, shape, Expr.axes(node))

        [Elementwise.select(inside, Expr.pad(x, Expr.scalar(0, type), amounts), fill, type)]
    end
  end

  defp lifted(op, args, lead, types) do
    op = %{op | attrs: shift(op.name, op.attrs, length(lead))}
    Rebuild.copy(op, Enum.map(args, &PerDevice.spread(&1, lead)), types)
  end

  defp shift(:view, view, rank) do
    dims = for {dim, step} <- view.dims, do: {dim && dim + rank, step}

    %{
      starts: List.duplicate(0, rank) ++ view.starts,
      dims: Enum.map(0..(rank - 1)//1, &{&1, 1}) ++ dims
    }
  end

  defp shift(:dot, %{labels: labels}, rank) do
    %{
      labels:
        for(side <- labels, do: Enum.to_list(0..(rank - 1)//1) ++ Enum.map(side, &(&1 + rank)))
    }
  end

  defp shift(name, attrs, rank) do
    attrs = if name in [:gather, :scatter], do: Map.put_new(attrs, :shared, 0), else: attrs

    Map.new(attrs, fn
      {:axes, axes} -> {:axes, Enum.map(axes, &(&1 + rank))}
      {key, count} when key in [:axis, :batch, :shared] -> {key, count + rank}
      other -> other
    end)
  end
end
