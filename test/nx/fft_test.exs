defmodule NxShard.FFTTest do
  use NxShard.Case, async: true

  setup do
    seed(1)
    :ok
  end

  defp complex(shape, type \\ :f32), do: Nx.complex(random(shape, type), random(shape, type))
  defp both(opts \\ []), do: &{Nx.fft(&1, opts), Nx.ifft(&1, opts)}

  test "agrees at lengths of every kind of factor" do
    for length <- [1, 2, 3, 4, 5, 6, 7, 8, 12, 25, 49, 61, 64, 67, 90, 134] do
      assert_agrees(both(), [complex({2, length}, :f64)], tolerance: 1.0e-12)
    end
  end

  test "takes every kind of type" do
    for type <- [:u4, :s8, :u8, :s32, :u64, :f8, :bf16, :f16, :f32, :f64, :c64, :c128] do
      assert_agrees(both(), [Nx.tensor([3, 1, 4, 1, 5, 7], type: type)], tolerance: 1.0e-7)
    end
  end

  test "keeps all the digits of large integers" do
    assert_agrees(&Nx.fft(&1)[1], [Nx.tensor([100_000_001, 100_000_000])], tolerance: 0)
  end

  test "cuts and pads to :length along :axis" do
    for length <- [1, 3, 5, 11, :power_of_two], axis <- [0, 1] do
      assert_agrees(both(length: length, axis: axis), [complex({5, 6})])
    end

    # BinaryBackend raises on a real vector of length 1.
    got = NxShard.jit_apply(&Nx.fft(&1, length: 1), [Nx.tensor([2.0, 3.0])])
    assert_close(got, Nx.tensor([2], type: :c64))
  end

  # BinaryBackend scrambles the result for such an axis.
  test "works along the first of three axes" do
    x = complex({3, 4, 5})
    expected = x |> Nx.transpose(axes: [1, 2, 0]) |> Nx.fft() |> Nx.transpose(axes: [2, 0, 1])
    assert_close(NxShard.jit_apply(&Nx.fft(&1, axis: 0), [x]), expected)
  end

  test "zeroes each part that is within :eps" do
    for eps <- [0, 0.05, 1], do: assert_agrees(both(eps: eps), [complex({16})])
    got = NxShard.jit_apply(&Nx.fft/1, [Nx.broadcast(1.0, {67})])
    assert Enum.uniq(tl(Nx.to_flat_list(got))) == [Complex.new(0.0, 0.0)]
  end

  test "finds a pure tone at a long prime length, and inverts" do
    length = 100_003

    errors = fn k ->
      angle = k |> Nx.multiply(7) |> Nx.multiply(Nx.f64(2 * :math.pi() / length))
      tone = Nx.complex(Nx.cos(angle), Nx.sin(angle))
      spectrum = Nx.fft(tone, eps: 0)

      Nx.stack([
        spectrum |> Nx.divide(length) |> Nx.subtract(Nx.equal(k, 7)),
        spectrum |> Nx.ifft(eps: 0) |> Nx.subtract(tone)
      ])
      |> Nx.abs()
      |> Nx.reduce_max()
    end

    k = Nx.iota({length}, type: :f64, backend: NxShard.Backend)
    assert Nx.to_number(NxShard.jit_apply(errors, [k])) < 1.0e-13
  end

  test "serves the real and the two-dimensional transforms" do
    x = random({3, 4, 6})
    assert_agrees(&{Nx.fft2(&1), Nx.ifft2(&1, lengths: [5, 4])}, [x])
    assert_agrees(&{Nx.rfft(&1), Nx.irfft(Nx.rfft(&1))}, [x])
  end

  test "computes many elements in their own precision, on any mesh" do
    for length <- [30, 31], axis <- [0, 1] do
      x = Nx.transpose(random({length, 9}), axes: [axis, 1 - axis])
      opts = [axis: axis, length: length]
      fun = &{Nx.fft(&1, opts), Nx.rfft(&1, opts), Nx.irfft(Nx.rfft(&1, opts), opts)}
      assert_agrees_sharded(fun, [x], count: 2, tolerance: 1.0e-6)
      refute NxShard.explain(fun, [x]).program =~ ~r/f64|c128/
    end
  end

  test "transforms columns where they lie" do
    down = &{Nx.fft(&1, axis: -2), Nx.real(Nx.ifft(&1, axis: -2, length: 6))}

    for {shape, type} <- [{{6, 133}, :f32}, {{2, 7, 35}, :f64}] do
      assert_agrees_sharded(down, [complex(shape, type)], count: 2, tolerance: 1.0e-6)
    end

    kernels = NxShard.explain(&Nx.real(Nx.ifft2(Nx.fft2(&1))), [random({12, 20})]).kernels
    refute kernels =~ ~r/copy|map/
  end

  test "irfft cuts and pads the spectrum, and ignores what a real signal cannot have" do
    for length <- [4, 7, 10, 15, 40],
        do: assert_agrees(&Nx.irfft(&1, length: length), [complex({5, 6})])
  end

  test "computes only the real part where nothing else is used" do
    real = &Nx.real(Nx.ifft(&1, axis: 0))
    parts = &{Nx.real(Nx.ifft(&1)), Nx.imag(Nx.ifft(&1))}

    for shape <- [{3, 4}, {20, 9}, {21, 9}] do
      assert_agrees_sharded(real, [complex(shape)], count: 2)
      assert_agrees(parts, [complex(shape)])
      assert NxShard.explain(real, [complex(shape)]).program =~ ~r/fft .* f(32|64)\[/
    end
  end

  test "computes only the first results where the others are sliced off" do
    half = &Nx.abs(Nx.fft(&1)[[.., 2..16//2]])
    assert_agrees_sharded(half, [random({9, 32})], count: 2)
    assert_agrees(&Nx.ifft(&1, axis: 0)[0..4], [complex({9, 32})])
    assert NxShard.explain(half, [random({9, 32})]).program =~ ~r/fft .* c64\[9, 17\]/
  end

  test "is vectorized, and has a gradient" do
    assert_agrees(both(), [Nx.vectorize(random({3, 5}), :batch)])
    loss = &(&1 |> Nx.fft(length: 6) |> Nx.abs() |> Nx.sum())
    assert_agrees(&Nx.Defn.grad(&1, loss), [random({2, 5})])
  end

  test "agrees on any mesh" do
    assert_agrees_sharded(both(length: 6), [complex({5, 3, 7})])
    assert_agrees_sharded(both(axis: 0), [random({9, 5})])
  end

  test "needs no collective for a split batch" do
    opts = [mesh: Mesh.new(x: 3), input_shardings: [%{1 => [:x]}]]
    x = random({8, 7})
    assert collectives(both(axis: 0), [x], opts) == []
    {spectrum, _inverse} = assert_agrees(both(axis: 0), [x], opts)
    assert NxShard.sharding(spectrum).dims == [[], [:x]]
  end
end
