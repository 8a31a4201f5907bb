"""Daemons that `tandem init` set up answer as floating point does, or say why they cannot."""

import contextlib
import json
import shutil

import numpy as np
import onnx
import pytest
from tritonclient.utils import InferenceServerException

from graphs import Graph, run_onnxruntime, unscaled_case
from inference import infer, reference, save_perceptron
from oracle import UNIFORM, Oracle
from programs import Daemon, free_ports, run_program


@pytest.fixture
def deploy(build, tandem, tmp_path):
    """Runs `init` and starts its daemons. Gives a function from an input file to the outputs."""

    def answer(api, x, *options):
        printed = tandem.json("infer", *api, "model", x, *options)
        return [np.array(values, float) for values in printed["outputs"].values()]

    def start(model, *inputs):
        port, api_port = free_ports(2)
        options = "--port", port, "--api-port", api_port, "--device", "cpu", "--threads", 1
        notes = tandem("init", tmp_path / "trial", "--model", model, *inputs, *options).stderr
        assert "warning" not in notes and ("fitted" in notes) == bool(inputs)
        for party in ["model-owner", "data-owner"]:
            daemon = Daemon(build, tmp_path / "trial" / f"{party}.json")
            daemon.start()
            stack.callback(daemon.kill)
            stack.callback(daemon.stop)
        api = "--api", f"127.0.0.1:{api_port}"
        tandem("status", *api, "--wait", 120)
        return lambda *arguments: answer(api, *arguments)

    with contextlib.ExitStack() as stack:
        yield start


def assert_close(got, expected):
    assert np.abs(np.ravel(got) - np.ravel(expected)).max() <= 0.005 * np.abs(expected).max()


def large_output(g):
    return g.node("MatMul", g.x, [[90.0], [70.0]]), g.rng.uniform(20, 100, (20, 2))


def square(g):
    return g.node("Mul", g.x, g.x), np.array([[64.0, 3.0], [-100.0, 0.5]])


def scaled(g, mean, deviation):
    y = g.node("Div", g.node("Sub", g.x, mean), deviation)
    return g.dense(y, 2, 1), g.rng.normal(mean, deviation, (45, 2))


def small_feature(g):
    return scaled(g, [9e-5, 5.0], [2e-5, 2.0])


def income_and_rate(g):
    return scaled(g, [1e6, 2e-3], [3e5, 1e-3])


def save(folder, case):
    g = Graph([2])
    y, x = case(g)
    onnx.save(g.model(y), folder / "model.onnx")
    np.save(folder / "x.npy", np.float32(x))
    return folder / "model.onnx", folder / "x.npy"


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("case", [large_output, square, small_feature, income_and_rate])
def test_values_of_any_size_come_out_right(deploy, tmp_path, case, fitted):
    model, x = save(tmp_path, case)
    assert_close(deploy(model, *[x] * fitted)(x)[0], run_onnxruntime(model, np.load(x)))


@pytest.mark.parametrize("case", ["large-output", "square", "small-feature"])
def test_cases_from_the_field(deploy, samples, case):
    folder = samples.parent / "cases" / case
    outputs = deploy(folder / "model.onnx")(folder / "input.npy")
    assert_close(outputs[-1], np.load(folder / "expected.npy"))


def test_a_feature_in_the_wrong_unit_is_right_or_out_of_range(deploy, tmp_path):
    model, x = save(tmp_path, income_and_rate)
    answer = deploy(model, x)
    factors = 10 ** np.linspace(-3, 9, 45)[:, None]
    wrong = np.float32([np.load(x) * factors**column for column in ([1, 0], [0, 1])]).reshape(-1, 2)
    np.save(x, wrong)
    y, in_range = (output.ravel() for output in answer(x, "--partial"))
    good = in_range == 1
    assert 20 < good.sum() < 70
    expected = run_onnxruntime(model, wrong).ravel()
    assert y[good] == pytest.approx(expected[good], rel=0.005, abs=0.005)


@pytest.mark.native
def test_any_small_model_gives_a_clear_error_or_a_close_answer(build, tandem, make_pair, tmp_path):
    cases = {f"m{seed}": unscaled_case(seed) for seed in range(60)}
    for name, (model, _) in cases.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
    pair = make_pair(*(tmp_path / f"{name}.onnx" for name in cases)).start()
    close = 0
    for name, (model, x) in cases.items():
        try:
            y = infer(pair, name, x).rows
        except InferenceServerException as refusal:
            assert refusal.status() == "StatusCode.OUT_OF_RANGE", name
            continue
        np.testing.assert_array_equal(y, reference(build, model, x), name)
        expected = run_onnxruntime(model, x).reshape(y.shape)
        error, share = np.abs(y - expected).max(), 0.01 * np.abs(expected).max()
        stated = tandem.json("check", tmp_path / f"{name}.onnx")["absolute_error"]
        assert error <= max(share, stated), name
        close += error <= share
    assert close >= 50


@pytest.mark.parametrize("op", ["AveragePool", "Resize"])
def test_the_stated_error_covers_the_rounding_of_public_weights(build, tandem, tmp_path, op):
    g, x = Graph([1, 3, 3]), np.float32([[[[1e6, -2e6, 1e6]] * 3]])
    if op == "Resize":
        y = g.node(op, g.x, "", "", [3, 7], axes=[2, 3], mode="linear")
    else:
        y = g.node(op, g.x, kernel_shape=[3, 3], pads=[1] * 4)
    onnx.save(g.model(y), model := tmp_path / "m.onnx")
    error = np.abs(reference(build, model, x).ravel() - run_onnxruntime(model, x).ravel()).max()
    assert 1 < error <= tandem.json("check", model)["absolute_error"]


# ---- Formats that do not hold ----


