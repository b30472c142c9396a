defmodule NxShard.Defn.Changes do
  @moduledoc false
  # Says why a function is being compiled again, by comparing with its last compilation.

  alias Nx.Defn.Composite
  alias NxShard.Defn.{Adapter, Placement, Trace}
  alias NxShard.Runtime.Cache
  alias NxShard.Sharding

  @type change :: %{what: atom(), input: non_neg_integer() | nil, from: term(), to: term()}

  @fields [:shape, :type, :names, :vectorized_axes]

  @doc "Returns nothing for a function's first compilation."
  @spec record(Trace.t(), Trace.source(), Placement.t()) :: [change()]
  def record(trace, source, placement) do
    now = facts(trace, source, placement)

    case Cache.swap({:last_compilation, trace.function}, now) do
      nil ->
        []

      before ->
        changes =
          for {{what, input} = key, to} <- Enum.sort(now),
              is_map_key(before, key),
              before[key] !== to do
            %{what: what, input: input, from: before[key], to: to}
          end

        # With all else equal, the function has captured other values, or it had left the cache.
        if changes == [], do: [%{what: :function, input: nil, from: nil, to: nil}], else: changes
    end
  end

  defp facts(trace, %{templates: templates, options: options}, %{mesh: mesh} = placement) do
    tensors =
      for {tensor, input} <- templates |> Composite.flatten_list() |> Enum.with_index(),
          {field, value} <-
            Map.put(Map.take(tensor, @fields), :donatable?, Adapter.donatable?(tensor)),
          do: {{field, input}, value}

    shardings = Enum.zip_with(trace.used, placement.inputs, &{{:sharding, &1}, named(&2, mesh)})

    Map.new(tensors ++ shardings)
    |> Map.merge(%{
      {:containers, nil} => Enum.map(templates, &Composite.traverse(&1, fn _ -> :tensor end)),
      {:hooks, nil} => options.hooks,
      {:check_indices, nil} => options.check_indices,
      {:mesh, nil} => mesh && mesh.shape,
      {:output_shardings, nil} =>
        placement.outputs && Enum.map(placement.outputs, &named(&1, mesh))
    })
  end

  defp named(nil, _mesh), do: :auto

  defp named(dims, mesh),
    do: Enum.map(dims, &if(&1 == :open, do: :open, else: Sharding.name_axes(&1, mesh)))
end
