"""The peers' side of recommenders.ex."""

import numpy as np

from .program import (
    gradient,
    integers,
    jnp,
    lax,
    normal,
    program,
    relu,
    repeat,
    segment_sum,
    shared,
    torch,
    uniform,
)


def rows(xp, table, ids):
    """PyTorch's embedding is faster than its indexing, and so is its gradient."""
    return table[ids] if xp is jnp else torch.embedding(table, ids)


@shared(
    normal(6040, 32, scale=0.1),
    normal(3706, 32, scale=0.1),
    integers(50_000, high=6040),
    integers(50_000, high=3706),
    uniform(50_000, low=1, high=5),
)
def factorization(xp, users, items, user_ids, item_ids, ratings):
    def loss(users, items):
        predicted = (rows(xp, users, user_ids) * rows(xp, items, item_ids)).sum(1)
        return ((predicted - ratings) ** 2).sum()

    by_user, by_item = gradient(xp, loss, users, items)
    return users - 0.01 * by_user, items - 0.01 * by_item


@shared(normal(3706, 16), integers(2000, 40, high=3706), uniform(2000, 40, low=1, high=5))
def als_step(xp, items, rated, ratings):
    factors = rows(xp, items, rated)
    grams = factors.mT @ factors + xp.eye(16)
    return xp.linalg.solve(grams, factors.mT @ ratings[:, :, None])[:, :, 0]


@shared(normal(20_000, 384, dtype=np.float16), normal(384))
def cosine_search(xp, corpus, query):
    corpus = xp.asarray(corpus, dtype=xp.float32)
    scores = corpus @ query / (xp.linalg.norm(corpus, axis=1) * xp.linalg.norm(query))
    return lax.top_k(scores, 10) if xp is jnp else scores.topk(10)


@program(*[integers(n, 4, high=2**64, dtype=np.uint64) for n in (20_000, 16)])
def hamming_search(codes, queries):
    return lax.population_count(queries[:, None] ^ codes).sum(2).min(1)


@hamming_search.in_torch
def _(codes, queries):
    # PyTorch has no population count.
    x = queries.view(torch.int64)[:, None] ^ codes.view(torch.int64)
    x -= (x >> 1) & 0x5555555555555555
    x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333)
    x = (x + (x >> 4)) & 0x0F0F0F0F0F0F0F0F
    return (x * 0x0101010101010101 >> 56).sum(2).amin(1)


@shared(integers(500_000, high=50_000), integers(500_000, high=50_000))
def pagerank(xp, sources, targets):
    degrees = segment_sum(xp, xp.ones(len(sources)), sources, 50_000).clip(1)

    def step(_, ranks):
        return 0.15 + 0.85 * segment_sum(xp, xp.take(ranks / degrees, sources), targets, 50_000)

    return repeat(xp, 10, step, xp.ones(50_000))


@shared(normal(100_000, 10, scale=0.1), integers(8192, 39, high=100_000))
def pairwise_fields(xp, table, ids):
    v = rows(xp, table, ids)
    return 1 / (1 + xp.exp(-0.5 * (v.sum(1) ** 2 - (v * v).sum(1)).sum(1)))


@shared(normal(10_000, 64), normal(64, 64), *[integers(100_000, high=10_000)] * 2)
def graph_layer(xp, x, w, sources, targets):
    return relu(xp, segment_sum(xp, rows(xp, x @ w, sources), targets, len(x)))
