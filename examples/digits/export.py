"""Write the classifier of train.exs as StableHLO, for exported.exs. Needs jax==0.10.2."""

import os
from pathlib import Path

# JAX reads these when it starts.
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

HIDDEN, BATCH, HELD_OUT, RATE = 256, 64, 360, 0.5


def logits(params, images):
    w1, b1, w2, b2 = params
    return jax.nn.relu(images @ w1 + b1) @ w2 + b2


def loss(params, images, labels):
    """A short batch is filled up with the label -1, which does not count."""
    chosen = jax.nn.one_hot(labels, 10)
    return -(jax.nn.log_softmax(logits(params, images)) * chosen).sum() / chosen.sum()


def step(params, images, labels):
    value, grads = jax.value_and_grad(loss)(params, images, labels)
    return value, [param - RATE * grad for param, grad in zip(params, grads)]


def accuracy(params, images, labels):
    return (logits(params, images).argmax(1) == labels).mean()


mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)


def argument(shape, *spec, dtype="f4"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


params = [
    argument((64, HIDDEN), None, "model"),
    argument((HIDDEN,), "model"),
    argument((HIDDEN, 10), "model"),
    argument((10,)),
]

for function, rows in (step, BATCH), (accuracy, HELD_OUT):
    data = argument((rows, 64), "data"), argument((rows,), "data", dtype="i4")
    text = jax.jit(function).lower(params, *data).as_text()
    Path(__file__).with_name(f"{function.__name__}.mlir").write_text(text)
