"""The peers' side of simulations.ex."""

import numpy as np

from .program import f, integers, jax, jnp, lax, normal, program, repeat, shared, torch, uniform


@shared(normal(1000, 3), uniform(1000))
def n_body(xp, positions, masses):
    offsets = positions - positions[:, None]
    rsqrt = lax.rsqrt if xp is jnp else torch.rsqrt
    pulls = masses * rsqrt((offsets * offsets).sum(2) + 0.01) ** 3
    return (offsets * pulls[:, :, None]).sum(1)


@shared(integers(500, 500, high=2, dtype=np.uint8))
def life(xp, cells):
    def step(_, cells):
        rows = cells + xp.roll(cells, 1, 0) + xp.roll(cells, -1, 0)
        around = rows + xp.roll(rows, 1, 1) + xp.roll(rows, -1, 1) - cells
        return (around == 3) | (cells & (around == 2))

    return repeat(xp, 20, step, cells)


# Rounding may let a point escape a step sooner.
@shared(uniform(400, low=-2), uniform(300, low=-1), tolerance=1e-3)
def mandelbrot(xp, real, imaginary):
    c = real + 1j * imaginary[:, None]

    def step(_, state):
        counts, z = state
        inside = xp.abs(z) < 2
        return counts + inside, xp.where(inside, z * z + c, z)

    return repeat(xp, 30, step, (xp.zeros(c.shape, dtype=xp.int32), c))[0]


def asian_call(xp, noise):
    prices = 100 * xp.exp((0.0006 + 0.028 * noise).cumsum(1))
    return (prices.mean(1) - 80).clip(0).mean()


# Each library draws its own numbers here and in `metropolis`, so only the estimates agree.
@program(integers(high=1000), tolerance=3e-2)
def monte_carlo(seed):
    return asian_call(jnp, jax.random.normal(jax.random.key(seed), (20_000, 50)))


@monte_carlo.in_torch
def _(seed):
    generator = torch.Generator().manual_seed(int(seed))
    return asian_call(torch, torch.randn(20_000, 50, generator=generator))


def move(xp, x, step, chance):
    return xp.where(xp.log(chance) < 0.5 * ((x - 10) ** 2 - (x + step - 10) ** 2), x + step, x)


@program(integers(high=1000), tolerance=3e-2)
def metropolis(seed):
    def step(_, state):
        key, a, b = jax.random.split(state[1], 3)
        return move(jnp, state[0], jax.random.normal(a, (256,)), jax.random.uniform(b, (256,))), key

    return lax.fori_loop(0, 500, step, (jnp.zeros(256), jax.random.key(seed)))[0].mean()


@metropolis.in_torch
def _(seed):
    x, generator = torch.zeros(256), torch.Generator().manual_seed(int(seed))
    for _ in range(500):
        x = move(
            torch, x, torch.randn(256, generator=generator), torch.rand(256, generator=generator)
        )
    return x.mean()


@shared(*[uniform(300_000, low=high / 4, high=high, dtype=np.float64) for high in (200, 200, 2)])
def options_f64(xp, spot, strike, years):
    def cdf(x):
        return 0.5 + 0.5 * (lax.erf if xp is jnp else torch.erf)(x / 2**0.5)

    spread = 0.25 * xp.sqrt(years)
    d = (xp.log(spot / strike) + 0.0625 * years) / spread
    return spot * cdf(d) - strike * xp.exp(-0.03125 * years) * cdf(d - spread)


def mean_around(u):
    i = slice(1, -1)
    return (
        u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
    ) / 6


@program(uniform(100, 100, 100))
def heat_3d(u):
    return lax.fori_loop(0, 10, lambda _, u: u.at[1:-1, 1:-1, 1:-1].set(mean_around(u)), u)


@heat_3d.in_torch
def _(u):
    u = u.clone()
    for _ in range(10):
        u[1:-1, 1:-1, 1:-1] = mean_around(u)
    return u


@shared(normal(1001, dtype=np.float64))
def wave_f64(xp, u):
    def step(_, state):
        u, before = state
        curvature = (jnp.pad if xp is jnp else f.pad)(xp.diff(u, n=2), (1, 1))
        return 2 * u - before + 0.25 * curvature, u

    return repeat(xp, 2000, step, (u, u))[0]


def positive_definite(rng):
    a = rng.standard_normal((700, 700))
    return a @ a.T / 700 + np.eye(700)


@shared(positive_definite, normal(700, dtype=np.float64))
def conjugate_gradient(xp, a, b):
    def step(_, state):
        x, r, p = state
        q = a @ p
        size = r @ r / (p @ q)
        rest = r - size * q
        return x + size * p, rest, rest + rest @ rest / (r @ r) * p

    return repeat(xp, 30, step, (xp.zeros_like(b), b, b))[0]


@shared(uniform(300, 300))
def shortest_paths(xp, lengths):
    return repeat(xp, 300, lambda k, d: xp.minimum(d, d[:, k, None] + d[k]), lengths)


@shared(integers(1_000_000, high=2**63, dtype=np.int64))
def hash_s64(_xp, x):
    x = (x ^ (x >> 30)) * 0x3F58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x14D049BB133111EB
    return x ^ (x >> 31)
