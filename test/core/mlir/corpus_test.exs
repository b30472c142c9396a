defmodule NxShard.MLIR.CorpusTest do
  use ExUnit.Case, async: true

  import NxShard.JaxCase

  alias Nx.Defn.Mesh
  alias NxShard.MLIR

  for folder <- folders("corpus") ++ folders("jax") do
    if text(folder) =~ "lapack_", do: @tag(:openblas)

    test "#{Path.basename(folder)} gives XLA's results, on its mesh and stripped" do
      program = MLIR.parse!(text(unquote(folder)))
      assert_runs(unquote(folder), program)
      assert_runs(unquote(folder), program, shardings: :strip)
    end
  end

  test "a program runs on other devices, and stripped on any mesh" do
    for name <- ~w(permuted_device_ids shard_map_ppermute) do
      folder = "test/fixtures/corpus/cases/#{name}"
      program = MLIR.parse!(text(folder))

      assert_runs(folder, program,
        mesh: Mesh.new({2, 4}, device_ids: field(folder, "device_ids"))
      )

      assert_runs(folder, program, mesh: Mesh.new(cores: 3), shardings: :strip)
    end
  end

  describe "the corpus's plans" do
    setup do: %{
            plans:
              for(
                folder <- folders("corpus"),
                do: {folder, MLIR.explain(MLIR.parse!(text(folder)))}
              )
          }

    test "move no more bytes than XLA's", %{plans: plans} do
      assert length(plans) == 50
      ours = for {_folder, plan} <- plans, collective <- plan.collectives, do: collective.bytes
      xla = for {folder, _plan} <- plans, do: field(folder, "xla_collective_bytes")
      assert Enum.sum(ours) <= Enum.sum(xla)
    end

    # docs/jax.md gives the reason for each.
    test "shard as Shardy does, but for nine outputs", %{plans: plans} do
      for {folder, plan} <- plans,
          do: assert(Enum.map(plan.inputs, & &1.dims) == field(folder, "input_shardings"))

      different =
        for {folder, plan} <- plans,
            {{ours, shardy}, index} <-
              Enum.with_index(Enum.zip(plan.outputs, field(folder, "output_shardings"))),
            ours.dims != shardy,
            do: "#{Path.basename(folder)}/#{index}"

      assert different ==
               ~w(concat_slice/1 constraint_uneven/0 constraint_uneven/1 constraint_uneven/2 dtype_wide/2
                  multi_axis_dimension/0 random_threefry/1 sort_top_k/1 transpose/1)
    end
  end
end
