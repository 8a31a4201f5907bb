"""A format for each tensor: chosen from the weights, fitted to samples, and stored."""

import hashlib

import numpy as np
import onnx
import pytest

from graphs import Graph, random_inputs, run_onnxruntime, unscaled_case, varied_graph
from oracle import UNIFORM, Oracle


@pytest.fixture
def oracle(build, tmp_path):
    return Oracle(build, tmp_path)


def assert_close(oracle, model, x, **keys):
    expected = run_onnxruntime(model, np.float32(x)).ravel()
    assert np.abs(oracle.run(model, x, **keys) - expected).max() <= 0.005 * np.abs(expected).max()


# ---- A uniform format ----


@pytest.mark.parametrize("op", ["MatMul", "ReduceSum", "Mul", "Resize"])
def test_no_multiple_of_the_ring_passes_for_zero(oracle, op):
    g = Graph([1, 1, 16])
    y = {
        "MatMul": lambda: g.node(op, g.x, np.full((16, 1), 32.0)),
        "ReduceSum": lambda: g.node(op, g.x, [3]),
        "Mul": lambda: g.node(op, g.x, g.x),
        "Resize": lambda: g.node("Mul", g.node(op, g.x, "", [1.0, 1, 1, 2], mode="linear"), 16.0),
    }[op]()
    for value in (256, -256, 512, -1024):
        message = oracle.refusal(g.model(y), np.full(16, value), format=UNIFORM)
        assert "takes a value inside" in message


def test_each_tensor_gets_the_ring_that_its_readers_need(oracle):
    g = Graph([2])
    y = g.node("Relu", g.node("MatMul", g.x, np.full((2, 2), 100.0)))
    model = g.model(g.node("MatMul", y, [[0.5], [0.5]]))
    # 2^22 * 200 * 2^16 takes 46 bits, and the range itself one more.
    assert [node.ring for node in oracle.graph(model, format=UNIFORM)] == [47, 47, 40, 40, 25]


# ---- From the weights ----


def scaled_features(g, sizes, width):
    y = g.node("Mul", g.node("Sub", g.x, 3 * sizes), 1 / sizes)
    return g.dense(g.node("Relu", g.dense(y, len(sizes), width)), width, 2)


@pytest.mark.parametrize("width", [8, 5000, 40000])
def test_features_from_a_millionth_to_ten_million_behind_a_scaler(oracle, width):
    g, sizes = Graph([14]), 10.0 ** np.arange(-6, 8) / 3
    assert_close(
        oracle, g.model(scaled_features(g, sizes, width)), g.rng.normal(3, 1, (3, 14)) * sizes
    )


@pytest.mark.parametrize("width", [3, 40000])
def test_such_features_without_a_scaler(oracle, width):
    g, sizes = Graph([14]), 10.0 ** np.arange(-6, 8)
    weights = g.rng.normal(size=(14, width)) / sizes[:, None]
    assert_close(
        oracle, g.model(g.node("MatMul", g.x, weights)), g.rng.normal(size=(3, 14)) * sizes
    )


