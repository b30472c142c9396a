"""The benchmark's inputs, and its workloads on XLA:CPU (through JAX) and PyTorch.

Bench.Peer starts `python peers.py ALLOCATOR xla DEVICES` or `python peers.py ALLOCATOR torch`, and
sends commands, one a line: a method of `Peer` and its argument. Each gets one line in reply.

The ordinary programs are in the package `ordinary`. The others' inputs are f32, unless a workload's
name has another type. Inputs are already on the device, and a run ends when its result is ready.
"""

import ctypes
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ordinary import PROGRAMS

Array = Any
Workloads = dict[str, Callable[..., Any]]

MLP = [(784, 1024), (1024,), (1024, 1024), (1024,), (1024, 10), (10,)]
D = 768
HEADS = 12
ALIGNMENT = 64

SHAPES: dict[str, list[tuple[int, ...]]] = {
    "matmul": [(2048, 2048), (2048, 2048)],
    "matmul_skinny": [(8, 4096), (4096, 4096)],
    "softmax": [(4096, 1024)],
    "layer_norm": [(4096, 1024), (1024,), (1024,)],
    "gelu": [(4096, 1024)],
    "adam": [(4096, 1024)] * 4,
    "column_sum": [(4096, 4096)],
    "transpose": [(4096, 2048)],
    "conv": [(16, 64, 56, 56), (64, 64, 3, 3)],
    "stencil": [(1024, 1024)],
    "kmeans": [(100_000, 32), (64, 32)],
    "sort": [(1024, 1024)],
    "scalar_loop": [()],
    "tiny_call": [(8,), (8,)],
    "block": [(4, 256, D), (D, 3 * D), (D, D), (D, 4 * D), (4 * D, D)],
    "train": [(256, 784), (256, 10), *MLP],
    "megatron": [(256, 1024), (1024, 4096), (4096, 1024)],
    "eigh": [(500, 500)],
    "svd": [(500, 500)],
    "qr": [(500, 500)],
    "solve": [(500, 500), (500,)],
    "fft": [(1024, 1024)],
    "eager_add": [(8,), (8,)],
    "tiny_nx_jit": [(8,), (8,)],
    "matmul_f16": [(1, 4096), (4096, 8192)],
    "matmul_s8": [(1, 4096), (4096, 8192)],
}

# Which dimension of each input is split over a mesh; None is replicated.
SPLIT: dict[str, list[int | None]] = {
    "matmul": [0, None],
    "train": [0, 0, *[None] * len(MLP)],
    "megatron": [None, 1, 0],
    "stencil": [0],
}

# Rounding may move a point to another cluster, and on block the peers themselves differ by 5e-5.
TOLERANCE = {"kmeans": 1e-2, "block": 1e-3}
TOLERANCE |= {name: p.tolerance for name, p in PROGRAMS.items() if p.tolerance is not None}


def inputs(name: str) -> list[np.ndarray]:
    """Seeded afresh, so that every process gets the same bytes."""
    rng = np.random.default_rng(0)
    if name in PROGRAMS:
        return [np.asarray(draw(rng)) for draw in PROGRAMS[name].inputs]
    arrays = [np.asarray(rng.uniform(0.0, 0.1, shape), np.float32) for shape in SHAPES[name]]
    if name == "eigh":
        return [arrays[0] + arrays[0].T]
    if name == "solve":
        # Well conditioned, so that solutions can be compared, and yet in need of pivoting.
        return [arrays[0] + 2 * rng.permutation(np.eye(500, dtype=np.float32)), arrays[1]]
    if name == "matmul_f16":
        return [arrays[0], arrays[1].astype(np.float16)]
    if name == "matmul_s8":
        return [arrays[0], (1000 * arrays[1]).astype(np.int8)]
    return arrays


def read_inputs(name: str, folder: str) -> Iterator[np.ndarray]:
    """One at a time, each at an address that lets a peer use it without a copy."""
    for index in range(len(SHAPES[name])):
        with Path(folder, f"{index}.npy").open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            size = math.prod(shape) * dtype.itemsize
            spare = np.empty(size + ALIGNMENT, np.uint8)
            data = spare[-spare.ctypes.data % ALIGNMENT :][:size]
            file.readinto(data)
        yield data.view(dtype).reshape(shape)


