defmodule NxShard.Nodes.TensorsTest do
  use NxShard.Case

  alias NxShard.{Models, Nodes}

  @rows %{0 => :x}

  setup_all do: %{nodes: Nodes.start(2)}

  setup %{nodes: nodes} do
    seed(1)
    Nodes.eventually(fn -> Enum.all?(nodes, &(Nodes.stored(&1) == 0)) end)
    %{mesh: Mesh.new([x: 4], nodes: nodes)}
  end

  test "quantized weights reach the nodes as their rounded values", %{mesh: mesh} do
    quantized = NxShard.quantize(NxShard.jit_apply(fn -> Nx.sin(Nx.iota({128, 128})) end, []))
    placed = NxShard.shard(quantized, mesh, @rows)
    assert Nx.to_binary(placed) == Nx.to_binary(quantized)
    doubled = NxShard.jit_apply(&Nx.add(&1, &1), [quantized], mesh: mesh)
    assert Nx.to_binary(doubled) == Nx.to_binary(Nx.add(quantized, quantized))
    assert_raise ArgumentError, ~r/on a mesh of nodes/, fn -> NxShard.quantize(placed) end
  end

  test "a result stays on its nodes, each with its own shards, until it is dropped", %{
    nodes: nodes,
    mesh: mesh
  } do
    before = Enum.map(nodes, &Nodes.live/1)
    grown = fn -> Enum.zip_with(nodes, before, &div(Nodes.live(&1) - &2, 2 ** 20)) end

    Task.await(
      Task.async(fn ->
        x =
          NxShard.jit_apply(fn -> Nx.iota({2048, 1024}) end, [],
            mesh: mesh,
            output_shardings: @rows
          )

        Nodes.eventually(fn -> grown.() == [4, 4] end)
        sent = Nodes.sent(hd(nodes), [node()])
        assert inspect(Nx.add(x, 1), limit: 3) =~ ~r/nodes: \[nx_shard.*1, 2, 3, \.\.\./s
        assert Nodes.sent(hd(nodes), [node()]) - sent < 10_000
        assert Nx.to_number(x[-1][-1]) == 2048 * 1024 - 1
      end),
      :infinity
    )

    Nodes.eventually(fn -> grown.() == [0, 0] end)
  end

  test "a loop of calls does not fill the nodes", %{nodes: nodes, mesh: mesh} do
    x =
      NxShard.jit_apply(fn -> Nx.iota({2048, 1024}) end, [], mesh: mesh, output_shardings: @rows)

    {last, most} =
      Enum.reduce(1..100, {x, 0}, fn _, {x, most} ->
        {Nx.add(x, 1), max(most, Nodes.stored(hd(nodes)))}
      end)

    assert Nx.to_number(last[0][0]) == 100
    assert most < 25
  end

  test "a result outlives the process that made it", %{mesh: mesh} do
    x = NxShard.shard(Nx.iota({4}), mesh, @rows)

    for {:ok, y} <-
          Enum.to_list(
            Task.async_stream(1..1500, fn _ -> Nx.negate(x) end,
              max_concurrency: 16,
              timeout: :infinity
            )
          ),
        do: assert(Nx.to_list(y) == [0, -1, -2, -3])
  end

  test "a donated tensor can also be passed with another sharding", %{mesh: mesh} do
    for _ <- 1..30 do
      x = NxShard.shard(Nx.iota({4, 4}), mesh, @rows)

      twice =
        NxShard.jit_apply(&Nx.add/2, [donate(x), x], input_shardings: [@rows, %{1 => :x}])

      assert Nx.to_flat_list(twice) == Enum.to_list(0..30//2)
    end
  end

  test "tensors move between any shardings and meshes", %{nodes: [a, b]} do
    meshes = [
      Mesh.new(x: 3),
      Mesh.new([x: 2, y: 3], nodes: [a, b]),
      Mesh.new([x: 2, y: 2], nodes: [b, a]),
      Mesh.new([x: 2], nodes: [b])
    ]

    for type <- [:f64, :s4, :bf16] do
      x = Nx.as_type(Nx.multiply(random({5, 7, 3}), 7), type)

      Enum.reduce(1..15, x, fn _, placed ->
        mesh = Enum.random(meshes)
        placed = NxShard.shard(placed, mesh, random_spec(x, mesh))
        assert Nx.to_binary(placed) == Nx.to_binary(x)
        elsewhere = Enum.random(meshes)

        assert_agrees(&Nx.reverse/1, [placed],
          mesh: elsewhere,
          input_shardings: [random_spec(x, elsewhere)]
        )

        placed
      end)
    end
  end

  test "shards and from_shards are inverses", %{mesh: mesh} do
    x = NxShard.shard(Nx.iota({3, 2}), mesh, @rows)
    again = NxShard.from_shards(NxShard.shards(x), mesh, @rows)
    assert {Nx.to_list(again), NxShard.sharding(again)} == {Nx.to_list(x), NxShard.sharding(x)}
  end

  test "shard_from calls its function on the node of each shard", %{nodes: [a, b], mesh: mesh} do
    x = NxShard.shard_from(Nx.template({5}, :s32), mesh, @rows, Models.counting_shard(self()))
    assert Nx.to_list(x) == [0, 1, 2, 3, 4]
    for made <- [{a, 0}, {a, 1}, {b, 2}], do: assert_receive({:made, ^made}, 30_000)
    refute_received {:made, _empty}

    assert_raise ArgumentError, ~r/expected f32\[2\] for device [02], got s32\[2\]/, fn ->
      NxShard.shard_from(Nx.template({8}, :f32), mesh, @rows, Models.counting_shard(self()))
    end

    assert_raise NxShard.NodeError, ~r/lacks the code of NxShard.Nodes.TensorsTest/, fn ->
      NxShard.shard_from(Nx.template({8}, :s32), mesh, @rows, &Nx.iota(&1.shape))
    end
  end

  @tag :donation
  test "deallocating or donating ends one tensor, and no copy of it", %{nodes: nodes, mesh: mesh} do
    x = NxShard.shard(Nx.iota({4}), mesh, @rows)
    copy = NxShard.shard(x, mesh, @rows)
    negated = NxShard.jit_apply(&Nx.negate/1, [donate(x)])
    assert_raise ArgumentError, ~r/deallocated/, fn -> Nx.to_list(x) end
    assert {Nx.to_list(copy), Nx.to_list(negated)} == {[0, 1, 2, 3], [0, -1, -2, -3]}

    assert Enum.map([copy, negated, copy], &Nx.backend_deallocate/1) == [
             :ok,
             :ok,
             :already_deallocated
           ]

    Nodes.eventually(fn -> Enum.all?(nodes, &(Nodes.stored(&1) == 0)) end)
    assert_raise ArgumentError, ~r/deallocated/, fn -> Nx.add(copy, 1) end
  end

  test "a tensor that was sent to another node says so there", %{nodes: [a, _b], mesh: mesh} do
    x = NxShard.shard(Nx.iota({4}), mesh, @rows)

    assert {:exception, %ArgumentError{message: message}, _stack} =
             catch_error(:erpc.call(a, Nx, :to_list, [x]))

    assert message =~ "sent from another node"
  end
end
