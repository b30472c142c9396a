defmodule NxShard.Nodes.DifferentialTest do
  use ExUnit.Case

  @tag timeout: :infinity
  test "random programs agree with the Evaluator on two and four nodes" do
    NxShard.Differential.assert_agreement(120, nodes: NxShard.Nodes.start(4))
  end
end
