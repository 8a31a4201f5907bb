#!/usr/bin/env python3
"""Exports image classifiers to ONNX.

By default: timm's pretrained ResNet-18 and ResNet-50 and their labels, into models/zoo, where their
descriptions are. That needs torch, timm and onnx, and downloads from Hugging Face.

With --random: torchvision's networks with random weights, which cost the same to run. That needs
torch, torchvision and onnx, and downloads nothing.
"""

import argparse
import importlib
import shutil
import warnings
from pathlib import Path

import torch
from torch import nn

ZOO = Path(__file__).resolve().parent.parent / "models" / "zoo"
PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
RANDOM = ("resnet18", "resnet50", "squeezenet1_1", "densenet121")
SHAPE = (3, 224, 224)


def pretrained_network(name: str) -> nn.Module:
    timm = importlib.import_module("timm")
    network: nn.Module = timm.create_model(f"hf-hub:{PRETRAINED[name]}", pretrained=True)
    return network.eval()


def write_labels(path: Path) -> None:
    """One line a class: the first of its WordNet names."""
    info = importlib.import_module("timm.data").ImageNetInfo("imagenet-1k")
    names = (info.index_to_description(i).split(",")[0] for i in range(info.num_classes()))
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def calibration_inputs() -> torch.Tensor:
    """Noise in [-3, 3] from coarse to fine, so that neither pictures nor noise are outliers."""
    fields = (torch.rand(1, SHAPE[0], side, side) * 6 - 3 for side in (1, 4, 28, SHAPE[1]))
    return torch.cat([nn.functional.interpolate(field, SHAPE[1:]) for field in fields])


def normalise(layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
    """A forward hook that scales a layer's parameters to give outputs of deviation one."""
    deviation = output.std()
    for parameter in layer.parameters():
        parameter.div_(deviation)
    return output / deviation


def random_network(name: str) -> nn.Module:
    torch.manual_seed(0)
    network: nn.Module = importlib.import_module("torchvision.models").get_model(name).eval()
    hooks = []
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0  # one pass sets the statistics
                layer.train()
                nn.init.uniform_(layer.weight, 0.5, 1.0)
                nn.init.normal_(layer.bias, std=0.1)
            elif isinstance(layer, (nn.Conv2d, nn.Linear)):
                hooks.append(layer.register_forward_hook(normalise))
        network(calibration_inputs())
    for hook in hooks:
        hook.remove()
    return network.eval()


def export(network: nn.Module, path: Path) -> None:
    """Uses the TorchScript exporter, which needs no onnxscript and writes a single file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network,
            (torch.zeros(1, *SHAPE),),
            path,
            input_names=["input"],
            output_names=["logits"],
            dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    print(f"wrote {path}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RANDOM)}")
    parser.add_argument("--random", action="store_true", help="random weights; needs --out")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: models/zoo")
    args = parser.parse_args()
    known = RANDOM if args.random else tuple(PRETRAINED)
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
        export(network, out / f"{name}.onnx")
        if not args.random and out != ZOO:
            shutil.copy(ZOO / f"{name}.json", out)


if __name__ == "__main__":
    main()
