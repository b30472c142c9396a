defmodule NxShard.Defn.Changes do
  @moduledoc false
  # Says why a function is being compiled again, by comparing with its last compilation.

  alias Nx.Defn.Composite
  alias NxShard.Defn.{Adapter, Placement, Trace}
  alias NxShard.Runtime.Cache
  alias NxShard.Sharding

  @type change :: %{what: atom(), input: non_neg_integer() | nil, from: term(), to: term()}

  @doc "Returns nothing for a function's first compilation."
  @spec record(Trace.t(), Trace.source(), Placement.t()) :: [change()]
  def record(trace, source, placement) do
    now = facts(trace, source, placement)

    case Cache.swap({:last_compilation, trace.function}, now) do
      nil ->
        []

      before ->
        changes =
          for {what, values} <- Enum.sort(now),
              {input, {from, to}} <- differences(before[what], values),
              do: %{what: what, input: input, from: from, to: to}

        # With all else equal, the function has captured other values, or it had left the cache.
        if changes == [], do: [%{what: :function, input: nil, from: nil, to: nil}], else: changes
    end
  end

  defp differences(before, now) do
    before
    |> Map.intersect(now, fn _input, from, to -> {from, to} end)
    |> Enum.filter(fn {_input, {from, to}} -> from !== to end)
    |> Enum.sort()
  end

  # Each kind of fact has a value for each input, or one under nil for the whole call.
  defp facts(trace, %{templates: templates, options: options}, %{mesh: mesh} = placement) do
    tensors = templates |> Composite.flatten_list() |> Enum.with_index()
    each = &Map.new(tensors, fn {tensor, input} -> {input, &1.(tensor)} end)

    %{
      shape: each.(& &1.shape),
      type: each.(& &1.type),
      names: each.(& &1.names),
      vectorized_axes: each.(& &1.vectorized_axes),
      donatable?: each.(&Adapter.donatable?/1),
      sharding: Map.new(Enum.zip_with(trace.used, placement.inputs, &{&1, named(&2, mesh)})),
      containers: %{nil => Enum.map(templates, &Composite.traverse(&1, fn _ -> :tensor end))},
      hooks: %{nil => options.hooks},
      check_indices: %{nil => options.check_indices},
      mesh: %{nil => mesh && mesh.shape},
      output_shardings: %{
        nil => placement.outputs && Enum.map(placement.outputs, &named(&1, mesh))
      }
    }
  end

  defp named(nil, _mesh), do: :auto

  defp named(dims, mesh),
    do: Enum.map(dims, &if(&1 == :open, do: :open, else: Sharding.name_axes(&1, mesh)))
end
