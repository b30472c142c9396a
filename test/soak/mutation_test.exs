defmodule NxShard.Soak.MutationTest do
  # For other damage: MUTATION_SEED=7 make soak ONLY=mutation
  use ExUnit.Case

  @moduletag :soak
  @moduletag timeout: 3_600_000

  for {damage, count} <- [text: 30_000, binary: 100_000, structure: 30_000] do
    test "#{count} programs with damaged #{damage} each give a result or a clean error" do
      # A count that drives an allocation should end this test, and not the machine.
      Process.flag(:max_heap_size, %{size: div(2 ** 31, 8), include_shared_binaries: true})
      :rand.seed(:exsss, String.to_integer(System.get_env("MUTATION_SEED", "2")))
      NxShard.Mutations.check(unquote(damage), unquote(count))
    end
  end
end
