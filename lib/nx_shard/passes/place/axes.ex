defmodule NxShard.Passes.Place.Axes do
  @moduledoc false
  # Gives each mesh axis that no annotation mentions either the batch or the weights. The last takes
  # the weights, unless the graph trains them and their gradients are smaller than what would then move.
  # The others take the batch, as far as it goes.

  alias Nx.Defn.Mesh
  alias NxShard.IR.{Graph, Op}
  alias NxShard.Passes.Compiler
  alias NxShard.Passes.Place.{Roles, TensorParallel}
  alias NxShard.Passes.Sharding.{Auto, Blocks, Propagate}
  alias NxShard.Sharding.{PartitionSpec, Spec}

  @typedoc "The partition spec of each input, and the mesh with any blocks that those need."
  @type plan :: {[PartitionSpec.t()], Mesh.t()}

  @spec plan(Graph.t(), Roles.t(), Mesh.t(), [Spec.annotation() | nil]) :: plan()
  def plan(traced, roles, mesh, inputs) do
    graph = traced |> Compiler.optimize() |> Compiler.lift(mesh) |> Blocks.mark(:all)
    state = Compiler.propagate(graph, %{mesh: mesh, inputs: inputs, constraints?: true})
    free = Auto.free_axes(state)
    params = List.to_tuple(graph.body.params)
    open = for at <- roles.batched, Enum.at(inputs, at) == nil, do: elem(params, at)
    weights = for group <- roles.groups, at <- group, do: elem(params, at)

    plan = fn data ->
      state = Enum.reduce(open, state, &split_rows(&2, &1, data))
      %{pspecs: pspecs} = TensorParallel.run(state, graph, weights, free -- data)

      {Enum.map(graph.body.params, &pspecs[&1]),
       %{mesh | blocks: Blocks.find(graph, pspecs, free -- data, mesh.shape)}}
    end

    room = if open == [], do: 1, else: roles.batch_size
    choices = [Enum.drop(free, -1) | if(roles.trains? or weights == [], do: [free], else: [])]

    case choices |> Enum.map(&within(&1, room, mesh.shape)) |> Enum.uniq() do
      [only] -> plan.(only)
      both -> both |> Enum.reverse() |> Enum.map(plan) |> Enum.min_by(&traffic(traced, &1))
    end
  end

  defp within(axes, room, mesh),
    do:
      Enum.reduce(
        axes,
        [],
        &if(PartitionSpec.parts([&1 | &2], mesh) <= room, do: &2 ++ [&1], else: &2)
      )

  defp split_rows(state, input, axes) do
    [rows | others] = state.pspecs[input]
    Propagate.spread(state, input, [rows ++ (axes -- Enum.concat([rows | others])) | others])
  end

  defp traffic(traced, {pspecs, mesh}) do
    graph =
      Compiler.partition(traced, mesh, pspecs, Enum.map(traced.body.results, fn _ -> nil end))

    Enum.sum(
      for %Op{attrs: %{over: [_ | _]}, results: [value]} <- Graph.ops(graph),
          do: Graph.shard_bytes(graph, value, mesh.shape)
    )
  end
end
