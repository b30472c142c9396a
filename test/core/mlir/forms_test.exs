defmodule NxShard.MLIR.FormsTest do
  # The same programs as text, plain bytecode and exports.
  use ExUnit.Case, async: true

  import NxShard.JaxCase

  alias NxShard.{Exports, MLIR}

  # Exporting spells out some functions of these, such as erf_inv, in simpler ops.
  @expanded ~w(complex_and_fourier flax_sequential float_edges random_threefry special_functions)

  # JAX 0.8.2 writes a gather for a slice with a stride.
  @rewritten "test/fixtures/exports/0.8.2/concat_slice.export"

  for folder <- folders("corpus") ++ folders("jax"),
      name = Path.basename(folder),
      Exports.paths(name) != [] do
    if text(folder) =~ "lapack_", do: @tag(:openblas)

    test "#{name} has the results and the plan of its text in each binary form" do
      {folder, name} = unquote({folder, name})
      plan = MLIR.explain(MLIR.parse!(text(folder)))

      for path <- Exports.paths(name), bytes <- forms(path) do
        program = MLIR.parse!(bytes)
        assert_runs(folder, program)
        assert_runs(folder, program, shardings: :strip)

        cond do
          Path.extname(path) == ".mlirbc" and path =~ "0.10.2" ->
            assert MLIR.explain(program) == plan

          path != @rewritten ->
            assert summary(MLIR.explain(program), name) == summary(plan, name)

          true ->
            assert MLIR.explain(program).inputs == plan.inputs
        end
      end
    end
  end

  defp forms(path) do
    bytes = File.read!(path)
    if Path.extname(path) == ".export", do: [bytes, Exports.module(bytes)], else: [bytes]
  end

  # An export has its constants first, so the values of its plan are numbered differently.
  defp summary(plan, name) when name in @expanded,
    do: Map.take(plan, [:mesh, :inputs, :outputs, :collectives])

  defp summary(plan, _name), do: %{plan | program: steps(plan.program), kernels: nil, steps: nil}

  defp steps(listing) do
    Enum.sort(
      for line <- String.split(listing, "\n"),
          not (line =~ "= constant"),
          do: String.split(String.replace(line, ~r/%\d+/, "%"))
    )
  end

  test "the whole corpus is there from both versions of JAX" do
    for folder <- folders("corpus"),
        do: assert([_current, _older] = Exports.paths(Path.basename(folder), "export"))
  end

  @tag :openblas
  test "ops that JAX seldom writes are read in each of their versions" do
    text = MLIR.parse!(File.read!("test/fixtures/exports/rare_ops.mlir"))
    assert [_, _, _] = paths = Path.wildcard("test/fixtures/exports/rare_ops/*")

    for path <- paths, program = MLIR.parse!(File.read!(path)) do
      assert MLIR.run(program, []) == MLIR.run(text, [])
      assert summary(MLIR.explain(program), path) == summary(MLIR.explain(text), path)
    end
  end
end
