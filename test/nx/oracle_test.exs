defmodule NxShard.OracleTest do
  # BinaryBackend shares faults with us, and is too slow for the sizes that reach the fast paths.
  use NxShard.Case, async: true

  import NxShard.Oracle

  alias Nx.LinAlg

  setup do: seed(7) && :ok

  defp with_gradient(fun) when is_function(fun, 1),
    do: &{fun.(&1), Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.sin(fun.(x))) end)}

  defp with_gradient(fun),
    do: &{fun.(&1, &2), Nx.Defn.grad({&1, &2}, fn {x, y} -> Nx.sum(Nx.sin(fun.(x, y))) end)}

  defp each(functions, x), do: List.to_tuple(for f <- functions, do: apply(Nx, f, [x]))

  test "padding never wins a window" do
    for {op, shift} <- [window_max: -2, window_min: 2, window_sum: 0],
        {label, padding} <- [same: :same, uneven: [{0, 0}, {2, 1}, {0, 2}]] do
      pool =
        &apply(Nx, op, [Nx.add(&1, shift), {1, 3, 3}, [strides: [1, 2, 1], padding: padding]])

      assert_as_fixture("#{op}_#{label}", with_gradient(pool), [{2, 7, 6}])
    end
  end

  test "dilated windows" do
    opts = [strides: [1, 2], padding: [{1, 1}, {2, 2}], window_dilations: [3, 2]]

    for op <- [:window_max, :window_product],
        do:
          assert_as_fixture("#{op}_dilated", &apply(Nx, op, [Nx.subtract(&1, 2), {2, 3}, opts]), [
            {6, 9}
          ])
  end

  for {name, opts, shapes} <- [
        {"winograd", [], [{4, 32, 11, 13}, {64, 32, 3, 3}]},
        {"channels_last", [input_permutation: [0, 3, 1, 2], output_permutation: [0, 3, 1, 2]],
         [{4, 11, 13, 32}, {64, 32, 3, 3}]},
        {"depthwise", [feature_group_size: 6], [{3, 6, 37, 41}, {6, 1, 3, 3}]},
        {"depthwise_strided", [strides: 2, feature_group_size: 6],
         [{3, 6, 37, 41}, {6, 1, 3, 3}]},
        {"dilated", [strides: [2, 1], padding: [{1, 2}, {0, 3}], kernel_dilation: [2, 3]],
         [{2, 3, 9, 10}, {5, 3, 3, 2}]},
        {"transposed", [padding: [{2, 2}, {1, 1}], input_dilation: [2, 3]],
         [{2, 3, 5, 4}, {4, 3, 3, 2}]}
      ] do
    test "a convolution and its gradients: #{name}" do
      conv = &Nx.conv(&1, Nx.divide(&2, 8), Keyword.put_new(unquote(opts), :padding, :same))

      assert_as_fixture(
        "conv_#{unquote(name)}",
        with_gradient(conv),
        unquote(Macro.escape(shapes))
      )
    end
  end

  test "each kind of matmul" do
    for {name, {rows, depth, columns}} <- [
          tiny: {3, 5, 2},
          few_rows: {7, 301, 211},
          short_sums: {90, 9, 70},
          tiles: {131, 301, 83}
        ] do
      product = with_gradient(&Nx.divide(Nx.dot(&1, &2), 8))
      assert_as_fixture("dot_#{name}", product, [{rows, depth}, {depth, columns}])
    end
  end

  defn attention(x, w) do
    centred = x - Nx.mean(x, axes: [-1], keep_axes: true)
    x = centred * Nx.rsqrt(Nx.mean(centred * centred, axes: [-1], keep_axes: true) + 0.125)
    scores = Nx.dot(Nx.tanh(Nx.dot(x, w) / 8), [2], [0], x, [2], [0]) / 8
    e = Nx.exp(scores - Nx.reduce_max(scores, axes: [-1], keep_axes: true))
    Nx.dot(e / Nx.sum(e, axes: [-1], keep_axes: true), [2], [0], Nx.sigmoid(x), [1], [0])
  end

  test "tiled fusion groups of matmuls and fused loops, with rows that end inside a vector" do
    shapes = [{3, 131, 83}, {83, 83}]
    assert_as_fixture("attention", &attention/2, shapes)
    # The gradient's terms nearly cancel, which costs f32 a digit.
    gradient = &Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.sin(attention(x, &2))) end)
    assert_as_fixture("attention_gradient", gradient, shapes, 1.0e-4)
  end

  defn diffuse(u) do
    while u, _step <- 1..5 do
      p = Nx.pad(u, 0.5, [{1, 1, 0}, {1, 1, 0}])
      (p[[0..-3//1, 1..-2//1]] + p[[2..-1//1, 0..-3//1]] - p[[1..-2//1, 2..-1//1]]) / 4
    end
  end

  test "a loop that keeps its state padded" do
    assert_as_fixture("stencil", &diffuse/1, [{201, 179}])
    u = random({13, 9})
    opts = [mesh: Mesh.new(x: 3), input_shardings: [%{0 => :x}]]
    assert_agrees(&diffuse/1, [u], opts)
    assert NxShard.explain(&diffuse/1, [u], opts).kernels =~ "swap"
  end

  defn reductions(x) do
    {Nx.sum(x, axes: [0]), Nx.sum(x, axes: [1]), Nx.reduce_max(x, axes: [0]),
     Nx.reduce_min(x, axes: [1]), Nx.argmax(x, axis: 1), Nx.argmin(x, axis: 0),
     Nx.variance(x, axes: [1])}
  end

  defn scans(x) do
    {Nx.cumulative_sum(x, axis: 1), Nx.cumulative_max(x, reverse: true),
     Nx.cumulative_product(1 + x / 64)}
  end

  test "reductions and scans, along rows and down columns" do
    assert_as_fixture("reductions", &reductions/1, [{203, 301}])
    assert_as_fixture("scans", &scans/1, [{67, 301}])
  end

  test "sorts" do
    sorts = &{Nx.sort(&1, axis: 1), Nx.argsort(&1, axis: 1, direction: :desc), Nx.sort(&1)}
    assert_as_fixture("sorts", sorts, [{37, 1001}])
    assert_as_fixture("top_k", &{Nx.top_k(&1, k: 5), Nx.top_k(&1, k: 70)}, [{9, 3001}])
  end

  test "Fourier transforms, padded and of prime length" do
    transforms =
      &{Nx.fft(&1, axis: 0), Nx.fft(&1, length: 128),
       Nx.ifft(Nx.complex(&1, &2), length: 97, axis: 1)}

    assert_as_fixture("fft", transforms, [{6, 35, 60}, {6, 35, 60}])
  end

  test "lookups with repeated indices" do
    lookup = &Nx.take(&1, Nx.remainder(Nx.pow(Nx.iota({900}), 2), 101))
    assert_as_fixture("lookups", with_gradient(lookup), [{101, 48}])
  end

  test "elementary functions" do
    anywhere = ~w(exp expm1 sin cos tanh atan asinh cbrt erf erfc sigmoid)a
    assert_as_fixture("elementary", &each(anywhere, Nx.multiply(&1, 8)), [{4099}])
    assert_as_fixture("bounded", &each(~w(log1p asin acos atanh tan erf_inv)a, &1), [{4099}])
  end

  defn solvers(a, b) do
    dominant = a + 8 * Nx.eye(20)
    {LinAlg.solve(dominant, b), LinAlg.invert(dominant), LinAlg.determinant(a)}
  end

  defn spectra(a) do
    {{_u, s, _vt}, {values, _vectors}} = {LinAlg.svd(a), LinAlg.eigh(a + Nx.transpose(a))}
    {s, Nx.sort(values), LinAlg.cholesky(Nx.dot(a, [1], a, [1]) + Nx.eye(30))}
  end

  defn low_rank(a, b) do
    product = Nx.dot(Nx.floor(4 * a), Nx.floor(4 * b))
    {LinAlg.pinv(product), LinAlg.pinv(Nx.transpose(product))}
  end

  @tag :openblas
  test "linear algebra" do
    assert_as_fixture("solvers", &solvers/2, [{3, 20, 20}, {3, 20, 4}])
    assert_as_fixture("spectra", &spectra/1, [{30, 30}])
    assert_as_fixture("pinv_rank_3", &low_rank/2, [{12, 3}, {3, 7}])
    assert_as_fixture("pinv_rank_20", &low_rank/2, [{90, 20}, {20, 60}])
  end
end