def describe(model, number_format):
    entry = {"file": str(model), "format": number_format}
    model.with_suffix(".json").write_text(json.dumps(entry))
    return model.with_suffix(".json")


def drowned_weights(folder):
    return describe(save_perceptron(folder / "model.onnx", [[3e-6], [2e-5]]), UNIFORM)


def features_too_far_apart(folder):
    return save(folder, lambda g: scaled(g, [1e9, 1e-9], [1e9, 1e-9]))[0]


def huge_mask(folder):
    return save(folder, lambda g: (g.node("Gemm", g.x, np.eye(2), [0, -1e15]), []))[0]


@pytest.mark.parametrize("case", [drowned_weights, features_too_far_apart, huge_mask])
def test_init_refuses_check_says_and_a_daemon_warns(tandem, make_pair, tmp_path, case):
    model = case(tmp_path)
    (warning,) = tandem.json("check", model)["warnings"]
    assert "check --write" in warning and warning in tandem("check", model).stdout
    assert warning in tandem.error("init", tmp_path / "trial", "--model", model)
    assert not (tmp_path / "trial").exists()
    assert f'warning: model "model": {warning}' in make_pair(model).start().model_owner.log()


def test_a_uniform_format_warns_only_where_64_bits_are_too_few(tandem, make_pair, tmp_path):
    model = save_perceptron(tmp_path / "model.onnx", [[90.0], [70.0]])
    assert not tandem.json("check", describe(model, {"ring": 56}))["warnings"]
    (warning,) = tandem.json("check", describe(model, {"ring": 60}))["warnings"]
    assert "64 bits" in warning
    assert (
        warning in tandem("init", tmp_path / "trial", "--model", model.with_suffix(".json")).stderr
    )
    assert warning in make_pair(model.with_suffix(".json")).start().model_owner.log()


def test_a_magnified_error_of_a_smooth_activation_gets_a_warning(tandem, tmp_path):
    def steep(g):
        y = g.node("MatMul", g.node("Tanh", g.x), 1e4 * np.eye(2))
        return g.node("Neg", g.node("Tanh", y)), []

    model, _ = save(tmp_path, steep)
    assert "magnifies a smooth" in tandem("init", tmp_path / "trial", "--model", model).stderr


def test_bench_takes_a_fitted_model_whose_range_its_made_up_inputs_leave(tandem, tmp_path):
    model, x = save(tmp_path, lambda g: scaled(g, [1e6, 50], [1e3, 1]))
    tandem("check", model, x, "--write", fitted := tmp_path / "fitted.json")
    assert tandem.json("bench", fitted, "--only=cold", "--repeat=1", "--threads=1")["bytes"] > 0


def test_a_sample_below_the_floor_costs_only_its_own_result(deploy, tmp_path):
    g = Graph([40000])
    onnx.save(g.model(g.node("ReduceMean", g.x, [1])), model := tmp_path / "model.onnx")
    x = np.float32(g.rng.uniform(0, 255, (2, 40000)))
    np.save(rows := tmp_path / "x.npy", x)
    answer = deploy(model, rows)
    np.save(rows, x * np.float32([[1 / 255], [1]]))
    y, in_range = answer(rows, "--partial")
    assert in_range.ravel().tolist() == [0, 1]
    assert_close(y[1], x[1].mean())


@pytest.mark.native
def test_layers_in_two_rings_give_the_references_result(build, deploy, tmp_path):
    """The first layer is large and fits 40 bits, and the second does not."""
    g = Graph([2, 256, 256])
    y = g.node("Conv", g.x, np.full((1, 2, 1, 1), 0.25), strides=[16, 16])
    y = g.node("Conv", g.node("Relu", y), np.full((1, 1, 1, 1), 100.0))
    onnx.save(g.model(y), model := tmp_path / "model.onnx")
    nodes = Oracle(build, tmp_path).graph(model, format=UNIFORM)
    assert [node.ring <= 40 for node in nodes if node.op == "linear"] == [True, False]
    np.save(rows := tmp_path / "x.npy", x := np.float32(g.rng.normal(size=(1, 2, 256, 256))))
    got = np.float32(deploy(describe(model, UNIFORM))(rows)[0]).reshape(1, -1)
    np.testing.assert_array_equal(got, reference(build, model, x, format=UNIFORM))


def test_the_digest_is_not_logged(tandem, make_pair, tmp_path):
    model, x = save(tmp_path, large_output)
    tandem("check", model, x, "--write", fitted := tmp_path / "fitted.json")
    digest = json.loads(fitted.read_text())["format"]["digest"][:8].lower()
    pair = make_pair(fitted).start()
    infer(pair, "model", np.load(x))
    assert digest not in (pair.model_owner.log() + pair.data_owner.log()).lower()
    assert digest not in tandem("check", fitted).stdout.lower()


def test_other_weights_are_refused_with_the_command_that_mends_it(build, tandem, tmp_path):
    model, x = save(tmp_path, large_output)
    fitted = tmp_path / "fitted.json"
    tandem("check", model, x, "--write", fitted)
    digest = json.loads(fitted.read_text())["format"]["digest"]
    tandem("init", tmp_path / "trial", "--model", fitted)
    shutil.copy(save_perceptron(tmp_path / "other.onnx", [[9.0], [7.0]]), model)
    config = tmp_path / "trial" / "model-owner.json"
    messages = [
        run_program(build / "bin" / "tandemd", "--config", config, code=1).stderr,
        tandem.error("run", fitted, x),
        tandem.error("check", fitted, x),
    ]
    for message in messages:
        assert "other weights" in message and "--write" in message
        assert digest[:8].lower() not in message.lower()
    tandem("check", fitted, x, "--write", fitted)
    assert tandem.json("check", fitted)["fitted"]
