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
