"""The peers' side of statistics.ex."""

import numpy as np

from .program import f, integers, jnp, lax, normal, program, segment_sum, shared, torch, uniform


@shared(normal(50_000, 67))
def correlation(xp, x):
    return xp.corrcoef(x.T)


@shared(uniform(200_003, 13))
def standardize(xp, x):
    return (x - x.mean(0)) / xp.std(x, axis=0, correction=0)


@program(normal(10_001, 24))
def medians(x):
    return jnp.median(x, 0)


@medians.in_torch
def _(x):
    return x.median(0).values


@shared(uniform(100_000, 10, dtype=np.float64), tolerance=1e-8)
def moments_f64(_xp, x):
    centred = x - x.mean(0)
    variance = (centred**2).mean(0)
    return (centred**3).mean(0) / variance**1.5, (centred**4).mean(0) / variance**2


@shared(normal(200, 1000))
def ranks(xp, x):
    return xp.argsort(xp.argsort(x, axis=1, stable=True), axis=1)


@shared(uniform(5000), integers(500, 5000, high=5000))
def bootstrap(xp, sample, draws):
    means = xp.take(sample, draws).mean(1)
    return means.mean(), xp.std(means, correction=0)


@shared(uniform(200_000, 16), integers(200_000, high=100))
def group_means(xp, x, groups):
    counts = segment_sum(xp, xp.ones(len(x)), groups, 100)
    return segment_sum(xp, x, groups, 100) / counts[:, None]


@program(normal(300_000, 10), integers(300_000, high=10))
def confusion(scores, labels):
    return jnp.zeros((10, 10), jnp.int32).at[labels, scores.argmax(1)].add(1)


@confusion.in_torch
def _(scores, labels):
    return torch.bincount(10 * labels + scores.argmax(1), minlength=100).reshape(10, 10)


@shared(normal(200_000), lambda rng: (rng.random(200_000) < 0.3).astype(np.float32))
def roc_auc(xp, scores, labels):
    hits = labels[xp.argsort(scores, descending=True)]
    return (hits.cumsum(0) * (1 - hits)).sum() / (hits.sum() * (1 - hits).sum())


def rolling(mean_of, prices):
    mean = mean_of(prices)
    return (prices[:, 29:] - mean) / (mean_of(prices * prices) - mean * mean) ** 0.5


@program(normal(200, 2520))
def rolling_scores(prices):
    return rolling(
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 30), (1, 1), "VALID") / 30, prices
    )


@rolling_scores.in_torch
def _(prices):
    return rolling(lambda x: f.avg_pool1d(x, 30, 1), prices)


@shared(normal(10_000), uniform(500, low=-3, high=3))
def density(xp, sample, grid):
    z = (grid[:, None] - sample) / 0.2
    return xp.exp(-0.5 * z * z).mean(1) / (0.2 * 2.5066283)


@program(normal(2520, 300, scale=0.01, dtype=np.float64))
def drawdown_f64(returns):
    wealth = (1 + returns).cumprod(0)
    return (1 - wealth / lax.cummax(wealth, 0)).max(0)


@drawdown_f64.in_torch
def _(returns):
    wealth = (1 + returns).cumprod(0)
    return (1 - wealth / wealth.cummax(0).values).amax(0)


def with_gaps(rng):
    x = uniform(100_000, 21)(rng)
    return np.where(rng.random(x.shape) < 0.1, np.float32("nan"), x)


@shared(with_gaps)
def impute(xp, x):
    return xp.where(xp.isnan(x), xp.nanmean(x, 0), x)


@shared(integers(500_000, high=2**33, dtype=np.int64))
def clock_fields(_xp, seconds):
    minutes = seconds // 60
    hours = minutes // 60
    return minutes % 60, hours % 24, hours // 24 % 7
