#!/usr/bin/env python3
"""Exports PyTorch networks to ONNX.

By default: timm's pretrained ResNet-18 and ResNet-50 and their labels, into models/zoo, where their
descriptions are. That needs torch, timm and onnx, and downloads from Hugging Face.

With --random: torchvision's classifiers, a U-Net and a 1-D CNN with random weights and calibrated
batch norms, which cost the same to run as trained ones. Beside each goes NAME.input.npy with two
samples, for check_models.py. That needs torch, torchvision and onnx, and downloads nothing.
"""

import argparse
import importlib
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

ZOO = Path(__file__).resolve().parent.parent / "models" / "zoo"
PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
TORCHVISION = (
    *("resnet18", "resnet50", "squeezenet1_1", "densenet121", "vgg11"),
    *("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"),
)
SHAPES = {**dict.fromkeys(TORCHVISION, (3, 224, 224)), "unet": (3, 64, 64), "cnn1d": (12, 1000)}


def convolutions(channels: int, filters: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for depth in (channels, filters):
        layers += [nn.Conv2d(depth, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU()]
    return layers


def with_skip(*layers: nn.Module) -> nn.Module:
    """The layers in sequence, with their input joined to their result."""
    path = nn.Sequential(*layers)
    path.register_forward_hook(lambda _path, inputs, result: torch.cat([inputs[0], result], 1))
    return path


def unet() -> nn.Module:
    """Three levels. One goes up by a transposed convolution, and one by interpolation."""
    bottom = with_skip(nn.MaxPool2d(2), *convolutions(32, 64), nn.ConvTranspose2d(64, 32, 2, 2))
    middle = with_skip(
        *(nn.MaxPool2d(2), *convolutions(16, 32), bottom, *convolutions(64, 16)),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
    )
    return nn.Sequential(*convolutions(3, 16), middle, *convolutions(32, 16), nn.Conv2d(16, 4, 1))


def cnn1d() -> nn.Module:
    """For a signal of twelve channels, such as an electrocardiogram."""
    return nn.Sequential(
        *(nn.Conv1d(12, 32, 15, 2, 7), nn.BatchNorm1d(32), nn.LeakyReLU(0.1), nn.MaxPool1d(2)),
        *(nn.Conv1d(32, 64, 7, padding=6, dilation=2), nn.BatchNorm1d(64), nn.GELU()),
        *(nn.AvgPool1d(2), nn.Conv1d(64, 64, 5, padding=2, padding_mode="reflect"), nn.ELU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Dropout(), nn.Linear(64, 5)),
    )


def pretrained_network(name: str) -> nn.Module:
    timm = importlib.import_module("timm")
    network: nn.Module = timm.create_model(f"hf-hub:{PRETRAINED[name]}", pretrained=True)
    return network.eval()


def write_labels(path: Path) -> None:
    """One line a class: the first of its WordNet names."""
    info = importlib.import_module("timm.data").ImageNetInfo("imagenet-1k")
    names = (info.index_to_description(i).split(",")[0] for i in range(info.num_classes()))
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def noise(shape: tuple[int, ...], grains: tuple[int, ...]) -> torch.Tensor:
    """A sample in [-3, 3] for each grain: the number of different values along an axis."""
    fields = (torch.rand(1, shape[0], *[grain] * len(shape[1:])) * 6 - 3 for grain in grains)
    return torch.cat([nn.functional.interpolate(field, shape[1:]) for field in fields])


def normalise(layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
    """A forward hook that scales a layer's parameters to give outputs of deviation one."""
    deviation = output.std()
    for parameter in layer.parameters():
        parameter.div_(deviation)
    return output / deviation


def random_network(name: str) -> nn.Module:
    """Calibrated on noise from coarse to fine, so that neither pictures nor noise are outliers."""
    torch.manual_seed(0)
    if name in TORCHVISION:
        network: nn.Module = importlib.import_module("torchvision.models").get_model(name).eval()
    else:
        network = (unet() if name == "unet" else cnn1d()).eval()
    hooks = []
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, (nn.BatchNorm1d, nn.BatchNorm2d)):
                layer.momentum = 1.0  # one pass sets the statistics
                layer.train()
                nn.init.uniform_(layer.weight, 0.5, 1.0)
                nn.init.normal_(layer.bias, std=0.1)
            elif isinstance(layer, (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
                hooks.append(layer.register_forward_hook(normalise))
        network(noise(SHAPES[name], (1, 4, 28, SHAPES[name][-1])))
    for hook in hooks:
        hook.remove()
    return network.eval()


def export(network: nn.Module, shape: tuple[int, ...], path: Path, dynamo: bool) -> None:
    """The TorchScript exporter needs no onnxscript, and writes a single file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network,
            (torch.zeros(2 if dynamo else 1, *shape),),
            path,
            input_names=["input"],
            output_names=["logits"],
            dynamic_axes=None if dynamo else {"input": {0: "batch"}, "logits": {0: "batch"}},
            dynamic_shapes=({0: "batch"},) if dynamo else None,
            opset_version=None if dynamo else 17,
            dynamo=dynamo,
            verbose=False,
        )
    print(f"wrote {path}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SHAPES)}")
    parser.add_argument("--random", action="store_true", help="random weights; needs --out")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: models/zoo")
    parser.add_argument(
        "--dynamo", action="store_true", help="the newer exporter; needs onnxscript"
    )
    args = parser.parse_args()
    known = tuple(SHAPES if args.random else PRETRAINED)
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no model {', '.join(unknown)}; choose from {', '.join(known)}")
    if args.random and args.out is None:
        parser.error("--random needs --out, or it would replace the pretrained models")

    out = (args.out or ZOO).resolve()
    out.mkdir(parents=True, exist_ok=True)
    if not args.random:
        write_labels(out / "imagenet-labels.txt")
    for name in args.names or known:
        network = random_network(name) if args.random else pretrained_network(name)
        export(network, SHAPES[name], out / f"{name}.onnx", args.dynamo)
        if args.random:
            np.save(out / f"{name}.input.npy", noise(SHAPES[name], (8, 32)).numpy())
        elif out != ZOO:
            shutil.copy(ZOO / f"{name}.json", out)


if __name__ == "__main__":
    main()
