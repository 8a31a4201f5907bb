"""Hugging Face folders of BERT and ViT with random weights, for the benchmarks."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench_common import Floats, safetensors_head

Weights = dict[str, Floats]
EPSILON = 1e-12


@dataclass(frozen=True)
class Encoder:
    name: str
    layers: int = 12
    width: int = 768
    vocabulary: int = 30522  # 0 for a ViT with 1,000 classes
    heads: int = 12

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each part's weights."""
        d = self.width
        own = "attention.self" if self.vocabulary else "attention.attention"
        norms = ("attention.output.LayerNorm", "output.LayerNorm")
        block: dict[str, tuple[int, ...]] = {
            **{f"{own}.{part}": (d, d) for part in ("query", "key", "value")},
            "attention.output.dense": (d, d),
            "intermediate.dense": (4 * d, d),
            "output.dense": (d, 4 * d),
            **dict.fromkeys(
                norms if self.vocabulary else ("layernorm_before", "layernorm_after"), (d,)
            ),
        }
        parts = {f"encoder.layer.{i}.{k}": v for i in range(self.layers) for k, v in block.items()}
        if not self.vocabulary:
            patches = {"embeddings.patch_embeddings.projection": (d, 3, 16, 16)}
            return parts | patches | {"layernorm": (d,), "classifier": (1000, d)}
        tables = {"word": self.vocabulary, "position": 512, "token_type": 2}
        parts |= {f"embeddings.{name}_embeddings": (rows, d) for name, rows in tables.items()}
        return parts | {"embeddings.LayerNorm": (d,)}

    def weights(self) -> Weights:
        """Scaled so that activations keep their size."""
        generator = np.random.default_rng(0)
        made: Weights = {}

        def draw(shape: tuple[int, ...], spread: float = 1, mean: float = 0) -> Floats:
            return generator.normal(mean, spread, shape).astype(np.float32)

        for name, shape in self.shapes().items():
            spread = math.prod(shape[1:]) ** -0.5
            made[f"{name}.weight"] = draw(shape, spread) if shape[1:] else draw(shape, 1 / 8, 1)
            if not name.endswith("_embeddings"):
                made[f"{name}.bias"] = draw(shape[:1], 1 / 8)
        if not self.vocabulary:
            made["embeddings.cls_token"] = draw((1, 1, self.width))
            made["embeddings.position_embeddings"] = draw((1, 197, self.width))
        return made

    def save(self, parent: Path) -> Path:
        folder = parent / self.name
        folder.mkdir(exist_ok=True)
        config = {
            "model_type": "bert" if self.vocabulary else "vit",
            "architectures": ["BertModel" if self.vocabulary else "ViTForImageClassification"],
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "hidden_act": "gelu_new",
        }
        (folder / "config.json").write_text(json.dumps(config))
        if not self.vocabulary:
            (folder / "preprocessor_config.json").write_text(json.dumps({"size": 224}))
        weights = self.weights()
        with (folder / "model.safetensors").open("wb") as file:
            file.write(safetensors_head({k: v.shape for k, v in weights.items()}, "F32"))
            file.writelines(values.tobytes() for values in weights.values())
        return folder


# BERT in floating point. `xp` is numpy or jax.numpy, whose arrays have no common type.


def norm(xp: Any, x: Any, weights: dict[str, Any], name: str) -> Any:  # noqa: ANN401
    x = x - x.mean(-1, keepdims=True)
    x = x * (1 / xp.sqrt((x * x).mean(-1, keepdims=True) + EPSILON))
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def embed(weights: Weights, ids: Any) -> Any:  # noqa: ANN401
    picks = {"word": ids, "position": np.arange(len(ids)), "token_type": 0 * ids}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in picks.items())
    return norm(np, x, weights, "embeddings.LayerNorm")


def first_layer(xp: Any, x: Any, weights: dict[str, Any], heads: int) -> Any:  # noqa: ANN401
    def dense(x: Any, name: str) -> Any:  # noqa: ANN401
        name = f"encoder.layer.0.{name}"
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    q, k, v = (
        dense(x, f"attention.self.{part}").reshape(len(x), heads, -1).transpose(1, 0, 2)
        for part in ("query", "key", "value")
    )
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])
    powers = xp.exp(scores - scores.max(-1, keepdims=True))
    mixed = (powers @ v) * (1 / powers.sum(-1, keepdims=True))
    x = x + dense(mixed.transpose(1, 0, 2).reshape(x.shape), "attention.output.dense")
    x = norm(xp, x, weights, "encoder.layer.0.attention.output.LayerNorm")
    h = dense(x, "intermediate.dense")
    h = h * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h))) / 2
    return norm(xp, x + dense(h, "output.dense"), weights, "encoder.layer.0.output.LayerNorm")
