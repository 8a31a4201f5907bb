"""Models that others trained, through `tandem run`, against onnxruntime."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import images

from graphs import run_onnxruntime
from inference import reference
from pretrained import save_resnet

pytestmark = pytest.mark.native


@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.soak)])
def test_resnet20_on_cifar_images(tandem, samples, tmp_path, count):
    stem = samples / "resnet20_cifar10"
    np.save(tmp_path / "x.npy", np.load(f"{stem}.input.npy")[:count])
    tandem("run", f"{stem}.onnx", tmp_path / "x.npy", "--output", tmp_path / "logits.npy")
    logits, expected = np.load(tmp_path / "logits.npy"), np.load(f"{stem}.expected.npy")[:count]
    assert logits.shape == expected.shape == (count, 10)
    assert_array_equal(logits.argmax(1), expected.argmax(1))
    assert np.abs(logits - expected).max() <= 0.005 * np.abs(expected).max()


def preprocessed(path, steps):
    picture = Image.open(path).convert("RGB")
    size = [steps["resize"] * side // min(picture.size) for side in picture.size]
    left, top = (round((side - steps["crop"]) / 2) for side in size)
    picture = picture.resize(size, Image.Resampling[steps["interpolation"].upper()])
    pixels = np.array(picture.crop((left, top, left + steps["crop"], top + steps["crop"])))
    return np.float32((pixels / 255 - steps["mean"]) / steps["std"]).transpose(2, 0, 1)[None]


def classify(tandem, description, picture):
    """The best class's name, once the five best are onnxruntime's."""
    output = description.with_name("y.npy")
    printed = tandem("run", description, picture, "--top", 1, "--output", output).stdout
    steps = json.loads(description.read_text())["preprocess"]
    expected = run_onnxruntime(description.with_suffix(".onnx"), preprocessed(picture, steps))[0]
    assert_array_equal(np.argsort(-np.load(output)[0])[:5], np.argsort(-expected)[:5])
    return printed.removeprefix(str(picture))


def test_a_pretrained_resnet_sees_the_bow_tie_in_matplotlibs_portrait(tandem, tmp_path):
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert "bow tie" in classify(tandem, save_resnet(tmp_path, "resnet18"), portrait)


@pytest.mark.soak
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_pretrained_resnet_calls_a_kitten_a_cat(tandem, samples, tmp_path, name):
    printed = classify(tandem, save_resnet(tmp_path, name), samples / "kitten_224.png")
    assert any(word in printed for word in ["cat", "tabby"])


@pytest.mark.soak
def test_resnet50_fitted_to_three_photos_holds_others_and_sends_less(
    build, tandem, samples, tmp_path
):
    model, fitted = save_resnet(tmp_path, "resnet50"), tmp_path / "fitted.json"
    photos = sorted(Path(images.__file__).parent.glob("*.jpg"))
    photos.append(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    report = tandem.json("check", model, *photos, "--write", fitted)
    assert report["samples"] == 3
    assert report["bytes"] <= 0.85 * tandem.json("check", model)["bytes"]
    steps = json.loads(model.read_text())["preprocess"]
    for name in ["kitten_224.png", "fish.png"]:
        x = preprocessed(samples / name, steps)
        expected = run_onnxruntime(model.with_suffix(".onnx"), x)
        assert (
            np.abs(reference(build, fitted, x) - expected).max() <= 0.005 * np.abs(expected).max()
        )
