defmodule NxShard.NumericsTest do
  # Where BinaryBackend raises or is wrong, the definition is the oracle.
  use NxShard.Case, async: true

  defp t(values, type \\ :f32), do: Nx.tensor(values, type: type, backend: NxShard.Backend)
  defp list(tensor), do: Nx.to_flat_list(tensor)

  test "floats follow IEEE 754" do
    for type <- [:f16, :bf16, :f32, :f64] do
      assert list(Nx.divide(t([1, -1, 0], type), t(0, type))) == [:infinity, :neg_infinity, :nan]
      assert list(Nx.sqrt(t([-1], type))) == [:nan]
      assert list(Nx.log(t([0, -1], type))) == [:neg_infinity, :nan]
      assert list(Nx.exp(t([1000, -1000], type))) == [:infinity, 0]
      assert list(Nx.remainder(t([1], type), t(0, type))) == [:nan]
      assert list(Nx.max(t([:nan, 1], type), t([1, :nan], type))) == [:nan, :nan]
      assert list(Nx.clip(t([:nan], type), 1, 2)) == [:nan]
    end
  end

  test "erf_inv has all the digits of an f64, as SciPy gives them" do
    for {y, x} <- [
          {1 - 1.0e-12, 5.042031898572696},
          {-1 + 2 ** -53, -5.8635847487551676},
          {0.5, 0.4769362762044699},
          {1.0e-300, 8.86226925452758e-301}
        ],
        do: assert_close(Nx.erf_inv(t(y, :f64)), t(x, :f64), 4.5e-16)
  end

  test "padding never wins a window, even against the lowest value" do
    slopes = fn op, x ->
      loss = &Nx.sum(apply(Nx, op, [&1, {3}, [padding: :same]]))
      list(NxShard.jit_apply(&Nx.Defn.grad(&1, loss), [t(x)]))
    end

    assert slopes.(:window_max, [-1, -2, -3]) == [2, 1, 0]
    assert slopes.(:window_min, [1, 2, 3]) == [2, 1, 0]
    assert slopes.(:window_max, [:neg_infinity, :neg_infinity, :neg_infinity]) == [0, 1, 2]
  end

  test "narrowing rounds to nearest even" do
    assert list(Nx.as_type(t([257, 259, 261]), :bf16)) == [256, 260, 260]
    assert list(Nx.as_type(t([2049, 2051, 65_520]), :f16)) == [2048, 2052, :infinity]
    assert list(Nx.as_type(t([9, 11, 1.0e6]), :f8)) == [8, 12, :infinity]
    assert list(Nx.as_type(t([17, 19, 1.0e6]), :f8_e4m3fn)) == [16, 20, 448]
    assert list(Nx.iota({260}, type: :bf16, backend: NxShard.Backend)[259]) == [260]
  end

  test "long sums do not stall" do
    ones = Nx.broadcast(t(1), {20_000_000})
    assert Nx.to_number(Nx.sum(ones)) == 20_000_000
    assert Nx.to_number(Nx.dot(ones, ones)) == 20_000_000
    assert Nx.to_number(Nx.cumulative_sum(ones)[-1]) == 20_000_000
    assert Nx.to_number(Nx.sum(Nx.broadcast(t(1, :bf16), {4096}))) == 4096
  end

  test "a scan down columns has the bits of one along rows" do
    seed(3)

    for {op, type, shape} <- [
          {:cumulative_sum, :f32, {9, 2100}},
          {:cumulative_product, :f64, {3, 5, 40}},
          {:cumulative_max, :s32, {2, 7, 70}}
        ],
        reverse <- [false, true] do
      x = NxShard.jit_apply(&Nx.as_type(Nx.multiply(&1, 100), type), [random(shape)])
      scan = fn x, axis -> apply(Nx, op, [x, [axis: axis, reverse: reverse]]) end
      turned = NxShard.jit_apply(&Nx.transpose/1, [x])
      expected = NxShard.jit_apply(&Nx.transpose(scan.(&1, -1)), [turned])
      got = NxShard.jit_apply(&scan.(&1, 0), [x], mesh: Mesh.new(x: 2))
      assert Nx.to_binary(got) == Nx.to_binary(expected)
      refute NxShard.explain(&scan.(&1, 0), [x]).kernels =~ "copy"
    end
  end

  test "scans of short rows, and down a few channels, are those of Nx" do
    x = Nx.remainder(Nx.multiply(Nx.iota({40, 30, 3}, backend: Nx.BinaryBackend), 37), 101)

    for reverse <- [false, true], axes <- [[2], [1], [0, 1]] do
      scans =
        &Enum.reduce(axes, &1, fn axis, x ->
          Nx.cumulative_sum(x, axis: axis, reverse: reverse)
        end)

      assert Nx.to_binary(NxShard.jit_apply(scans, [x])) == Nx.to_binary(scans.(x))
    end
  end

  test "integers never trap" do
    assert list(Nx.quotient(t([7, -2_147_483_648], :s32), t([0, -1], :s32))) == [
             -1,
             -2_147_483_648
           ]

    assert list(Nx.quotient(t([7], :u8), t(0, :u8))) == [255]
    assert list(Nx.remainder(t([7, -2_147_483_648], :s32), t([0, -1], :s32))) == [7, 0]
    assert list(Nx.pow(t([2, 1, -1], :s32), -3)) == [0, 1, -1]
    assert list(Nx.left_shift(t([1, 1], :s32), t([32, -1], :s32))) == [0, 0]
    assert list(Nx.right_shift(t([-8, 8], :s32), 40)) == [-1, 0]
    assert list(Nx.as_type(t([:nan, :infinity, :neg_infinity, 300.7]), :s8)) == [0, 127, -128, 44]
  end

  test "a u64 compares exactly with a signed integer" do
    huge = t([0xFFFFFFFFFFFFFFFF], :u64)
    assert {list(Nx.greater(huge, -1)), list(Nx.equal(-1, huge))} == {[1], [0]}
  end

  test "lookups clamp and updates skip" do
    x = t([10, 20, 30], :s32)
    assert list(Nx.take(x, t([-1, 5], :s32))) == [10, 30]
    assert list(Nx.take(x, t([0xFFFFFFFFFFFFFFFF], :u64))) == [30]
    assert list(Nx.indexed_add(x, t([[-1], [1], [3]], :s32), t([1, 1, 1], :s32))) == [10, 21, 30]
  end

  test "check_indices raises on an index out of range, and only then" do
    x = Nx.iota({2, 3})
    opts = [check_indices: true, mesh: Mesh.new(x: 2), input_shardings: [:replicated, %{0 => :x}]]

    for fun <- [&Nx.gather/2, &Nx.indexed_put(&1, &2, Nx.tensor([7, 8]))] do
      assert_agrees(fun, [x, Nx.tensor([[0, 2], [1, 0]])], opts)

      for bad <- [3, -1] do
        assert_raise ArgumentError,
                     "index #{bad} is out of bounds for axis 1 in shape {2, 3}",
                     fn ->
                       NxShard.jit_apply(fun, [x, Nx.tensor([[0, 2], [1, bad]])], opts)
                     end
      end
    end
  end

  test "check_indices takes every type of index" do
    for family <- [:s, :u], bits <- [4, 8, 16, 32, 64] do
      assert_raise ArgumentError, ~r/^index 7 is out of bounds/, fn ->
        args = [Nx.iota({3}), Nx.tensor([[1], [7]], type: {family, bits})]
        NxShard.jit_apply(&Nx.gather/2, args, check_indices: true)
      end
    end
  end

  test "as a default option, check_indices also covers eager calls" do
    Nx.Defn.default_options(check_indices: true)
    assert_raise ArgumentError, ~r/index 5/, fn -> Nx.gather(t([1, 2]), Nx.tensor([[5]])) end
    assert_raise ArgumentError, ~r/index 5/, fn -> Nx.take(t([1, 2]), Nx.tensor([5])) end
  end

  test "tensors of many dimensions" do
    state = NxShard.shard(Nx.broadcast(t(1), Tuple.duplicate(2, 22)), Mesh.new(x: 2), %{0 => :x})
    assert Nx.to_number(Nx.sum(Nx.transpose(state))) == 2 ** 22
  end

  test "a Cholesky factor may end in a zero pivot" do
    assert list(Nx.LinAlg.cholesky(t([[25, 25], [25, 25]]))) == [5, 0, 5, 0]
  end

  test "a sort puts NaN last and lets the zeros tie, in a short or a long vector" do
    for copies <- [1, 30], type <- [:f32, :f64] do
      x =
        Nx.tile(Nx.tensor([:nan, 0.0, :infinity, -0.0, -1, :neg_infinity], type: type), [copies])

      order =
        for group <- [[5], [4], [1, 3], [2], [0]],
            copy <- 0..(copies - 1),
            i <- group,
            do: 6 * copy + i

      assert list(NxShard.jit_apply(&Nx.argsort/1, [x])) == order
    end
  end

  test "complex corners" do
    z = &t([Complex.new(&1, &2)], :c64)
    assert_close(Nx.sign(z.(3, 4)), z.(0.6, 0.8))
    assert_close(Nx.acosh(z.(-2, 0)), z.(:math.acosh(2), :math.pi()))
    assert_close(Nx.acos(z.(1, -1)), z.(0.9045569, 1.061275))
    assert_close(Nx.sqrt(z.(-4.0, -0.0)), z.(0, -2))
    assert list(Nx.select(Nx.reshape(z.(0, 0), {}), 1, 2)) == [2]
    assert list(Nx.all(z.(0.0, -0.0))) == [0]
    assert list(Nx.any(z.(0.0, -0.0))) == [0]
    assert list(Nx.is_infinity(Nx.pow(z.(0, 0), -1))) == [1]
    assert_close(Nx.pow(z.(0, 0), z.(2, 0)), z.(0, 0))
  end

  test "padding converts its operand" do
    assert list(Nx.pad(t([1, 2], :s32), 0.5, [{0, 0, 0}])) == [1.0, 2.0]
    assert list(Nx.pad(t([1, 2], :s32), 0.5, [{1, 0, 1}])) == [0.5, 1.0, 0.5, 2.0]
  end
end
