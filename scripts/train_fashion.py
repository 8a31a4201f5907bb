#!/usr/bin/env python3
"""Trains the demo's CNN on Fashion-MNIST and writes it, with six test pictures, to models/zoo.

Needs torch, onnx and pillow, and Debian's dataset-fashion-mnist. Takes a few minutes on one core.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

ZOO = Path(__file__).resolve().parent.parent / "models" / "zoo"
FASHION = Path("/usr/share/datasets/fashion-mnist")
PICTURED = ("trouser", "dress", "coat", "sandal", "sneaker", "bag")
BATCH = 128


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns pictures as uint8 [N, 1, 28, 28], and their classes."""

    def read(name: str, header_bytes: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header_bytes).copy())

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).long()


def make_network() -> nn.Sequential:
    """Strides do most of the shrinking: every activation and pooled value costs a comparison."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def train(network: nn.Module, pictures: torch.Tensor, classes: torch.Tensor, epochs: int) -> None:
    steps = len(pictures) // BATCH
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=epochs * steps)
    network.train()
    for epoch in range(epochs):
        total = 0.0
        for batch in torch.randperm(len(pictures))[: steps * BATCH].reshape(steps, BATCH):
            loss = nn.functional.cross_entropy(network(pictures[batch] / 255), classes[batch])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1} of {epochs}: loss {total / steps:.3f}", flush=True)
    network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=FASHION)
    parser.add_argument("--out", type=Path, default=ZOO)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    labels = json.loads((ZOO / "fashion.json").read_text())["labels"]

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = make_network()
    train(network, *read_split(args.data, "train"), args.epochs)

    pictures, classes = read_split(args.data, "t10k")
    with torch.no_grad():
        guesses = torch.cat([network(part / 255).argmax(1) for part in pictures.chunk(20)])
    right = guesses == classes
    print(f"test accuracy: {int(right.sum())} of {len(right)}")

    folder = args.out / "fashion-pictures"
    folder.mkdir(parents=True, exist_ok=True)
    for label in PICTURED:
        index = int(torch.nonzero(right & (classes == labels.index(label)))[0])
        Image.fromarray(pictures[index, 0].numpy()).save(folder / f"{label}.png")
        print(f"{label}.png is test picture {index}")

    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(1)).eval(),
        (torch.zeros(1, 1, 28, 28),),
        args.out / "fashion.onnx",
        input_names=["picture"],
        output_names=["probabilities"],
        dynamic_axes={"picture": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
