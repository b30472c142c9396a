defmodule NxShard.OpMutations do
  @moduledoc false
  # Programs of one op, which are well spelt but have the wrong structure. The op's operands are the
  # program's arguments, so that any change of their types reaches the op.

  alias NxShard.GenericForm
  alias NxShard.MLIR.Import.Collectives
  alias NxShard.MLIR.Op
  alias NxShard.MLIR.Text.{Dense, Parser}

  @typedoc "An op, with the meshes and functions that it may refer to."
  @type sample :: {Op.t(), [Op.t()]}

  @elements [:bool, {:s, 8}, {:s, 32}, {:u, 64}, {:f, 16}, {:f, 32}, {:f, 64}, {:c, 64}]
  @calls ~w(callee decomposition called_computations)

  @spec samples(String.t()) :: [sample()]
  def samples(text) do
    ops = text |> Parser.parse() |> elem(0) |> Enum.flat_map(&Op.all/1)
    meshes = Enum.filter(ops, &(&1.name == "sdy.mesh"))
    functions = Enum.filter(ops, &(&1.name == "func.func" and &1.attrs["sym_name"] != "main"))

    for op <- ops,
        op.name not in ~w(builtin.module func.func sdy.mesh) and not (op.name =~ "return"),
        op.inputs != nil or op.operands == [] do
      calls? = Enum.any?(Op.all(op), &(Map.take(&1.attrs, @calls) != %{}))
      context = if calls?, do: meshes ++ functions, else: meshes
      {%{typed(op) | inputs: op.inputs || []}, Enum.map(context, &typed/1)}
    end
  end

  # The short syntax lets some ops leave out their operands' types.
  defp typed(op, known \\ %{}) do
    inputs = op.inputs || for({name, _at} <- op.operands, do: known[name] || {:bool, {}})

    regions =
      for region <- op.regions do
        known = Enum.into(region.params, known, fn {name, type} -> {{name, 0}, type} end)

        {ops, _known} =
          Enum.map_reduce(
            region.ops,
            known,
            &{typed(&1, &2), Enum.into(Enum.zip(&1.results, &1.outputs), &2)}
          )

        %{region | ops: ops}
      end

    %{op | inputs: inputs, regions: regions}
  end

  @doc "A tuple among the operands is made by an op, and one among the results is left unused."
  @spec program(sample()) :: String.t()
  def program({op, context}) do
    op = %{op | operands: operands("in", op.inputs), results: names("out", op.outputs)}
    {params, tuples} = op.operands |> Enum.zip(op.inputs) |> Enum.map(&argument/1) |> Enum.unzip()
    params = Enum.concat(params)
    results = Enum.reject(Enum.zip(op.results, op.outputs), &match?({_, {:tuple, _}}, &1))
    body = region(params, Enum.concat(tuples) ++ [op], results)
    mesh = Enum.find(context, &(&1.name == "sdy.mesh"))

    body =
      if mesh && is_map_key(Collectives.signatures(), op.name),
        do: region(params, [manual(body, results, mesh)], results),
        else: body

    attrs = %{"sym_name" => "main", "function_type" => {types(params), types(results)}}

    Enum.map_join(
      context ++ [%Op{name: "func.func", attrs: attrs, regions: [body]}],
      &GenericForm.print/1
    )
  end

  defp argument({{{name, 0}, _at}, {:tuple, types} = type}) do
    parts = operands(name <> "part", types)
    {params, inner} = parts |> Enum.zip(types) |> Enum.map(&argument/1) |> Enum.unzip()

    tuple = %Op{
      name: "stablehlo.tuple",
      operands: parts,
      inputs: types,
      results: [{name, 0}],
      outputs: [type]
    }

    {Enum.concat(params), Enum.concat(inner) ++ [tuple]}
  end

  defp argument({{{name, 0}, _at}, type}), do: {[{name, type}], []}

  defp region(params, ops, results) do
    operands = for {name, _type} <- results, do: {name, 0}

    %{
      params: params,
      ops: ops ++ [%Op{name: "func.return", operands: operands, inputs: types(results)}]
    }
  end

  defp manual(%{params: params} = body, results, %{attrs: %{"mesh" => {:mesh, axes, _ids} = mesh}}) do
    whole =
      &for(
        {_name, {_element, shape}} <- &1,
        do: %{mesh: mesh, dims: List.duplicate({[], false, 0}, tuple_size(shape)), unreduced: []}
      )

    %Op{
      name: "sdy.manual_computation",
      operands: for({name, _type} <- params, do: {{name, 0}, 0}),
      inputs: types(params),
      results: Enum.map(results, &elem(&1, 0)),
      outputs: types(results),
      regions: [body],
      attrs: %{
        "in_shardings" => whole.(params),
        "out_shardings" => whole.(results),
        "manual_axes" => Enum.map(axes, &elem(&1, 0))
      }
    }
  end

  defp names(prefix, types), do: Enum.with_index(types, fn _type, i -> {"#{prefix}#{i}", 0} end)
  defp operands(prefix, types), do: Enum.map(names(prefix, types), &{&1, 0})
  defp types(values), do: Enum.map(values, &elem(&1, 1))

  @doc "Makes one random change."
  @spec mutate(Op.t()) :: Op.t()
  def mutate(op) do
    case Enum.random(~w(inputs outputs attrs attrs regions element size shape)a) do
      :attrs ->
        %{op | attrs: attribute(op.attrs)}

      :regions ->
        %{op | regions: list(op.regions, &body/1, %{params: [], ops: []})}

      key when key in [:inputs, :outputs] ->
        Map.update!(op, key, &list(&1, fn t -> type(t) end, {{:f, 32}, {2}}))

      part ->
        everywhere(op, part)
    end
  end

  # Drops, repeats, swaps or changes an item.
  defp list([], _change, spare), do: [spare]

  defp list(items, change, _spare) do
    [i, j] = for _ <- 1..2, do: :rand.uniform(length(items)) - 1

    case :rand.uniform(7) do
      1 -> List.delete_at(items, i)
      2 -> List.insert_at(items, j, Enum.at(items, i))
      3 -> items |> List.replace_at(i, Enum.at(items, j)) |> List.replace_at(j, Enum.at(items, i))
      _ -> List.update_at(items, i, change)
    end
  end

  defp type({:tuple, types}), do: {:tuple, list(types, &type/1, {:bool, {}})}

  defp type({element, shape} = type) do
    case :rand.uniform(8) do
      1 -> {:tuple, [type]}
      2 -> {Enum.random(@elements), shape}
      _ -> {element, shape(shape)}
    end
  end

  defp shape(shape) do
    if :rand.uniform(6) == 1,
      do: {},
      else: shape |> Tuple.to_list() |> list(&size/1, 2) |> List.to_tuple()
  end

  defp size(size), do: Enum.random([0, 1, size + 1, div(size, 2)])

  defp body(%{params: params, ops: ops} = region) do
    case {:rand.uniform(3), Enum.split(ops, -1)} do
      {1, {rest, [%{operands: [_ | _]} = return]}} ->
        values = Enum.zip(return.operands, return.inputs)
        spares = for {name, type} <- params, do: {{{name, 0}, 0}, type}

        {operands, inputs} =
          values |> list(fn same -> Enum.random([same | spares]) end, nil) |> Enum.unzip()

        %{region | ops: rest ++ [%{return | operands: operands, inputs: inputs}]}

      {2, _ops} ->
        %{region | params: params ++ [{"extra", {{:f, 32}, {}}}]}

      _other ->
        %{
          region
          | params: list(params, fn {name, t} -> {name, type(t)} end, {"extra", {:bool, {}}})
        }
    end
  end

  defp attribute(%{mesh: _, dims: dims} = sharding) do
    if :rand.uniform(3) == 1,
      do: %{sharding | mesh: {:mesh, [], nil}, dims: Enum.map(dims, &put_elem(&1, 0, []))},
      else: %{sharding | dims: list(dims, &put_elem(&1, 0, []), {[], false, 0})}
  end

  defp attribute(%Dense{type: {element, shape}} = dense) do
    case Dense.integers(dense) do
      [_ | _] = numbers when element == {:s, 64} ->
        shape = Enum.random([shape, shape(shape)])

        numbers =
          numbers
          |> list(&attribute/1, 0)
          |> Enum.concat([0])
          |> Stream.cycle()
          |> Enum.take(Tuple.product(shape))

        %Dense{type: {element, shape}, data: for(n <- numbers, into: <<>>, do: <<n::little-64>>)}

      _other ->
        stray()
    end
  end

  defp attribute(%{} = attrs) when map_size(attrs) > 0 do
    key = Enum.random(Map.keys(attrs))

    case :rand.uniform(6) do
      1 -> Map.delete(attrs, key)
      2 -> %{attrs | key => stray()}
      _ -> Map.update!(attrs, key, &attribute/1)
    end
  end

  defp attribute(%{} = none), do: none
  defp attribute(items) when is_list(items), do: list(items, &attribute/1, 0)
  defp attribute(n) when is_integer(n), do: Enum.random([-1, -2, 0, 1, n - 1, n + 1, n + 7, 40])
  defp attribute(flag) when is_boolean(flag), do: not flag
  defp attribute(_other), do: stray()

  defp stray, do: Enum.random([0, 1.5, true, "word", [], [[0]], ["word"], %{}])

  # Changing a part wherever it appears keeps the types in step, and so reaches further.
  defp everywhere(op, part) do
    tensors = for {element, _shape} = type <- op.inputs ++ op.outputs, element != :tuple, do: type
    {element, shape} = Enum.random(if tensors == [], do: [{:bool, {}}], else: tensors)

    {old, new} =
      case part do
        :element -> {element, Enum.random(@elements)}
        :shape -> {shape, shape(shape)}
        :size -> with n <- Enum.random([1 | Tuple.to_list(shape)]), do: {n, size(n)}
      end

    swap = &if(&1 == old, do: new, else: &1)

    retype(op, fn
      {:tuple, _types} = tuple ->
        tuple

      {element, shape} when part == :size ->
        {element, shape |> Tuple.to_list() |> Enum.map(swap) |> List.to_tuple()}

      {element, shape} ->
        {swap.(element), swap.(shape)}
    end)
  end

  defp retype(op, change) do
    regions =
      for %{params: params, ops: ops} <- op.regions do
        %{
          params: for({name, type} <- params, do: {name, change.(type)}),
          ops: Enum.map(ops, &retype(&1, change))
        }
      end

    %{
      op
      | inputs: Enum.map(op.inputs, change),
        outputs: Enum.map(op.outputs, change),
        regions: regions
    }
  end
end
