"""timm's pretrained ResNets as ONNX models, from their weights on Hugging Face, without torch."""

import json

import huggingface_hub
import onnx
import pytest
from safetensors.numpy import load_file

from graphs import Graph
from programs import ZOO


def download(repository, name):
    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def resnet(weights):
    g = Graph([3, 224, 224])

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        y = g.node("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return g.node("BatchNormalization", y, *(weights[f"{norm}.{part}"] for part in parts))

    x = g.node("Relu", layer(g.x, "conv1", "bn1", 2))
    x = g.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth, y = 3 if f"{block}.conv3.weight" in weights else 2, x
        for i in range(1, depth + 1):
            y = layer(y, f"{block}.conv{i}", f"{block}.bn{i}", stride if i == depth - 1 else 1)
            y = g.node("Relu", y) if i < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = g.node("Relu", g.node("Add", x, y))
    x = g.node("Flatten", g.node("GlobalAveragePool", x))
    return g.model(g.node("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1))


def save_resnet(folder, name):
    """Returns its description: that of models/zoo, beside the model and its labels."""
    weights = load_file(download(f"timm/{name}.a1_in1k", "model.safetensors"))
    with open(download("microsoft/resnet-50", "config.json"), encoding="utf-8") as config:
        labels = json.load(config)["id2label"]
    onnx.save(resnet(weights), folder / f"{name}.onnx")
    names = (labels[str(i)].split(",")[0] for i in range(len(labels)))
    (folder / "imagenet-labels.txt").write_text("\n".join(names), encoding="utf-8")
    (description := folder / f"{name}.json").write_text((ZOO / f"{name}.json").read_text())
    return description
