defmodule NxShard.ShardsTest do
  use NxShard.Case, async: true

  alias NxShard.{OpSharding, Sharding}

  doctest_file("docs/shards.md")

  defp square, do: Mesh.new(x: 2, y: 2)
  defp host(tensor), do: tensor && Nx.backend_copy(tensor, Nx.BinaryBackend)

  defp held(tensor),
    do: for(shard <- NxShard.shards(tensor), do: %{shard | tensor: host(shard.tensor)})

  # Deals out index lists axis by axis, and so shares no arithmetic with the code under test.
  defp expected(tensor, mesh, spec) do
    sizes = Enum.zip(mesh.axis_names, Tuple.to_list(mesh.shape))
    ids = mesh.device_ids |> Nx.tensor() |> Nx.reshape(mesh.shape, names: mesh.axis_names)

    for id <- mesh.device_ids do
      {offsets, lengths} =
        Enum.unzip(
          for dim <- Nx.axes(tensor) do
            {axes, size} = {Map.get(spec, dim, []), Nx.axis_size(tensor, dim)}
            parts = Enum.product(for axis <- axes, do: sizes[axis])
            order = ids |> Nx.transpose(axes: axes ++ (mesh.axis_names -- axes))
            owners = order |> Nx.reshape({parts, :auto}) |> Nx.to_list()
            pieces = Enum.chunk_every(0..(size - 1), ceil(size / parts))
            piece = Enum.at(pieces, Enum.find_index(owners, &(id in &1)), [])
            {List.first(piece, size), length(piece)}
          end
        )

      piece = if 0 not in lengths, do: Nx.slice(tensor, offsets, lengths)
      %{device_id: id, offsets: offsets, tensor: piece}
    end
  end

  defp double(x), do: x |> Nx.as_type(:f64) |> Nx.multiply(2)

  defp closed_spec(tensor, mesh) do
    with atom when is_atom(atom) <- random_spec(tensor, mesh), do: %{}
  end

  test "resharding between random shardings leaves each device its shard" do
    for number <- 1..150 do
      seed(number)
      shape = List.to_tuple(for _ <- 1..Enum.random(1..4), do: Enum.random([1, 2, 3, 5, 7, 10]))
      type = Enum.random([:u4, :s8, :bf16, :s32, :f64, :c64])
      x = shape |> Nx.iota() |> Nx.as_type(type)
      source = random_mesh()
      target = Enum.random([source, source, random_mesh()])
      {from, to} = {closed_spec(x, source), closed_spec(x, target)}
      context = "seed #{number}: #{inspect({shape, type, source, from, target, to})}"

      placed = NxShard.shard(x, source, from)
      assert held(placed) == expected(x, source, from), context
      assert held(NxShard.shard(placed, target, to)) == expected(x, target, to), context

      # The ops run under one sharding or the other, so devices read each other's pieces.
      doubled = NxShard.jit_apply(&double/1, [placed], mesh: target, output_shardings: to)
      assert held(doubled) == expected(double(x), target, to), context

      joined = NxShard.from_shards(expected(x, target, to), target, to)
      assert host(joined) == x, context
      assert NxShard.sharding(joined) == NxShard.sharding(doubled), context
    end
  end

  test "XLA's view names the holders of the shards, in the order of their offsets" do
    for number <- 1..40 do
      seed(number)
      {x, mesh} = {Nx.iota({120, 120}, type: :u8), random_mesh()}
      placed = NxShard.shard(x, mesh, closed_spec(x, mesh))
      holders = placed |> NxShard.shards() |> Enum.sort_by(& &1.offsets)

      assert OpSharding.new(NxShard.sharding(placed)).device_ids ==
               Enum.map(holders, & &1.device_id)
    end
  end

  describe "shards/1" do
    test "of a scalar, and of a tensor that was never placed" do
      assert [%{offsets: []} | _] = shards = held(NxShard.shard(7, square(), :replicated))
      assert Enum.map(shards, & &1.tensor) == List.duplicate(Nx.tensor(7), 4)
      assert host(NxShard.from_shards([7, 7, 7, 7], square(), %{})) == Nx.tensor(7)

      assert held(Nx.iota({3}, backend: NxShard.Backend)) ==
               [%{device_id: 0, offsets: [0], tensor: Nx.iota({3})}]
    end

    test "keeps names and vectorized axes" do
      x = {3, 4} |> Nx.iota(names: [nil, :column]) |> Nx.vectorize(:row)
      spec = %{row: :x, column: :y}
      shards = NxShard.shards(NxShard.shard(x, square(), spec))
      last = Nx.vectorize(Nx.tensor([[10, 11]], names: [nil, :column]), :row)
      assert host(List.last(shards).tensor) == last
      assert host(NxShard.from_shards(shards, square(), spec)) == x
    end

    test "gives tensors that know their device, combine, and outlive the whole" do
      x = NxShard.shard(Nx.iota({4}), Mesh.new([x: 2], device_ids: [5, 3]), %{0 => :x})
      [a, b] = Enum.map(NxShard.shards(x), & &1.tensor)
      Nx.backend_deallocate(x)
      assert NxShard.sharding(b).mesh.device_ids == [3]
      assert Nx.to_list(Nx.add(a, b)) == [2, 4]
    end
  end

  test "from_shards/3 says which shard is wrong" do
    [one, two] = [Nx.iota({1}), Nx.iota({2})]
    shards = NxShard.shards(NxShard.shard(Nx.iota({4}), square(), %{0 => :x}))

    for {pieces, message} <- [
          {[two, two], ~r/a list of 4, one for each device, got 2/},
          {two, ~r/a list of 4, one for each device, got #Nx.Tensor/},
          {[nil, nil, two, two], ~r/the first is nil/},
          {[two, two, :two, two], ~r/a tensor, nil or an entry of NxShard.shards\/1, got: :two/},
          {[two, two, two, Nx.iota({2}, type: :u8)], ~r/0 has s32\[2\] and device 3 has u8\[2\]/},
          {[two, two, two, Nx.iota({2, 1})], ~r/device 3 has s32\[2\]\[1\]/},
          {[one, one, two, two], ~r/up to \{3\}, of which device 0 holds \{2\}, .* given \{1\}/},
          {[two, two, two, nil], ~r/device 3 holds \{2\}, but it was given nil/},
          {[two, two, two, Nx.add(two, 1)], ~r/devices 2 and 3 are replicas .* values differ/},
          {Enum.reverse(shards), ~r/device 0's has the offsets \[2\], but .* at \[0\]/},
          {List.duplicate(Nx.template({2}, :s32), 4), ~r/expected a tensor that has data/}
        ] do
      assert_raise ArgumentError, message, fn ->
        NxShard.from_shards(pieces, square(), %{0 => :x})
      end
    end
  end

  describe "placements as a spec" do
    test "take dimensions as other specs do, and several axes in mesh order" do
      x = Nx.iota({4, 4}, names: [:row, :column])
      sharding = NxShard.sharding(NxShard.shard(x, square(), [{:shard, :column}, {:shard, -1}]))
      assert sharding.dims == [[], [:x, :y]]

      assert NxShard.sharding(NxShard.shard(x, square(), Sharding.placements(sharding))) ==
               sharding
    end

    test "work for arguments, containers and results" do
      x = Nx.iota({4, 4})

      {sum, same} =
        assert_agrees(&{Nx.add(&1, &2.w), &2.w}, [x, %{w: x}],
          mesh: square(),
          input_shardings: [[{:shard, 0}, :replicate], %{w: [:replicate, {:shard, 1}]}],
          output_shardings: {[{:shard, 1}, {:shard, 0}], nil}
        )

      assert NxShard.sharding(sum).dims == [[:y], [:x]]
      assert NxShard.sharding(same).dims == [[], [:y]]
    end

    test "are not mistaken for the list of :input_shardings" do
      specs = [mesh: square(), input_shardings: [{:shard, 0}, :replicate]]
      x = Nx.iota({4})

      assert_raise ArgumentError, ~r/argument 1: \{:shard, 0\} is a placement/, fn ->
        NxShard.jit_apply(&Nx.add/2, [x, x], specs)
      end

      assert_raise ArgumentError, ~r/placements is one spec, so nest it/, fn ->
        NxShard.jit_apply(&Nx.negate/1, [x], specs)
      end
    end

    test "are checked" do
      for {mesh, spec, message} <- [
            {square(), [:replicate], ~r/expected 2 placement\(s\), one for each .* \[:x, :y\]/},
            {square(), [{:shard, 1}, :replicate], ~r/no dimension 1/},
            {square(), [{:shard, 0}, :replicated], ~r/or :replicate, got: :replicated/},
            {square(), [{:partial, :sum}, :replicate],
             ~r/Only the compiler leaves a value partial/},
            {nil, [{:shard, 0}], ~r/there is no mesh for the placements/}
          ] do
        assert_raise ArgumentError, message, fn ->
          NxShard.jit_apply(&Nx.negate/1, [Nx.iota({4})], mesh: mesh, input_shardings: [spec])
        end
      end
    end
  end
end
