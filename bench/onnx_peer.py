"""The pretrained models on ONNX Runtime, in several variants: the fastest depends on the machine.

`python onnx_peer.py ALLOCATOR THREADS` serves commands as peers.py does.

Each export has fixed shapes and no padding mask. ONNX Runtime's own rewriter does not recognise
the attention of today's transformers, so the variants name its fused operators directly.
"""

import contextlib
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from peers import serve, tune_allocator
from pretrained import elapsed_ms, exported, model_input, torch_model, turn


def variants(name: str) -> list[str]:
    """`fused` has MultiHeadAttention. `packed` has Attention, which includes the projections."""
    if name == "resnet":
        return ["plain"]
    return ["plain", "fused", "packed"] if name in ("minilm", "bert") else ["plain", "fused"]


def contrib(operator: str, like: Any, *inputs: Any, **attributes: Any) -> Any:
    """Traces as one of ONNX Runtime's own operators, whose result has the shape of `like`."""
    import torch

    class Operator(torch.autograd.Function):
        @staticmethod
        def forward(_context: Any, *_inputs: Any) -> Any:
            return like.clone()

        @staticmethod
        def symbolic(graph: Any, *values: Any) -> Any:
            result = graph.op(f"com.microsoft::{operator}", *values, **attributes)
            return result.setType(values[0].type())

    return Operator.apply(*inputs)


def export(name: str, size: str, variant: str, path: Path) -> None:
    import torch
    import transformers

    def attention(module: Any, q: Any, k: Any, v: Any, *_mask: Any, **options: Any) -> Any:
        batch, heads, length, depth = map(int, q.shape)
        scale, causal = options.get("scaling") or depth**-0.5, getattr(module, "is_causal", False)
        if (group := heads // int(k.shape[1])) > 1:
            k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
        if variant == "plain":
            scores = q @ k.transpose(2, 3) * scale
            if causal:
                scores = scores + torch.full((length, length), -torch.inf).triu(1)
            return (scores.softmax(-1) @ v).transpose(1, 2), None
        q, k, v = (x.transpose(1, 2).reshape(batch, length, -1) for x in (q, k, v))
        attributes = {"num_heads_i": heads, "scale_f": scale, "unidirectional_i": int(causal)}
        return contrib("MultiHeadAttention", q, q, k, v, **attributes), None

    def packed(module: Any) -> Any:
        parts = [module.query, module.key, module.value]
        weights = torch.cat([part.weight for part in parts]).T.contiguous()
        bias, heads = torch.cat([part.bias for part in parts]), module.num_attention_heads

        def forward(x: Any, *_mask: Any, **_options: Any) -> Any:
            return contrib("Attention", x, x, weights, bias, num_heads_i=heads), None

        return forward

    transformers.AttentionInterface.register("exported", attention)
    model = torch_model(name, "exported")
    if variant == "packed":
        for layer in model.model.encoder.layer:
            layer.attention.self.forward = packed(layer.attention.self)
    x = torch.tensor(model_input(name, size))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), path, input_names=["x"], opset_version=17, dynamo=False)


def quantize(source: Path, path: Path) -> None:
    """Dynamic quantisation at its most accurate: a scale for each column, and exact embeddings."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    quantize_dynamic(
        source,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def model_file(name: str, size: str, variant: str, bits: str) -> Path:
    stem = f"{name}-{size}-{variant}"
    whole = exported(f"{stem}.onnx", lambda path: export(name, size, variant, path))
    return whole if bits == "32" else exported(f"{stem}-8.onnx", lambda path: quantize(whole, path))


class Onnx:
    """Holds the variants of one case at a time."""

    def __init__(self, threads: str) -> None:
        self.options = ort.SessionOptions()
        self.options.intra_op_num_threads = int(threads)
        self.options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.options.log_severity_level = 3

    def version(self) -> str:
        return f"ONNX Runtime {ort.__version__}"

    def load(self, case_and_bits: str) -> str:
        """Replies with the names of the variants."""
        name, size, bits = case_and_bits.split()
        self.inputs, self.sessions = {"x": model_input(name, size)}, {}
        for variant in variants(name):
            with contextlib.redirect_stdout(sys.stderr):
                path = model_file(name, size, variant, bits)
            self.sessions[variant] = ort.InferenceSession(path, self.options)
            # The first run records the pattern of allocations that later ones use.
            self.run(variant)
        return " ".join(self.sessions)

    def run(self, variant: str) -> np.ndarray:
        return self.sessions[variant].run(None, self.inputs)[0]

    def save(self, variant_and_path: str) -> str:
        variant, path = variant_and_path.split(" ", 1)
        self.run(variant).tofile(path)
        return "ok"

    def time(self, variant_and_seconds: str) -> str:
        variant, seconds = variant_and_seconds.split()
        return turn(lambda: elapsed_ms(lambda: self.run(variant)), seconds)


if __name__ == "__main__":
    tune_allocator(sys.argv[1])
    serve(Onnx(*sys.argv[2:]))
