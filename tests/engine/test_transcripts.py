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
    onnx.save(squares() if name in ("he", "limbs") else every_primitive(), folder / "model.onnx")
    (path := folder / "model.json").write_text(json.dumps({"file": "model.onnx"} | keys))
    return path


# Hashes of the plan, of each party's bytes and of the results; then bytes, online bytes, flights,
# OTs and memory, as planned.
PINNED = {
    "fashion 1 1 lan": "81537e99 39fdff58 11914711 b15363e8 1873643 886472 103 1103872 878464",
    "fashion 3 4 wan": "8ccb4abc a11163ff 1380650a 486c71e1 4058785 2398728 57 3305472 2745856",
    "all 3 2 lan": "c697d560 bd46d106 3f30b832 d6af16bc 20380831 6125664 243 10381312 6634304",
    "all 1 3 wan": "bc1377e9 083ef351 7f866c23 5a3db598 7374543 2565080 158 4555776 2918592",
    "fast 2 2 lan": "52fca013 c31274f0 916e84d6 8925b084 19551510 4964928 268 8532992 5220864",
    "limbs 3 1 lan": "3f5845c5 69626cef d8527cca 6fad77ea 1985248 511896 227 1033216 472640",
    "he 5 1 lan": "d1dfd383 2259ebe4 d374116a 48f97d47 7865968 7865968 2 0 22511616",
}


@pytest.mark.parametrize("case", PINNED)
def test_a_seeded_run_is_as_pinned(build, tmp_path, case):
    name, *arguments = case.split()
    done = run_program(build / "tests" / "transcript", description(tmp_path, name), *arguments)
    assert done.stdout.strip() == PINNED[case]
