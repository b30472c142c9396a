defmodule NxShard.SpecsTest do
  use NxShard.Case, async: true

  defmodule Layer do
    defstruct [:weights, :label]

    defimpl Nx.Container do
      def traverse(layer, acc, fun) do
        {weights, acc} = fun.(layer.weights, acc)
        {%{layer | weights: weights}, acc}
      end

      def reduce(layer, acc, fun), do: fun.(layer.weights, acc)
      def serialize(_layer), do: raise("not needed")
      def deserialize(_pairs, _metadata), do: raise("not needed")
    end
  end

  defp mesh, do: Mesh.new(data: 2, model: 2)
  defp matrix, do: Nx.iota({4, 6}, names: [:rows, :columns])
  defp dims(tensor), do: NxShard.sharding(tensor).dims

  defp through(arg, spec),
    do: NxShard.jit_apply(& &1, [arg], mesh: mesh(), input_shardings: [spec])

  test "dimensions and axes go by index or name" do
    for spec <- [%{1 => [:model]}, %{-1 => :model}, %{columns: 1}, %{0 => [], 1 => [1]}] do
      assert dims(through(matrix(), spec)) == [[], [:model]]
    end

    assert dims(through(matrix(), %{rows: [:model, :data]})) == [[:model, :data], []]
  end

  test "a vectorized axis goes by its name" do
    x = Nx.vectorize(Nx.iota({4, 3}), :batch)
    sums = assert_agrees(&Nx.sum/1, [x], mesh: mesh(), input_shardings: [%{batch: :data}])
    assert {sums.vectorized_axes, dims(sums)} == {[batch: 4], [[:data]]}
  end

  test "Nx's mesh and a literal work everywhere" do
    for mesh <- [%Nx.Mesh{name: "m", shape: {2, 2}}, %Mesh{name: "m", shape: {2, 2}}] do
      opts = [mesh: mesh, input_shardings: [%{0 => [1]}]]
      assert dims(assert_agrees(&Nx.negate/1, [matrix()], opts)) == [[1], []]
      assert dims(NxShard.compile(&Nx.negate/1, [matrix()], opts).(matrix())) == [[1], []]
      assert dims(NxShard.shard(matrix(), mesh, %{1 => 0})) == [[], [0]]
      assert collectives(&Nx.sum/1, [matrix()], opts) == [all_reduce: [1]]
      assert length(NxShard.__partitions_options__(opts)) == 2
    end
  end

  test "a container takes a container of specs, one word, or a function" do
    value = %{0 => matrix(), layer: %Layer{weights: {matrix(), 1}, label: "kept"}}
    all_dims = &Enum.map(Nx.Defn.Composite.flatten_list([&1]), fn leaf -> dims(leaf) end)
    expected = [[[:data], []], [[], [:model]], []]

    specs = %{
      0 => %{0 => :data},
      layer: %Layer{weights: {%{1 => :model}, :replicated}, label: "kept"}
    }

    assert all_dims.(through(value, specs)) == expected
    assert all_dims.(NxShard.shard(value, mesh(), specs)) == expected
    assert all_dims.(through(value, :replicated)) == [[[], []], [[], []], []]

    by_path = fn
      [0], %{shape: {4, 6}} -> %{0 => :data}
      [:layer, :weights, 0], _template -> %{1 => :model}
      [:layer, :weights, 1], _template -> :replicated
    end

    assert %{layer: %Layer{label: "kept"}} = result = through(value, by_path)
    assert all_dims.(result) == expected
  end

  test "lists and functions take no spec" do
    fun = fn f, x, opts -> f.(x, opts) end
    opts = [mesh: mesh(), input_shardings: [%{0 => :data}]]
    assert dims(assert_agrees(fun, [&Nx.sum/2, matrix(), [axes: [1]]], opts)) == [[:data]]
  end

  describe "placed arguments" do
    setup do: %{x: NxShard.shard(matrix(), mesh(), %{0 => :data})}

    test "supply the mesh, and stay sharded from call to call", %{x: x} do
      y = Enum.reduce(1..3, x, fn _, x -> NxShard.jit_apply(&Nx.add(&1, 1), [x]) end)

      assert NxShard.sharding(y) == %NxShard.Sharding{
               mesh: mesh(),
               dims: [[:data], []],
               partial: nil
             }

      assert_close(y, Nx.add(matrix(), 3))
    end

    test "give way to a spec", %{x: x} do
      assert dims(NxShard.jit_apply(&Nx.abs/1, [x], input_shardings: [%{1 => :model}])) == [
               [],
               [:model]
             ]
    end

    test "move to the mesh of the call", %{x: x} do
      other = Mesh.new([model: 1, data: 3], device_ids: [7, 5, 6])

      assert NxShard.sharding(assert_agrees(&Nx.abs/1, [x], mesh: other)) == %NxShard.Sharding{
               mesh: other,
               dims: [[:data], []]
             }

      assert dims(assert_agrees(&Nx.abs/1, [x], mesh: Mesh.new(z: 2))) == [[], []]
    end

    test "on different meshes raise", %{x: x} do
      y = NxShard.shard(matrix(), Mesh.new(z: 2), :replicated)

      assert_raise ArgumentError, ~r/placed on different meshes.*Pass the :mesh option/s, fn ->
        Nx.add(x, y)
      end
    end

    test "mix with what the compiler placed by itself", %{x: x} do
      large = NxShard.jit_apply(fn -> Nx.broadcast(Nx.iota({6}), {20_000, 6}) |> Nx.abs() end, [])
      assert NxShard.sharding(Nx.dot(x, [1], large, [1])).mesh == mesh()
    end
  end

  describe "errors name the argument, the fault and the remedy" do
    defp message(opts, args \\ [matrix(), %{w: matrix()}]) do
      opts = Keyword.put_new(opts, :mesh, mesh())

      assert_raise(ArgumentError, fn -> NxShard.jit_apply(&Nx.add(&1, &2.w), args, opts) end).message
    end

    test "for a tensor's spec" do
      prefix = "invalid :input_shardings for argument 1: "

      for {spec, text} <- [
            {%{2 => :data},
             "the tensor has no dimension 2. It has rank 2, so use an index from -2 to 1 or one of [:rows, :columns]"},
            {%{0 => :batch}, "the mesh has no axis :batch. Its axes are [:data, :model]"},
            {%{0 => [2]}, "the mesh has no axis 2. Its axes are [:data, :model]"},
            {%{0 => :data, 1 => 0},
             "%{0 => :data, 1 => 0} uses mesh axis :data twice. An axis can split only one dimension, once"},
            {%{-2 => :model, 0 => :data},
             "%{-2 => :model, 0 => :data} names dimension 0 twice. Give each dimension once"},
            {[:data, nil],
             "expected a spec like %{0 => [:data]}, :replicated or :auto, got: [:data, nil]"}
          ] do
        assert message(input_shardings: [spec, :auto]) == prefix <> text
      end
    end

    test "inside a container" do
      assert message(input_shardings: [:auto, %{w: %{0 => :nope}}]) =~
               "for argument 2, at [:w]: the mesh has no axis :nope"

      assert message(input_shardings: [:auto, %{0 => :data}]) =~
               "for argument 2: the value is a container with the keys [:w], so expected the same"
    end

    test "for the options" do
      assert message(input_shardings: [:auto]) =~
               "expected :input_shardings to be a list of 2 spec(s)"

      assert message(output_shardings: %{3 => :data}) =~
               "invalid :output_shardings: the tensor has no dimension 3"

      assert message(mesh: [data: 2]) =~ "expected :mesh to be a mesh, such as"

      assert message(mesh: %Nx.Mesh{name: "m", shape: {0}}) =~
               "shape to be a tuple of positive integers"

      assert message(mesh: nil, input_shardings: [%{0 => :data}, :auto]) =~
               "Pass the :mesh option"

      assert message(input_sharding: []) ==
               "unknown option :input_sharding, did you mean :input_shardings?"

      assert message(check_indices: :yes) =~ "expected :check_indices to be a boolean"
    end

    test "for shard/3 and sharding/1" do
      assert_raise ArgumentError,
                   ~r/invalid spec given to NxShard.shard\/3: .* It is a scalar/,
                   fn -> NxShard.shard(1, mesh(), %{0 => :data}) end

      assert_raise ArgumentError, ~r/expected a tensor on NxShard.Backend/, fn ->
        NxShard.sharding(matrix())
      end
    end

    test "for a template in place of data" do
      assert message([], [Nx.to_template(matrix()), %{w: 1}]) =~ "expected a tensor that has data"
    end
  end
end
