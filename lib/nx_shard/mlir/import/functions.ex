defmodule NxShard.MLIR.Import.Functions do
  @moduledoc false
  # Finds a module's functions, and checks that they can be written out into one another.

  alias NxShard.MLIR.{Op, Source}
  alias NxShard.MLIR.Text.Scanner

  @type t :: %{String.t() => Op.t()}

  @max_ops 2_000_000

  @doc "Returns the main function among all of a module's ops, and every function by name."
  @spec collect([Op.t()]) :: {Op.t(), t()}
  def collect(ops) do
    defined =
      for %{name: "func.func"} = op <- ops, do: {Op.string!(op, "sym_name"), function!(op)}

    functions = Map.new(defined)
    main = main!(functions)

    for {name, op} <- defined,
        do: Op.check!(op, functions[name].at == op.at, "a later function has its name")

    measure(main, functions, 0, %{})
    {inputs, outputs} = main.attrs["function_type"]

    Op.check!(
      main,
      not List.keymember?(inputs ++ outputs, :tuple, 0),
      "it must take and give tensors, not tuples"
    )

    {main, functions}
  end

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
      "the program has no function @main. Expected what jax.export or jax.jit(f).lower(...) gives"
    )
  end

  # Calls are written out in place, so a short file can stand for a huge program. This finds the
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
    Op.check!(op, is_map_key(functions, name), "the function that it calls is not in the program")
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
