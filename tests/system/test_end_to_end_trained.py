"""Models that others trained, through `tandem run`, against onnxruntime."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from graphs import run_onnxruntime
from programs import ZOO

pytestmark = pytest.mark.native


def test_resnet20_on_100_cifar_images(tandem, samples, tmp_path):
    stem = samples / "resnet20_cifar10"
    tandem("run", f"{stem}.onnx", f"{stem}.input.npy", "--output", tmp_path / "logits.npy")
    logits, expected = np.load(tmp_path / "logits.npy"), np.load(f"{stem}.expected.npy")
    assert logits.shape == expected.shape == (100, 10)
    assert_array_equal(logits.argmax(1), expected.argmax(1))
    assert np.abs(logits - expected).max() <= 0.005 * np.abs(expected).max()


def preprocessed(path, steps):
    picture = Image.open(path).convert("RGB")
    size = [steps["resize"] * side // min(picture.size) for side in picture.size]
    left, top = (round((side - steps["crop"]) / 2) for side in size)
    picture = picture.resize(size, Image.Resampling[steps["interpolation"].upper()])
    pixels = np.array(picture.crop((left, top, left + steps["crop"], top + steps["crop"])))
    return np.float32((pixels / 255 - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None]


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_pretrained_resnet_calls_a_kitten_a_cat(tandem, samples, tmp_path, name):
    model, kitten = ZOO / f"{name}.onnx", samples / "kitten_224.png"
    if not model.exists():
        pytest.skip(f"scripts/export_models.py has not made {model.name}")
    description = model.with_suffix(".json")
    printed = tandem("run", description, kitten, "--top", 1, "--output", tmp_path / "y.npy").stdout
    steps = json.loads(description.read_text())["preprocess"]
    expected = run_onnxruntime(model, preprocessed(kitten, steps))[0]
    assert_array_equal(np.argsort(-np.load(tmp_path / "y.npy")[0])[:5], np.argsort(-expected)[:5])
    assert any(word in printed.removeprefix(str(kitten)) for word in ["cat", "tabby"])
