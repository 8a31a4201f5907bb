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


def gated():
    """Each channel times a number, which is a product of matrices."""
    g = Graph([6, 20, 20])
    return g.model(g.node("Mul", g.x, g.node("GlobalMaxPool", g.x)))


def description(folder, name):
    if name == "fashion":
        return ZOO / "fashion.json"
    keys = {"fast": {"format": {"ring": 53, "rounding": "fast"}}, "he": HE}.get(name, {})
    network = {"he": squares, "limbs": squares, "gated": gated}.get(name, every_primitive)
    onnx.save(network(), folder / "model.onnx")
    (path := folder / "model.json").write_text(json.dumps({"file": "model.onnx"} | keys))
    return path


# Hashes of the plan, of each party's bytes and of the results; then bytes, online bytes, flights,
# OTs and memory, as planned.
PINNED = {
    "fashion 2 8 lan cuda": "7305fda5 29315ad3 af1e2f96 9ad5c540 "
    "1877438 1516096 60 2659328 2007488",
    "all 2 8 wan cuda": "f0e138ac e8f18c94 ac65b7c7 bb1b46ee 8653419 4126016 143 7452672 5619136",
    "fashion 1 1 lan cpu": "5530f1d6 07446584 2163a955 b15363e8 1461269 878920 87 1165312 936896",
    "fashion 3 4 wan cpu": "261635b5 489285bb 76d3d04c 486c71e1 3672640 2323272 60 3120128 2648640",
    "all 3 2 lan cpu": "a53a18ca f2890b7c e63ad775 7399db39 14447071 5703504 195 8553472 6895936",
    "all 1 3 wan cpu": "bf54b72d 935653bd 4eb256b9 e71ec5ca 5607415 2355192 144 3601408 2868736",
    "fast 2 2 lan cpu": "9006d694 b6127992 ee65e273 042676ec 18892670 5189856 235 8645632 5902080",
    "limbs 3 1 lan cpu": "09e751ab 6e93fb43 7a1c7e9e 6fad77ea 2074118 582584 123 1152000 597376",
    "gated 2 2 lan cpu": "cf745552 c8e8205b b916951e 19a78d3b 1423479 784776 93 864256 917760",
    "he 5 1 lan cpu": "d1dfd383 c557fb87 83209fb2 48f97d47 7865968 7865968 2 0 22511616",
}


@pytest.mark.parametrize("case", PINNED)
def test_a_seeded_run_is_as_pinned(build, tmp_path, case):
    name, *arguments = case.split()
    done = run_program(build / "tests" / "transcript", description(tmp_path, name), *arguments)
    assert done.stdout.strip() == PINNED[case]
