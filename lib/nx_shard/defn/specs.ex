defmodule NxShard.Defn.Specs do
  @moduledoc false
  # Matches specs with the tensors inside containers.

  alias Nx.Defn.{Composite, Mesh}
  alias NxShard.Sharding.Spec

  @doc "Resolves `:input_shardings` to an entry for each input position, nil where it has no spec."
  @spec for_inputs(term(), [term()], Mesh.t() | nil) :: [Spec.annotation() | nil]
  def for_inputs(specs, vars, mesh) do
    specs = specs || Enum.map(vars, fn _ -> nil end)

    if not (is_list(specs) and length(specs) == length(vars)) do
      hint = if Spec.placements?(specs), do: ". A list of placements is one spec, so nest it"

      raise ArgumentError,
            "expected :input_shardings to be a list of #{length(vars)} spec(s), one for each " <>
              "argument that is not a list or a function, got: #{inspect(specs)}#{hint}"
    end

    [vars, specs, 1..length(vars)//1]
    |> Enum.zip_with(fn [var, spec, number] ->
      annotations = for_container(spec, var, mesh, ":input_shardings for argument #{number}")
      Enum.zip_with(Composite.flatten_list([var]), annotations, &{&1.data.args, &2})
    end)
    |> Enum.concat()
    |> Enum.sort_by(&elem(&1, 0))
    |> Enum.map(&elem(&1, 1))
  end

  @doc "Resolves a spec to an entry for each tensor of the container, nil where it has none."
  @spec for_container(term(), term(), Mesh.t() | nil, String.t()) :: [Spec.annotation() | nil]
  def for_container(spec, container, mesh, label) do
    match(spec, container, {&Spec.resolve!(&1, &2, mesh, &3), label})
  end

  @doc "Like `for_container/4`, but leaves each tensor's spec as it was written."
  @spec per_tensor(term(), term(), String.t()) :: [term()]
  def per_tensor(spec, container, label),
    do: match(spec, container, {fn spec, _names, _label -> spec end, label})

  @doc """
  The keys and indices that lead to each tensor of a container. Where a struct has all its tensors in
  one field, as `Axon.ModelState` does in `:data`, that field is left out.
  """
  @spec paths(term()) :: [[term()]]
  def paths(container) do
    {numbered, count} = number(container)
    found = Map.new(leaves(numbered))
    for leaf <- 0..(count - 1)//1, do: Map.get(found, leaf, [])
  end

  defp leaves(%Nx.Tensor{data: {:leaf, leaf}}), do: [{leaf, []}]

  defp leaves(value) do
    case for(
           {key, child} <- children(value),
           found = leaves(child),
           found != [],
           do: {key, found}
         ) do
      [{_field, [{_leaf, [_ | _]} | _] = found}] when is_struct(value) -> found
      fields -> for {key, found} <- fields, {leaf, path} <- found, do: {leaf, [key | path]}
    end
  end

  defp number(container),
    do: Composite.traverse(container, 0, &{%{&1 | data: {:leaf, &2}}, &2 + 1})

  defp match(spec, container, context) do
    {numbered, count} = number(container)
    found = numbered |> walk(spec, [], context) |> Map.new()
    for leaf <- 0..(count - 1)//1, do: found[leaf]
  end

  defp walk(_value, nil, _path, _context), do: []

  defp walk(%Nx.Tensor{data: {:leaf, _}} = tensor, fun, path, context) when is_function(fun, 2) do
    walk(tensor, fun.(path, %{tensor | data: %Nx.TemplateBackend{}}), path, context)
  end

  defp walk(%Nx.Tensor{data: {:leaf, leaf}} = tensor, spec, path, {resolve, label}) do
    [{leaf, resolve.(spec, Nx.devectorize(tensor).names, at(label, path))}]
  end

  defp walk(value, spec, path, context)
       when spec in [:auto, :replicated] or is_function(spec, 2) do
    Enum.flat_map(children(value), fn {key, child} ->
      walk(child, spec, path ++ [key], context)
    end)
  end

  defp walk(value, spec, path, {_resolve, label} = context) do
    {children, specs} = {Map.new(children(value)), children(spec)}

    same_kind? =
      (is_map(value) and is_map(spec)) or
        (is_tuple(value) and is_tuple(spec) and tuple_size(value) == tuple_size(spec))

    if not (same_kind? and Enum.all?(specs, &is_map_key(children, elem(&1, 0)))) do
      raise ArgumentError,
            "invalid #{at(label, path)}: the value is #{describe(value)}, so expected the same " <>
              "container of specs, :replicated, :auto or a function of a path and a template, " <>
              "got: #{inspect(spec)}"
    end

    for {key, spec} <- specs,
        has_tensors?(children[key]),
        found <- walk(children[key], spec, path ++ [key], context),
        do: found
  end

  defp has_tensors?(%Nx.Tensor{data: {:leaf, _}}), do: true
  defp has_tensors?(value), do: Enum.any?(children(value), &has_tensors?(elem(&1, 1)))

  defp children(%Nx.Tensor{}), do: []
  defp children(map) when is_map(map), do: map |> Map.delete(:__struct__) |> Map.to_list()
  defp children(tuple) when is_tuple(tuple), do: children(Tuple.to_list(tuple))
  defp children(list) when is_list(list), do: Enum.with_index(list, &{&2, &1})
  defp children(_other), do: []

  defp describe(tuple) when is_tuple(tuple), do: "a tuple of #{tuple_size(tuple)}"

  defp describe(value),
    do: "a container with the keys #{inspect(Enum.map(children(value), &elem(&1, 0)))}"

  defp at(label, []), do: label
  defp at(label, path), do: "#{label}, at #{inspect(path, charlists: :as_lists)}"
end
