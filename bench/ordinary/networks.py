"""The peers' side of networks.ex. PyTorch sees the same memory as channels-last tensors."""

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
    relu,
    repeat,
    shared,
    torch,
    uniform,
)

LAYOUT = ("NHWC", "HWIO", "NHWC")


def weights(*shape):
    return normal(*shape, scale=np.prod(shape[:-1]) ** -0.5)


def planes(x):
    return x.permute(0, 3, 1, 2)


def channels(x):
    return x.permute(0, 2, 3, 1)


def conv(xp, x, kernel, stride=1, padding=1, groups=1):
    if xp is torch:
        kernel = kernel.permute(3, 2, 0, 1)
        return channels(f.conv2d(planes(x), kernel, None, stride, padding, 1, groups))
    strides, pads = (stride,) * 2, [(padding, padding)] * 2
    return lax.conv_general_dilated(x, kernel, strides, pads, None, None, LAYOUT, groups)


def upsample(xp, x, kernel):
    if xp is torch:
        kernel = kernel.permute(2, 3, 0, 1).flip(2, 3)
        return channels(f.conv_transpose2d(planes(x), kernel, stride=2, padding=1))
    return lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT)


def pool(xp, x):
    if xp is torch:
        return channels(f.max_pool2d(planes(x), 2))
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def batch_norm(xp, x):
    if xp is torch:
        return channels(f.batch_norm(planes(x), None, None, training=True))
    return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)


# Rounding may change which pixel wins a window.
@shared(
    uniform(64, 28, 28, 1),
    integers(64, high=10),
    weights(3, 3, 1, 16),
    weights(3, 3, 16, 32),
    weights(1568, 10),
    tolerance=1e-2,
)
def cnn_gradient(xp, images, labels, *params):
    def loss(k1, k2, w):
        h = pool(xp, relu(xp, conv(xp, pool(xp, relu(xp, conv(xp, images, k1))), k2)))
        return cross_entropy(xp, h.reshape(64, -1) @ w, labels)

    return gradient(xp, loss, *params)


@shared(normal(32, 32, 32, 16), weights(3, 3, 16, 32), weights(3, 3, 32, 64))
def strided_gradient(xp, x, *params):
    def loss(k1, k2):
        return (conv(xp, xp.tanh(batch_norm(xp, conv(xp, x, k1, 2))), k2, 2) ** 2).mean()

    return gradient(xp, loss, *params)


@shared(normal(32, 7, 7, 64), uniform(32, 28, 28, 3), weights(4, 4, 64, 32), weights(4, 4, 32, 3))
def decoder_gradient(xp, z, images, *params):
    def loss(k1, k2):
        return ((upsample(xp, xp.tanh(upsample(xp, z, k1)), k2) - images) ** 2).mean()

    return gradient(xp, loss, *params)


@shared(
    normal(4, 56, 56, 24), weights(1, 1, 24, 144), weights(3, 3, 1, 144), weights(1, 1, 144, 24)
)
def separable_block(xp, x, expand, depthwise, project):
    h = conv(xp, conv(xp, x, expand, padding=0).clip(0, 6), depthwise, groups=144).clip(0, 6)
    return x + conv(xp, h, project, padding=0)


@shared(
    integers(32, 200, high=10_000),
    integers(32, high=4),
    normal(10_000, 50),
    normal(64, 50, 5, scale=0.05),
    weights(64, 4),
)
def text_gradient(xp, ids, labels, *params):
    def loss(table, kernel, w):
        if xp is torch:
            h = f.conv1d(f.embedding(ids, table).mT, kernel)
        else:
            h = lax.conv(table[ids].mT, kernel, (1,), "VALID")
        return cross_entropy(xp, xp.tanh(h).mean(2) @ w, labels)

    return gradient(xp, loss, *params)


@program(normal(200, 8, 40), weights(40, 384), weights(128, 384))
def gru(xs, wx, wh):
    def step(h, x):
        a, b = jnp.split(x @ wx, 3, 1), jnp.split(h @ wh, 3, 1)
        reset, update = jax.nn.sigmoid(a[0] + b[0]), jax.nn.sigmoid(a[1] + b[1])
        return ((1 - update) * jnp.tanh(a[2] + reset * b[2]) + update * h,) * 2

    return lax.scan(step, jnp.zeros((8, 128)), xs)[1]


@gru.in_torch
def _(xs, wx, wh):
    # What nn.GRU calls.
    return torch.gru(xs, torch.zeros(1, 8, 128), [wx.T, wh.T], False, 1, 0.0, False, False, False)[
        0
    ]


@shared(normal(35, 20, 50), weights(50, 100), weights(100, 100))
def rnn_unrolled(xp, xs, *params):
    def loss(wx, wh):
        h = xp.zeros((20, 100))
        for x in xs:
            h = xp.tanh(x @ wx + h @ wh)
        return (h * h).mean()

    return gradient(xp, loss, *params)


@shared(normal(16, 100, 128), *[weights(128, 128)] * 3)
def attention_gradient(xp, x, *params):
    def loss(*ws):
        heads = [(x @ w).reshape(16, 100, 4, 32) for w in ws]
        if xp is jnp:
            return (jax.nn.dot_product_attention(*heads, is_causal=True) ** 2).mean()
        heads = [h.transpose(1, 2) for h in heads]
        return (f.scaled_dot_product_attention(*heads, is_causal=True) ** 2).mean()

    return gradient(xp, loss, *params)


@program(normal(128, 30_522), integers(128, high=30_522))
def vocabulary_loss(logits, labels):
    return jax.value_and_grad(lambda z: cross_entropy(jnp, z, labels))(logits)


@vocabulary_loss.in_torch
def _(logits, labels):
    logits = logits.detach().requires_grad_()
    loss = f.cross_entropy(logits, labels)
    return loss.detach(), *torch.autograd.grad(loss, logits)


# The result has been rounded to bf16.
@shared(normal(500, 784), weights(784, 500), weights(500, 100), tolerance=2e-2)
def mlp_bf16(xp, *args):
    x, w1, w2 = (xp.asarray(arg, dtype=xp.bfloat16) for arg in args)
    return xp.asarray(relu(xp, x @ w1) @ w2, dtype=xp.float32)


@shared(normal(32, 2), uniform(32, 1), weights(2, 8), weights(8, 1))
def tiny_training(xp, x, y, *params):
    def step(_, ws):
        slopes = gradient(xp, lambda w1, w2: ((xp.tanh(x @ w1) @ w2 - y) ** 2).mean(), *ws)
        return tuple(w - 0.05 * slope for w, slope in zip(ws, slopes))

    return repeat(xp, 500, step, params)
