defmodule NxShard.Differential do
  @moduledoc "Runs random programs against the Evaluator. The environment may give the first seed and the count."

  import ExUnit.Assertions
  import NxShard.Case

  alias NxShard.RandomProgram

  @doc """
  Returns each program's ops and types, and whether it had a gradient. With `size: :large` the
  Evaluator runs on NxShard's backend, an op at a time, since BinaryBackend would take hours.
  """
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
    backend = if opts[:size] == :large, do: NxShard.Backend, else: Nx.BinaryBackend
    Nx.default_backend(backend)
    program = RandomProgram.new(Enum.random(2..14), opts[:size] || :small)
    gradient = RandomProgram.gradient(program)
    ops = RandomProgram.ops(program)
    types = program.values |> Map.values() |> Enum.map(& &1.type) |> Enum.uniq()

    try do
      assert_agrees_sharded(
        RandomProgram.function(program),
        RandomProgram.args(program),
        [count: 3] ++ opts
      )

      # BinaryBackend's gradient of padded pooling is wrong, and it raises on 0 / 0.
      Nx.default_backend(NxShard.Backend)
      args = Enum.map(RandomProgram.args(program), &Nx.backend_copy(&1, NxShard.Backend))
      if gradient, do: assert_agrees_sharded(gradient, args, [count: 2] ++ opts)

      %{ops: ops, types: types, gradient?: gradient != nil, failures: []}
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