@pytest.mark.parametrize("gains", [(1e-5, 1, 1e5), (1e-3, 1e-3, 1), (1, 1, 1e6)])
def test_a_large_network_follows_unusual_gains(oracle, gains):
    g = Graph([4, 100, 100])
    y = g.x
    for gain in gains:
        y = g.node("Relu", g.node("Conv", y, g.rng.normal(size=(4, 4, 1, 1)) * gain / 2))
    assert_close(oracle, g.model(y), g.rng.normal(size=(1, 4, 100, 100)))


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_uniform_format_answers_is_answered(oracle, seed):
    model = varied_graph(seed)
    x = random_inputs(model) * 10
    expected = run_onnxruntime(model, x).ravel()
    errors = [
        np.abs(oracle.run(model, x, **keys) - expected).max() for keys in ({}, {"format": UNIFORM})
    ]
    assert errors[0] <= 2 * errors[1] + 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize(
    "op", ["Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "Softplus", "Elu", "Silu", "GeluTanh"]
)
@pytest.mark.parametrize("fraction_bits", [16, 30])
def test_a_fine_format_gets_a_fine_spline(oracle, tmp_path, op, fraction_bits):
    g = Graph([1], opset=20)
    y = {
        "Silu": lambda: g.node("Mul", g.x, g.node("Sigmoid", g.x)),
        "GeluTanh": lambda: g.node("Gelu", g.x, approximate="tanh"),
    }.get(op, lambda: g.node(op, g.x))()
    model = g.model(g.node("Neg", y))
    x = np.float32(np.arange(-20 * 512, 20 * 512)[:, None] / 512)
    tensors = [{"input": 0, "range_bits": 6, "fraction_bits": fraction_bits}]
    digest = hashlib.sha256(model.SerializeToString()).hexdigest()
    got = oracle.run(model, x, format={"digest": digest, "tensors": tensors})
    assert np.abs(got - run_onnxruntime(model, x).ravel()).max() <= 4e-5


@pytest.mark.parametrize("op", ["Resize", "AveragePool"])
def test_a_wide_tensor_keeps_its_precision_where_public_weights_need_room(oracle, op):
    g = Graph([1, 5, 5])
    y = g.node("Conv", g.x, np.full((1, 1, 1, 1), 4096.0))
    if op == "Resize":
        y = g.node(op, y, "", "", [7, 9], axes=[2, 3], mode="cubic")
    else:
        y = g.node(op, y, kernel_shape=[3, 3], pads=[1] * 4)
    assert_close(oracle, g.model(y), g.rng.normal(size=(2, 1, 5, 5)) / 1e5)


def column_by_column(sizes):
    g = Graph([1])
    columns = [g.x, g.input("b", [1]), g.input("c", [1])]
    scaled = [
        g.node("Div", g.node("Sub", x, [s]), [s]) for x, s in zip(columns, sizes, strict=True)
    ]
    return g.model(g.node("MatMul", g.node("Concat", *scaled, axis=1), np.ones((3, 1))))


def in_one_row(sizes):
    g = Graph([3])
    return g.model(
        g.node("MatMul", g.node("Div", g.node("Sub", g.x, sizes), sizes), np.ones((3, 1)))
    )


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("build_model", [in_one_row, column_by_column])
def test_no_single_features_size_is_public(oracle, build_model, fitted):
    def offer(*sizes):
        model, x = build_model(np.array(sizes)), 2 * np.array(sizes)
        keys = {"format": oracle.fit(model, x)} if fitted else {}
        assert oracle.run(model, x, **keys) == pytest.approx([3], rel=0.005)
        return oracle.offer(model, **keys)

    assert offer(1e-5, 1, 1e6) == offer(1e6, 1e-5, 1) == offer(1e-5, 300, 1e6)


def test_no_value_sinks_below_a_pools_padding(oracle):
    g = Graph([1, 1, 2])
    y = g.node("Pad", g.node("Add", g.x, g.x), [0, 0, 0, 1] * 2, -np.inf)
    model = g.model(g.node("MaxPool", y, kernel_shape=[1, 2], strides=[1, 2]))
    assert "inside the model" in oracle.refusal(model, [-2e9, -2e9])
    assert oracle.run(model, [-2e8, -1]).tolist() == [-4e8, -2]


def test_a_long_chain_of_constants_keeps_its_precision(oracle):
    g = Graph([3])
    y = g.x
    for _ in range(40):
        y = g.node("Relu", g.node("Add", y, g.rng.normal(size=3) / 1000))
    assert_close(oracle, g.model(y), [[0.01, 0.02, 0.03]])


def test_a_clips_bounds_may_be_huge(oracle):
    g, x = Graph([2]), [[5e8, -3.5]]
    model = g.model(g.node("Clip", g.x, -1e9, 1e9))
    assert oracle.run(model, x).tolist() == x[0]
    assert_close(oracle, model, x, format=oracle.fit(model, x))


def test_a_curve_refuses_steps_that_are_too_large_for_it(oracle):
    g = Graph([1])
    model = g.model(g.node("Neg", g.node("Sigmoid", g.node("MatMul", g.x, [[1e30]]))))
    assert "steps too large" in oracle.refusal(model)


# ---- From samples ----


@pytest.mark.parametrize("seed", range(30))
def test_fitted_formats_hold_their_samples(oracle, seed):
    model, x = unscaled_case(seed)
    assert_close(oracle, model, x, format=oracle.fit(model, x))


def test_ranges_have_two_bits_of_headroom(oracle):
    g = Graph([2])
    model = g.model(g.node("MatMul", g.x, [[3.0], [1.0]]))
    fitted = oracle.fit(model, [[5, 1]])
    assert [tensor["range_bits"] for tensor in fitted["tensors"]] == [5, 7]
    assert_close(oracle, model, [[20, 4]], format=fitted)
    assert "-32 to 32" in oracle.refusal(model, [[32, 0]], format=fitted)


def test_one_outlier_among_the_samples_spoils_no_other(oracle):
    g = Graph([4])
    model, x = g.model(g.dense(g.x, 4, 1)), g.rng.normal(size=(40, 4))
    fitted = oracle.fit(model, np.vstack([x, [0, 999999, 0, 0]]))
    assert_close(oracle, model, x, format=fitted)


def test_small_values_in_a_wide_range_meet_fine_weights(oracle):
    g = Graph([4])
    y = g.node("Concat", g.x, g.node("MatMul", g.x, g.rng.normal(size=(4, 2)) * 1e7), axis=1)
    model, x = g.model(g.dense(g.node("Clip", y, -0.5, 2.0), 6, 3)), g.rng.normal(size=(5, 4))
    assert_close(oracle, model, x, format=oracle.fit(model, x))


def test_each_target_keeps_its_digits(oracle):
    g = Graph([4])
    model = g.model(g.node("MatMul", g.x, g.rng.normal(size=(4, 2)) * [3e6, 0.05]))
    x = np.float32(g.rng.normal(size=(20, 4)))
    errors = oracle.run(model, x, format=oracle.fit(model, x)).reshape(-1, 2) - (
        expected := run_onnxruntime(model, x)
    )
    assert (np.abs(errors).max(0) <= 0.005 * np.abs(expected).max(0)).all()


@pytest.mark.parametrize("side", [3, 40, 200])
def test_inputs_in_too_small_a_unit_are_right_or_refused(oracle, side):
    g = Graph([1, side, side])
    model = g.model(g.node("Relu", g.conv(g.x, 1, 2, bias=False)))
    x = g.rng.uniform(0, 255, (2, 1, side, side))
    fitted = oracle.fit(model, x)
    assert not oracle.run(model, 0 * x, format=fitted).any()
    if side < 200:
        assert_close(oracle, model, x / 255, format=fitted)
    else:
        assert "too small" in oracle.refusal(model, x / 255, format=fitted)


# ---- Stored ----


def stored_model():
    g = Graph([2])
    return g.model(g.node("MatMul", g.node("Identity", g.x), [[0.3], [2.0]]))


def stored(model, **changes):
    tensors = [
        {"node": 1, "range_bits": 3, "fraction_bits": 2, "weight_bits": 3} | changes,
        {"input": 0, "range_bits": 4, "fraction_bits": 1},
    ]
    return {"digest": hashlib.sha256(model.SerializeToString()).hexdigest(), "tensors": tensors}


def test_the_stored_form_means_what_the_manual_says(oracle):
    model = stored_model()
    # The input becomes (7, 1.5), the weights (0.25, 2), and their sum is a step's multiple.
    assert oracle.run(model, [7.2, 1.4], format=stored(model)).tolist() == [4.75]
    assert "inside the model" in oracle.refusal(model, [0, 4], format=stored(model))
    assert "input 'x'" in oracle.refusal(model, [16, 0], format=stored(model))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"range_bits": 59}, "add up to between 4 and 60"),
        ({"fraction_bits": 0.5}, "whole number"),
        ({"weight_bits": 1000}, "weight_bits"),
        ({"input": 1}, 'one of "input" and "node"'),
        ({"scale": 1}, "scale"),
    ],
)
def test_a_bad_entry_is_named(oracle, changes, words):
    message = oracle.refusal(stored_model(), format=stored(stored_model(), **changes))
    assert "format.tensors[0]" in message and words in message


def test_the_list_and_its_digest_go_together(oracle):
    model = stored_model()
    good = stored(model)
    assert "digest" in oracle.refusal(model, format={"tensors": good["tensors"]})
    assert "tensors" in oracle.refusal(model, format={"digest": good["digest"]})
    assert "64 hexadecimal" in oracle.refusal(model, format=good | {"digest": "ab"})
    assert "earlier entry" in oracle.refusal(model, format=good | {"tensors": good["tensors"] * 2})
    assert "cheetah" in oracle.refusal(model, format=good, protocol="he", input_range=[0, 1])


def test_other_weights_are_refused_even_in_external_data(oracle, tmp_path):
    path, data = tmp_path / "outer.onnx", tmp_path / "outer.data"
    onnx.save(
        stored_model(), path, save_as_external_data=True, size_threshold=0, location=data.name
    )
    fitted = oracle.fit(path, [1, 2])
    assert_close(oracle, path, [[1, 2]], format=fitted)
    assert bytes.fromhex(fitted["digest"]) not in oracle.offer(path, format=fitted)
    data.write_bytes(np.float32([0.3, 2.5]).tobytes())
    message = oracle.refusal(path, format=fitted)
    assert "other weights" in message and "--write" in message
