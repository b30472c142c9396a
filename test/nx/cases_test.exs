defmodule NxShard.CasesTest do
  # Small inputs that have broken other sharded runtimes.
  use NxShard.Case, async: true

  defp split(tensor, dim, devices), do: NxShard.shard(tensor, Mesh.new(x: devices), %{dim => :x})

  defp run(fun, args, opts \\ []) do
    result = NxShard.jit_apply(fun, args, opts)
    if Nx.shape(result) == {}, do: Nx.to_number(result), else: Nx.to_list(result)
  end

  describe "a pending reduction is finished before its use" do
    test "by an addition" do
      assert run(&Nx.add(Nx.sum(&1), 10), [split(Nx.iota({10, 1}), 0, 2)]) == 55
    end

    test "by a norm" do
      x = split(Nx.tensor([[1, 3], [2, 1]]), 0, 2)
      assert run(&Nx.LinAlg.norm(Nx.sum(&1, axes: [0])), [x]) == 5
    end

    test "by a maximum" do
      x = split(Nx.tensor([[5, 0], [0, 4]]), 0, 2)
      assert run(&Nx.reduce_max(Nx.sum(&1, axes: [0])), [x]) == 5
    end

    test "by a clip" do
      assert run(&Nx.clip(Nx.sum(&1), 0, 2), [split(Nx.iota({4}), 0, 2)]) == 2
    end
  end

  describe "a dimension of length 1 is split along the axis of a partial sum" do
    test "in the result" do
      sum = &(&1 |> Nx.sum(axes: [0], keep_axes: true) |> Nx.sum(axes: [1]))
      assert run(sum, [split(Nx.iota({4, 3}), 0, 2)], output_shardings: %{0 => :x}) == [66]
    end

    test "in a bias" do
      seed(1)
      loss = &Nx.sum(Nx.multiply(Nx.tanh(Nx.add(&2, &1)), &1))
      step = fn b, x -> Nx.subtract(b, Nx.Defn.grad(b, &loss.(&1, x))) end
      assert_agrees(step, [split(random({1, 8}), 0, 2), split(random({8, 8}), 0, 2)])
    end
  end

  describe "uneven and empty shards" do
    test "means" do
      assert run(&Nx.mean/1, [split(Nx.iota({3, 4}), 0, 2)]) == 5.5
      assert run(&Nx.mean/1, [split(Nx.iota({1, 4}), 0, 2)]) == 1.5
    end

    test "replicating" do
      x = Nx.iota({5, 10})
      whole = NxShard.jit_apply(&Nx.add(&1, 1), [split(x, 0, 4)], output_shardings: :replicated)
      assert Nx.to_list(whole) == Nx.to_list(Nx.add(x, 1))
      assert NxShard.sharding(whole).dims == [[], []]
    end

    test "reshaping" do
      assert run(&Nx.reshape(&1, {12}), [split(Nx.iota({6, 2}), 0, 4)]) == Enum.to_list(0..11)
    end

    test "reading back" do
      x = split(Nx.iota({3}), 0, 4)
      assert Nx.to_list(x) == [0, 1, 2]
      assert run(&Nx.abs/1, [x]) == [0, 1, 2]
    end
  end

  describe "data must move" do
    test "for a reshape" do
      rows = run(&Nx.reshape(&1, {16, 6}), [split(Nx.iota({12, 8}), 1, 4)])
      assert rows == Enum.chunk_every(0..95, 6)
    end

    test "for a concatenation" do
      opts = [mesh: Mesh.new({4, 2}), input_shardings: [:replicated, %{0 => 1}]]
      args = [Nx.broadcast(1, {2}), Nx.broadcast(1, {10})]
      assert run(&Nx.concatenate([&1, &2]), args, opts) == List.duplicate(1, 12)
    end

    test "for an update at a run-time column" do
      put = &Nx.put_slice(&1, [0, &2], Nx.broadcast(99, {2, 1}))
      assert run(put, [split(Nx.iota({2, 2}), 1, 2), 2]) == [[0, 99], [2, 99]]
    end

    test "for a shift of rows" do
      shift = &Nx.pad(&1, -1, [{-1, 1, 0}, {0, 0, 0}])
      assert run(shift, [split(Nx.iota({4, 2}), 0, 2)]) == [[2, 3], [4, 5], [6, 7], [-1, -1]]
    end
  end

  test "a mesh axis of size 1" do
    ones = Nx.broadcast(1, {2, 2})
    opts = [mesh: Mesh.new(x: 1, y: 2), output_shardings: %{0 => :x, 1 => :y}]
    result = NxShard.jit_apply(&Nx.dot/2, [ones, ones], opts)
    assert Nx.to_list(result) == [[2, 2], [2, 2]]
    assert NxShard.sharding(result).dims == [[:x], [:y]]
  end

  describe "working along the split axis" do
    test "argmax" do
      assert run(&Nx.argmax/1, [split(Nx.tensor([10, 5, 3, 8]), 0, 2)]) == 0
    end

    test "cumulative sum" do
      assert run(&Nx.cumulative_sum/1, [split(Nx.broadcast(1, {8}), 0, 2)]) == Enum.to_list(1..8)
    end

    test "top k" do
      x = split(Nx.tensor([[1, 2, 3, 9], [8, 2, 7, 1]]), 1, 2)
      assert run(&elem(Nx.top_k(&1, k: 1), 0), [x]) == [[9], [8]]
    end
  end

  test "random bits do not follow the sharding" do
    key = Nx.Random.key(7)
    draw = &elem(Nx.Random.uniform(&1, shape: {4, 4}), 0)

    for {devices, spec} <- [{1, :replicated}, {2, %{0 => :x}}, {2, %{1 => :x}}, {4, %{0 => :x}}] do
      got = NxShard.jit_apply(draw, [key], mesh: Mesh.new(x: devices), output_shardings: spec)
      assert Nx.to_binary(got) == Nx.to_binary(draw.(key))
    end
  end

  describe "a buffer is not reused too early" do
    test "when it is donated and passes through a constraint" do
      x = donate(split(Nx.tensor([[1], [2]]), 0, 2))
      assert run(& &1, [x], output_shardings: %{1 => :x}) == [[1], [2]]
    end

    test "when a binary shares it" do
      update = &Nx.put_slice(&1, [0], Nx.tensor([9]))
      zeros = fn -> :binary.copy(<<0::32>>, 1000) end

      source = zeros.()
      made = Nx.from_binary(source, :s32, backend: NxShard.Backend)
      assert [9, 0 | _] = run(update, [donate(made)])
      assert source == zeros.()

      computed = NxShard.jit_apply(&Nx.abs/1, [Nx.from_binary(zeros.(), :s32)])
      read = Nx.to_binary(computed)
      assert [9, 0 | _] = run(update, [donate(computed)])
      assert read == zeros.()
    end

    test "in a reduce-scatter of 4 MiB pieces" do
      columns = 2 * 512 * 1024
      opts = [mesh: Mesh.new(x: 2), input_shardings: [%{0 => :x}], output_shardings: %{0 => :x}]
      sum = &Nx.sum(&1, axes: [0])
      make = NxShard.jit(&Nx.add(Nx.iota({2, columns}, type: :f64, axis: 1), &1))
      expect = NxShard.jit(&Nx.multiply(Nx.add(Nx.iota({columns}, type: :f64), &1), 2))
      assert collectives(sum, [make.(0)], opts) == [reduce_scatter: [:x]]

      for round <- 1..30 do
        assert Nx.to_binary(NxShard.jit_apply(sum, [make.(round)], opts)) ==
                 Nx.to_binary(expect.(round))
      end
    end
  end

  test "contraction order" do
    assert run(&Nx.dot(&1, [0, 1], &2, [1, 0]), [Nx.iota({2, 3}), Nx.iota({3, 2})]) == 50
  end

  test "NaN and infinity" do
    for devices <- [1, 2, 4] do
      assert run(&Nx.argmax/1, [split(Nx.tensor([1, :nan, 2]), 0, devices)]) == 1
      assert run(&Nx.reduce_min/1, [split(Nx.broadcast(:nan, {5}), 0, devices)]) == :nan
      x = split(Nx.tensor([[:neg_infinity, 1], [1, :neg_infinity]]), 1, devices)
      assert run(&Nx.reduce_max(&1, axes: [1]), [x]) == [1, 1]
    end
  end

  test "ties" do
    assert run(&Nx.argsort/1, [Nx.broadcast(0, {100})]) == Enum.to_list(0..99)
  end

  test "index types" do
    args = [Nx.eye({4, 4}), Nx.tensor(2, type: :u32), Nx.tensor(0, type: :s64)]
    assert run(&Nx.slice(&1, [&2, &3], [1, 1]), args) == [[0]]
  end

  test "clamped starts" do
    assert run(&Nx.slice(&1, [1], [6], strides: 2), [Nx.iota({6})]) == [0, 2, 4]
    assert run(&Nx.slice(&1, [&2], [6], strides: 2), [Nx.iota({6}), 1]) == [0, 2, 4]
  end
end
