defmodule NxShard.Nodes.ExchangesTest do
  use NxShard.Case

  alias NxShard.Cluster.Run.{Spans, Wire}
  alias NxShard.Nodes
  alias NxShard.Runtime.{Buffer, NIF}
  alias NxShard.Sharding.Region

  @rows %{0 => :x}

  setup_all do: %{nodes: Nodes.start(3)}

  defp waves(shape), do: NxShard.jit_apply(fn -> Nx.divide(Nx.sin(Nx.iota(shape)), 20) end, [])

  defp descend(x, weights) do
    loss =
      &(&1 |> Tuple.to_list() |> Enum.reduce(x, fn w, h -> Nx.tanh(Nx.dot(h, w)) end) |> Nx.sum())

    gradients = Nx.Defn.grad(weights, loss)
    List.to_tuple(Enum.zip_with(Tuple.to_list(weights), Tuple.to_list(gradients), &Nx.subtract/2))
  end

  test "gradients are sent between the products that make them", %{nodes: nodes} do
    args = [waves({6, 512}), List.to_tuple(List.duplicate(waves({512, 512}), 6))]
    expected = NxShard.jit_apply(&descend/2, args)

    for count <- [2, 3] do
      opts = [
        mesh: Mesh.new([x: count], nodes: Enum.take(nodes, count)),
        input_shardings: [@rows, :replicated],
        output_shardings: :replicated
      ]

      [first, again] = for _ <- 1..2, do: NxShard.jit_apply(&descend/2, args, opts)

      for [got, same, right] <-
            Enum.zip_with(Enum.map([first, again, expected], &Tuple.to_list/1), & &1) do
        here = NxShard.shard(got, Mesh.new(x: 1), :replicated)

        assert Nx.to_number(NxShard.jit_apply(&Nx.all_close(&1, &2, atol: 1.0e-6), [here, right])) ==
                 1

        assert Nx.to_binary(here) == Nx.to_binary(same)
      end

      # A call that waits is followed by the sum of what it got, and one that only sends is not.
      [before | between] =
        String.split(NxShard.explain(&descend/2, args, opts).kernels, ~r/^call/m)

      # Six products go forward, and the last layer's gradient is the next.
      assert length(Regex.scan(~r/^dot/m, before)) == 7
      assert length(between) == 12 * (count - 1)
      for steps <- Enum.take(between, 3), do: assert(steps =~ ~r/^dot/m and not (steps =~ "add"))
    end
  end

  test "two nodes send each other more than may be unread", %{nodes: [a, b | _]} do
    opts = [mesh: Mesh.new([x: 2], nodes: [a, b]), timeout: 60_000]

    x =
      NxShard.jit_apply(
        fn -> Nx.iota({2, 9 * 2 ** 20}) end,
        [],
        [output_shardings: @rows] ++ opts
      )

    reversed =
      NxShard.jit_apply(&Nx.reverse(&1, axes: [0]), [x], [output_shardings: @rows] ++ opts)

    assert Nx.to_list(reversed[[.., -1]]) == [18 * 2 ** 20 - 1, 9 * 2 ** 20 - 1]
  end

  test "a sender stops until its data is read" do
    {tag, data} = {make_ref(), :rand.bytes(8 * 2 ** 20)}
    wire = Wire.open(self(), tag, :sender, 2)
    sender = spawn_link(fn -> Wire.send(wire, [data]) end)
    Nodes.eventually(fn -> Process.info(sender, :status) == {:status, :waiting} end)
    {:messages, messages} = Process.info(self(), :messages)

    # It asks for a receipt with the message that fills a MiB, which takes 17.
    assert IO.iodata_length(for {^tag, _from, {pieces, _asker}} <- messages, do: pieces) ==
             2 * 17 * 63 * 1024

    next = fn from -> receive do: ({^tag, {:data, ^from}, message} -> message) end
    [buffer] = Wire.read([Wire.from(:sender, {:u, 8}, {byte_size(data)})], next)
    assert Wire.bytes(buffer) == data
  end

  test "spans find any bytes of any part" do
    :rand.seed(:exsss, 1)

    some =
      &Region.set(for index <- Enum.take_random(&1, Enum.random(1..4)), do: {index, index + 1})

    indices = &Enum.flat_map(&1, fn {a, b} -> a..(b - 1) end)

    elements =
      &List.foldr(&1, [[]], fn set, tails -> for i <- indices.(set), t <- tails, do: [i | t] end)

    for _ <- 1..300 do
      held = for _ <- 1..Enum.random(0..3)//1, do: some.(0..4)
      part = Enum.map(held, &some.(indices.(&1)))

      [all, wanted] =
        for r <- [held, part], do: for(e <- elements.(r), byte <- 0..1, do: {e, byte})

      from = Enum.random(0..(length(wanted) - 1))
      to = Enum.random((from + 1)..length(wanted))
      spans = Spans.between(Spans.new(held, part, 2), from, to)

      assert Enum.flat_map(spans, fn {at, n} -> Enum.slice(all, at, n) end) ==
               Enum.slice(wanted, from..(to - 1))
    end
  end

  test "a piece is written only within a buffer of the runtime's own" do
    {:ok, blank} = NIF.blank(4)
    borrowed = Buffer.from_binary(:binary.copy("a", 1000), {:u, 8})

    for {buffer, spans} <- [
          {blank, [{3, 2}]},
          {blank, [{0, 3}]},
          {blank, [{0, 1}]},
          {borrowed, [{0, 2}]}
        ],
        do: assert_raise(ArgumentError, fn -> NIF.write(buffer, "xy", spans) end)
  end

  test "large tensors are placed, moved and read in pieces", %{nodes: nodes} do
    x = NxShard.jit_apply(fn -> Nx.iota({301, 37, 211}) end, [])
    mesh = Mesh.new([x: 3], nodes: nodes)

    Enum.reduce([2, 0, 1], x, fn dim, previous ->
      tap(
        NxShard.shard(previous, mesh, %{dim => :x}),
        &assert(Nx.to_binary(&1) == Nx.to_binary(x))
      )
    end)
  end

  test "a node computes only its own random numbers, which are the same", %{nodes: nodes} do
    key = Nx.Random.key(7)

    for {shape, dim, type} <- [
          {{96, 300}, 1, :f32},
          {{99, 301}, 0, :bf16},
          {{7, 33, 65}, 2, :f64}
        ] do
      draw = &elem(Nx.Random.normal(&1, shape: shape, type: type), 0)
      opts = [mesh: Mesh.new([x: 3], nodes: nodes), output_shardings: %{dim => :x}]
      split = NxShard.jit_apply(draw, [key], opts)
      assert Nx.to_binary(split) == Nx.to_binary(NxShard.jit_apply(draw, [key]))

      plan = NxShard.explain(draw, [key], opts)
      assert plan.collectives == []

      loops =
        for [_line, sizes] <- Regex.scan(~r/^\s*map ([\dx]+) /m, plan.kernels),
            do: sizes |> String.split("x") |> Enum.map(&String.to_integer/1) |> Enum.product()

      assert Enum.max(loops) == div(Nx.size(split), elem(shape, dim)) * ceil(elem(shape, dim) / 3)
    end
  end
end
