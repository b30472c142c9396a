defmodule NxShard.LayoutTest do
  use NxShard.Case, async: true

  @points 1400

  defn normalised(p),
    do: (p - Nx.mean(p, axes: [0])) / Nx.sqrt(Nx.sum(p * p, axes: [1], keep_axes: true) + 1)

  defn stepped(p) do
    while p, i <- 1..3 do
      {x, y, z} = {p[[.., 0]], p[[.., 1]], p[[.., 2]]}
      slope = Nx.stack([y - x, x * z, Nx.reduce_max(p, axes: [1])], axis: 1)
      if i == 2, do: Nx.pad(p[[.., 1..2]], 0.5, [{0, 0, 0}, {1, 0, 0}]), else: p + 0.1 * slope
    end
  end

  defn nearest(p) do
    offsets = Nx.new_axis(p, 1) - p[0..3]
    Nx.argmin(Nx.sum(Nx.abs(offsets), axes: [2]), axis: 1)
  end

  defn pixels(p) do
    image = Nx.as_type(Nx.reshape(Nx.abs(p) * 200, {2, 20, 35, 3}), :u8)

    planes =
      Nx.transpose((image - Nx.tensor([1, 2, 3])) * Nx.tensor([4, 5, 6]), axes: [0, 3, 1, 2])

    {planes, Nx.dot(image + 1, Nx.tensor([0.25, 0.5, 0.25]))}
  end

  for name <- [:normalised, :stepped, :nearest, :pixels] do
    test "#{name} runs along the long dimension" do
      fun = &apply(__MODULE__, unquote(name), [&1])
      seed(1)
      p = random({@points, 3})

      assert NxShard.explain(fun, [p], mesh: Mesh.new(x: 1)).kernels =~
               ~r/(map|reduce) \S*3x(#{@points}|20x35) /

      assert_agrees_sharded(fun, [p], count: 3)
    end
  end

  test "what treats all elements alike keeps its layout" do
    plan =
      NxShard.explain(&Nx.sum(Nx.multiply(Nx.exp(&1), &1)), [Nx.template({@points, 3}, :f32)])

    refute plan.kernels =~ "3x#{@points}"
  end

  defn group_norm(x) do
    centred = x - Nx.mean(x, axes: [1, 3], keep_axes: true)
    centred / Nx.reduce_max(Nx.abs(centred), axes: [1, 3], keep_axes: true)
  end

  test "short runs are reduced after the dimensions outside them" do
    seed(1)
    x = random({2, 70, 12, 10})
    kernels = NxShard.explain(&group_norm/1, [x], mesh: Mesh.new(x: 1)).kernels
    assert [_mean, _max] = Regex.scan(~r/^reduce 2x12x10:/m, kernels)
    assert_agrees_sharded(&group_norm/1, [x], count: 3)
  end

  test "a difference from the mean is computed again, and not stored" do
    seed(1)
    x = random({300, 250})
    scaled = &Nx.divide(Nx.subtract(&1, Nx.mean(&1)), Nx.standard_deviation(&1))
    kernels = NxShard.explain(scaled, [x], mesh: Mesh.new(x: 1)).kernels
    assert kernels =~ ~r/^map 300x250 subtract divide: input0/m
    assert_agrees_sharded(scaled, [x], count: 3)
  end

  defn distances(a, b), do: Nx.sum(Nx.abs(Nx.new_axis(a, 1) - b), axes: [2])

  defn distances_and_terms(a, b) do
    terms = Nx.abs(Nx.new_axis(a, 1) - b)
    {Nx.sum(terms, axes: [2]), terms}
  end

  test "pairwise terms are reduced down columns, unless they are kept" do
    seed(1)
    args = [random({9, 21}), random({70, 21})]

    for {fun, loop} <- [{&distances/2, "9x21x70"}, {&distances_and_terms/2, "9x70x21"}] do
      assert NxShard.explain(fun, args, mesh: Mesh.new(x: 1)).kernels =~ "reduce #{loop} "
      assert_agrees_sharded(fun, args, count: 3)
    end
  end

  test "devices split the long dimension of a reduction whose short one comes first" do
    args = [Nx.template({24}, :f32), Nx.template({300_000}, :f32)]
    count = &Nx.sum(Nx.greater(Nx.new_axis(&2, 1), &1), axes: [1])
    assert %{collectives: [], barriers: 0} = NxShard.explain(count, args, mesh: Mesh.new(x: 2))
  end

  test "a few columns are taken from many rows" do
    seed(1)
    args = [random({600, 50}), Nx.remainder(Nx.multiply(Nx.iota({37}), 7), 50)]
    assert_agrees_sharded(&Nx.take(&1, &2, axis: 1), args, count: 3)
  end

  defn rotated_pairs(x) do
    {a, b} = {x[[.., .., 0..39//2]], x[[.., .., 1..39//2]]}
    Nx.stack([a - 0.5 * b, b + 0.5 * a], axis: 3)
  end

  test "stacked results are joined by one copy" do
    seed(1)
    x = random({3, 40, 40})
    kernels = NxShard.explain(&rotated_pairs/1, [x], mesh: Mesh.new(x: 1)).kernels
    assert kernels =~ ~r/^copy 3x40x20x2: \S+ -> output/m
    assert_agrees_sharded(&rotated_pairs/1, [x], count: 3)
  end

  defn blend(front, back) do
    alpha = Nx.as_type(front[[.., .., 3..3]], :u16)
    Nx.as_type(Nx.quotient(alpha * front[[.., .., 0..2]] + (255 - alpha) * back, 255), :u8)
  end

  test "a weight for each pixel is computed in the loop over the channels" do
    seed(1)

    args =
      for channels <- [4, 3],
          do: Nx.remainder(Nx.iota({20, 70, channels}) |> Nx.multiply(37), 251) |> Nx.as_type(:u8)

    assert [["map 20x70x3 "]] =
             Regex.scan(
               ~r/(?:map|copy) \S+ /,
               NxShard.explain(&blend/2, args, mesh: Mesh.new(x: 1)).kernels
             )

    assert_agrees_sharded(&blend/2, args, count: 3)
  end

  test "channels of every count and width are taken apart and put together" do
    for type <- [:u8, :s16, :f32, :f64, :c128], channels <- 2..5 do
      planes = Nx.iota({channels, 70}, type: type)
      assert_agrees(&Nx.transpose/1, [planes])
      assert_agrees(&Nx.add(Nx.transpose(&1), 1), [Nx.transpose(planes)])
    end
  end
end
