defmodule NxShard.Nodes.CorpusTest do
  use ExUnit.Case

  import NxShard.JaxCase

  alias Nx.Defn.Mesh
  alias NxShard.{Exports, MLIR, Nodes}

  setup_all do: %{nodes: Nodes.start(4)}

  # A mesh that four nodes cannot share equally gets a device on each of them, without annotations.
  for folder <- folders("corpus") ++ folders("jax") do
    if text(folder) =~ "lapack_", do: @tag(:openblas)

    test "#{Path.basename(folder)} gives XLA's results on two and four nodes", %{nodes: nodes} do
      program = MLIR.parse!(text(unquote(folder)))

      for count <- [2, 4], nodes = Enum.take(nodes, count) do
        if program.mesh && rem(Mesh.size(program.mesh), count) == 0,
          do: assert_runs(unquote(folder), program, mesh: Nodes.on(program.mesh, nodes)),
          else:
            assert_runs(unquote(folder), program,
              mesh: Mesh.new([x: 4], nodes: nodes),
              shardings: :strip
            )
      end
    end
  end

  test "an export runs on nodes at each size", %{nodes: nodes} do
    for name <- ~w(sharded large_constant dropped), program = Exports.parse!(name) do
      for {inputs, expected} <- Exports.calls(name), count <- [2, 4] do
        results = MLIR.run(program, inputs, mesh: Nodes.on(program.mesh, Enum.take(nodes, count)))
        Exports.assert_results(results, expected)
      end
    end
  end
end
