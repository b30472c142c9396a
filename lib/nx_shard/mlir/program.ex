defmodule NxShard.MLIR.Program do
  @moduledoc """
  An imported program, as `NxShard.MLIR.parse!/1` returns it.

    * `inputs` and `outputs` have a `{type, shape}` for each tensor. A type is spelled as in Nx, or is
      `:bool`. A symbolic size is a string: its name in a serialized export, such as `"2*b"`, and
      otherwise `"?"`.
    * `mesh` is the program's own, or nil if it has none. Its axis names are strings, and a mesh that
      `mhlo.sharding`s imply has none.

  The other fields are private.
  """

  alias NxShard.IR.Build.Elementwise
  alias NxShard.IR.{Expr, Linearize}
  alias NxShard.MLIR.{Bytecode, Export, Op, Refine, Source, Types}
  alias NxShard.MLIR.Import.{Constants, Functions, Idioms, Lower, Shardings}
  alias NxShard.MLIR.Text.Parser
  alias NxShard.Passes.Optimize.Simplify
  alias NxShard.Plan.Names

  # A program with symbolic sizes has no graph until it is called. It keeps its `module` instead.
  @derive {Inspect, only: [:inputs, :outputs, :mesh]}
  defstruct [
    :inputs,
    :outputs,
    :mesh,
    :id,
    :graph,
    :annotations,
    :module,
    :constants,
    paths: {nil, nil}
  ]

  @type tensor :: {{atom(), pos_integer()} | :bool, tuple()}
  @type t :: %__MODULE__{inputs: [tensor()], outputs: [tensor()], mesh: Nx.Defn.Mesh.t() | nil}

  @doc false
  @spec new(Source.t()) :: t()
  def new(source) do
    Source.read!(source, fn ->
      {ops, blobs, export} = read(source)
      ops = Enum.flat_map(Idioms.restore(ops), &Op.all/1)
      {main, functions} = Functions.collect(ops)
      main = if export, do: Export.adapt(main, export), else: main
      {inputs, outputs} = main.attrs["function_type"]
      scope = %Lower{functions: functions, shardings: Shardings.new(ops), blobs: blobs}

      program = %__MODULE__{
        inputs: if(export, do: Export.name_sizes(inputs, export.inputs), else: inputs),
        outputs: if(export, do: Export.name_sizes(outputs, export.outputs), else: outputs),
        mesh: scope.shardings.mesh,
        paths: if(export, do: export.paths, else: {nil, nil}),
        constants: Constants.table(ops),
        id: {System.os_time(), System.unique_integer()}
      }

      cond do
        not Enum.all?(inputs, &Types.static?/1) ->
          %{program | module: %{source: source, main: main, scope: scope}}

        Export.several_platforms?(export) or Enum.any?(ops, &Refine.needed?/1) ->
          refine(program, main, inputs, scope)

        true ->
          lower(program, main, scope)
      end
    end)
  end

  defp read(%{form: :text, bytes: text}),
    do: with({ops, blobs} <- Parser.parse(text), do: {ops, blobs, nil})

  defp read(%{form: :bytecode, bytes: bytes}), do: {Bytecode.parse({bytes, 0}), %{}, nil}

  defp read(%{form: :export, bytes: bytes}) do
    export = Export.read(bytes)
    {Bytecode.parse(export.module), %{}, export}
  end

  # The program for arguments of these types, with static sizes and a graph.
  @doc false
  @spec specialize(t(), [tensor()]) :: t()
  def specialize(%{module: nil} = program, _inputs), do: program

  def specialize(%{module: module} = program, inputs),
    do: Source.read!(module.source, fn -> refine(program, module.main, inputs, module.scope) end)

  # What plans call the inputs and results of a program with static sizes.
  @doc false
  @spec names(t()) :: Names.t()
  def names(%{paths: {inputs, outputs}} = program) do
    inputs = inputs || Enum.with_index(program.inputs, fn _type, index -> {index + 1, []} end)
    Names.new(filled(inputs, program.inputs), filled(outputs || [], program.outputs))
  end

  defp filled(paths, types),
    do: for({path, type} <- Enum.zip(paths, types), not Types.empty?(type), do: path)

  defp refine(program, main, inputs, scope) do
    for {_element, shape} <- inputs, do: Types.shape!(Tuple.to_list(shape), nil)
    {main, functions} = Refine.run(main, inputs, scope.functions, scope.shardings)
    lower(program, main, %{scope | functions: functions})
  end

  defp lower(program, main, scope) do
    {inputs, outputs} = main.attrs["function_type"]

    params =
      for {element, shape} = type <- inputs,
          not Types.empty?(type),
          do: Expr.parameter(Types.storage(element), shape)

    args = Enum.zip_with(Lower.with_empties(params, inputs), inputs, &{argument(&1, &2), &2})
    results = Lower.function(main, args, scope)

    %{
      program
      | inputs: inputs,
        outputs: outputs,
        module: nil,
        graph: params |> Linearize.run(Lower.filled(results)) |> Simplify.run(),
        annotations:
          {annotations(main, "arg_attrs", inputs, scope.shardings),
           annotations(main, "res_attrs", outputs, scope.shardings)}
    }
  end

  defp argument(x, {:bool, _shape}) when x.op != :empty, do: Elementwise.truth(x)
  defp argument(x, _type), do: x

  defp annotations(main, key, types, shardings) do
    attrs =
      Op.fetch!(
        main,
        key,
        Enum.map(types, fn _ -> %{} end),
        "a list with an entry for each",
        &(is_list(&1) and length(&1) == length(types))
      )

    for {attrs, {_element, shape} = type} <- Enum.zip(attrs, types),
        not Types.empty?(type),
        do: hd(Shardings.of(shardings, main, attrs, [shape]))
  end
end
