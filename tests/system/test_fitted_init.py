"""Daemons that `tandem init` set up with typical inputs answer as floating point does."""

import contextlib

import numpy as np
import onnx
import pytest

from graphs import Graph, run_onnxruntime
from programs import Daemon, free_ports


def large_output(g):
    return g.node("MatMul", g.x, [[90.0], [70.0]]), g.rng.uniform(20, 100, (20, 2))


def square(g):
    return g.node("Mul", g.x, g.x), np.array([[64.0, 3.0], [-100.0, 0.5]])


def small_feature(g):
    scaled = g.node("Div", g.node("Sub", g.x, [9e-5, 5.0]), [2e-5, 2.0])
    return g.dense(scaled, 2, 1), g.rng.normal([9e-5, 5], [2e-5, 2], (20, 2))


def save(folder, case):
    g = Graph([2])
    y, x = case(g)
    onnx.save(g.model(y), folder / "model.onnx")
    np.save(folder / "x.npy", np.float32(x))
    return folder / "model.onnx", folder / "x.npy"


@pytest.mark.parametrize("case", [large_output, square, small_feature])
def test_values_beyond_the_default_format_come_out_right(build, tandem, tmp_path, case):
    model, x = save(tmp_path, case)
    port, api_port = free_ports(2)
    options = "--port", port, "--api-port", api_port, "--device", "cpu", "--threads", 1
    notes = tandem("init", tmp_path / "trial", "--model", model, x, *options).stderr
    assert '"format"' in notes and "warning" not in notes
    with contextlib.ExitStack() as stack:
        for party in ["model-owner", "data-owner"]:
            daemon = Daemon(build, tmp_path / "trial" / f"{party}.json")
            daemon.start()
            stack.callback(daemon.kill)
            stack.callback(daemon.stop)
        api = "--api", f"127.0.0.1:{api_port}"
        tandem("status", *api, "--wait", 120)
        tandem("infer", *api, "model", x, "--output", tmp_path / "y.npy")
    expected = run_onnxruntime(model, np.load(x))
    assert np.abs(np.load(tmp_path / "y.npy") - expected).max() <= 0.005 * np.abs(expected).max()


def test_without_inputs_it_warns(tandem, tmp_path):
    model, _ = save(tmp_path, square)
    assert "warning: no inputs" in tandem("init", tmp_path / "trial", "--model", model).stderr


def test_inputs_that_no_format_holds_leave_nothing_written(tandem, tmp_path):
    model, x = save(tmp_path, lambda g: (g.node("Mul", g.x, g.x), [[1e15, 1.0]]))
    assert "too large" in tandem.error("init", tmp_path / "trial", "--model", model, x)
    assert not (tmp_path / "trial").exists()
