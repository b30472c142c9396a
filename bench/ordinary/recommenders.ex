defmodule Bench.Ordinary.Recommenders do
  @moduledoc "Embeddings, similarity search and graphs."

  import Bench.Ordinary.Common
  import Nx.Defn

  @typep t :: Nx.Tensor.t()

  @spec factorization(t, t, t, t, t) :: {t, t}
  defn factorization(users, items, user_ids, item_ids, ratings) do
    {by_user, by_item} =
      grad({users, items}, fn {users, items} ->
        predicted = Nx.sum(Nx.take(users, user_ids) * Nx.take(items, item_ids), axes: [1])
        Nx.sum((predicted - ratings) ** 2)
      end)

    {users - 0.01 * by_user, items - 0.01 * by_item}
  end

  @spec als_step(t, t, t) :: t
  defn als_step(items, rated, ratings) do
    factors = Nx.take(items, rated)
    grams = Nx.dot(factors, [1], [0], factors, [1], [0]) + Nx.eye(Nx.axis_size(items, 1))
    Nx.LinAlg.solve(grams, Nx.dot(factors, [1], [0], ratings, [1], [0]))
  end

  @spec cosine_search(t, t) :: {t, t}
  defn cosine_search(corpus, query) do
    corpus = Nx.as_type(corpus, :f32)
    norms = Nx.sqrt(Nx.sum(corpus * corpus, axes: [1]))
    Nx.top_k(Nx.dot(corpus, query) / (norms * Nx.LinAlg.norm(query)), k: 10)
  end

  @spec hamming_search(t, t) :: t
  defn hamming_search(codes, queries) do
    bits = Nx.population_count(Nx.bitwise_xor(Nx.new_axis(queries, 1), codes))
    bits |> Nx.sum(axes: [2]) |> Nx.reduce_min(axes: [1])
  end

  @spec pagerank(t, t) :: t
  defn pagerank(sources, targets) do
    degrees = Nx.max(bincount(Nx.broadcast(0, {50_000}), sources), 1)

    {ranks, _graph} =
      while {ranks = Nx.broadcast(1.0, degrees), {sources, targets, degrees}}, _i <- 1..10 do
        shares = Nx.take(ranks / degrees, sources)
        received = segment_sum(Nx.broadcast(0.0, ranks), targets, shares)
        {0.15 + 0.85 * received, {sources, targets, degrees}}
      end

    ranks
  end

  @spec pairwise_fields(t, t) :: t
  defn pairwise_fields(table, ids) do
    v = Nx.take(table, ids)
    Nx.sigmoid(0.5 * Nx.sum(Nx.sum(v, axes: [1]) ** 2 - Nx.sum(v * v, axes: [1]), axes: [1]))
  end

  @spec graph_layer(t, t, t, t) :: t
  defn graph_layer(x, w, sources, targets) do
    messages = Nx.take(Nx.dot(x, w), sources)
    Nx.max(segment_sum(Nx.broadcast(0.0, x), targets, messages), 0)
  end
end
