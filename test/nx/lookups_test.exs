defmodule NxShard.LookupsTest do
  use NxShard.Case, async: true

  import NxShard.Lookups

  setup do: seed(1) && :ok

  defp f32(shape), do: Nx.template(shape, :f32)
  defp s32(shape), do: Nx.template(shape, :s32)

  defp traffic(fun, args, specs) do
    plan = NxShard.explain(fun, args, mesh: Mesh.new(x: 4), input_shardings: specs)
    for %{kind: kind, bytes: bytes} <- plan.collectives, do: {kind, bytes}
  end

  defp kernels(fun, args), do: NxShard.explain(fun, args, mesh: Mesh.new(x: 2)).kernels

  defp segment_sums(x, ids),
    do: Nx.indexed_add(Nx.broadcast(0.0, {16, 64}), Nx.new_axis(ids, 1), x)

  test "agree with the Evaluator, however they are split" do
    for {_name, fun, args} <- all() do
      assert_agrees(fun, args)
      assert_agrees_sharded(fun, args, count: 4)
    end
  end

  test "a single index may have any integer type" do
    lookups = fn x, at ->
      cell = Nx.new_axis(at, 1)
      {Nx.take(x, at), Nx.indexed_put(x, cell, x[0..0]), Nx.indexed_add(x, cell, x[1..1])}
    end

    for type <- [:u8, :s8, :u16, :s16, :u32, :s32, :u64, :s64],
        do: assert_agrees(lookups, [random({10}), Nx.tensor([3], type: type)])
  end

  test "stacked columns become one index, and clamp or skip as given ones do" do
    lookups = fn x, cells, updates ->
      {Nx.gather(x, cells, axes: [1, 2]), Nx.indexed_add(x, cells, updates, axes: [1, 2]),
       Nx.indexed_put(x, cells, updates, axes: [1, 2])}
    end

    stacked = &lookups.(&1, Nx.stack([&2[0], &2[1]], axis: 1), &3)
    numbers = &Nx.iota(&1, backend: NxShard.Backend)
    {x, updates} = {numbers.({2, 9, 11}), numbers.({4100, 2})}

    for type <- [:u8, :s16, :s64] do
      columns = numbers.({2, 4100}) |> Nx.pow(2) |> Nx.quotient(7) |> Nx.remainder(15)
      columns = columns |> Nx.subtract(2) |> Nx.as_type(type)
      args = [x, columns, updates]
      assert kernels(stacked, args) =~ ~r/gather \S*x99:/
      given = NxShard.jit_apply(lookups, [x, Nx.transpose(columns), updates])
      bytes = &Enum.map(Tuple.to_list(&1), fn result -> Nx.to_binary(result) end)
      assert bytes.(NxShard.jit_apply(stacked, args, mesh: Mesh.new(x: 2))) == bytes.(given)
    end
  end

  describe "with rows split over four devices" do
    @rows %{0 => :x}

    test "nothing moves for take_along_axis, or for its gradient" do
      fun = with_gradient(&Nx.take_along_axis(&1, &2, axis: 1))
      assert traffic(fun, [f32({256, 100}), s32({256, 10})], [@rows, @rows]) == []
    end

    test "the gradient of a lookup only sums the table" do
      fun = with_gradient(&Nx.take/2)

      assert traffic(fun, [f32({1000, 64}), s32({256, 128})], [:replicated, @rows]) ==
               [all_reduce: 256_000]
    end

    test "a sum into segments only sums those" do
      assert traffic(&segment_sums/2, [f32({100_000, 64}), s32({100_000})], [@rows, @rows]) ==
               [all_reduce: 4096]
    end

    test "a sort down the rows trades them for columns, and back" do
      assert [all_to_all: _there, all_to_all: _back] =
               traffic(&Nx.sort/1, [f32({1000, 64})], [@rows])
    end
  end

  describe "at sizes that the devices divide" do
    test "the mean of embeddings stores none of them, or a tile where there is no JIT" do
      mean = &Nx.mean(Nx.take(&1, &2), axes: [1])
      [table, ids] = args = [random({50, 32}), indices({201, 10}, 50)]

      assert String.starts_with?(kernels(mean, args), [
               "reduce 201/2x10x32 gather: input0 input1 ->",
               "gather 201/2x10x32x50: input0 input1 -> tile"
             ])

      counts = ids |> Nx.new_axis(2) |> Nx.equal(Nx.iota({50})) |> Nx.sum(axes: [1])

      assert_close(
        NxShard.jit_apply(mean, args, mesh: Mesh.new(x: 2)),
        Nx.divide(Nx.dot(counts, table), 10)
      )
    end

    test "each device counts its own part of a histogram, a tile at a time" do
      histogram = fn x ->
        bins = x |> Nx.multiply(x) |> Nx.remainder(13) |> Nx.new_axis(1)
        Nx.indexed_add(Nx.broadcast(0, {13}), bins, Nx.broadcast(1, x))
      end

      x = Nx.iota({40_001})
      assert kernels(histogram, [x]) =~ ~r/scatter 40001\/2x13x2\/2: constant\d+ tile/
      counts = Enum.frequencies_by(0..40_000, &rem(&1 * &1, 13))

      assert Nx.to_list(NxShard.jit_apply(histogram, [x], mesh: Mesh.new(x: 2))) ==
               Enum.map(0..12, &Map.get(counts, &1, 0))
    end

    test "a table that the compiler has split is still read whole" do
      shares = &Nx.take(Nx.exp(&1), &2)
      assert kernels(shares, [f32({400_000}), s32({50_000})]) =~ "gather 50000/2x400000:"
    end

    test "only the rows that are looked up are widened" do
      rows = &Nx.take(Nx.as_type(&1, :f32), &2)
      assert kernels(rows, [Nx.template({5000, 64}, :bf16), s32({8})]) =~ ~r/^gather \S+: input0/
    end

    test "a lookup down the columns is written along the rows" do
      down = &Nx.take_along_axis(&1, &2, axis: 0)

      assert kernels(down, [f32({300, 200}), s32({400, 200})]) =~
               ~r/^gather 400\S*x200\S* .* -> output\d+\n$/
    end

    test "float sums have the same bits on every run" do
      x = NxShard.jit_apply(fn -> Nx.sin(Nx.iota({20_000, 64})) end, [])
      ids = indices({20_000}, 16)
      run = NxShard.jit(&segment_sums(Nx.exp(&1), &2), mesh: Mesh.new(x: 4))
      assert [_bits] = Enum.uniq(for _run <- 1..10, do: Nx.to_binary(run.(x, ids)))
    end

    test "frames of a signal are a view" do
      frames = &Nx.negate(Nx.take(&1, Nx.add(Nx.multiply(Nx.iota({99, 1}), 10), Nx.iota({20}))))
      refute kernels(frames, [f32({1000})]) =~ "gather"
    end
  end

  test "positions that only look regular are still clamped" do
    take = &NxShard.jit_apply(fn x -> Nx.take(x, &1.()) end, [Nx.iota({5})])
    assert Nx.to_list(take.(fn -> Nx.multiply(Nx.iota({4}), 2) end)) == [0, 2, 4, 4]
    assert Nx.to_list(take.(fn -> Nx.subtract(Nx.iota({3}), 1) end)) == [0, 0, 1]
  end

  test "a sum on top of a table keeps the sign of an untouched zero" do
    add = &Nx.indexed_add(&1, Nx.broadcast(0, {5000, 1}), Nx.broadcast(1.0, {5000}))
    sums = NxShard.jit_apply(add, [Nx.tensor([1.0, -0.0])], mesh: Mesh.new(x: 2))
    assert Nx.to_binary(sums) == Nx.to_binary(Nx.tensor([5001.0, -0.0]))
  end
end