def invariants(name: str, results: list[np.ndarray]) -> list[np.ndarray]:
    """What two correct results share, whatever the signs and the order of their vectors."""
    if name == "eigh":
        w, v = results
        return [np.sort(w), v * w @ v.T, v.T @ v]
    if name == "svd":
        u, s, vt = results
        return [s, u * s @ vt, u.T @ u, vt @ vt.T]
    if name == "qr":
        q, r = results
        return [np.abs(r), q @ r, q.T @ q]
    return results


def difference(name: str, actual: list[np.ndarray], expected: list[np.ndarray]) -> str:
    """`ok`, or the first error that is too large. That of integers is the share that differ."""
    for a, e in zip(invariants(name, actual), invariants(name, expected), strict=True):
        if np.issubdtype(e.dtype, np.inexact):
            error = np.abs(a - e).max() / np.abs(e).max()
            default = 1e-10 if e.dtype == np.float64 else 1e-4
        else:
            error, default = np.mean(a != e), 0
        if not error <= TOLERANCE.get(name, default):
            return f"relative error {error:.1e}"
    return "ok"


def xla_workloads() -> Workloads:
    import jax
    import jax.numpy as jnp

    def softmax(x: Array) -> Array:
        e = jnp.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    def norm(x: Array) -> Array:
        c = x - x.mean(-1, keepdims=True)
        return c * jax.lax.rsqrt((c * c).mean(-1, keepdims=True) + 1e-5)

    def gelu(x: Array) -> Array:
        return 0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    def adam(p: Array, g: Array, m: Array, v: Array) -> tuple[Array, ...]:
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        return p - 0.001 * m / (jnp.sqrt(v) + 1e-8), m, v

    def stencil(u: Array) -> Array:
        def step(_: Array, u: Array) -> Array:
            p = jnp.pad(u, 1)
            return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

        return jax.lax.fori_loop(0, 100, step, u)

    def kmeans(x: Array, c: Array) -> Array:
        nearest = ((c * c).sum(1) - 2 * x @ c.T).argmin(1)
        member = (nearest[:, None] == jnp.arange(len(c))).astype(jnp.float32)
        return member.T @ x / jnp.maximum(member.sum(0), 1)[:, None]

    def block(x: Array, qkv: Array, out: Array, up: Array, down: Array) -> Array:
        q, k, v = (t.reshape(*x.shape[:2], HEADS, -1) for t in jnp.split(norm(x) @ qkv, 3, -1))
        weights = softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8)
        x = x + jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
        return x + gelu(norm(x) @ up) @ down

    def train(x: Array, y: Array, *params: Array) -> list[Array]:
        def loss(p: tuple[Array, ...]) -> Array:
            h = jnp.maximum(jnp.maximum(x @ p[0] + p[1], 0) @ p[2] + p[3], 0)
            return ((h @ p[4] + p[5] - y) ** 2).mean()

        return [p - 0.01 * g for p, g in zip(params, jax.grad(loss)(params))]

    return {
        "matmul": jnp.matmul,
        "matmul_skinny": jnp.matmul,
        "matmul_f16": jnp.matmul,
        "matmul_s8": jnp.matmul,
        "softmax": softmax,
        "layer_norm": lambda x, g, b: norm(x) * g + b,
        "gelu": gelu,
        "adam": adam,
        "column_sum": lambda x: x.sum(0),
        "transpose": lambda x: x.T,
        "conv": lambda x, k: jax.lax.conv(x, k, (1, 1), "SAME"),
        "stencil": stencil,
        "kmeans": kmeans,
        "sort": lambda x: jnp.sort(x, -1),
        "scalar_loop": lambda x: jax.lax.fori_loop(0, 100_000, lambda _, a: jnp.sin(a) + 0.5, x),
        "tiny_call": jnp.add,
        "block": block,
        "train": train,
        "megatron": lambda x, up, down: gelu(x @ up) @ down,
        "eigh": lambda a: jnp.linalg.eigh(a, symmetrize_input=False),
        "svd": jnp.linalg.svd,
        "qr": jnp.linalg.qr,
        "solve": jnp.linalg.solve,
        "fft": jnp.fft.fft,
        "eager_add": jnp.add,
        "tiny_nx_jit": jnp.add,
    } | {name: program.xla for name, program in PROGRAMS.items()}


