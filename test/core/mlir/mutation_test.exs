defmodule NxShard.MLIR.MutationTest do
  # For a long run: MUTATION_SEED=7 MUTATION_COUNT=100000 mix test test/core/mlir/mutation_test.exs
  use ExUnit.Case, async: true

  alias NxShard.{Array, JaxCase, MLIRText, Mutations, OpMutations}
  alias NxShard.IR.Type
  alias NxShard.MLIR.Types

  @moduletag timeout: :infinity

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

  test("damaged text gives a result or a clean error", %{count: count},
    do: Mutations.check(:text, count)
  )

  test("a damaged export or bytecode gives a result or a clean error", %{count: count},
    do: Mutations.check(:binary, 2 * count)
  )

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
        Mutations.outcome(OpMutations.program({op, context}), &zeros/1)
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
end
