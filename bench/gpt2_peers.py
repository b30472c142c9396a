"""GPT-2's greedy decoding on PyTorch, in several variants: the fastest depends on the machine.

`python gpt2_peers.py ALLOCATOR VARIANT PROMPT NEW_TOKENS` serves commands as peers.py does.
PROMPT is token ids with commas between them.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as f
from peers import serve, tune_allocator
from torch import Tensor

# Takes a prompt and a number of new tokens.
Decoder = Callable[[list[int], int], list[int]]


def transformers_decoder(folder: Path) -> Decoder:
    """Calls the model directly, which spares the bookkeeping of `generate`."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = transformers.GPT2LMHeadModel.from_pretrained(folder).float().eval()

    def decode(prompt: list[int], count: int) -> list[int]:
        ids, cache, tokens = prompt, None, []
        for _ in range(count):
            # The cache goes by position, since its name depends on the version.
            logits, cache = model(torch.tensor([ids]), cache, use_cache=True, logits_to_keep=1)[:2]
            ids = [int(logits[0, -1].argmax())]
            tokens += ids
        return tokens

    return decode


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads straight into PyTorch's own aligned memory, and skips the stored causal masks."""
    weights = {}
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        for name, entry in header.items():
            if name != "__metadata__" and not name.endswith(".attn.bias"):
                tensor = weights[name.removeprefix("transformer.")] = torch.empty(entry["shape"])
                file.seek(start + entry["data_offsets"][0])
                file.readinto(tensor.numpy())
    return weights


def plain_decoder(folder: Path, flipped: tuple[str, ...]) -> Decoder:
    """Matrices whose names start with one of `flipped` are kept in the other memory order."""
    config = json.loads((folder / "config.json").read_text())
    layers, heads, width = config["n_layer"], config["n_head"], config["n_embd"]
    w = read_weights(folder / "model.safetensors")
    for name in w:
        if w[name].dim() == 2 and name.startswith(flipped):
            w[name] = w[name].T.contiguous().T

    def norm(x: Tensor, name: str) -> Tensor:
        gain, bias = w[f"{name}.weight"], w[f"{name}.bias"]
        return f.layer_norm(x, (width,), gain, bias, config["layer_norm_epsilon"])

    def dense(x: Tensor, name: str) -> Tensor:
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])

    def layer(x: Tensor, name: str, cache: Tensor, start: int) -> Tensor:
        end = start + len(x)
        qkv = dense(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        qkv = qkv.view(1, len(x), 3, heads, -1).permute(2, 0, 3, 1, 4)
        cache[..., start:end, :] = qkv[1:]
        mixed = f.scaled_dot_product_attention(qkv[0], *cache[..., :end, :], is_causal=start == 0)
        x = x + dense(mixed.transpose(1, 2).reshape(x.shape), f"{name}.attn.c_proj")
        hidden = f.gelu(dense(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), approximate="tanh")
        return x + dense(hidden, f"{name}.mlp.c_proj")

    def decode(prompt: list[int], count: int) -> list[int]:
        caches = torch.empty(layers, 2, 1, heads, len(prompt) + count, width // heads).unbind()
        ids, start, tokens = prompt, 0, []
        for _ in range(count):
            x = w["wte.weight"][ids] + w["wpe.weight"][start : start + len(ids)]
            for index, cache in enumerate(caches):
                x = layer(x, f"h.{index}", cache, start)
            start += len(ids)
            ids = [int(f.linear(norm(x[-1:], "ln_f"), w["wte.weight"]).argmax())]
            tokens += ids
        return tokens

    return decode


VARIANTS: dict[str, Callable[[Path], Decoder]] = {
    "transformers": transformers_decoder,
    "plain": partial(plain_decoder, flipped=()),
    "plain_flipped_layers": partial(plain_decoder, flipped=("h.",)),
    "plain_flipped_embedding": partial(plain_decoder, flipped=("wte.",)),
    "plain_flipped_both": partial(plain_decoder, flipped=("h.", "wte.")),
}


class Gpt2:
    decoder: Decoder

    def __init__(self, variant: str, prompt: str, new_tokens: str) -> None:
        self.variant, self.count = variant, int(new_tokens)
        self.prompt = [int(token) for token in prompt.split(",")]

    def load(self, folder: str) -> str:
        self.decoder = VARIANTS[self.variant](Path(folder))
        return "ok"

    def generate(self) -> str:
        """Replies with the time in ms, and then the new tokens."""
        start = time.perf_counter()
        with torch.inference_mode():
            tokens = self.decoder(self.prompt, self.count)
        return " ".join([f"{1000 * (time.perf_counter() - start):f}", *map(str, tokens)])

    def once(self, folder: str) -> str:
        self.load(folder)
        return self.generate()

    def export_small(self, folder: str) -> str:
        """Saves a tiny random model that takes the same prompt."""
        import transformers

        transformers.logging.disable_progress_bar()
        positions = len(self.prompt) + self.count
        config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=2, n_positions=positions)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        return "ok"


if __name__ == "__main__":
    tune_allocator(sys.argv[1])
    serve(Gpt2(*sys.argv[2:]))
