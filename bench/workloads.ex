defmodule Bench.Workloads do
  @moduledoc "The workloads of `peers.py`, which also holds their shapes, as ordinary `defn`."

  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @heads 12

  @doc "Shardings that one would write by hand: the split dimension of each input, or nil."
  @spec by_hand() :: [{String.t(), [{atom(), [non_neg_integer() | nil]}]}]
  def by_hand do
    [
      {"train",
       data: [0, 0, nil, nil, nil, nil, nil, nil], tensor: [nil, nil, 1, 0, 0, nil, nil, nil]},
      {"megatron", data: [0, nil, nil], tensor: [nil, 1, 0]},
      {"block", data: [0, nil, nil, nil, nil], tensor: [nil, 1, 0, 1, 0]},
      {"stencil", rows: [0], columns: [1]}
    ]
  end

  @doc "Every workload by name, in the order of the report."
  @spec all() :: [{String.t(), fun()}]
  def all do
    [
      {"matmul", &matmul/2},
      {"matmul_skinny", &matmul/2},
      {"softmax", &softmax/1},
      {"layer_norm", &layer_norm/3},
      {"gelu", &gelu/1},
      {"adam", &adam/4},
      {"column_sum", &column_sum/1},
      {"transpose", &transpose/1},
      {"conv", &conv/2},
      {"stencil", &stencil/1},
      {"kmeans", &kmeans/2},
      {"sort", &sort/1},
      {"scalar_loop", &scalar_loop/1},
      {"tiny_call", &tiny_call/2},
      {"block", &block/5},
      {"train", &train/8},
      {"megatron", &megatron/3}
    ]
  end

  @doc "Those that are worth many cores, with the shapes that `peers.py` gives their inputs."
  @spec large() :: [{String.t(), fun(), [tuple()]}]
  def large do
    rows = {4096, 1024}
    mlp = [{784, 1024}, {1024}, {1024, 1024}, {1024}, {1024, 10}, {10}]

    [
      {"matmul", &__MODULE__.matmul/2, [{2048, 2048}, {2048, 2048}]},
      {"matmul_skinny", &__MODULE__.matmul/2, [{8, 4096}, {4096, 4096}]},
      {"softmax", &__MODULE__.softmax/1, [rows]},
      {"layer_norm", &__MODULE__.layer_norm/3, [rows, {1024}, {1024}]},
      {"gelu", &__MODULE__.gelu/1, [rows]},
      {"adam", &__MODULE__.adam/4, [rows, rows, rows, rows]},
      {"column_sum", &__MODULE__.column_sum/1, [{4096, 4096}]},
      {"transpose", &__MODULE__.transpose/1, [{4096, 2048}]},
      {"conv", &__MODULE__.conv/2, [{16, 64, 56, 56}, {64, 64, 3, 3}]},
      {"stencil", &__MODULE__.stencil/1, [{1024, 1024}]},
      {"kmeans", &__MODULE__.kmeans/2, [{100_000, 32}, {64, 32}]},
      {"sort", &__MODULE__.sort/1, [{1024, 1024}]},
      {"block", &__MODULE__.block/5,
       [{4, 256, 768}, {768, 2304}, {768, 768}, {768, 3072}, {3072, 768}]},
      {"train", &__MODULE__.train/8, [{256, 784}, {256, 10} | mlp]},
      {"megatron", &__MODULE__.megatron/3, [{256, 1024}, {1024, 4096}, {4096, 1024}]}
    ]
  end

  @doc "The label, workload and number of devices of each run on a mesh."
  @spec on_meshes() :: [{String.t(), String.t(), pos_integer()}]
  def on_meshes do
    for name <- ~w(train megatron stencil), size <- [2, 8], do: {"#{name}@#{size}", name, size}
  end

  @doc "These stay out of the means."
  @spec extras() :: [{String.t(), fun() | {:eager, fun()}}]
  def extras do
    [
      {"eigh", &Nx.LinAlg.eigh/1},
      {"svd", &Nx.LinAlg.svd/1},
      {"qr", &Nx.LinAlg.qr/1},
      {"solve", &Nx.LinAlg.solve/2},
      {"fft", &Nx.fft/1},
      {"eager_add", {:eager, &Nx.add/2}},
      {"tiny_nx_jit", {:eager, Nx.Defn.jit(&tiny_call/2, compiler: NxShard)}},
      {"matmul_f16", &matmul/2},
      {"matmul_s8", &matmul/2}
    ]
  end

  @spec matmul(t, t) :: t
  defn matmul(a, b), do: Nx.dot(a, b)

  @spec softmax(t) :: t
  defn softmax(x) do
    e = Nx.exp(x - Nx.reduce_max(x, axes: [-1], keep_axes: true))
    e / Nx.sum(e, axes: [-1], keep_axes: true)
  end

  @spec layer_norm(t, t, t) :: t
  defn layer_norm(x, gain, bias), do: norm(x) * gain + bias

  defnp norm(x) do
    c = x - Nx.mean(x, axes: [-1], keep_axes: true)
    c * Nx.rsqrt(Nx.mean(c * c, axes: [-1], keep_axes: true) + 1.0e-5)
  end

  @spec gelu(t) :: t
  defn gelu(x), do: 0.5 * x * (1 + Nx.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

  @spec adam(t, t, t, t) :: {t, t, t}
  defn adam(p, g, m, v) do
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    {p - 0.001 * m / (Nx.sqrt(v) + 1.0e-8), m, v}
  end

  @spec column_sum(t) :: t
  defn column_sum(x), do: Nx.sum(x, axes: [0])

  @spec transpose(t) :: t
  defn transpose(x), do: Nx.transpose(x)

  @spec conv(t, t) :: t
  defn conv(x, kernel), do: Nx.conv(x, kernel, padding: :same)

  @spec stencil(t) :: t
  defn stencil(u) do
    while u, _step <- 1..100 do
      p = Nx.pad(u, 0.0, [{1, 1, 0}, {1, 1, 0}])
      above = p[[0..-3//1, 1..-2//1]]
      below = p[[2..-1//1, 1..-2//1]]
      left = p[[1..-2//1, 0..-3//1]]
      right = p[[1..-2//1, 2..-1//1]]
      0.25 * (above + below + left + right)
    end
  end

  @spec kmeans(t, t) :: t
  defn kmeans(x, c) do
    nearest = Nx.argmin(Nx.sum(c * c, axes: [1]) - Nx.dot(2 * x, Nx.transpose(c)), axis: 1)
    member = Nx.as_type(Nx.new_axis(nearest, 1) == Nx.iota({Nx.axis_size(c, 0)}), :f32)
    Nx.dot(Nx.transpose(member), x) / Nx.new_axis(max(Nx.sum(member, axes: [0]), 1), 1)
  end

  @spec sort(t) :: t
  defn sort(x), do: Nx.sort(x, axis: -1)

  @spec scalar_loop(t) :: t
  defn scalar_loop(x) do
    while x, _step <- 1..100_000 do
      Nx.sin(x) + 0.5
    end
  end

  @spec tiny_call(t, t) :: t
  defn tiny_call(a, b), do: a + b

  @spec block(t, t, t, t, t) :: t
  defn block(x, qkv, out, up, down) do
    projected = Nx.dot(norm(x), qkv)
    {q, k, v} = {heads(projected, part: 0), heads(projected, part: 1), heads(projected, part: 2)}
    weights = softmax(Nx.dot(q, [3], [0, 1], k, [3], [0, 1]) / 8)

    attended =
      weights
      |> Nx.dot([3], [0, 1], v, [2], [0, 1])
      |> Nx.transpose(axes: [0, 2, 1, 3])
      |> Nx.reshape(Nx.shape(x))

    x = x + Nx.dot(attended, out)
    x + megatron(norm(x), up, down)
  end

  # A third of the projection, as {batch, head, position, feature}.
  defnp heads(projected, opts) do
    {batch, positions, features} = Nx.shape(projected)
    width = div(features, 3)

    projected
    |> Nx.slice_along_axis(opts[:part] * width, width, axis: 2)
    |> Nx.reshape({batch, positions, @heads, :auto})
    |> Nx.transpose(axes: [0, 2, 1, 3])
  end

  @spec train(t, t, t, t, t, t, t, t) :: {t, t, t, t, t, t}
  defn train(x, y, w1, b1, w2, b2, w3, b3) do
    {dw1, db1, dw2, db2, dw3, db3} = grad({w1, b1, w2, b2, w3, b3}, &loss(&1, x, y))

    {w1 - 0.01 * dw1, b1 - 0.01 * db1, w2 - 0.01 * dw2, b2 - 0.01 * db2, w3 - 0.01 * dw3,
     b3 - 0.01 * db3}
  end

  defnp loss({w1, b1, w2, b2, w3, b3}, x, y) do
    h = max(Nx.dot(max(Nx.dot(x, w1) + b1, 0), w2) + b2, 0)
    Nx.mean((Nx.dot(h, w3) + b3 - y) ** 2)
  end

  @spec megatron(t, t, t) :: t
  defn megatron(x, up, down), do: x |> Nx.dot(up) |> gelu() |> Nx.dot(down)
end
