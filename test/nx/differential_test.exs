defmodule NxShard.DifferentialTest do
  # A long run: DIFFERENTIAL_SEED=1000 DIFFERENTIAL_COUNT=2000 mix test test/nx/differential_test.exs
  use NxShard.Case, async: true

  alias NxShard.{Differential, RandomOps}

  @tag timeout: :infinity
  test "random programs agree with the Evaluator on random meshes and shardings" do
    outcomes = Differential.assert_agreement(400)

    if length(outcomes) >= 400 do
      assert RandomOps.names() -- Enum.flat_map(outcomes, & &1.ops) == []
      assert RandomOps.types() -- Enum.flat_map(outcomes, & &1.types) == []
      assert Enum.count(outcomes, & &1.gradient?) > 100
    end
  end
end

defmodule NxShard.LargeDifferentialTest do
  use NxShard.Case, async: true

  @tag timeout: :infinity
  test "so do programs that are large enough for the fast paths" do
    assert Enum.any?(NxShard.Differential.assert_agreement(40, size: :large), & &1.gradient?)
  end
end
