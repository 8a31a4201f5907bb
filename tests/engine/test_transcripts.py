"""Plans, costs and seeded transcripts are pinned, so no change alters the protocol unnoticed.

Two daemons of one protocol version must agree in every byte. If a change is meant to alter these,
it needs a new version, unless the present one is not yet released.
"""

import json

import onnx
import pytest

from graphs import Graph
from programs import ZOO, run_program
from squares import HE

pytestmark = pytest.mark.native


def every_primitive():
    g = Graph([3, 30, 30])
    y = g.conv(g.conv(g.x, 3, 6, pads=[1] * 4), 6, 6, (1, 1))
    y = g.node("Relu", g.node("Add", y, g.conv(g.x, 3, 6, (1, 1))))
    y = g.node("Concat", y, g.node("Mul", y, g.node("HardSigmoid", y)), axis=1)
    y = g.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    y = g.node("Mul", g.node("Add", y, g.random(12, 15, 15)), g.node("Sigmoid", y))
    y = g.node("AveragePool", y, kernel_shape=[5, 5], strides=[5, 5])
    y = g.dense(g.node("Flatten", y), 108, 7)
    return g.model(y, g.node("ArgMax", y, axis=1))


def squares():
    g = Graph([20])
    y = g.dense(g.x, 20, 2)
    return g.model(g.dense(g.node("Mul", y, y), 2, 2))


def description(folder, name):
    if name == "fashion":
        return ZOO / "fashion.json"
    keys = {"fast": {"format": {"ring": 53, "rounding": "fast"}}, "he": HE}.get(name, {})
    onnx.save(squares() if name == "he" else every_primitive(), folder / "model.onnx")
    (path := folder / "model.json").write_text(json.dumps({"file": "model.onnx"} | keys))
    return path


# Hashes of the plan, of each party's bytes and of the results; then bytes, online bytes, flights,
# OTs and memory, as planned.
PINNED = {
    "fashion 1 1 lan": "428f089c 385db664 16f0b4f5 852b39d8 1551450 734216 90 934912 749376",
    "fashion 3 4 wan": "f0d8da55 391d23bf 00064491 65d3b551 3345678 1977432 51 2802688 2329216",
    "all 3 2 lan": "473ad6cf c6362f7d 33960043 dd9aee8b 19235363 6163720 247 10256384 6711488",
    "all 1 3 wan": "efc0a7a8 34b625b0 36d66c72 dde58b31 7013699 2599752 156 4562944 2973696",
    "fast 2 2 lan": "27d6a718 2648b2e2 e5d28089 900d7a68 19049885 5040664 276 8512512 5300480",
    "he 5 1 lan": "d1dfd383 2259ebe4 d374116a 48f97d47 7865968 7865968 2 0 22511616",
}


@pytest.mark.parametrize("case", PINNED)
def test_a_seeded_run_is_as_pinned(build, tmp_path, case):
    name, *arguments = case.split()
    done = run_program(build / "tests" / "transcript", description(tmp_path, name), *arguments)
    assert done.stdout.strip() == PINNED[case]
