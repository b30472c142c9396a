"""SmolLM2 on llama.cpp, with and without flash attention: the faster depends on the machine.

`python llama_peer.py ALLOCATOR THREADS` serves commands as peers.py does. As in llama-bench, only
the time inside `llama_decode` counts, so Python and the choice of a token cost nothing.
"""

import ctypes
import json
import sys
from pathlib import Path

import llama_cpp as llama
import numpy as np
from peers import serve, tune_allocator
from pretrained import elapsed_ms, exported, folder, model_input, turn

MODEL = "smollm2"
FLASH_ATTENTION = {
    "plain": llama.LLAMA_FLASH_ATTN_TYPE_DISABLED,
    "flash": llama.LLAMA_FLASH_ATTN_TYPE_ENABLED,
}


def write_gguf(type_name: str, path: Path) -> None:
    """Every matrix has the type, the tied embeddings too. Prompts come as ids, so no vocabulary."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((folder(MODEL) / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder(MODEL) / "model.safetensors").items():
        array = tensor.float().numpy()
        # llama.cpp rotates neighbouring elements of a head, and transformers its two halves.
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType[type_name if array.ndim == 2 else "F32"]
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(array, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@llama.llama_log_callback
def ignore_log(_level: int, _text: bytes, _data: ctypes.c_void_p) -> None:
    pass


class Llama:
    """Holds one file at a time, with a context for each variant."""

    def __init__(self, threads: str) -> None:
        llama.llama_log_set(ignore_log, None)
        llama.llama_backend_init()
        self.threads, self.model, self.contexts = int(threads), None, {}

    def version(self) -> str:
        return f"llama.cpp of llama-cpp-python {llama.__version__}"

    def load(self, type_name: str) -> str:
        """Replies with the names of the variants."""
        for context in self.contexts.values():
            llama.llama_free(context)
        if self.model:
            llama.llama_model_free(self.model)

        path = exported(f"{MODEL}-{type_name}.gguf", lambda path: write_gguf(type_name, path))
        defaults = llama.llama_model_default_params()
        self.model = llama.llama_model_load_from_file(bytes(path), defaults)
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        for variant, flash_attention in FLASH_ATTENTION.items():
            options = llama.llama_context_default_params()
            options.n_ctx, options.flash_attn_type = 256, flash_attention
            options.n_threads = options.n_threads_batch = self.threads
            self.contexts[variant] = llama.llama_init_from_model(self.model, options)
        return " ".join(self.contexts)

    def task(self, size_and_counts: str) -> str:
        """Sets the prompt's size, the tokens to generate, and how many of the last to time."""
        size, count, timed = size_and_counts.split()
        self.prompt = model_input(MODEL, size)[0].tolist()
        self.count, self.timed = int(count), int(timed)
        return "ok"

    def generate(self, variant: str) -> tuple[list[int], float]:
        """The greedy tokens, and the mean time in ms of those that are timed."""
        context, ids, tokens, times = self.contexts[variant], self.prompt, [], []
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        for _ in range(self.count):
            array = (llama.llama_token * len(ids))(*ids)
            batch = llama.llama_batch_get_one(array, len(ids))
            times.append(elapsed_ms(lambda: llama.llama_decode(context, batch)))
            logits = llama.llama_get_logits_ith(context, -1)
            ids = [int(np.ctypeslib.as_array(logits, (self.vocabulary,)).argmax())]
            tokens += ids
        return tokens, sum(times[-self.timed :]) / self.timed

    def tokens(self, variant: str) -> str:
        return " ".join(map(str, self.generate(variant)[0]))

    def time(self, variant_and_seconds: str) -> str:
        variant, seconds = variant_and_seconds.split()
        return turn(lambda: self.generate(variant)[1], seconds)


if __name__ == "__main__":
    tune_allocator(sys.argv[1])
    serve(Llama(*sys.argv[2:]))
