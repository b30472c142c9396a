"""Write the classifier of train.exs for exported.exs and any_batch.exs.

Needs jax==0.10.2 and flatbuffers.
"""

import os
from pathlib import Path

# JAX reads these when it starts.
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

# Locations would hold the paths of the machine that runs this.
jax.config.update("jax_traceback_in_locations_limit", 0)

HERE = Path(__file__).parent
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


def batch(rows):
    return argument((rows, 64), "data"), argument((rows,), "data", dtype="i4")


for function, rows in (step, BATCH), (accuracy, HELD_OUT):
    text = jax.jit(function).lower(params, *batch(rows)).as_text()
    (HERE / f"{function.__name__}.mlir").write_text(text)

# The same step for any even number of digits, and the losses that JAX gets with it.
(rows,) = export.symbolic_shape("2*b")
exported = export.export(jax.jit(step))(params, *batch(rows))
(HERE / "step.export").write_bytes(exported.serialize())

digits = np.loadtxt(HERE / "digits.csv", "i4", delimiter=",")
waves = [(np.sin(np.arange(p.size) ** 2.0) / 8).astype("f4").reshape(p.shape) for p in params]

with open(HERE / "losses.csv", "w") as file:
    for rows in 32, 200:
        state, losses = jax.device_put(waves, [p.sharding for p in params]), []
        for chunk in np.split(digits[: 8 * rows], 8):
            data = (chunk[:, :64] / 16).astype("f4"), chunk[:, 64]
            value, state = exported.call(state, *jax.device_put(data, NamedSharding(mesh, P("data"))))
            losses.append(f"{value:.7f}")
        print(rows, *losses, sep=",", file=file)
