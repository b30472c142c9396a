defmodule NxShard.ViewsTest do
  use ExUnit.Case, async: true

  alias Nx.Defn.Mesh
  alias NxShard.{OpSharding, Sharding}

  doctest OpSharding
  doctest Sharding

  defp view(shape, dims, opts \\ []),
    do: OpSharding.new(%Sharding{mesh: Mesh.new(shape, opts), dims: dims})

  describe "OpSharding" do
    # The texts are JAX 0.10.2's for the same named shardings, and the ids its expansion of them.
    test "agrees with JAX" do
      for {shape, dims, text, ids} <- [
            {{2, 2}, [[1], [0]], "{devices=[2,2]<=[2,2]T(1,0)}", [0, 2, 1, 3]},
            {{2, 2}, [[0], []], "{devices=[2,1,2]<=[4] last_tile_dim_replicate}", [0, 1, 2, 3]},
            {{2, 2}, [[], [1]], "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
             [0, 2, 1, 3]},
            {{2, 2}, [[1, 0]], "{devices=[4]<=[2,2]T(1,0)}", [0, 2, 1, 3]},
            {{2, 2, 2}, [[2], [], [0]],
             "{devices=[2,1,2,2]<=[4,2]T(1,0) last_tile_dim_replicate}",
             [0, 2, 4, 6, 1, 3, 5, 7]},
            {{2, 2, 2}, [[1]], "{devices=[2,4]<=[2,2,2]T(1,0,2) last_tile_dim_replicate}",
             [0, 1, 4, 5, 2, 3, 6, 7]},
            {{2, 3}, [[1], [0]], "{devices=[3,2]<=[2,3]T(1,0)}", [0, 3, 1, 4, 2, 5]},
            {{2, 1}, [[0], []], "{devices=[2,1]<=[2]}", [0, 1]}
          ] do
        view = view(shape, dims)
        assert view.tile_assignment_devices == ids
        assert OpSharding.parse!(text) == view
        assert OpSharding.parse!(to_string(view)) == view
      end
    end

    test "prints positions, and keeps the global ids" do
      view = view({2}, [[0]], device_ids: [5, 3])
      assert {OpSharding.to_string(view), view.device_ids} == {"{devices=[2]0,1}", [5, 3]}
    end

    test "is replicated when nothing is split" do
      for {shape, dims} <- [{{1, 2}, [[0]]}, {{1}, [[0]]}, {{2}, []}, {{}, [[]]}] do
        assert to_string(view(shape, dims)) == "{replicated}"
      end

      assert view({2}, [[]], device_ids: [5, 3]).device_ids == [5, 3]
    end

    test "normalises text as XLA does" do
      for {text, printed} <- [
            {"{replicated}", "{replicated}"},
            {"{maximal device=3}", "{maximal device=3}"},
            {"{devices=[2]5,3}", "{devices=[2]5,3}"},
            {" {devices=[2, 2] 0, 2, 1, 3}\n", "{devices=[2,2]0,2,1,3}"},
            {"{devices=[4,2]<=[2,2,2]T(2,0,1)}", "{devices=[4,2]0,2,4,6,1,3,5,7}"},
            {"{devices=[1,1,4]0,1,2,3 last_tile_dim_replicate}", "{replicated}"},
            {"{devices=[2,1,1]0,1 last_tile_dim_replicate}", "{devices=[2,1]0,1}"},
            {"{devices=[2,2]1,0,3,2 last_tile_dims={replicated}}",
             "{devices=[2,2]0,1,2,3 last_tile_dim_replicate}"}
          ] do
        assert to_string(OpSharding.parse!(text)) == printed
      end
    end

    test "says why it cannot read a text" do
      for {text, message} <- [
            {"{devices=[2,2]0,1,2}", ~r/needs 4 device\(s\), but it gives 3/},
            {"{devices=[2,2]<=[8]}", ~r/needs 4 device\(s\), but it gives 8/},
            {"{devices=[2]1,1}", ~r/names device 1 twice/},
            {"{devices=[4]<=[2,2]T(1,1)}", ~r/each of 0 to 1 once/},
            {"{devices=[0]<=[0]}", ~r/a grid of 1 to/},
            {"{devices=[99999999999]<=[99999999999]}", ~r/a grid of 1 to/},
            {"{devices=[2]0,1", ~r/expected a string like/},
            {"{devices=[2]0,1} x", ~r/expected a string like/},
            {"{maximal device=-1}", ~r/expected a string like/},
            {"{manual}", ~r/expected a string like/},
            {"", ~r/expected a string like/},
            {:replicated, ~r/expected a string like/}
          ] do
        assert_raise ArgumentError, message, fn -> OpSharding.parse!(text) end
      end
    end

    test "refuses what has no tile assignment" do
      mesh = Mesh.new(x: 2)

      for {sharding, message} <- [
            {%Sharding{mesh: mesh, dims: [[]], partial: {:sum, [:x]}}, ~r/pending reduction/},
            {%Sharding{mesh: mesh, dims: [[:y]]}, ~r/the mesh has no axis :y/},
            {%{0 => :x}, ~r/expected an %NxShard.Sharding\{\}/}
          ] do
        assert_raise ArgumentError, message, fn -> OpSharding.new(sharding) end
      end
    end
  end

  test "placements has an entry for each mesh axis" do
    mesh = Mesh.new(w: 2, x: 2, y: 2, z: 2)
    sharding = %Sharding{mesh: mesh, dims: [[], [:z, :w]], partial: {:max, [:y]}}

    assert Sharding.placements(sharding) ==
             [{:shard, 1}, :replicate, {:partial, :max}, {:shard, 1}]

    assert Sharding.placements(%Sharding{mesh: %Mesh{shape: {2, 2}}, dims: [[1]]}) ==
             [:replicate, {:shard, 0}]
  end
end
