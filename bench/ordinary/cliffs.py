"""The peers' side of cliffs.ex.

The four `loop_` programs have no PyTorch version, which would loop 20,000 times or more in Python.
"""

import numpy as np

from .program import (
    f,
    gradient,
    integers,
    jax,
    jnp,
    lax,
    normal,
    program,
    repeat,
    shared,
    softmax,
    torch,
    uniform,
)
from .signals import frames


@program(uniform(524_000))
def loop_read(x):
    return lax.scan(lambda level, v: (0.99 * level + 0.01 * v, None), 0.0, x)[0]


@program(normal(200_000))
def loop_write(x):
    return lax.scan(lambda level, v: (0.9 * level + 0.1 * v,) * 2, 0.0, x)[1]


@program(normal(40_000))
def loop_write_if(x):
    def step(i, state):
        return lax.cond(x[i] > 0, lambda k, n: (k.at[n].set(x[i]), n + 1), lambda *s: s, *state)

    return lax.fori_loop(0, len(x), step, (jnp.zeros_like(x), 0))


@program(uniform(3, 3, high=0.3, dtype=np.float64), uniform(3, 3, dtype=np.float64))
def loop_3x3(a, noise):
    return lax.fori_loop(0, 20_000, lambda _, p: a @ p @ a.T + noise, jnp.eye(3))


@program(normal(100, 16, 32), normal(32, 256, scale=0.1), normal(64, 256, scale=0.1), normal(256))
def lstm_gradient(xs, *params):
    def loss(wx, wh, b):
        def step(state, x):
            i, forget, g, o = jnp.split(x @ wx + state[0] @ wh + b, 4, 1)
            c = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = lax.scan(step, (jnp.zeros((16, 64)),) * 2, xs)
        return (h * h).mean()

    return gradient(jnp, loss, *params)


@lstm_gradient.in_torch
def _(xs, *params):
    def loss(wx, wh, b):
        # What nn.LSTM calls.
        weights = [wx.T.contiguous(), wh.T.contiguous(), b, torch.zeros_like(b)]
        state = (torch.zeros(1, 16, 64),) * 2
        h = torch.lstm(xs, state, weights, True, 1, 0.0, True, False, False)[1]
        return (h * h).mean()

    return gradient(torch, loss, *params)


@program(normal(1, 64, 200), normal(1, 64, 1024))
def conv_transposed(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1,), [(1023, 1023)], lhs_dilation=(256,))


@conv_transposed.in_torch
def _(x, kernel):
    return f.conv_transpose1d(x, kernel.transpose(0, 1).flip(2), stride=256)


@program(integers(2**21, high=2**32, dtype=np.uint32))
def xor_reduce(x):
    return lax.reduce(x, np.uint32(0), lax.bitwise_xor, (0,))


@xor_reduce.in_torch
def _(x):
    # PyTorch has no such reduction.
    x = x.view(torch.int32)
    while len(x) > 1:
        x = x[: len(x) // 2] ^ x[len(x) // 2 :]
    return x[0]


@shared(normal(1024, 1024, scale=20), normal(1024, 64))
def subnormals(xp, scores, values):
    return softmax(xp, scores) @ values


@program(uniform(4_000_000))
def histogram(x):
    return jnp.bincount(jnp.clip(x * 256, 0, 255).astype(jnp.int32), length=256)


@histogram.in_torch
def _(x):
    return torch.histc(x, 256, 0, 1)


@program(normal(50_000, 128), integers(2048, 50, high=50_000))
def embedding_mean(table, ids):
    return table[ids].mean(1)


@embedding_mean.in_torch
def _(table, ids):
    return f.embedding_bag(ids, table, mode="mean")


def complexes(rng):
    return uniform(2_000_000, low=-1)(rng).view(np.complex64)


@shared(complexes, complexes)
def complex_maths(xp, a, b):
    return xp.abs(a * b / (b + 3) + xp.exp(a))


@shared(uniform(1_000_000, low=-1))
def trigonometry(xp, x):
    return xp.asin(x), xp.tan(x), xp.atan(x)


@shared(uniform(1_000_000, high=10, dtype=np.float64))
def functions_f64(xp, x):
    return xp.sin(x), xp.log1p(x)


@shared(normal(20_000, 3))
def runge_kutta(xp, points):
    def lorenz(p):
        x, y, z = p[:, 0], p[:, 1], p[:, 2]
        return xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], 1)

    def step(_, p):
        k1 = lorenz(p)
        k2 = lorenz(p + 0.005 * k1)
        k3 = lorenz(p + 0.005 * k2)
        k4 = lorenz(p + 0.01 * k3)
        return p + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return repeat(xp, 20, step, points)


@program(*[integers(n, 1024, low=-128, high=128, dtype=np.int8) for n in (512, 1024)])
def product_s8(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


@product_s8.in_torch
def _(a, b):
    return torch._int_mm(a, b)


@shared(uniform(50_000, 3, 3, low=-1))
def inverses_3x3(xp, a):
    return xp.linalg.inv(a + 4 * xp.eye(3))


@program(normal(64, 32_000))
def top_41(logits):
    return lax.top_k(logits, 41)


@top_41.in_torch
def _(logits):
    return logits.topk(41)


@program(normal(960_000))
def stft(signal):
    return jnp.abs(jnp.fft.rfft(frames(signal, 512, 128)))


@stft.in_torch
def _(signal):
    window = torch.hann_window(512)
    return signal.stft(512, 128, window=window, center=False, return_complex=True).abs().T