def torch_workloads() -> Workloads:
    import torch
    import torch.nn.functional as f

    def adam(p: Array, g: Array, m: Array, v: Array) -> tuple[Array, ...]:
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        return p - 0.001 * m / (v.sqrt() + 1e-8), m, v

    def stencil(u: Array) -> Array:
        for _ in range(100):
            p = f.pad(u, (1, 1, 1, 1))
            u = 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
        return u

    def kmeans(x: Array, c: Array) -> Array:
        nearest = ((c * c).sum(1) - 2 * x @ c.T).argmin(1)
        member = (nearest[:, None] == torch.arange(len(c))).float()
        return member.T @ x / member.sum(0).clamp(min=1)[:, None]

    def block(x: Array, qkv: Array, out: Array, up: Array, down: Array) -> Array:
        parts = (f.layer_norm(x, x.shape[-1:]) @ qkv).chunk(3, -1)
        q, k, v = (t.reshape(*x.shape[:2], HEADS, -1).transpose(1, 2) for t in parts)
        x = x + f.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape) @ out
        return x + f.gelu(f.layer_norm(x, x.shape[-1:]) @ up, approximate="tanh") @ down

    def train(x: Array, y: Array, *params: Array) -> list[Array]:
        p = [t.detach().requires_grad_() for t in params]
        h = ((x @ p[0] + p[1]).relu() @ p[2] + p[3]).relu()
        grads = torch.autograd.grad(((h @ p[4] + p[5] - y) ** 2).mean(), p)
        return [t - 0.01 * g for t, g in zip(params, grads)]

    return {
        "matmul": torch.matmul,
        "matmul_skinny": torch.matmul,
        # PyTorch mixes no types, so this rounds the input and the result too.
        "matmul_f16": lambda x, w: x.half() @ w,
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, g, b: f.layer_norm(x, g.shape, g, b),
        "gelu": lambda x: f.gelu(x, approximate="tanh"),
        "adam": adam,
        "column_sum": lambda x: x.sum(0),
        "transpose": lambda x: x.T.contiguous(),
        "conv": lambda x, k: f.conv2d(x, k, padding=1),
        "stencil": stencil,
        "kmeans": kmeans,
        "sort": lambda x: x.sort(-1).values,
        "tiny_call": torch.add,
        "block": block,
        "train": train,
        "megatron": lambda x, up, down: f.gelu(x @ up, approximate="tanh") @ down,
        "eigh": torch.linalg.eigh,
        "svd": torch.linalg.svd,
        "qr": torch.linalg.qr,
        "solve": torch.linalg.solve,
        "fft": torch.fft.fft,
        "eager_add": torch.add,
        "tiny_nx_jit": torch.add,
    } | {name: program.torch for name, program in PROGRAMS.items() if program.torch}


