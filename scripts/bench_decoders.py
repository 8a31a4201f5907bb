"""Hugging Face folders of GPT-2 and Llamas with random weights, for the benchmarks."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench_common import safetensors_head

# Weights are stretches of this many random numbers, since billions take minutes to draw.
POOL = 4_194_301


@dataclass(frozen=True)
class Decoder:
    name: str
    layers: int
    width: int
    heads: int
    key_heads: int  # 0 for GPT-2
    inner: int
    vocabulary: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        d, keys = self.width, self.width // self.heads * self.key_heads
        block: dict[str, tuple[int, ...]]
        if self.key_heads:
            at, parts = "layers", {"embed_tokens": (self.vocabulary, d), "norm": (d,)}
            parts["lm_head"] = (self.vocabulary, d)
            block = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (d,))
            block |= {f"self_attn.{p}_proj": (keys if p in "kv" else d, d) for p in "qkvo"}
            block |= {f"mlp.{part}_proj": (self.inner, d) for part in ("gate", "up")}
            block["mlp.down_proj"] = (d, self.inner)
        else:
            at, parts = "h", {"wte": (self.vocabulary, d), "wpe": (1024, d), "ln_f": (d,)}
            block = {"ln_1": (d,), "ln_2": (d,), "attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d)}
            block |= {"mlp.c_fc": (d, self.inner), "mlp.c_proj": (self.inner, d)}
        parts |= {f"{at}.{i}.{k}": v for i in range(self.layers) for k, v in block.items()}
        biased = [name for name in parts if not self.key_heads and name not in ("wte", "wpe")]
        biases = {f"{name}.bias": parts[name][-1:] for name in biased}
        return {f"{name}.weight": shape for name, shape in parts.items()} | biases

    def config(self) -> dict[str, object]:
        if not self.key_heads:
            sizes = {"n_layer": self.layers, "n_embd": self.width, "n_head": self.heads}
            return {"model_type": "gpt2", "n_positions": 1024, **sizes}
        return {
            "model_type": "llama",
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "intermediate_size": self.inner,
            "max_position_embeddings": 2048,
        }

    def weights(self) -> Iterator[bytes]:
        """In bfloat16. A matrix keeps the size of a row of the model's width."""
        generator = np.random.default_rng(0)
        normal = generator.standard_normal(POOL, np.float32)
        gains, others = (
            (np.tile(values, 2).view(np.uint32) >> 16).astype(np.uint16)
            for values in (1 + normal / 8, normal / np.float32(math.sqrt(self.width)))
        )
        for name, shape in self.shapes().items():
            pool = others if shape[1:] or name.endswith("bias") else gains
            for left in range(math.prod(shape), 0, -POOL):
                start = generator.integers(POOL)
                yield pool[start : start + min(left, POOL)].tobytes()

    def save(self, parent: Path) -> Path:
        folder = parent / self.name
        folder.mkdir(exist_ok=True)
        config = self.config() | {"vocab_size": self.vocabulary}
        (folder / "config.json").write_text(json.dumps(config))
        with (folder / "model.safetensors").open("wb") as file:
            file.write(safetensors_head(self.shapes(), "BF16"))
            file.writelines(self.weights())
        return folder


GPT2 = Decoder("gpt2", 12, 768, 12, 0, 3072, 50257)
SMOLLM2 = Decoder("smollm2-135m", 30, 576, 9, 3, 1536, 49152)
LLAMA_1B = Decoder("llama-1b", 22, 2048, 32, 4, 5632, 32000)
LLAMA_7B = Decoder("llama-7b", 32, 4096, 32, 32, 11008, 32000)
