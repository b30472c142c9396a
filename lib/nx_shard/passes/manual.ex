defmodule NxShard.Passes.Manual do
  @moduledoc false
  # Lifts manual regions, which are written at local shapes, to `NxShard.IR.PerDevice` values. A
  # region is whatever depends on an `:enter` or a `:collective`, up to a `:leave`; so gradients,
  # which Nx traces later, land in one too.
  #
  # A loop or branch whose predicate differs between devices lets each go its own way. All that is
  # inside it then counts as varying along every axis, so that no device waits for another.
  # Where that will not do, `NxShard.Passes.Manual.Predication` keeps them together.

  import NxShard.IR.OpTable

  alias NxShard.IR.{Expr, Graph, Linearize, Op, PerDevice, Rebuild, Regions}
  alias NxShard.Passes.Manual.{FreeAxes, Predication}
  alias NxShard.Sharding.Annotation

  @doc """
  `:predication` says when devices that disagree stay together instead: `:never`, `:always`, or
  `:if_needed` for a collective.
  """
  @spec run(Graph.t(), keyword()) :: Graph.t()
  def run(graph, opts \\ []) do
    case mesh(graph) do
      nil ->
        graph

      %{shape: mesh} ->
        free = FreeAxes.find(graph)
        predication = Keyword.get(opts, :predication, :never)

        context = %{
          path: [],
          loops: %{},
          mesh: mesh,
          free: free,
          predication: predication,
          active: nil,
          divergent?: false
        }

        graph |> lift_graph(of_graph(context, graph)) |> FreeAxes.open(free, mesh)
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

  defp of_graph(context, graph) do
    contents = Regions.contents(graph, &traits/1)
    Map.merge(context, %{graph: graph, contents: contents, captures: Regions.captures(graph)})
  end

  defp traits(%Op{attrs: %{call: {:axis_index, [axis]}}}), do: [{:axis_index, axis}]
  defp traits(%Op{name: name}) when name in [:collective, :enter], do: [:communicates]
  defp traits(%Op{name: name}) when name in [:leave, :while], do: [name]
  defp traits(_op), do: []

  defp contents(op, context), do: context.contents[hd(op.results)]

  # A block's graph numbers its values anew.
  defp key(op, context), do: [hd(op.results) | context.path]

  # Loops leave word of what they have learnt about themselves, and then all is built again.
  defp lift_graph(graph, context) do
    results = MapSet.new(graph.body.results)

    lifted =
      Rebuild.graph(graph, fn op, nodes ->
        built = build(op, nodes, context)
        for {value, %PerDevice{}} <- Enum.zip(op.results, built), value in results, do: escaped!()
        built
      end)

    case for(%Op{attrs: %{learnt: entry}} <- Graph.ops(lifted), do: entry) do
      [] -> lifted
      learnt -> lift_graph(graph, %{context | loops: Enum.into(learnt, context.loops)})
    end
  end

  @spec escaped!() :: no_return()
  defp escaped! do
    raise ArgumentError,
          "a value from inside NxShard.shard_map/4 is used outside it. Its function must take " <>
            "tensors only as arguments, and give them only as results"
  end

  defp build(op, _nodes, %{divergent?: true}) when is(op, :host), do: divergent!("a callback")

  # Nx takes the whole rest of a backward pass into the branches.
  defp build(%Op{name: name}, _nodes, %{divergent?: true}) when name in [:enter, :leave] do
    raise ArgumentError,
          "a gradient cannot be taken from outside NxShard.shard_map/4 through a branch whose " <>
            "condition may differ between devices. Take it inside, or use Nx.select/3"
  end

  defp build(%Op{name: :enter, attrs: attrs} = op, nodes, context) do
    case Rebuild.args(op, nodes) do
      [%PerDevice{}] -> escaped!()
      [node] -> [PerDevice.enter(node, attrs.pspec, context.mesh)]
    end
  end

  defp build(%Op{name: :leave, attrs: attrs} = op, nodes, context) do
    x = PerDevice.lift(hd(Rebuild.args(op, nodes)), context.mesh)
    named = Enum.concat(attrs.pspec)

    lead =
      Enum.with_index(PerDevice.lead(x), &if(attrs[:first?] && &2 not in named, do: 1, else: &1))

    [PerDevice.leave(PerDevice.narrow(x, lead), attrs.pspec)]
  end

  defp build(%Op{name: :collective, attrs: %{call: {:axis_index, [axis]}}}, _nodes, context) do
    [PerDevice.axis_index(axis, context.mesh)]
  end

  defp build(%Op{name: :collective, attrs: %{call: {function, args}}} = op, nodes, context) do
    if context.divergent?, do: divergent!("a collective")
    x = PerDevice.lift(hd(Rebuild.args(op, nodes)), context.mesh)
    [apply(PerDevice, function, [x | args])]
  end

  defp build(%Op{name: :while} = op, nodes, context) do
    unknown = {:together, Enum.map(op.args, fn _ -> nil end)}
    known = Map.get(context.loops, key(op, context), unknown)
    op |> loop(nodes, context, known) |> rejoin(op, nodes, context)
  end

  defp build(%Op{name: :if, args: [value]} = op, nodes, context) do
    if varies?(nodes[value]) and predicated?(op, context),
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
      params = Rebuild.parameters(context.graph, op.args)
      inner = Linearize.run(params, op.attrs.body.(params))
      region(inner.body, args, %{}, of_graph(%{context | path: key(op, context)}, inner))
    else
      Rebuild.copy(op, args, context.graph)
    end
  end

  defp build(op, nodes, context) do
    args = Rebuild.args(op, nodes)
    types = Enum.map(op.results, &context.graph.types[&1])

    case args != [] && common_lead(args, context) do
      lead when is_list(lead) and is(op, :host) ->
        raise ArgumentError,
              "a callback takes whole tensors, so it cannot stand inside NxShard.shard_map/4"

      lead when is_list(lead) ->
        types =
          for {type, shape} <- types, do: {type, List.to_tuple(lead ++ Tuple.to_list(shape))}

        definition(op).batch(op, args, lead, types) |> Enum.map(&PerDevice.new(&1, context.mesh))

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

  defp predicated?(op, %{predication: :if_needed} = context),
    do: Enum.any?([:communicates, :leave], &(&1 in contents(op, context)))

  defp predicated?(_op, context), do: context.predication == :always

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

  # `active` keeps a loop in a branch from running, perhaps for ever, for devices that did not
  # choose it.
  defp both_branches(op, predicate, nodes, %{mesh: mesh} = context) do
    [yes, no] =
      Enum.zip_with(op.regions, [true, false], fn region, wanted ->
        active = Predication.mask(context.active, predicate, wanted, mesh)
        region(region, [], nodes, %{context | active: active})
      end)

    Enum.zip_with(yes, no, &Predication.select(predicate, &1, &2, mesh))
  end

  defp loop_mode(%{divergent?: true}, _own), do: :apart
  defp loop_mode(%{active: nil}, own), do: own
  defp loop_mode(_context, _own), do: :masked

  # A loop's test and step, as functions of its state.
  defp loop_parts(%Op{regions: [test, body]}, nodes, %{mesh: mesh} = context, :masked) do
    going = &Predication.mask(context.active, hd(region(test, &1, nodes, context)), true, mesh)

    {&Predication.any(going.(&1)),
     fn state ->
       active = going.(state)
       next = region(body, state, nodes, %{context | active: active})
       Enum.zip_with(next, state, &Predication.select(active, &1, &2, mesh))
     end}
  end

  defp loop_parts(%Op{regions: [test, body]}, nodes, context, _mode),
    do: {&hd(region(test, &1, nodes, context)), &region(body, &1, nodes, context)}

  # A loop's state must vary along all the axes that its body makes it, which only building shows.
  # An innermost loop then builds itself again. Others doing so would take exponential time.
  defp loop(op, nodes, context, {own_mode, least}) do
    mode = loop_mode(context, own_mode)
    inner = %{context | divergent?: mode == :apart}
    {test, step} = loop_parts(op, nodes, inner, mode)
    state = Rebuild.args(op, nodes)
    leads = Enum.zip_with(state, least, &widest([common_lead([&1], inner), &2]))
    initial = conform(state, leads, inner)

    since = Expr.next_id()
    params = Enum.map(initial, &Expr.parameter(&1.type, &1.shape))
    going = test.(wrap(params, leads, inner))
    next = step.(wrap(params, leads, inner))

    parting = if mode == :together and varies?(going), do: PerDevice.lead(going)
    next_leads = Enum.zip_with(leads, next, &widest([&1, common_lead([&2], inner), parting]))

    next_mode =
      if parting, do: if(predicated?(op, context), do: :masked, else: :apart), else: own_mode

    settled? = {next_mode, next_leads} == {own_mode, leads}

    if settled? or :while in contents(op, context) do
      attrs = if settled?, do: %{}, else: %{learnt: {key(op, context), {next_mode, next_leads}}}
      regions = [[predicate(going, inner)], conform(next, next_leads, inner)]
      results = initial |> Expr.loop(since, params, regions, attrs) |> wrap(leads, inner)

      if settled?,
        do: results,
        else: results |> conform(next_leads, inner) |> wrap(next_leads, inner)
    else
      loop(op, nodes, context, {next_mode, next_leads})
    end
  end

  # Once the devices are together again, results only vary along the axes that something inside did.
  defp rejoin(results, _op, _nodes, context) when context.divergent? or context.active != nil,
    do: results

  defp rejoin(results, op, nodes, %{mesh: mesh} = context) do
    contents = contents(op, context)
    indices = for {:axis_index, axis} <- contents, do: PerDevice.axis_index(axis, mesh)
    used = op.args |> Enum.concat(context.captures[hd(op.results)]) |> Enum.map(&nodes[&1])
    lead = if :communicates not in contents, do: common_lead(indices ++ used, context)

    Enum.map(
      results,
      &if(lead && is_struct(&1, PerDevice), do: PerDevice.narrow(&1, lead), else: &1)
    )
  end

  defp varies?(x), do: match?(%PerDevice{}, x) and Enum.any?(PerDevice.lead(x), &(&1 > 1))

  defp predicate(x, %{divergent?: true, mesh: mesh} = context),
    do: hd(conform([x], [Tuple.to_list(mesh)], context))

  defp predicate(%PerDevice{node: node}, _context), do: Expr.reshape(node, {})
  defp predicate(node, _context), do: node

  # Nil if all the values are ordinary.
  defp common_lead(_values, %{divergent?: true, mesh: mesh}), do: Tuple.to_list(mesh)

  defp common_lead(values, _context),
    do: widest(for %PerDevice{} = x <- values, do: PerDevice.lead(x))

  defp widest(leads) do
    case Enum.filter(leads, & &1) do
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
end