class Peer:
    """Holds one loaded workload at a time."""

    name: str
    run: Callable[[], Any]

    def version(self) -> str:
        raise NotImplementedError

    def load(self, name: str) -> str:
        """Replies with the compile time in ms, or `absent` if this peer lacks the workload."""
        raise NotImplementedError

    def once(self, name_and_folder: str) -> str:
        """Reads a workload's inputs from a folder and runs it, for Bench.Memory to watch."""
        raise NotImplementedError

    def time(self, seconds: str) -> str:
        """Replies with the median in ms. Bench.Runner times NxShard in the same way."""
        self.run()
        self.run()
        times: list[float] = []
        deadline = time.perf_counter() + float(seconds)
        while len(times) < 5 or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.run()
            times.append(time.perf_counter() - start)
        return f"{1000 * statistics.median(times):f}"

    def time_briefly(self, seconds: str) -> str:
        """Like `time`, but the first run only warms up unless it fills the turn."""
        times: list[float] = []
        deadline = time.perf_counter() + float(seconds)
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.run()
            times.append(time.perf_counter() - start)
        return f"{1000 * statistics.median(times[1:] or times):f}"

    def export(self, name_and_folder: str) -> str:
        """Writes the inputs to 0.npy, 1.npy and so on, and replies with each one's split."""
        name, folder = name_and_folder.split(" ", 1)
        arrays = inputs(name)
        for index, array in enumerate(arrays):
            np.save(Path(folder, f"{index}.npy"), array)
        return " ".join(map(str, SPLIT.get(name, [None] * len(arrays))))

    def export_small(self, folder: str) -> str:
        """Like `export`, with every dimension 32 times shorter."""
        for index, array in enumerate(inputs(self.name)):
            corner = tuple(slice(max(size // 32, 1)) for size in array.shape)
            np.save(Path(folder, f"{index}.npy"), array[corner])
        return "ok"

    def results(self) -> list[np.ndarray]:
        results = self.run()
        return [
            np.asarray(r) for r in (results if isinstance(results, (list, tuple)) else [results])
        ]

    def save(self, path: str) -> str:
        """Writes the results for another peer's `check_saved`."""
        np.savez(path, *self.results())
        return "ok"

    def check_saved(self, path: str) -> str:
        """Like `check`, for results whose types may differ from this peer's."""
        expected = self.results()
        with np.load(path) as saved:
            actual = [a.astype(e.dtype).reshape(e.shape) for a, e in zip(saved.values(), expected)]
        return difference(self.name, actual, expected)

    def check(self, path: str) -> str:
        """Replies `ok` if the file holds this peer's results, one after another."""
        expected = self.results()
        ends = np.cumsum([result.nbytes for result in expected])
        data = np.fromfile(path, np.uint8)
        if data.size != ends[-1]:
            return f"{data.size} bytes instead of {ends[-1]}"
        parts = zip(np.split(data, ends[:-1]), expected)
        return difference(self.name, [a.view(e.dtype).reshape(e.shape) for a, e in parts], expected)


class Xla(Peer):
    def __init__(self, devices: str) -> None:
        # XLA fixes its device count once per process.
        os.environ.update(JAX_NUM_CPU_DEVICES=devices, JAX_PLATFORMS="cpu")

    def version(self) -> str:
        import jax

        return f"JAX {jax.__version__}"

    def load(self, name: str) -> str:
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        arrays = inputs(name)
        jax.config.update("jax_enable_x64", any(a.real.itemsize == 8 for a in arrays))
        places: list[Any] = [None] * len(arrays)
        if jax.device_count() > 1:
            mesh = Mesh(np.array(jax.devices()), ("x",))
            specs = [() if dim is None else (*[None] * dim, "x") for dim in SPLIT[name]]
            places = [NamedSharding(mesh, PartitionSpec(*spec)) for spec in specs]
        args = [jax.device_put(array, place) for array, place in zip(arrays, places)]
        lowered = jax.jit(xla_workloads()[name]).lower(*args)
        start = time.perf_counter()
        compiled = lowered.compile()
        compile_ms = 1000 * (time.perf_counter() - start)
        call = xla_workloads()[name] if name.startswith("eager") else compiled
        self.name, self.run = name, lambda: jax.block_until_ready(call(*args))
        return f"{compile_ms:f}"

    def once(self, name_and_folder: str) -> str:
        import jax

        name, folder = name_and_folder.split(" ", 1)
        args = [jax.device_put(array) for array in read_inputs(name, folder)]
        jax.block_until_ready(jax.jit(xla_workloads()[name])(*args))
        return "ok"


class Torch(Peer):
    def version(self) -> str:
        import torch

        return f"PyTorch {torch.__version__} ({torch.get_num_threads()} threads)"

    def load(self, name: str) -> str:
        import torch

        workload = torch_workloads().get(name)
        if workload is None:
            return "absent"
        # A copy has PyTorch's own alignment.
        args = [torch.tensor(array) for array in inputs(name)]
        args = [arg.long() if arg.dtype == torch.int32 else arg for arg in args]
        self.name, self.run = name, lambda: workload(*args)
        return "0.0"

    def once(self, name_and_folder: str) -> str:
        import torch

        name, folder = name_and_folder.split(" ", 1)
        torch_workloads()[name](*map(torch.from_numpy, read_inputs(name, folder)))
        return "ok"


def tune_allocator(allocator: str) -> None:
    """`tuned` stops glibc returning pages between runs, which can slow a peer tenfold."""
    if allocator == "tuned" and sys.platform == "linux":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def serve(peer: object) -> None:
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split(" ", 1)
        print(getattr(peer, command)(*arguments), flush=True)


if __name__ == "__main__":
    tune_allocator(sys.argv[1])
    serve({"xla": Xla, "torch": Torch}[sys.argv[2]](*sys.argv[3:]))
