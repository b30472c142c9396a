defmodule NxShard.MLIR.Bytecode.Dialects do
  @moduledoc false
  # Gives an op of the bytecode the name and attributes that its text has. Most of this is about
  # VHLO, the versioned copy of StableHLO and func that exports are written in.

  alias NxShard.MLIR.Bytecode.{AttributeCodes, Properties}
  alias NxShard.MLIR.{Op, Source}

  # Their second version only adds a requested accuracy.
  @with_accuracy ~w(cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt
                    sine sqrt tan tanh)

  @structs %{
    "stablehlo.convolution" => {"dimension_numbers", :convolution},
    "stablehlo.dynamic_conv" => {"dimension_numbers", :convolution},
    "stablehlo.dot_general" => {"dot_dimension_numbers", :dot},
    "stablehlo.dynamic_gather" => {"dimension_numbers", :gather},
    "stablehlo.gather" => {"dimension_numbers", :gather},
    "stablehlo.scatter" => {"scatter_dimension_numbers", :scatter}
  }

  @doc "`parent` is the name of the enclosing op. A version that is not known keeps its own name."
  @spec name({String.t(), String.t()}, String.t() | nil) :: String.t()
  def name({"vhlo", "func_v1"}, _parent), do: "func.func"
  def name({"vhlo", "call_v1"}, _parent), do: "func.call"
  def name({"vhlo", "return_v1"}, "func.func"), do: "func.return"

  def name({"vhlo", versioned} = name, _parent) do
    {op, version} = versioned |> Source.excerpt() |> String.split_at(-3)

    if version == "_v1" or (version == "_v2" and op in @with_accuracy) or Properties.layout(name),
      do: "stablehlo." <> op,
      else: "vhlo." <> op <> version
  end

  def name({dialect, op}, _parent), do: Source.excerpt(dialect) <> "." <> Source.excerpt(op)

  @spec normalize(Op.t(), String.t()) :: Op.t()
  def normalize(%{name: "func.func", attrs: attrs} = op, "vhlo"),
    do: %{op | attrs: Map.reject(attrs, &match?({_key, []}, &1))}

  def normalize(%{name: name} = op, "vhlo") when is_map_key(@structs, name) do
    {key, struct} = @structs[name]
    {fields, attrs} = Map.split(op.attrs, AttributeCodes.fields(struct))
    normalize(%{op | attrs: Map.put(attrs, key, fields)}, "stablehlo")
  end

  def normalize(%{name: name} = op, _dialect)
      when name in ~w(stablehlo.convolution stablehlo.dynamic_conv) do
    numbers = Op.fields!(op, "dimension_numbers")

    labels =
      for {side, letters} <- [
            input: [batch: "b", feature: "f"],
            kernel: [input_feature: "i", output_feature: "o"],
            output: [batch: "b", feature: "f"]
          ],
          do: labels(numbers, side, letters)

    put_in(op.attrs["dimension_numbers"], labels)
  end

  def normalize(op, _dialect), do: op

  # What text writes as [b, 0, 1, f].
  defp labels(numbers, side, letters) do
    spatial = Enum.with_index(Op.integers!(numbers, "#{side}_spatial_dimensions"))

    named =
      for {role, letter} <- letters,
          do: {Op.integer!(numbers, "#{side}_#{role}_dimension"), letter}

    {places, labels} = Enum.unzip(Enum.sort(named ++ spatial))
    Op.check!(numbers, Op.distinct?(places, length(places)), "its dimension numbers are wrong")
    labels
  end
end
