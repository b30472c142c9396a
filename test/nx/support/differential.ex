defmodule NxShard.Differential do
  @moduledoc "Runs random programs against the Evaluator. The environment may give the first seed and the count."

  import ExUnit.Assertions
  import NxShard.Case

  alias NxShard.RandomProgram

  @doc "Returns each program's ops and types."
  def assert_agreement(default_count, opts \\ []) do
    first = String.to_integer(System.get_env("DIFFERENTIAL_SEED", "1"))
    count = String.to_integer(System.get_env("DIFFERENTIAL_COUNT", "#{default_count}"))
    outcomes = Enum.map(first..(first + count - 1), &check(&1, opts))

    failures = Enum.flat_map(outcomes, & &1.failures)
    if failures != [], do: flunk(failures |> Enum.take(40) |> Enum.join("\n\n"))
    outcomes
  end

  defp check(number, opts) do
    seed(number)
    program = RandomProgram.new(Enum.random(2..14))
    ops = RandomProgram.ops(program)
    types = program.values |> Map.values() |> Enum.map(& &1.type) |> Enum.uniq()

    try do
      assert_agrees_sharded(
        RandomProgram.function(program),
        RandomProgram.args(program),
        [count: 3] ++ opts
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
