defmodule NxShard.MLIR.Export do
  @moduledoc false
  # What `jax.export.Exported.serialize` writes: a FlatBuffer with a module in bytecode, and with the
  # function's signature, which can differ from that of the module's `@main`.

  alias NxShard.MLIR.Bytecode.Cursor
  alias NxShard.MLIR.{FlatBuffer, Op, PyTree, Source, Types}
  alias NxShard.MLIR.Refine.Folding

  defstruct [:module, :platforms, :kept, :inputs, :outputs, :paths]

  @typedoc "JAX's code for a dtype, and sizes such as 4 or \"2*b\"."
  @type aval :: {non_neg_integer(), [Types.size()]}

  @typedoc "`kept` has the indices of the arguments that `@main` takes."
  @type t :: %__MODULE__{
          module: Cursor.t(),
          platforms: [String.t()],
          kept: [non_neg_integer()],
          inputs: [aval()],
          outputs: [aval()],
          paths: {[NxShard.Plan.Names.path()] | nil, [[term()]] | nil}
        }

  @versions 2..11
  @conventions 9..10

  @slots %{
    version: 0,
    name: 1,
    input_tree: 2,
    inputs: {3, 22},
    output_tree: 4,
    outputs: {5, 23},
    platforms: 9,
    module: 13,
    convention: 14,
    kept: 15,
    avals: 19
  }

  # By code. A gradient of integers, f0, is lowered as booleans.
  @dtypes ~w(i1 i8 i16 i32 i64 ui8 ui16 ui32 ui64 f16 f32 f64 complex<f32> complex<f64> bf16 i4 ui4
             f8E4M3B11FNUZ f8E4M3FN f8E4M3FNUZ f8E5M2 f8E5M2FNUZ i1 f8E4M3 f8E3M4 f8E8M0FNU f4E2M1FN)

  # How many u32s each kind of random key has.
  @key_words %{27 => 2, 28 => 4, 29 => 4}

  @spec read(binary()) :: t()
  def read(file) do
    root = FlatBuffer.root(file)

    # The name lies last in the file, so this finds out whether all of it is there.
    FlatBuffer.bytes(root, @slots.name)
    check_version!(root, :version, "the format of jax.export", @versions)
    check_version!(root, :convention, "JAX's calling convention", @conventions)

    {inputs, outputs} = {avals(root, @slots.inputs), avals(root, @slots.outputs)}
    input_paths = PyTree.paths(FlatBuffer.table(root, @slots.input_tree), length(inputs))
    output_paths = PyTree.paths(FlatBuffer.table(root, @slots.output_tree), length(outputs))

    %__MODULE__{
      module: FlatBuffer.bytes(root, @slots.module),
      platforms: Enum.to_list(FlatBuffer.strings(root, @slots.platforms)),
      kept: FlatBuffer.integers(root, @slots.kept, 16),
      inputs: inputs,
      outputs: outputs,
      paths: {input_paths && Enum.with_index(input_paths, &argument/2), output_paths}
    }
  end

  # The tree is a pair of the positional arguments and the keyword ones.
  defp argument([0, position | keys], _index) when is_integer(position), do: {position + 1, keys}
  defp argument(path, index), do: {index + 1, Enum.drop(path, 1)}

  defp check_version!(root, field, what, known) do
    version = FlatBuffer.integer(root, @slots[field], 16)

    if version not in known do
      Source.fail!(
        nil,
        "this export has version #{version} of #{what}, and NxShard knows #{known.first} to " <>
          "#{known.last}. Export it again with a JAX that docs/jax.md lists"
      )
    end
  end

  # Newer versions list each distinct aval once, and refer to it by index.
  defp avals(root, {direct, indexed}) do
    distinct = List.to_tuple(FlatBuffer.tables(root, @slots.avals))

    case FlatBuffer.integers(root, indexed, 32) do
      [] ->
        Enum.map(FlatBuffer.tables(root, direct), &aval/1)

      indices ->
        if Enum.max(indices) >= tuple_size(distinct),
          do: FlatBuffer.damaged!(root, "an argument or result has no type")

        Enum.map(indices, &aval(elem(distinct, &1)))
    end
  end

  defp aval(table) do
    sizes = table |> FlatBuffer.strings(1) |> Enum.take(Types.max_rank() + 1)
    {FlatBuffer.integer(table, 2, 8), Enum.map(sizes, &size(Source.excerpt(&1)))}
  end

  defp size(text), do: with({size, ""} <- Integer.parse(text), do: size, else: (_ -> text))

  @doc "Whether `@main` chooses among platforms."
  @spec several_platforms?(t() | nil) :: boolean()
  def several_platforms?(export), do: match?(%{platforms: [_, _ | _]}, export)

  @doc "Makes `@main` take the function's arguments: those that it dropped too, and no platform."
  @spec adapt(Op.t(), t()) :: Op.t()
  def adapt(%{regions: [body]} = main, export) do
    {inputs, outputs} = main.attrs["function_type"]
    Op.check!(main, Enum.map(body.params, &elem(&1, 1)) == inputs, "its body takes other types")
    attrs = Stream.concat(List.wrap(main.attrs["arg_attrs"]), Stream.cycle([%{}]))
    {prelude, params} = choose_platform(Enum.zip(body.params, attrs), export, main)
    kept = Map.new(Enum.zip(export.kept, params))

    Op.check!(
      main,
      length(params) == map_size(kept) and length(params) == length(export.kept) and
        Enum.all?(export.kept, &(&1 < length(export.inputs))),
      "its arguments are not those that the export lists"
    )

    {params, attrs} =
      export.inputs
      |> Enum.with_index(&(kept[&2] || {{"dropped#{&2}", type(&1)}, %{}}))
      |> Enum.unzip()

    signature = %{
      "function_type" => {Enum.map(params, &elem(&1, 1)), outputs},
      "arg_attrs" => attrs
    }

    body = %{params: params, ops: prelude ++ body.ops}
    %{main | attrs: Map.merge(main.attrs, signature), regions: [body]}
  end

  # Without the CPU, the first platform's ops may still all be known.
  defp choose_platform(params, %{platforms: [_, _ | _] = platforms}, main) do
    index = Enum.find_index(platforms, &(&1 == "cpu")) || 0

    case params do
      [{{name, {{:s, _bits}, {}} = type}, _attrs} | rest] ->
        {[Folding.constant([index], type, {name, 0}, main.at)], rest}

      _other ->
        Op.invalid!(main, "it must first take the index of a platform")
    end
  end

  defp choose_platform(params, _export, _main), do: {[], params}

  defp type({code, sizes}) when is_map_key(@key_words, code),
    do: {{:u, 32}, Types.shape!(sizes ++ [@key_words[code]], nil)}

  defp type({code, sizes}),
    do: {Types.element!(Enum.at(@dtypes, code, "number #{code}"), nil), Types.shape!(sizes, nil)}

  @doc "The types with the export's names, such as \"2*b\", for their symbolic sizes."
  @spec name_sizes([Types.tensor()], [aval()]) :: [Types.tensor()]
  def name_sizes(types, avals) when length(types) == length(avals) do
    Enum.zip_with(types, avals, fn {element, shape}, {_dtype, names} ->
      name =
        &if(is_binary(&1) and is_binary(Enum.at(names, &2)), do: Enum.at(names, &2), else: &1)

      {element, shape |> Tuple.to_list() |> Enum.with_index(name) |> List.to_tuple()}
    end)
  end

  def name_sizes(_types, _avals),
    do: Source.damaged!(nil, "JAX export", "its module's results are not those that it lists")
end
