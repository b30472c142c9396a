defmodule NxShard.DifferentialTest do
  # A long run: DIFFERENTIAL_SEED=1000 DIFFERENTIAL_COUNT=20000 mix test test/nx/differential_test.exs
  use NxShard.Case, async: true

  alias NxShard.{Differential, RandomOps}

  @tag timeout: :infinity
  test "random programs agree with the Evaluator on random meshes and shardings" do
    outcomes = Differential.assert_agreement(400)

    if length(outcomes) >= 400 do
      assert RandomOps.names() -- Enum.flat_map(outcomes, & &1.ops) == []
      assert RandomOps.types() -- Enum.flat_map(outcomes, & &1.types) == []
    end
  end
end
