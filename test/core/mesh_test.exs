defmodule Nx.Defn.MeshTest do
  use ExUnit.Case, async: true

  alias Nx.Defn.Mesh

  doctest Mesh

  test "takes a shape, a name and device ids" do
    assert Mesh.new({1, 2}, name: "pair", device_ids: [5, 3]) == %Mesh{
             name: "pair",
             shape: {1, 2},
             device_ids: [5, 3]
           }

    assert Mesh.new([{"rows", 2}], device_ids: 4..5).device_ids == [4, 5]
  end

  describe "submesh/2" do
    test "fixes any axes, and keeps the order of the global ids" do
      mesh = Mesh.new([x: 2, y: 3, z: 2], name: "box", device_ids: 21..10//-1)

      assert Mesh.submesh(mesh, y: 1) ==
               Mesh.new([x: 2, z: 2], name: "box", device_ids: [19, 18, 13, 12])

      assert Mesh.submesh(mesh, z: 1, x: 0).device_ids == [20, 18, 16]
      assert mesh |> Mesh.submesh(x: 0) |> Mesh.submesh(z: 1) == Mesh.submesh(mesh, z: 1, x: 0)
      assert %{shape: {}, device_ids: [10]} = Mesh.submesh(mesh, x: 1, y: 2, z: 1)
      assert Mesh.submesh(mesh, []) == mesh
    end

    test "takes axes by index" do
      assert Mesh.submesh(%Mesh{name: "mesh", shape: {2, 2}}, [{1, 1}]) ==
               Mesh.new({2}, device_ids: [1, 3])
    end

    test "refuses what is not a coordinate" do
      for {coordinates, message} <- [
            {[z: 0], ~r/no axis :z. Its axes are \[:x, :y\]/},
            {[y: 3], ~r/on mesh axis :y to be an integer from 0 to 2, got: 3/},
            {[y: -1], ~r/from 0 to 2, got: -1/},
            {[y: 1.0], ~r/from 0 to 2, got: 1.0/},
            {[{:x, 0}, {0, 1}], ~r/axis 0 is fixed twice/},
            {:x, ~r/expected coordinates like \[data: 1\]/}
          ] do
        assert_raise ArgumentError, message, fn ->
          Mesh.submesh(Mesh.new(x: 2, y: 3), coordinates)
        end
      end
    end
  end

  test "says what is wrong and what would be right" do
    for {axes, opts, message} <- [
          {[2, 2], [], ~r/expected mesh axes like \[data: 2, model: 4\] .* got: \[2, 2\]/},
          {[x: 0], [], ~r/shape to be a tuple of positive integers, got: \{0\}/},
          {[x: 2.0], [], ~r/positive integers/},
          {[x: 32, y: 9], [], ~r/at most 8 axes and 256 devices/},
          {Tuple.duplicate(1, 9), [], ~r/at most 8 axes/},
          {[x: 2, x: 2], [], ~r/distinct mesh axis names/},
          {[open: 2], [], ~r/other than :open, :auto, :replicated/},
          {[x: 2], [device_ids: [1, 1]],
           ~r/device_ids to be 2 distinct integers from 0 to 255, got: \[1, 1\]/},
          {[x: 2], [device_ids: [0]], ~r/2 distinct integers/},
          {[x: 1], [device_ids: [256]], ~r/from 0 to 255/},
          {[x: 1], [devices: [0]], ~r/unknown keys \[:devices\]/}
        ] do
      assert_raise ArgumentError, message, fn -> Mesh.new(axes, opts) end
    end
  end
end
