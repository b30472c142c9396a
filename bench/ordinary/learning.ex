defmodule Bench.Ordinary.Learning do
  @moduledoc "Clustering, regression and classification, of the kinds that Scholar has."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec neighbours(t, t, t) :: t
  defn neighbours(train, labels, queries) do
    {_distances, nearest} = Nx.top_k(-squared_distances(queries, train), k: 5)
    votes = Nx.new_axis(Nx.take(labels, nearest), 2) == Nx.iota({10})
    votes |> Nx.sum(axes: [1]) |> Nx.argmax(axis: 1)
  end

  @spec lloyd(t) :: t
  defn lloyd(x) do
    {centres, _x} =
      while {centres = x[0..7], x}, _i <- 1..10 do
        distances = Nx.sum((Nx.new_axis(x, 1) - centres) ** 2, axes: [2])
        nearest = Nx.argmin(distances, axis: 1)
        counts = bincount(Nx.broadcast(0, {8}), nearest)
        {segment_sum(Nx.broadcast(0.0, centres), nearest, x) / Nx.new_axis(counts, 1), x}
      end

    centres
  end

  @spec mixture_em(t) :: {t, t}
  defn mixture_em(x) do
    means = x[0..5]

    {means, variances, _x} =
      while {means, variances = Nx.broadcast(1.0, means), x}, _i <- 1..5 do
        terms = (Nx.new_axis(x, 1) - means) ** 2 / variances + Nx.log(variances)
        shares = softmax(-0.5 * Nx.sum(terms, axes: [2]))
        totals = Nx.new_axis(Nx.sum(shares, axes: [0]), 1)
        means = Nx.dot(shares, [0], x, [0]) / totals
        {means, Nx.dot(shares, [0], x * x, [0]) / totals - means * means, x}
      end

    {means, variances}
  end

  @spec pca(t) :: {t, t}
  defn pca(x) do
    centred = x - Nx.mean(x, axes: [0])
    {_u, s, vt} = Nx.LinAlg.svd(centred, full_matrices?: false)
    {s, centred |> Nx.dot([1], vt[0..9], [1]) |> Nx.dot(vt[0..9])}
  end

  @spec ridge_f64(t, t) :: t
  defn ridge_f64(x, y) do
    gram = Nx.dot(x, [0], x, [0]) + Nx.eye(Nx.axis_size(x, 1))
    Nx.LinAlg.solve(gram, Nx.dot(y, x))
  end

  @spec logistic(t, t) :: t
  defn logistic(x, labels) do
    {w, _x, _labels} =
      while {w = Nx.broadcast(0.0, {Nx.axis_size(x, 1), 3}), x, labels}, _i <- 1..20 do
        {w - 0.5 * grad(w, &cross_entropy(Nx.dot(x, &1), labels)), x, labels}
      end

    w
  end

  @spec naive_bayes(t, t) :: t
  defn naive_bayes(counts, labels) do
    members = Nx.as_type(Nx.new_axis(labels, 1) == Nx.iota({20}), :f32)
    totals = Nx.dot(members, [0], counts, [0]) + 1
    logs = Nx.log(totals / Nx.sum(totals, axes: [1], keep_axes: true))
    Nx.dot(counts, [1], logs, [1]) + Nx.log(Nx.mean(members, axes: [0]))
  end

  @spec tsne_step(t, t) :: t
  defn tsne_step(p, y) do
    differences = Nx.new_axis(y, 1) - y
    kernel = (1 - Nx.eye(Nx.shape(p))) / (1 + Nx.sum(differences ** 2, axes: [2]))
    forces = (p - kernel / Nx.sum(kernel)) * kernel
    4 * Nx.sum(Nx.new_axis(forces, 2) * differences, axes: [1])
  end

  @spec gaussian_process(t, t, t) :: {t, t}
  defn gaussian_process(x, y, queries) do
    kernel = Nx.exp(-0.5 * squared_distances(x, x)) + Nx.eye(Nx.size(y))
    l = Nx.LinAlg.cholesky(kernel)
    v = Nx.LinAlg.triangular_solve(l, Nx.exp(-0.5 * squared_distances(x, queries)))
    {Nx.dot(Nx.LinAlg.triangular_solve(l, y), v), 1 - Nx.sum(v * v, axes: [0])}
  end

  @spec forest(t, t, t, t) :: t
  defn forest(x, features, thresholds, leaves) do
    roots = Nx.iota({1, Nx.axis_size(features, 0)}) * Nx.axis_size(features, 1)
    nodes = Nx.broadcast(1, {Nx.axis_size(x, 0), Nx.size(roots)})
    {features, thresholds} = {Nx.flatten(features), Nx.flatten(thresholds)}

    {nodes, _rest} =
      while {nodes, {x, roots, features, thresholds}}, _depth <- 1..8 do
        values = Nx.take_along_axis(x, Nx.take(features, roots + nodes), axis: 1)
        right = values > Nx.take(thresholds, roots + nodes)
        {2 * nodes + right, {x, roots, features, thresholds}}
      end

    Nx.mean(Nx.take(Nx.flatten(leaves), roots + nodes - 256), axes: [1])
  end

  @spec interpolate(t, t, t) :: t
  defn interpolate(knots, values, x) do
    {low, _width, _knots, _x} =
      while {low = Nx.broadcast(0, x), width = div(Nx.size(knots), 2), knots, x}, width > 0 do
        {Nx.select(Nx.take(knots, low + width) <= x, low + width, low), div(width, 2), knots, x}
      end

    {x0, x1} = {Nx.take(knots, low), Nx.take(knots, low + 1)}
    {y0, y1} = {Nx.take(values, low), Nx.take(values, low + 1)}
    y0 + (x - x0) / (x1 - x0) * (y1 - y0)
  end

  @spec hmm_viterbi(t, t, t) :: {t, t}
  defn hmm_viterbi(transitions, emissions, symbols) do
    scores = Nx.broadcast(0.0, {Nx.axis_size(transitions, 0)})
    pointers = Nx.broadcast(0, {Nx.size(symbols), Nx.size(scores)})

    {scores, pointers, _rest} =
      while {scores, pointers, {transitions, emissions, symbols}},
            t <- 0..(Nx.size(symbols) - 1) do
        paths = Nx.new_axis(scores, 1) + transitions
        pointers = Nx.put_slice(pointers, [t, 0], Nx.argmax(paths, axis: 0, keep_axis: true))
        scores = Nx.reduce_max(paths, axes: [0]) + emissions[symbols[t]]
        {scores, pointers, {transitions, emissions, symbols}}
      end

    {scores, pointers}
  end
end
