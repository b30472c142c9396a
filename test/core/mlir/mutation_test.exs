defmodule NxShard.MLIR.MutationTest do
  # For a long run: MUTATION_SEED=7 MUTATION_COUNT=100000 mix test test/core/mlir/mutation_test.exs
  use ExUnit.Case, async: true

  alias NxShard.{Array, JaxCase, MLIR, MLIRText, OpMutations}
  alias NxShard.IR.Type
  alias NxShard.MLIR.Types

  @moduletag timeout: :infinity
  @numbers ~w(0 1 2 3 4 8 -1 33 4294967296 99999999999999999999)

  # The ops that no fixture has.
  @rare """
  %1 = stablehlo.tuple %v, %s : (V, S) -> tuple<V, S>
  %2 = stablehlo.get_tuple_element %1[1] : (tuple<V, S>) -> S
  %3 = stablehlo.create_token : !stablehlo.token
  %4 = stablehlo.after_all %3, %3 : !stablehlo.token
  %5 = stablehlo.broadcast %v, sizes = [4] : (V) -> M
  %6 = stablehlo.dot %m, %v : (M, V) -> V
  %7 = stablehlo.get_dimension_size %m, dim = 1 : (M) -> tensor<i32>
  %8 = stablehlo.cholesky %m, lower = true : M
  %9 = "stablehlo.triangular_solve"(%m, %m) {left_side = true, transpose_a = #stablehlo<transpose ADJOINT>} : (M, M) -> M
  %10 = "stablehlo.if"(%p) ({ %c = stablehlo.iota dim = 0 : V  stablehlo.return %c : V },
    { %c = stablehlo.constant dense<1.0> : V  stablehlo.return %c : V }) : (tensor<i1>) -> V
  %11 = "stablehlo.map"(%v, %v) ({ ^bb0(%a: S, %b: S): stablehlo.return %b : S }) : (V, V) -> V
  %12 = "stablehlo.collective_broadcast"(%v) {replica_groups = dense<[[6, 1]]> : tensor<1x2xi64>} : (V) -> V
  %13 = "stablehlo.case"(%7) ({ %c = stablehlo.iota dim = 0 : V  stablehlo.return %c : V }) : (tensor<i32>) -> V
  %14 = stablehlo.replica_id : tensor<ui32>
  %15:2 = stablehlo.optimization_barrier %v, %s : V, S
  %r = sdy.propagation_barrier %v allowed_direction=NONE : V
  """

  setup do
    :rand.seed(:exsss, String.to_integer(System.get_env("MUTATION_SEED", "1")))
    %{count: String.to_integer(System.get_env("MUTATION_COUNT", "1500"))}
  end

  test "a damaged program gives a result or a clean error", %{count: count} do
    cases =
      for folder <- JaxCase.folders("corpus") ++ JaxCase.folders("jax"),
          text = JaxCase.text(folder),
          byte_size(text) < 30_000,
          do:
            {List.to_tuple(Enum.concat(Regex.scan(~r/\d+|[a-zA-Z_]+|\s+|./, text))),
             JaxCase.arrays(folder, "in")}

    outcomes =
      for _ <- 1..count do
        {tokens, inputs} = Enum.random(cases)

        tokens
        |> mutate(:rand.uniform(8))
        |> IO.iodata_to_binary()
        |> outcome(fn _program -> inputs end)
      end

    assert %{result: results, error: errors} = Enum.frequencies(outcomes)
    assert results > count / 20 and errors > count / 20
  end

  test "an op with the wrong structure gives a result or a clean error", %{count: count} do
    types = %{"S" => "tensor<f32>", "V" => "tensor<4xf32>", "M" => "tensor<4x4xf32>"}
    rare = Regex.replace(~r/\b[SVM]\b/, MLIRText.program(@rare, "V"), &types[&1])
    fixtures = Enum.map(JaxCase.folders("corpus") ++ JaxCase.folders("jax"), &JaxCase.text/1)

    # Each kind of op gets an equal share, and those with attributes or regions have the most to check.
    kinds =
      [rare | fixtures]
      |> Enum.flat_map(&OpMutations.samples/1)
      |> Enum.group_by(fn {op, _context} -> {op.name, op.attrs["call_target_name"]} end)
      |> Enum.sort()
      |> Enum.flat_map(fn {_kind, [{op, _context} | _] = samples} ->
        List.duplicate(samples, 1 + 2 * min(map_size(op.attrs), 2) + 4 * length(op.regions))
      end)

    outcomes =
      for samples <- Enum.take(Stream.cycle(kinds), 4 * count) do
        {op, context} = Enum.random(samples)
        op = Enum.reduce(1..:rand.uniform(2), op, fn _round, op -> OpMutations.mutate(op) end)
        outcome(OpMutations.program({op, context}), &zeros/1)
      end

    assert %{result: results, error: errors} = Enum.frequencies(outcomes)
    assert results > count / 2 and errors > count / 2
  end

  defp zeros(program) do
    for {type, shape} <- program.inputs,
        do: %Array{
          type: type,
          shape: shape,
          data: <<0::size(8 * Type.bytes(Types.storage(type), shape))>>
        }
  end

  defp outcome(text, inputs) do
    program = MLIR.parse!(text)

    # Other tests count the runs of the devices with higher ids.
    large? = program.mesh != nil and Nx.Defn.Mesh.size(program.mesh) > 8
    if large?, do: MLIR.explain(program)
    mode = if large?, do: :strip, else: Enum.random([:keep, :strip])

    results =
      MLIR.run(program, inputs.(program), shardings: mode, timeout: 200, memory_limit: 2 ** 26)

    assert Enum.map(results, &{&1.type, &1.shape}) == program.outputs
    :result
  rescue
    _error in [NxShard.TimeoutError, NxShard.MemoryLimitError] ->
      :error

    error ->
      clean =
        ~r/\A(line \d+, column \d+: |the text has no|argument \d+ of|the program takes)|needs OpenBLAS/

      assert is_struct(error, ArgumentError) and
               Exception.message(error) =~ clean,
             "#{Exception.format(:error, error, __STACKTRACE__)}\n#{inspect(text, printable_limit: :infinity)}"

      :error
  end

  defp mutate(tokens, 1), do: tokens |> Tuple.to_list() |> Enum.take(place(tokens))
  defp mutate(tokens, 2), do: replace(tokens, place(tokens), "")
  defp mutate(tokens, 3), do: replace(tokens, place(tokens), <<:rand.uniform(256) - 1>>)
  defp mutate(tokens, 4), do: replace(tokens, place(tokens), elem(tokens, place(tokens)))

  defp mutate(tokens, 5),
    do: replace(tokens, place(tokens, ~r/[a-z]/), elem(tokens, place(tokens, ~r/[a-z]/)))

  # Changing a word or a size everywhere keeps the types in step, and so reaches further.
  defp mutate(tokens, 6) do
    class = Enum.random([~r/\d/, ~r/[a-z]/])
    [old, new] = for _ <- 1..2, do: elem(tokens, place(tokens, class))
    for token <- Tuple.to_list(tokens), do: if(token == old, do: new, else: token)
  end

  defp mutate(tokens, _kind), do: replace(tokens, place(tokens, ~r/\d/), Enum.random(@numbers))

  defp replace(tokens, index, token), do: Tuple.to_list(put_elem(tokens, index, token))
  defp place(tokens), do: :rand.uniform(tuple_size(tokens)) - 1

  defp place(tokens, class),
    do: Enum.find(Stream.repeatedly(fn -> place(tokens) end), &(elem(tokens, &1) =~ class))
end
