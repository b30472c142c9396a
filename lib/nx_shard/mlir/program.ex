defmodule NxShard.MLIR.Program do
  @moduledoc """
  An imported program, as `NxShard.MLIR.parse!/1` returns it.

    * `inputs` and `outputs` have a `{type, shape}` for each tensor. A type is spelled as in Nx, or is
      `:bool`.
    * `mesh` is the program's own, or nil if it has none. Its axis names are strings, and a mesh that
      `mhlo.sharding`s imply has none.

  The other fields are private.
  """

  alias NxShard.IR.{Elementwise, Expr, Linearize}
  alias NxShard.MLIR.{Lower, Op, Parser, Scanner, Shardings, Source, Types}
  alias NxShard.Passes.Simplify

  @derive {Inspect, only: [:inputs, :outputs, :mesh]}
  defstruct [:inputs, :outputs, :mesh, :id, :graph, :annotations]

  @type tensor :: {{atom(), pos_integer()} | :bool, tuple()}
  @type t :: %__MODULE__{inputs: [tensor()], outputs: [tensor()], mesh: Nx.Defn.Mesh.t() | nil}

  @max_ops 2_000_000

  @doc false
  @spec new(binary()) :: t()
  def new(text) do
    {ops, blobs} = Parser.parse(text)
    ops = Enum.flat_map(ops, &Op.all/1)

    functions =
      for %{name: "func.func"} = op <- ops,
          into: %{},
          do: {Op.string!(op, "sym_name"), function!(op)}

    main = main!(functions)

    for %{name: "func.func"} = op <- ops,
        do:
          Op.check!(
            op,
            functions[op.attrs["sym_name"]].at == op.at,
            "a later function has its name"
          )

    measure(main, functions, 0, %{})

    {inputs, outputs} = main.attrs["function_type"]

    Op.check!(
      main,
      not List.keymember?(inputs ++ outputs, :tuple, 0),
      "it must take and give tensors, not tuples"
    )

    shardings = Shardings.new(ops)

    params =
      for {element, shape} = type <- inputs,
          not Types.empty?(type),
          do: Expr.parameter(Types.storage(element), shape)

    args = Enum.zip_with(Lower.with_empties(params, inputs), inputs, &{argument(&1, &2), &2})

    results =
      Lower.function(main, args, %Lower{functions: functions, shardings: shardings, blobs: blobs})

    %__MODULE__{
      inputs: inputs,
      outputs: outputs,
      mesh: shardings.mesh,
      id: {System.os_time(), System.unique_integer()},
      graph: params |> Linearize.run(Lower.filled(results)) |> Simplify.run(),
      annotations:
        {annotations(main, "arg_attrs", inputs, shardings),
         annotations(main, "res_attrs", outputs, shardings)}
    }
  end

  defp argument(x, {:bool, _shape}) when x.op != :empty, do: Elementwise.truth(x)
  defp argument(x, _type), do: x

  defp function!(op) do
    Op.fetch!(
      op,
      "function_type",
      nil,
      "a function type",
      &match?({a, b} when is_list(a) and is_list(b), &1)
    )

    Op.check!(op, match?([_body], op.regions), "it needs one body")
    op
  end

  defp main!(%{"main" => main}), do: main
  defp main!(functions) when map_size(functions) == 1, do: hd(Map.values(functions))

  defp main!(_functions) do
    Source.fail!(
      nil,
      "the text has no function @main. Expected what jax.jit(f).lower(...).as_text() gives"
    )
  end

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

  # Calls are written out in place, so a short text can stand for a huge program. This finds the
  # number of ops and their depth beforehand, visiting each function once.
  defp measure(op, functions, depth, known) do
    inner = Enum.flat_map(op.regions, & &1.ops)

    names =
      List.flatten(
        for key <- ~w(callee decomposition called_computations), do: Map.get(op.attrs, key, [])
      )

    depth = if inner == [] and names == [], do: depth, else: Scanner.deeper(depth, op.at)

    {own, known} = Enum.map_reduce(inner, known, &measure(&1, functions, depth, &2))
    {called, known} = Enum.map_reduce(names, known, &measure_call(op, &1, functions, depth, &2))
    {counts, heights} = Enum.unzip([{1, -1} | own ++ called])
    Scanner.deeper(depth + Enum.max(heights) - 1, op.at)

    if Enum.sum(counts) > @max_ops do
      Source.fail!(
        op,
        "with its calls written out this has over #{@max_ops} ops, the limit. Use lax.scan for what repeats"
      )
    end

    {{Enum.sum(counts), Enum.max(heights) + 1}, known}
  end

  defp measure_call(op, name, functions, depth, known) do
    Op.check!(op, is_map_key(functions, name), "the function that it calls is not in the text")
    Op.check!(op, known[name] != :running, "a function cannot call itself")

    if known[name] do
      {known[name], known}
    else
      {size, known} =
        measure(functions[name], functions, depth - 1, Map.put(known, name, :running))

      {size, Map.put(known, name, size)}
    end
  end
end
