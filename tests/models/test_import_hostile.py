"""Broken files, and those built to exhaust the loader, are refused quickly in little memory."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from graphs import Graph

pytestmark = pytest.mark.native
LARGE = 1 << 30


def sparse(start):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(LARGE)

    return write


def graph(shape, opset=19):
    """Turns a function that builds on a Graph, and returns its output, into one that saves it."""

    def decorate(build):
        def write(path):
            g = Graph(shape, opset=opset)
            path.write_bytes(g.model(build(g)).SerializeToString())

        return write

    return decorate


def repeatedly(y, step, times=3000):
    for _ in range(times):
        y = step(y)
    return y


@graph([4])
def cycle(g):
    g.nodes += [helper.make_node("Add", [g.x, a], [b]) for a, b in ("ab", "ba")]
    return "b"


@graph([4])
def huge_tensor(g):
    y = g.node("MatMul", g.x, np.ones((4, 2)))
    g.initializers[0].dims[:] = [4, 2**33]
    return y


@graph([4])
def outside_data(g):
    y = g.node("MatMul", g.x, np.ones((4, 2)))
    onnx.external_data_helper.set_external_data(g.initializers[0], "../weights.data")
    g.initializers[0].ClearField("raw_data")
    return y


@graph([2000])
def one_matrix_in_many_layers(g):
    weights = g.node("ConstantOfShape", [2000, 2000])
    return repeatedly(g.x, lambda y: g.node("MatMul", y, weights))


@graph([4])
def one_constant_reduced_many_times(g):
    values = g.node("ConstantOfShape", [4_000_000])
    return repeatedly(g.x, lambda y: g.node("Add", y, g.node("ReduceSum", values)))


@graph([1])
def many_folds_into_a_wide_layer(g):
    y = g.node("MatMul", g.x, g.node("ConstantOfShape", [1, 1_000_000]))
    return repeatedly(y, lambda y: g.node("Mul", y, 1.0))


@graph([4])
def doubling_constant(g):
    values = repeatedly(g.constant([1.0]), lambda y: g.node("Concat", y, y, axis=0), 60)
    return g.node("Add", g.x, g.node("ReduceSum", values))


def one_node(op, *inputs, **attributes):
    return graph([1, 4, 4])(lambda g: g.node(op, g.x, *inputs, **attributes))


FILES = {
    "cut": (sparse(b"\x08\x09\x3a\x80\x80\x80\x80\x06"), "cut short"),
    "lfs": (sparse(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "checkpoint": (sparse(b"PK\x03\x04"), "PyTorch checkpoint"),
    "old checkpoint": (sparse(b"\x80\x02\x8a\x0a"), "PyTorch checkpoint"),
    "cycle": (cycle, "cycle"),
    "huge tensor": (huge_tensor, "but it holds 8"),
    "huge input": (graph([3, 2**15, 2**15])(lambda g: g.node("Relu", g.x)), "the limit is"),
    "outside data": (outside_data, "outside the model's folder"),
    "many layers": (one_matrix_in_many_layers, "far more"),
    "many reductions": (one_constant_reduced_many_times, "far more"),
    "many folds": (many_folds_into_a_wide_layer, "far more"),
    "doubling": (doubling_constant, "far more"),
    "resize": (one_node("Resize", "", "", [1, 1, 4, 2**25], mode="cubic"), "far more"),
    "pad": (one_node("Pad", [0, 0, 0, 2**24] * 2), "far more"),
    "tile": (one_node("Tile", [1, 1, 2**15, 2**15]), "a tensor holds"),
    "spread": (one_node("ConvTranspose", np.ones((1, 1, 2, 2)), dilations=[9000] * 2), "far more"),
    "pool": (one_node("MaxPool", kernel_shape=[1, 2**12], pads=[0, 2**12 - 1] * 2), "of tables"),
}


@pytest.mark.parametrize("name", FILES)
def test_refused_within_a_second_and_200_mb(build, tmp_path, name):
    """A small Python starts the program, since a child inherits its parent's peak."""
    write, words = FILES[name]
    write(tmp_path / "model.onnx")
    measure = (
        "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
        "_, status, used = os.wait4(child, 0);"
        "print(os.waitstatus_to_exitcode(status), used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    command = [sys.executable, "-S", "-c", measure, build / "bin" / "tandem", "check", "model.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    (tmp_path / "model.onnx").unlink()
    code, peak_kb, cpu_seconds = map(float, done.stdout.splitlines()[-1].split())
    assert code == 1 and words in done.stderr, done.stderr
    assert peak_kb < 200_000 and cpu_seconds < 1
