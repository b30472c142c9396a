defmodule NxShard.MLIR.MutationTest do
  # `make soak ONLY=mutation` is the long run.
  use ExUnit.Case, async: true

  @moduletag timeout: :infinity

  for {damage, count} <- [text: 500, binary: 1000, structure: 2000] do
    test "programs with damaged #{damage} each give a result or a clean error" do
      :rand.seed(:exsss, 1)
      NxShard.Mutations.check(unquote(damage), unquote(count))
    end
  end
end
