defmodule NxShard.DifferentialTest do
  # A long run: DIFFERENTIAL_SEED=1000 DIFFERENTIAL_COUNT=20000 mix test test/nx/differential_test.exs
  use NxShard.Case, async: true

  alias NxShard.{RandomOps, RandomProgram}

  @tag timeout: :infinity
  test "random programs agree with the Evaluator on random meshes and shardings" do
    first = String.to_integer(System.get_env("DIFFERENTIAL_SEED", "1"))
    count = String.to_integer(System.get_env("DIFFERENTIAL_COUNT", "400"))
    outcomes = Enum.map(first..(first + count - 1), &check/1)

    failures = Enum.flat_map(outcomes, & &1.failures)
    if failures != [], do: flunk(failures |> Enum.take(40) |> Enum.join("\n\n"))

    if count >= 400 do
      assert RandomOps.names() -- Enum.flat_map(outcomes, & &1.ops) == []
      assert RandomOps.types() -- Enum.flat_map(outcomes, & &1.types) == []
    end
  end

  defp check(number) do
    seed(number)
    program = RandomProgram.new(Enum.random(2..14))
    ops = RandomProgram.ops(program)
    types = program.values |> Map.values() |> Enum.map(& &1.type) |> Enum.uniq()

    try do
      assert_agrees_sharded(RandomProgram.function(program), RandomProgram.args(program),
        count: 3
      )

      %{ops: ops, types: types, failures: []}
    rescue
      error ->
        %{
          ops: ops,
          types: types,
          failures: [
            "seed #{number}, #{lone_failure(program) || "#{inspect(ops)}: #{Exception.message(error)}"}"
          ]
        }
    end
  end

  # The first step that is wrong even by itself, on one device.
  defp lone_failure(program) do
    Enum.find_value(program.steps, fn step ->
      operands = Enum.map(step.operands, &program.values[&1])

      try do
        assert_agrees(step.fun, operands) && nil
      rescue
        error -> "#{step.op} of #{inspect(operands, limit: 12)}: #{Exception.message(error)}"
      end
    end)
  end
end
