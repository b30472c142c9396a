defmodule NxShard.GradientsTest do
  # Every op that Nx differentiates, but for linear algebra. Each function takes a {4, 5, 6} tensor
  # of values between -1 and 1, whose first dimension serves as a batch.
  use NxShard.Case, async: true

  import NxShard.Slopes

  @shape {4, 5, 6}

  setup do: seed(3) && :ok

  defp assert_slopes(cases, points \\ &{random(&1, :f64), random(&1, :f64)}) do
    for {name, fun} <- cases, _round <- 1..2 do
      {x, direction} = points.(@shape)

      assert_slope(
        &mix(fun.(&1)),
        x,
        direction,
        [context: "for #{inspect(name)}"] ++ random_options([x])
      )
    end
  end

  # Equal elements move alike, so the ties hold and the function is smooth along that direction.
  defp tied(shape) do
    x = shape |> random(:f64) |> Nx.multiply(2) |> Nx.floor() |> Nx.add(0.25)
    {x, Nx.sin(Nx.multiply(x, 5))}
  end

  defp named(ops, call),
    do: for(op <- ops, do: {op, &call.(fn args -> apply(Nx, op, args) end, &1)})

  test "functions of one element" do
    anywhere =
      ~w(abs acos asin asinh atan cbrt cos cosh erf erfc exp expm1 negate sigmoid sin sinh tan tanh)a

    assert_slopes(named(anywhere ++ ~w(atanh erf_inv log1p)a, & &1.([Nx.multiply(&2, 0.9)])))
    assert_slopes(named(~w(acosh log rsqrt sqrt)a, & &1.([Nx.add(&2, 2.5)])))
    assert_slopes(named(~w(ceil floor round sign)a, &Nx.multiply(&1.([&2]), &2)))
  end

  test "functions of two, with broadcasting" do
    for other <- [& &1[1], & &1[[0..3, 2..2]], &Nx.reverse/1] do
      assert_slopes(
        named(~w(add subtract multiply atan2 min max)a, & &1.([&2, Nx.cos(other.(&2))]))
      )

      # Nx's formula for a remainder holds only where the quotient is positive.
      assert_slopes(
        divide: &Nx.divide(&1, Nx.subtract(other.(&1), 2)),
        remainder: &Nx.remainder(Nx.subtract(Nx.multiply(&1, 5), 6), Nx.subtract(other.(&1), 2))
      )

      assert_slopes(
        pow: &Nx.pow(Nx.add(&1, 2), other.(&1)),
        select: &Nx.select(Nx.less(&1, 0), Nx.exp(&1), other.(&1))
      )
    end

    assert_slopes(cube: &Nx.pow(&1, 3), square: &Nx.pow(&1, 2))
  end

  @tag :mended_gradients
  test "clip" do
    assert_slopes(clip: &Nx.clip(&1, Nx.subtract(Nx.mean(&1), 0.5), Nx.add(Nx.mean(&1[0]), 0.5)))
  end

  test "shapes" do
    assert_slopes(
      reshape: &Nx.reshape(&1, {10, 12}),
      squeeze: &Nx.squeeze(&1[1..1]),
      transpose: &Nx.transpose(&1, axes: [1, 2, 0]),
      reverse: &Nx.reverse(&1, axes: [0, 2]),
      broadcast: &Nx.broadcast(&1[[0..3, 0..0]], {3, 4, 2, 6}),
      tile: &Nx.tile(&1, [1, 2, 1]),
      pad: &Nx.pad(&1, 0.5, [{1, 0, 0}, {-1, 2, 0}, {0, -2, 0}]),
      pad_inside: &Nx.pad(&1, 0.5, [{0, 0, 1}, {1, 2, 2}, {0, 0, 0}]),
      pad_value: &Nx.pad(&1, Nx.mean(&1), [{1, 0, 0}, {0, 2, 1}, {0, 0, 0}]),
      concatenate: &Nx.concatenate([&1, Nx.exp(&1[[0..3, 1..2]]), &1], axis: 1),
      stack: &Nx.stack([&1, Nx.exp(&1)], axis: 2),
      as_type: &Nx.as_type(&1, :c128)
    )
  end

  test "slices and lookups, with repeated indices" do
    rows = Nx.tensor([[0, 1], [3, 4], [0, 1], [2, 0]])

    assert_slopes(
      slice: &Nx.slice(&1, [1, 0, 2], [3, 5, 4], strides: [1, 2, 3]),
      slice_at_run_time: &Nx.slice(&1, [Nx.argmax(&1[[0..2, 0, 0]]), 1, 0], [2, 3, 6]),
      put_slice:
        &Nx.put_slice(&1, [1, Nx.argmax(&1[[0..2, 0, 0]]), 2], Nx.exp(&1[[0..1, 0..2, 0..2]])),
      take: &Nx.take(&1, Nx.tensor([[4, 0], [4, 2]]), axis: 1),
      take_along_axis: &Nx.take_along_axis(&1, Nx.remainder(Nx.iota({4, 5, 9}), 6), axis: 2),
      gather: &Nx.gather(&1, rows),
      indexed_add: &Nx.indexed_add(&1, rows, Nx.exp(&1[[0..3, 2]])),
      indexed_put: &Nx.indexed_put(&1, rows[1..3], Nx.exp(&1[[0..2, 2]]))
    )
  end

  defp orderings do
    [
      sort: &Nx.sort(&1, axis: 1),
      sort_down: &Nx.sort(&1, axis: 2, direction: :desc),
      top_k: &elem(Nx.top_k(&1, k: 3), 0)
    ] ++
      named(~w(reduce_max reduce_min)a, & &1.([&2, [axes: [0, 2]]])) ++
      named(~w(cumulative_max cumulative_min)a, & &1.([&2, [axis: 1]])) ++
      named(~w(min max)a, & &1.([&2, Nx.reverse(&2)]))
  end

  test "orderings", do: assert_slopes(orderings())
  test "orderings with ties", do: assert_slopes(orderings(), &tied/1)

  test "sums and products" do
    for opts <- [[], [axes: [1]], [axes: [0, 2], keep_axes: true]],
        do:
          assert_slopes(
            named(
              ~w(sum mean product variance logsumexp)a,
              & &1.([Nx.add(Nx.divide(&2, 4), 1), opts])
            )
          )

    for opts <- [[axis: 0], [axis: 2, reverse: true]],
        do: assert_slopes(named(~w(cumulative_sum cumulative_product)a, & &1.([&2, opts])))

    assert_slopes(
      dot: &Nx.dot(&1, Nx.transpose(&1[0])),
      contractions: &Nx.dot(&1, [0, 2], Nx.cos(&1), [0, 2]),
      batched_dot: &Nx.dot(&1, [2], [0], Nx.cos(&1), [2], [0]),
      outer: &Nx.outer(&1[0][0], &1[1][1])
    )
  end

  # The shift makes all values lose to a padding of 0.
  defp pools do
    for {op, shift} <- [window_max: -3, window_min: 3, window_sum: 0, window_mean: 0],
        strides <- [1, [1, 2, 3]],
        padding <- [:valid, :same, [{0, 0}, {2, 1}, {0, 2}]] do
      opts = [strides: strides, padding: padding]
      {{op, opts}, &apply(Nx, op, [Nx.add(&1, shift), {1, 3, 3}, opts])}
    end
  end

  test "pooling", do: assert_slopes(pools())
  test "pooling with ties", do: assert_slopes(pools(), &tied/1)

  test "convolutions" do
    for opts <- [
          [],
          [padding: :same, strides: 2],
          [padding: [{2, -1}], kernel_dilation: 2],
          [padding: [{1, 2}], input_dilation: 2, strides: 3],
          [
            input_permutation: [2, 1, 0],
            kernel_permutation: [2, 1, 0],
            output_permutation: [1, 2, 0]
          ]
        ],
        do: assert_slopes([{opts, &Nx.conv(&1, Nx.cos(&1[[0..1, 0..4, 0..2]]), opts)}])

    assert_slopes(
      feature_groups: &Nx.conv(&1, Nx.reshape(&1[0], {10, 1, 3}), feature_group_size: 5),
      batch_groups: &Nx.conv(&1, Nx.cos(&1[[0..3, 0..4, 0..2]]), batch_group_size: 2)
    )
  end

  test "complex numbers" do
    z = &Nx.complex(&1, Nx.cos(Nx.reverse(&1)))
    assert_slopes(named(~w(abs conjugate real exp)a, & &1.([z.(&2)])))

    for opts <- [[], [length: 8], [length: 4]],
        do: assert_slopes(named(~w(fft ifft)a, & &1.([z.(&2), opts])))
  end

  defn branched(x), do: if(Nx.sum(x[0]) > 0, do: Nx.exp(x), else: x * Nx.reverse(x))

  defn looped(x) do
    {y, _x} = while({y = x, x}, _step <- 1..3, do: {Nx.sin(Nx.reverse(y) * x), x})
    y
  end

  test "branches" do
    assert_slopes(one: &branched/1, other: &branched(Nx.negate(&1)))
  end

  @tag :mended_gradients
  test "loops and vectorized tensors" do
    assert_slopes(while: &looped/1)

    for {name, fun} <- [
          cond: &branched/1,
          dot: &Nx.dot(&1, [1], &1, [1]),
          max: &Nx.reduce_max(&1, axes: [0]),
          pool: &Nx.window_max(Nx.subtract(&1, 3), {2, 3}, padding: :same)
        ],
        do: assert_slopes([{name, &fun.(Nx.vectorize(&1, :batch))}])
  end
end
