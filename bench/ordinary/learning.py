"""The peers' side of learning.ex."""

import numpy as np

from .program import (
    cross_entropy,
    f,
    gradient,
    integers,
    jax,
    jnp,
    lax,
    normal,
    program,
    repeat,
    segment_sum,
    shared,
    softmax,
    squared_distances,
    torch,
    uniform,
)


# Rounding may swap two neighbours.
@program(normal(10_000, 20), integers(10_000, high=10), normal(500, 20), tolerance=1e-2)
def neighbours(train, labels, queries):
    nearest = lax.top_k(-squared_distances(queries, train), 5)[1]
    return jax.nn.one_hot(labels[nearest], 10).sum(1).argmax(1)


@neighbours.in_torch
def _(train, labels, queries):
    nearest = squared_distances(queries, train).topk(5, largest=False).indices
    return f.one_hot(labels[nearest], 10).sum(1).argmax(1)


# Rounding may move a point to another cluster.
@shared(normal(30_000, 3), tolerance=1e-2)
def lloyd(xp, x):
    def step(_, centres):
        distances = ((x[:, None] - centres) ** 2).sum(2) if xp is jnp else torch.cdist(x, centres)
        nearest = distances.argmin(1)
        counts = segment_sum(xp, xp.ones(len(x)), nearest, 8)
        return segment_sum(xp, x, nearest, 8) / counts[:, None]

    return repeat(xp, 10, step, x[:8])


@shared(normal(20_000, 7))
def mixture_em(xp, x):
    def step(_, state):
        means, variances = state
        terms = (x[:, None] - means) ** 2 / variances + xp.log(variances)
        shares = softmax(xp, -0.5 * terms.sum(2))
        totals = shares.sum(0)[:, None]
        means = shares.T @ x / totals
        return means, shares.T @ (x * x) / totals - means * means

    return repeat(xp, 5, step, (x[:6], xp.ones_like(x[:6])))


@shared(lambda rng: normal(5000, 50)(rng) * np.float32(0.9) ** np.arange(50, dtype=np.float32))
def pca(xp, x):
    centred = x - x.mean(0)
    _, s, vt = xp.linalg.svd(centred, full_matrices=False)
    return s, centred @ vt[:10].T @ vt[:10]


@shared(normal(20_000, 100, dtype=np.float64), normal(20_000, dtype=np.float64))
def ridge_f64(xp, x, y):
    return xp.linalg.solve(x.T @ x + xp.eye(x.shape[1]), y @ x)


@shared(normal(10_000, 30), integers(10_000, high=3))
def logistic(xp, x, labels):
    def step(_, w):
        return w - 0.5 * gradient(xp, lambda w: cross_entropy(xp, x @ w, labels), w)[0]

    return repeat(xp, 20, step, xp.zeros((x.shape[1], 3)))


@shared(integers(4000, 1000, high=4, dtype=np.uint8), integers(4000, high=20))
def naive_bayes(xp, counts, labels):
    counts = xp.asarray(counts, dtype=xp.float32)
    members = xp.asarray(labels[:, None] == xp.arange(20), dtype=xp.float32)
    totals = members.T @ counts + 1
    return counts @ xp.log(totals / totals.sum(1)[:, None]).T + xp.log(members.mean(0))


@shared(uniform(1000, 1000, high=2e-6), normal(1000, 2))
def tsne_step(xp, p, y):
    differences = y[:, None] - y
    kernel = (1 - xp.eye(len(y))) / (1 + (differences**2).sum(2))
    forces = (p - kernel / kernel.sum()) * kernel
    return 4 * (forces[:, :, None] * differences).sum(1)


def posterior(xp, solve, x, y, queries):
    lower = xp.linalg.cholesky(xp.exp(-0.5 * squared_distances(x, x)) + xp.eye(len(y)))
    v = solve(lower, xp.exp(-0.5 * squared_distances(x, queries)))
    return solve(lower, y[:, None])[:, 0] @ v, 1 - (v * v).sum(0)


@program(normal(1000, 4), normal(1000), normal(200, 4))
def gaussian_process(*args):
    return posterior(jnp, lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True), *args)


@gaussian_process.in_torch
def _(*args):
    return posterior(torch, lambda a, b: torch.linalg.solve_triangular(a, b, upper=False), *args)


@shared(normal(2000, 30), integers(100, 256, high=30), normal(100, 256), normal(100, 256))
def forest(xp, x, features, thresholds, leaves):
    roots = xp.arange(len(features)) * 256
    along = jnp.take_along_axis if xp is jnp else lambda x, i, axis: x.gather(axis, i)

    def descend(_, nodes):
        at = roots + nodes
        return 2 * nodes + (along(x, xp.take(features, at), 1) > xp.take(thresholds, at))

    nodes = repeat(xp, 8, descend, xp.ones((len(x), len(roots)), dtype=roots.dtype))
    return xp.take(leaves, roots + nodes - 256).mean(1)


def knots(rng):
    return np.cumsum(uniform(1024, low=0.5, high=1.5)(rng))


@shared(knots, normal(1024), uniform(300_000, low=2, high=950))
def interpolate(xp, knots, values, x):
    low = xp.searchsorted(knots, x, side="right") - 1
    x0, x1, y0, y1 = knots[low], knots[low + 1], values[low], values[low + 1]
    return y0 + (x - x0) / (x1 - x0) * (y1 - y0)


@program(normal(24, 24), normal(50, 24), integers(2000, high=50))
def hmm_viterbi(transitions, emissions, symbols):
    def step(scores, symbol):
        paths = scores[:, None] + transitions
        return paths.max(0) + emissions[symbol], paths.argmax(0)

    return lax.scan(step, jnp.zeros(24), symbols)


@hmm_viterbi.in_torch
def _(transitions, emissions, symbols):
    scores, pointers = torch.zeros(24), []
    for emission in emissions[symbols]:
        best, pointer = (scores[:, None] + transitions).max(0)
        scores = best + emission
        pointers.append(pointer)
    return scores, torch.stack(pointers)
