"""The peers' side of shapes.ex."""

from .program import f, integers, jnp, lax, normal, pixels, program, shared, torch, uniform


@program(normal(1000, 20), normal(900, 20))
def manhattan(a, b):
    return abs(a[:, None] - b).sum(2)


@manhattan.in_torch
def _(a, b):
    return torch.cdist(a, b, 1)


@shared(uniform(300_000), uniform(24))
def bucketize(xp, x, edges):
    return (x[:, None] >= edges).sum(1)


@program(normal(8, 32, 32, 128))
def group_norm(x):
    groups = x.reshape(8, 32, 32, 16, -1)
    centred = groups - groups.mean((1, 2, 4), keepdims=True)
    return (centred * lax.rsqrt(groups.var((1, 2, 4), keepdims=True) + 1e-5)).reshape(x.shape)


@group_norm.in_torch
def _(x):
    return f.group_norm(x.permute(0, 3, 1, 2), 16).permute(0, 2, 3, 1)


@shared(normal(200_000, 7))
def min_max(xp, x):
    low = xp.amin(x, 0)
    return (x - low) / (xp.amax(x, 0) - low)


@shared(normal(2, 21, 200, 200))
def segment_labels(xp, logits):
    return logits.argmax(1)


@shared(normal(300_000, 5))
def best_of_five(xp, costs):
    return costs.argmin(1)


@shared(normal(100_000), normal(100_000, 18))
def weighted_rows(xp, weights, x):
    return weights @ x


@shared(normal(100_000, 12), normal(12, 12))
def mahalanobis(xp, x, precision):
    return (x @ precision * x).sum(1)


@shared(normal(200_000, 7))
def covariance(xp, x):
    centred = x - x.mean(0)
    return centred.T @ centred / len(x)


# In PyTorch this and the next would be Python loops of 5,000 steps.
@program(normal(5000, 100))
def moving_average(x):
    return lax.scan(lambda mean, row: (0.9 * mean + 0.1 * row,) * 2, x[0], x)[1]


@program(uniform(24), uniform(24, 24))
def markov_chain(state, transitions):
    def step(_, state):
        following = state @ transitions
        return following / following.sum()

    return lax.fori_loop(0, 5000, step, state)


@shared(normal(4, 12, 512, 64), normal(512, 32), normal(512, 32))
def rotary(xp, x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return xp.stack([a * cos - b * sin, a * sin + b * cos], 4).reshape(x.shape)


@program(normal(4, 64, 96, 96))
def pixel_shuffle(x):
    return x.reshape(4, 16, 2, 2, 96, 96).transpose(0, 1, 4, 2, 5, 3).reshape(4, 16, 192, 192)


@pixel_shuffle.in_torch
def _(x):
    return f.pixel_shuffle(x, 2)


@program(pixels(1080, 1920, 3))
def quarter_turn(image):
    return jnp.rot90(image)


@quarter_turn.in_torch
def _(image):
    return image.rot90().contiguous()


@shared(pixels(1500, 2000))
def mirror(xp, image):
    return xp.flip(image, (1,))


@shared(normal(20_000, 100), integers(37, high=100))
def pick_columns(xp, x, columns):
    return x[:, columns]


@shared(pixels(5000, 128))
def unpack_bits(xp, packed):
    return (packed[..., None] >> xp.arange(8, dtype=xp.uint8)) & 1


@program(normal(4, 96, 28, 28), normal(96, 1, 7, 7))
def depthwise_7x7(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", feature_group_count=96)


@depthwise_7x7.in_torch
def _(x, kernel):
    return f.conv2d(x, kernel, padding=3, groups=96)
