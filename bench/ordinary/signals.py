"""The peers' side of signals.ex."""

import numpy as np

from .program import f, integers, jnp, lax, normal, program, shared, torch, uniform


def frames(signal, size, hop):
    count = (len(signal) - size) // hop + 1
    return signal[hop * jnp.arange(count)[:, None] + jnp.arange(size)] * jnp.hanning(size + 1)[:-1]


def samples(*shape):
    return integers(*shape, low=-(2**15), high=2**15, dtype=np.int16)


@program(normal(2, 220_500), normal(101))
def fir_filter(signal, taps):
    return lax.conv(signal[:, None], taps[None, None], (1,), "SAME")


@fir_filter.in_torch
def _(signal, taps):
    return f.conv1d(signal[:, None], taps[None, None], padding=50)


@program(normal(2, 480_000), normal(61))
def decimate(signal, taps):
    return lax.conv(signal[:, None], taps[None, None], (3,), "VALID")


@decimate.in_torch
def _(signal, taps):
    return f.conv1d(signal[:, None], taps[None, None], stride=3)


# In PyTorch this would be a Python loop of 44,100 steps.
@program(normal(44_100, 8))
def biquad(x):
    def step(state, v):
        y = 0.2 * v + state[0]
        return (0.4 * v + 0.37 * y + state[1], 0.2 * v - 0.2 * y), y

    return lax.scan(step, (jnp.zeros(8),) * 2, x)[1]


@program(normal(480_000), uniform(201, 80))
def log_mel(signal, filters):
    power = jnp.abs(jnp.fft.rfft(frames(signal, 400, 160))) ** 2
    return jnp.log10(jnp.maximum(power @ filters, 1e-10))


@log_mel.in_torch
def _(signal, filters):
    window = torch.hann_window(400)
    power = signal.stft(400, 160, window=window, center=False, return_complex=True).abs() ** 2
    return (power.T @ filters).clamp(min=1e-10).log10()


@shared(normal(64, 5000))
def autocorrelation(xp, x):
    spectrum = xp.fft.rfft(x, 10_000)
    return xp.fft.irfft(spectrum * spectrum.conj())[:, :5000]


@program(normal(200_000))
def median_filter(signal):
    return jnp.median(signal[jnp.arange(len(signal) - 6)[:, None] + jnp.arange(7)], 1)


@median_filter.in_torch
def _(signal):
    return signal.unfold(0, 7, 1).median(1).values


# Rounding may move a sample to the next level.
@shared(samples(2_000_000), tolerance=1e-3)
def mu_law(xp, samples):
    x = samples / 32_768
    y = xp.sign(x) * xp.log1p(255 * xp.abs(x)) / float(np.log(256))
    return xp.asarray((y + 1) * 127.5 + 0.5, dtype=xp.uint8)


@program(normal(2000, 512))
def overlap_add(frames):
    positions = 128 * jnp.arange(2000)[:, None] + jnp.arange(512)
    return jnp.zeros(128 * 1999 + 512).at[positions].add(frames)


@overlap_add.in_torch
def _(frames):
    return f.fold(frames.T, (1, 128 * 1999 + 512), (1, 512), stride=128).flatten()


@program(samples(12, 100_000))
def peaks_s16(x):
    highest = lax.reduce_window(x, np.int16(-(2**15)), lax.max, (1, 21), (1, 1), "SAME")
    return ((x == highest) & (x > 1000)).sum(1)


@peaks_s16.in_torch
def _(x):
    return ((x == f.max_pool1d(x.float(), 21, 1, 10)) & (x > 1000)).sum(1)


def carrier(part):
    return lambda rng: part(0.3 * np.arange(50_000, dtype=np.float32) + uniform(16, 50_000)(rng))


@shared(carrier(np.cos), carrier(np.sin))
def unwrap_phase(xp, real, imaginary):
    steps = xp.diff(xp.atan2(imaginary, real))
    return (steps - 6.2831855 * xp.round(steps / 6.2831855)).cumsum(1)
