"""How a program is declared, and the few things that JAX and PyTorch spell differently."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Function = Callable[..., Any]
Input = Callable[[np.random.Generator], np.ndarray]


class Lazy:
    """A module that is imported at its first use, so that no peer loads the other's library."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


jax, jnp, lax = Lazy("jax"), Lazy("jax.numpy"), Lazy("jax.lax")
torch, f = Lazy("torch"), Lazy("torch.nn.functional")


@dataclass
class Program:
    """`tolerance` replaces the default for the results' types, which `peers.py` has."""

    inputs: Sequence[Input]
    tolerance: float | None
    xla: Function
    torch: Function | None = None

    def in_torch(self, function: Function) -> None:
        self.torch = function


PROGRAMS: dict[str, Program] = {}


def program(*inputs: Input, tolerance: float | None = None) -> Callable[[Function], Program]:
    """Declares a function in JAX. `in_torch` on the result adds PyTorch's version."""

    def declare(function: Function) -> Program:
        PROGRAMS[function.__name__] = Program(inputs, tolerance, function)
        return PROGRAMS[function.__name__]

    return declare


def shared(*inputs: Input, tolerance: float | None = None) -> Callable[[Function], None]:
    """Declares a function that reads the same in both. It first takes `xp`: `jnp` or `torch`."""

    def declare(function: Function) -> None:
        versions = partial(function, jnp), partial(function, torch)
        PROGRAMS[function.__name__] = Program(inputs, tolerance, *versions)

    return declare


def normal(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> Input:
    return lambda rng: (scale * rng.standard_normal(shape)).astype(dtype)


def uniform(*shape: int, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32) -> Input:
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def integers(*shape: int, low: int = 0, high: int, dtype: Any = np.int32) -> Input:
    """PyTorch gets int32 as int64, which is what it indexes with."""
    return lambda rng: rng.integers(low, high, shape, dtype)


def pixels(*shape: int) -> Input:
    return integers(*shape, high=256, dtype=np.uint8)


def repeat(xp: Any, count: int, step: Function, state: Any) -> Any:
    if xp is jnp:
        return lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def gradient(xp: Any, loss: Function, *params: Any) -> tuple[Any, ...]:
    if xp is jnp:
        return jax.grad(loss, tuple(range(len(params))))(*params)
    leaves = [param.detach().requires_grad_() for param in params]
    return torch.autograd.grad(loss(*leaves), leaves)


def segment_sum(xp: Any, values: Any, ids: Any, count: int) -> Any:
    if xp is jnp:
        return jax.ops.segment_sum(values, ids, count)
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, ids, values)


def softmax(xp: Any, x: Any) -> Any:
    return jax.nn.softmax(x) if xp is jnp else x.softmax(-1)


def relu(xp: Any, x: Any) -> Any:
    return jax.nn.relu(x) if xp is jnp else x.relu()


def cross_entropy(xp: Any, logits: Any, labels: Any) -> Any:
    if xp is jnp:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()
    return f.cross_entropy(logits, labels)


def squared_distances(a: Any, b: Any) -> Any:
    return (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * (a @ b.T)
