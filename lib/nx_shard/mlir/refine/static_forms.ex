defmodule NxShard.MLIR.Refine.StaticForms do
  @moduledoc false
  # Replaces an op that takes sizes as operands by the one that has them as attributes, and checks
  # the assertions that an export makes about its sizes.

  alias NxShard.MLIR.Import.Functions
  alias NxShard.MLIR.{Op, Refine, Source}
  alias NxShard.MLIR.Refine.Inference

  # The static op, and the attributes that the last operands become. `shape` is the last result's.
  @forms %{
    "stablehlo.dynamic_broadcast_in_dim" => {"stablehlo.broadcast_in_dim", ~w(shape)},
    "stablehlo.dynamic_conv" => {"stablehlo.convolution", ~w(padding)},
    "stablehlo.dynamic_gather" => {"stablehlo.gather", ~w(slice_sizes)},
    "stablehlo.dynamic_iota" => {"stablehlo.iota", ~w(shape)},
    "stablehlo.dynamic_pad" =>
      {"stablehlo.pad", ~w(edge_padding_low edge_padding_high interior_padding)},
    "stablehlo.dynamic_reshape" => {"stablehlo.reshape", ~w(shape)},
    "stablehlo.real_dynamic_slice" =>
      {"stablehlo.slice", ~w(start_indices limit_indices strides)},
    "@stablehlo.dynamic_approx_top_k" => {"@ApproxTopK", ~w(k)},
    "@stablehlo.dynamic_reduce_window" =>
      {"stablehlo.reduce_window",
       ~w(window_dimensions window_strides base_dilations window_dilations padding)},
    "@stablehlo.dynamic_rng_bit_generator" => {"stablehlo.rng_bit_generator", ~w(shape)},
    "@stablehlo.dynamic_top_k" => {"chlo.top_k", ~w(k)}
  }

  @shape_operands "indices_of_shape_operands"

  @doc "The dynamic ops, without the custom calls."
  @spec names() :: [String.t()]
  def names, do: for("stablehlo." <> _ = name <- Map.keys(@forms), do: name)

  @spec dynamic?(Op.t()) :: boolean()
  def dynamic?(op) do
    is_map_key(@forms, name(op)) or name(op) == "@shape_assertion" or
      is_map_key(op.attrs, @shape_operands)
  end

  @doc "The ops that take this one's place. Their result types may still have symbolic sizes."
  @spec rewrite(Op.t(), [Refine.fact()], Functions.t()) :: [Op.t()]
  def rewrite(%{attrs: %{@shape_operands => _}} = op, args, functions) do
    indices = Op.axes!(op, @shape_operands, length(args))
    shapes = for index <- indices, do: numbers!(op, Enum.at(args, index))
    others = &for({item, index} <- Enum.with_index(&1), index not in indices, do: item)

    rewrite(
      %{
        op
        | outputs: Inference.fill(op, op.outputs, shapes),
          operands: others.(op.operands),
          attrs: Map.delete(op.attrs, @shape_operands)
      },
      others.(args),
      functions
    )
  end

  def rewrite(op, args, functions) do
    case {name(op), op.operands, args} do
      {"@shape_assertion", _operands, [test | values]} ->
        assert!(op, test, values)

      {"stablehlo.real_dynamic_slice", [_, {start, _at} | _],
       [_, {type, _}, {_, {:sum, {start, _}, sizes}}, strides]} ->
        Op.check!(op, Enum.all?(numbers!(op, strides), &(&1 == 1)), "its strides must be 1")
        sliding(op, type, sizes)

      {name, _operands, _args} when is_map_key(@forms, name) ->
        [op |> static(@forms[name], args) |> with_regions(functions)]

      _static ->
        [op]
    end
  end

  defp name(%{name: "stablehlo.custom_call"} = op), do: "@" <> Op.string!(op, "call_target_name")
  defp name(op), do: op.name

  defp static(op, {name, keys}, args) do
    Op.check!(op, length(args) >= length(keys), "it has too few operands")
    sizes = args |> Enum.take(-length(keys)) |> Enum.map(&numbers!(op, &1))
    attrs = Enum.into(Enum.zip(keys, sizes), op.attrs)
    op = %{op | operands: Enum.drop(op.operands, -length(keys)), attrs: attrs}

    case name do
      "@" <> target -> put_in(op.attrs["call_target_name"], target)
      name -> %{op | name: name}
    end
  end

  # The function's names may be taken where its body now stands.
  defp with_regions(%{name: "stablehlo.reduce_window"} = op, functions) do
    names = List.flatten([Map.get(op.attrs, "called_computations", [])])
    bodies = Enum.flat_map(names, &functions[&1].regions)
    %{op | regions: Enum.map(bodies, &prefixed(&1, "#{op.at}:"))}
  end

  defp with_regions(op, _functions), do: op

  defp prefixed(%{params: params, ops: ops}, prefix) do
    rename = fn {name, rest} -> {prefix <> name, rest} end

    ops =
      for op <- ops do
        %{
          op
          | results: Enum.map(op.results, rename),
            operands: for({name, at} <- op.operands, do: {rename.(name), at}),
            regions: Enum.map(op.regions, &prefixed(&1, prefix))
        }
      end

    %{params: Enum.map(params, rename), ops: ops}
  end

  # A slice whose start is only known at run time takes that as a scalar for each dimension.
  defp sliding(%{operands: [x, starts | _], at: at} = op, {element, _shape}, sizes) do
    picks =
      for index <- 0..(length(sizes) - 1)//1 do
        [piece, scalar] = for role <- ~w(piece start), do: {"#{at}:#{role}", index}
        range = %{"start_indices" => [index], "limit_indices" => [index + 1], "strides" => [1]}

        [
          %{helper("slice", starts, piece, {element, {1}}) | attrs: range},
          helper("reshape", {piece, at}, scalar, {element, {}})
        ]
      end

    operands = [x | for([_slice, %{results: [scalar]}] <- picks, do: {scalar, at})]
    attrs = Map.put(op.attrs, "slice_sizes", sizes)

    Enum.concat(picks) ++
      [%{op | name: "stablehlo.dynamic_slice", operands: operands, attrs: attrs}]
  end

  defp helper(name, {_value, at} = operand, result, type),
    do: %Op{
      name: "stablehlo." <> name,
      at: at,
      operands: [operand],
      results: [result],
      outputs: [type]
    }

  defp assert!(op, test, values) do
    if numbers!(op, test) != [1] do
      fields =
        for {value, index} <- Enum.with_index(values),
            into: %{},
            do: {"{#{index}}", Enum.join(numbers!(op, value), ", ")}

      message = String.replace_invalid(Op.string!(op, "error_message"))
      Source.fail!(nil, Regex.replace(~r/\{\d+\}/, message, &Map.get(fields, &1, &1)))
    end

    []
  end

  defp numbers!(_op, {_type, numbers}) when is_list(numbers), do: numbers

  defp numbers!(op, _unknown) do
    Source.fail!(
      op,
      "a size for #{Source.excerpt(name(op))} does not follow from the shapes of the arguments. " <>
        "Write the program with jax.export, where sizes cannot depend on data"
    )
  end
end
