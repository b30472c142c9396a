"""The pretrained models of the benchmark, their inputs, and PyTorch as a peer and the reference.

`python pretrained.py ALLOCATOR THREADS` serves commands as peers.py does. A case is a model's
short name and its input's size, such as `minilm 32x128`.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from peers import serve, tune_allocator

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]


def folder(name: str) -> Path:
    """Downloads the model unless Hugging Face's cache has it."""
    from huggingface_hub import snapshot_download

    def snapshot(**options: bool) -> Path:
        return Path(snapshot_download(REPOSITORIES[name], allow_patterns=FILES, **options))

    try:
        cached = snapshot(local_files_only=True)
    except FileNotFoundError:
        return snapshot()
    return cached if (cached / "model.safetensors").exists() else snapshot()


def exported(name: str, write: Callable[[Path], object]) -> Path:
    """A file in the cache folder, written on first use. Only a complete file gets its name."""
    path = Path(os.environ["NX_SHARD_CACHE"], "exports", name)
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{name}")
        write(partial)
        partial.rename(path)
    return path


def model_input(name: str, size: str) -> np.ndarray:
    """Tokens of prose, or noise for pixels and spectra, in PyTorch's layout."""
    shape = tuple(map(int, size.split("x")))
    noise = {"resnet": (3, 224, 224), "vit": (3, 224, 224), "whisper": (80, 3000)}
    if name in noise:
        return np.random.default_rng(0).uniform(-1, 1, shape + noise[name]).astype(np.float32)

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder(name) / "tokenizer.json"))
    tokenizer.no_truncation()
    ids = tokenizer.encode(Path(__file__).with_name("models").joinpath("prose.txt").read_text()).ids
    return np.array(ids[: math.prod(shape)], np.int64).reshape(shape)


def torch_model(name: str, attention: str = "sdpa") -> Any:
    """A module from one input to one result. That of SmolLM2 is the last position's logits."""
    import torch
    import transformers as t

    t.logging.disable_progress_bar()
    t.logging.set_verbosity_error()
    kind, call = {
        "minilm": (t.AutoModel, lambda m, x: m(x).last_hidden_state),
        "bert": (t.AutoModel, lambda m, x: m(x).last_hidden_state),
        "resnet": (t.AutoModelForImageClassification, lambda m, x: m(x).logits),
        "vit": (t.AutoModelForImageClassification, lambda m, x: m(x).logits),
        "whisper": (t.AutoModel, lambda m, x: m.encoder(x).last_hidden_state),
        "smollm2": (
            t.AutoModelForCausalLM,
            lambda m, x: m(x, use_cache=False, logits_to_keep=1).logits,
        ),
    }[name]
    options = {} if name == "resnet" else {"attn_implementation": attention}

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = kind.from_pretrained(folder(name), dtype=torch.float32, **options)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return call(self.model, x)

    return Model().eval().requires_grad_(False)


def turn(measure: Callable[[], float], seconds: str) -> str:
    """The median of `measure`'s times in ms. Bench.Models.Timing takes NxShard's alike."""
    deadline = time.perf_counter() + float(seconds)
    times = [measure()]
    while time.perf_counter() < deadline:
        times.append(measure())
    wait_until_idle()
    return f"{statistics.median(times[1:] or times):f}"


def elapsed_ms(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - start)


def wait_until_idle() -> None:
    """Thread pools may spin between runs, but must have stopped before another's turn."""
    while True:
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.size != expected.size or not np.isfinite(actual).all():
        return 1.0
    return float(np.linalg.norm(actual.ravel() - expected.ravel()) / np.linalg.norm(expected))


class Torch:
    """Holds one model at a time."""

    name = ""
    model: Any
    run: Callable[[], Any]

    def __init__(self, threads: str) -> None:
        import torch

        torch.set_num_threads(int(threads))
        torch.set_grad_enabled(False)

    def version(self) -> str:
        import torch
        import transformers

        return f"PyTorch {torch.__version__}, transformers {transformers.__version__}"

    def folder(self, name: str) -> str:
        return str(folder(name))

    def input(self, case_and_path: str) -> str:
        """Saves the input in Bumblebee's layout, which has the channels last."""
        name, size, path = case_and_path.split(" ", 2)
        x = model_input(name, size)
        x = x.astype(np.uint32) if x.ndim == 2 else np.moveaxis(x, 1, -1)
        np.save(path, np.ascontiguousarray(x))
        return "ok"

    def load(self, case: str) -> str:
        import torch

        name, size = case.split()
        if name != self.name:
            self.name, self.model = name, torch_model(name)
        self.x = torch.tensor(model_input(name, size))
        if name == "resnet":
            self.model.to(memory_format=torch.channels_last)
            self.x = self.x.contiguous(memory_format=torch.channels_last)
        self.result = None
        self.run = torch.inference_mode()(lambda: self.model(self.x))
        return "ok"

    def expected(self) -> np.ndarray:
        if self.result is None:
            self.result = self.run().numpy()
        return self.result

    def time(self, seconds: str) -> str:
        return turn(lambda: elapsed_ms(self.run), seconds)

    def error(self, path: str) -> str:
        """Replies with the relative error, in the Euclidean norm, of the f32s in a file."""
        return f"{relative_error(np.fromfile(path, np.float32), self.expected()):e}"

    def regret(self, tokens: str) -> str:
        """Replies with how far the logits of tokens that follow the input lie below the best.

        The mean is 0 for greedy decoding in f32, small with rounded weights, and 10 or more for
        nonsense. Equality would not do, as one close call changes every later token.
        """
        import torch

        new = torch.tensor([int(token) for token in tokens.split()])
        ids = torch.cat([self.x[0], new[:-1]])[None]
        logits = self.model.model(ids, logits_to_keep=len(new)).logits[0]
        return f"{(logits.amax(1) - logits[range(len(new)), new]).mean():e}"

    def perplexity(self, rounding: str) -> str:
        """Of each row of the input, with the matrices rounded as a GGUF type rounds them."""
        import gguf
        import torch

        model = self.model.model
        if rounding != "F32":
            model, kind = torch_model(self.name).model, gguf.GGMLQuantizationType[rounding]
            for matrix in (p for p in model.parameters() if p.dim() == 2):
                blocks = gguf.quantize(matrix.numpy(), kind)
                matrix.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
        losses = [model(row[None], labels=row[None], use_cache=False).loss for row in self.x]
        return f"{torch.stack(losses).mean().exp():f}"


if __name__ == "__main__":
    tune_allocator(sys.argv[1])
    serve(Torch(*sys.argv[2:]))
