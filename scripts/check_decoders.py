#!/usr/bin/env python3
"""Compares pretrained decoders' plain reference with transformers, on Python's manual.

Needs torch, transformers, and `make test-programs`. It downloads the models.
"""

import argparse
import importlib
import json
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch

from bench_common import output_of, table

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
TOPICS = ("specialnames", "compound")
FILES = ("*.json", "*.txt", "model.safetensors")


def compare(name: str, tool: Path, length: int, scratch: Path) -> list[list[str]]:
    transformers = importlib.import_module("transformers")
    hub = importlib.import_module("huggingface_hub")
    folder = name if Path(name).is_dir() else hub.snapshot_download(name, allow_patterns=FILES)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    texts = [tokenizer(" ".join(topics[t].split())[:20000]).input_ids[:length] for t in TOPICS]
    for i, ids in enumerate(texts):
        np.array(ids, np.uint32).tofile(scratch / f"{i}.bin")
    description, out = scratch / "model.json", scratch / "logits.bin"
    description.write_text(json.dumps({"file": str(Path(folder).resolve()), "reveal": "scores"}))
    output_of(tool, description, "score", out, *(scratch / f"{i}.bin" for i in range(len(texts))))

    with torch.no_grad():
        theirs = model(torch.tensor(texts)).logits.log_softmax(-1)
    ours = torch.from_numpy(np.fromfile(out, np.float32)).reshape(theirs.shape).log_softmax(-1)
    same = (ours.argmax(-1) == theirs.argmax(-1)).double()
    divergence = torch.stack(
        [(t.double().exp() * (t - o)).sum(-1) for t, o in zip(theirs, ours, strict=True)]
    )
    return [
        [
            name,
            f"{first} to {length - 1}",
            f"{same[:, first:].mean():.2%}",
            f"{divergence[:, first:].mean():.1e}",
        ]
        for first in (0, length * 3 // 4)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on the hub, or folders")
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--length", type=int, default=1024, help="of each of two texts (1024)")
    options = parser.parse_args()
    tool = options.build / "tests" / "decode"
    with tempfile.TemporaryDirectory() as scratch:
        rows = [r for m in options.models for r in compare(m, tool, options.length, Path(scratch))]
    print(table(("model", "positions", "same next token", "mean KL"), rows))


if __name__ == "__main__":
    main()
