defmodule NxShard.FastPathsTest do
  # Sizes that reach the fast paths are too large for the Evaluator. The oracle is the same program
  # in f64 on one device, which has no generated code and no Winograd transform.
  use NxShard.Case, async: true

  setup do: seed(7) && :ok

  defp assert_as_in_f64(fun, shapes) do
    args = Enum.map(shapes, &random/1)
    wide = NxShard.jit_apply(fun, Enum.map(args, &Nx.as_type(&1, :f64)), mesh: Mesh.new(x: 1))
    expected = Nx.Defn.Composite.traverse(wide, &Nx.as_type(&1, :f32))

    for mesh <- [nil, Mesh.new(x: 3), Mesh.new(x: 2, y: 2)],
        do: assert_close(NxShard.jit_apply(fun, args, mesh: mesh), expected)
  end

  test "a 3 by 3 convolution and its gradients, with the channels first and last" do
    last = [0, 3, 1, 2]

    for {opts, image} <- [
          {[], {4, 32, 11, 13}},
          {[input_permutation: last, output_permutation: last], {4, 11, 13, 32}}
        ] do
      conv = &Nx.conv(&1, &2, [padding: :same] ++ opts)
      loss = fn {x, w} -> x |> conv.(w) |> Nx.pow(2) |> Nx.mean() end
      assert_as_in_f64(&{conv.(&1, &2), Nx.Defn.grad({&1, &2}, loss)}, [image, {64, 32, 3, 3}])
    end
  end

  test "a depthwise convolution and its gradients, with a stride and without" do
    for strides <- [1, 2] do
      conv = &Nx.conv(&1, &2, padding: :same, strides: strides, feature_group_size: 6)
      loss = fn {x, w} -> x |> conv.(w) |> Nx.pow(2) |> Nx.mean() end
      fun = &{conv.(&1, &2), Nx.Defn.grad({&1, &2}, loss)}
      shapes = [{3, 6, 37, 41}, {6, 1, 3, 3}]
      assert_as_in_f64(fun, shapes)

      [x, w] = Enum.map(shapes, &random/1)

      assert_agrees(conv, [x, w],
        mesh: Mesh.new(x: 3),
        input_shardings: [%{2 => :x}, :replicated]
      )
    end
  end

  defn attention(x, w) do
    centred = x - Nx.mean(x, axes: [-1], keep_axes: true)
    x = centred * Nx.rsqrt(Nx.mean(centred * centred, axes: [-1], keep_axes: true) + 0.125)
    scores = Nx.dot(Nx.tanh(Nx.dot(x, w) / 8), [2], [0], x, [2], [0]) / 8
    e = Nx.exp(scores - Nx.reduce_max(scores, axes: [-1], keep_axes: true))
    Nx.dot(e / Nx.sum(e, axes: [-1], keep_axes: true), [2], [0], Nx.sigmoid(x), [1], [0])
  end

  test "bands of products and fused loops, with rows that end inside a vector" do
    assert_as_in_f64(&attention/2, [{3, 131, 83}, {83, 83}])
  end

  defn diffuse(u) do
    while u, _step <- 1..5 do
      p = Nx.pad(u, 0.5, [{1, 1, 0}, {1, 1, 0}])
      (p[[0..-3//1, 1..-2//1]] + p[[2..-1//1, 0..-3//1]] - p[[1..-2//1, 2..-1//1]]) / 4
    end
  end

  defn add_sums(x) do
    while x, _outer <- 1..2 do
      p = Nx.pad(x, 0, [{1, 1, 0}])
      {y, _p} = while({y = x, p}, _inner <- 1..2, do: {y + Nx.sum(p), p})
      y
    end
  end

  test "an inner loop sees the padded state as it was" do
    result = NxShard.jit_apply(&add_sums/1, [Nx.tensor([1, 2, 3, 4])])
    assert Nx.to_flat_list(result) == [201, 202, 203, 204]
  end

  test "a loop that keeps its state padded" do
    assert_as_in_f64(&diffuse/1, [{201, 179}])
    u = random({13, 9})
    opts = [mesh: Mesh.new(x: 3), input_shardings: [%{0 => :x}]]
    assert_agrees(&diffuse/1, [u], opts)
    assert NxShard.explain(&diffuse/1, [u], opts).kernels =~ "swap"
  end
end
