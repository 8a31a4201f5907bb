"""ONNX import and the fixed-point reference, against onnxruntime."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from graphs import Graph, random_graph, random_inputs, run_onnxruntime
from oracle import UNIFORM, Oracle
from programs import ZOO


@pytest.fixture
def oracle(build, tmp_path):
    return Oracle(build, tmp_path)


def named(attributes):
    return "-".join(f"{key}={value}" for key, value in attributes.items()).replace(" ", "")


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"bias": False},
        {"strides": [2, 3]},
        {"pads": [0, 1, 2, 3]},
        {"pads": [4, 4, 4, 4], "strides": [2, 2]},
        {"dilations": [2, 3], "pads": [1, 1, 1, 1]},
        {"group": 2},
        {"group": 4, "dilations": [2, 2]},
        {"auto_pad": "VALID"},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ],
    ids=named,
)
def test_conv(oracle, attributes):
    g = Graph([4, 8, 7])
    oracle.agrees(g.model(g.conv(g.x, 4, 8, (3, 2), **attributes)))


def test_one_dimensional_windows(oracle):
    g = Graph([3, 40])
    y = g.batch_norm(g.conv(g.x, 3, 5, (4,), strides=[2], pads=[1, 2], dilations=[2]), 5)
    y = g.node("MaxPool", y, kernel_shape=[3], strides=[2], pads=[1, 0])
    y = g.node("AveragePool", y, kernel_shape=[2], pads=[0, 1])
    oracle.agrees(g.model(g.node("Concat", y, g.node("GlobalAveragePool", y), axis=2)))


@pytest.mark.parametrize("bias_shape", [None, (), (1,), (5,), (1, 5)], ids=str)
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(oracle, transposed, bias_shape):
    g = Graph([7])
    weights = g.random(5, 7) if transposed else g.random(7, 5)
    bias = [] if bias_shape is None else [g.random(*bias_shape)]
    y = g.node("Gemm", g.x, weights, *bias, alpha=0.5, beta=-2.0, transB=transposed)
    oracle.agrees(g.model(y))


@pytest.mark.parametrize("weights", [(6, 4), (6,)], ids=str)
@pytest.mark.parametrize("shape", [(6,), (1, 6), (3, 6), (2, 3, 6)], ids=str)
def test_matmul_and_bias(oracle, shape, weights):
    g = Graph(shape)
    y = g.node("MatMul", g.x, g.random(*weights))
    oracle.agrees(g.model(g.node("Add", g.random(*weights[1:]), y)))


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (3, 1, 1), (1, 3, 4, 5), (3, 1, 5)], ids=str)
@pytest.mark.parametrize("after_conv", [False, True])
def test_constant_is_a_secret_bias(oracle, after_conv, shape):
    g = Graph([3, 4, 5])
    y = g.conv(g.x, 3, 3, (1, 1)) if after_conv else g.x
    model = g.model(g.batch_norm(g.node("Add", y, g.random(*shape)), 3))
    oracle.agrees(model)
    assert oracle.operators(model).count("linear") <= 1 + after_conv


def test_add_broadcasts_two_inputs(oracle):
    g = Graph([3, 1, 5])
    model = g.model(g.node("Add", g.x, g.input("other", [1, 4, 5])))
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape).astype("f4") for shape in ((2, 3, 1, 5), (2, 1, 4, 5))]
    oracle.agrees(model, *inputs)


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_concat_of_both_scales(oracle, axis):
    g = Graph([2, 3, 4])
    parts = g.conv(g.x, 2, 2, (1, 1)), g.x, g.node("Relu", g.x), g.x
    oracle.agrees(g.model(g.node("Concat", *parts, axis=axis)))


WINDOWS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [7, 6], "pads": [3, 0, 2, 5]},
    {"kernel_shape": [1, 5], "strides": [3, 1]},
    {"kernel_shape": [1, 1]},
    {"kernel_shape": [10, 9]},
    {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 1]},
    {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS, ids=named)
def test_max_pool(oracle, window):
    g = Graph([2, 10, 9])
    model = g.model(g.node("MaxPool", g.x, **window))
    x = np.round(random_inputs(model) * 64 - 200) / 64
    assert np.array_equal(oracle.run(model, x), run_onnxruntime(model, x).ravel())


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("window", WINDOWS, ids=named)
def test_average_pool(oracle, window, count_include_pad):
    g = Graph([2, 10, 9])
    oracle.agrees(
        g.model(g.node("AveragePool", g.x, count_include_pad=count_include_pad, **window))
    )


@pytest.mark.parametrize(("counted", "expected"), [(0, [1] * 4), (1, [4 / 9, 2 / 3, 2 / 3, 1])])
def test_average_pool_pads_the_image_not_the_batch(oracle, counted, expected):
    g = Graph([1, 4, 4])
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    model = g.model(g.node("AveragePool", g.x, count_include_pad=counted, **window))
    assert oracle.run(model, np.ones((2, 1, 4, 4))) == pytest.approx(expected * 2, abs=2**-12)


@pytest.mark.parametrize(("side", "kernel", "pad", "expected"), [(12, 1, 0, 6), (5, 2, 1, 3)])
def test_ceil_mode_adds_no_window_in_the_padding(oracle, side, kernel, pad, expected):
    g = Graph([1, side, side])
    window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4, "ceil_mode": 1}
    y = oracle.run(g.model(g.node("MaxPool", g.x, **window)), -np.ones((side, side)))
    assert y.tolist() == [-1] * expected**2


@pytest.mark.parametrize("axes", [[2, 3], [-1, -2], [1], [2], [1, 2, 3]], ids=str)
@pytest.mark.parametrize(("opset", "keepdims"), [(13, 0), (18, 1)])
def test_reduce_mean(oracle, opset, keepdims, axes):
    g = Graph([3, 7, 5], opset=opset)
    if opset < 18:
        y = g.node("ReduceMean", g.x, axes=axes, keepdims=keepdims)
    else:
        y = g.node("ReduceMean", g.x, axes, keepdims=keepdims)
    shape = run_onnxruntime(g.model(y), np.zeros((1, 3, 7, 5), "f4")).shape
    oracle.agrees(g.model(g.node("Add", y, g.random(*shape))))


@pytest.mark.parametrize("reader", ["output", "dense", "add", "concat", "bias"])
def test_large_average_is_not_off_by_its_rounded_divisor(oracle, reader):
    """2^16 / 150^2 is 2.91 and rounds to 3."""
    g = Graph([2, 150, 150])
    y = g.node("Flatten", g.node("GlobalAveragePool", g.x))
    other = g.dense(y, 2, 2)
    readers = {
        "output": y,
        "dense": other,
        "add": g.node("Add", y, other),
        "concat": g.node("Concat", y, other, axis=1),
        "bias": g.node("Add", y, [1.0, 2.0]),
    }
    model = g.model(readers[reader])
    oracle.agrees(model, random_inputs(model, 1) + 5)


@pytest.mark.parametrize(("opset", "axis"), [(11, None), (11, 2), (13, None), (13, 1), (13, 2)])
def test_trailing_softmax(oracle, opset, axis):
    g = Graph([3, 4, 2], opset=opset)
    oracle.agrees(g.model(g.node("Identity", g.node("Softmax", g.x, axis=axis))))


def test_batch_norm_folds_only_into_a_layer_that_nothing_else_reads(oracle):
    g = Graph([3, 5, 5])
    y = g.conv(g.x, 3, 4)
    alone = g.model(g.batch_norm(g.node("Identity", y), 4, epsilon=0.25))
    shared = g.model(g.node("Add", g.batch_norm(g.node("Identity", y), 4), y))
    flattened = g.model(g.batch_norm(g.node("Flatten", y), 36))
    for model, layers in ((alone, 1), (shared, 2), (flattened, 2)):
        oracle.agrees(model)
        assert oracle.operators(model).count("linear") == layers


def test_residual_block_truncates_twice(oracle):
    g = Graph([3, 6, 6])
    inner = g.conv(g.node("Relu", g.conv(g.x, 3, 3, pads=[1] * 4)), 3, 3, pads=[1] * 4)
    identity = g.model(g.node("Relu", g.node("Relu", g.node("Add", inner, g.x))))
    projected = g.model(g.node("Relu", g.node("Add", inner, g.conv(g.x, 3, 3, (1, 1)))))
    start, end = ["input", "linear", "truncate+relu", "linear"], ["add", "truncate+relu"]
    assert oracle.operators(identity) == start + end
    assert oracle.operators(projected) == [*start, "linear", *end]
    oracle.agrees(identity)
    oracle.agrees(projected)


def test_dense_block_truncates_each_new_feature_once(oracle):
    g = Graph([2, 8, 8])
    features = [g.node("AveragePool", g.x, kernel_shape=[2, 2], strides=[2, 2])]
    for count in (1, 2, 3):
        y = g.batch_norm(g.node("Concat", *features, axis=1), 2 * count)
        features.append(g.conv(g.node("Relu", y), 2 * count, 2, (1, 1)))
    model = g.model(g.node("Concat", *features, axis=1))
    oracle.agrees(model)
    nodes = oracle.graph(model, format=UNIFORM)
    assert [node.count for node in nodes if node.op == "truncate"] == [32] * 4


@pytest.mark.parametrize("kernel", [[3, 2], [2, 3], [7, 6]], ids=str)
def test_max_pool_is_separable_and_its_moves_come_just_in_time(oracle, kernel):
    g = Graph([1, 13, 12])
    y = g.node("MaxPool", g.conv(g.x, 1, 1, (1, 1)), kernel_shape=kernel, strides=[3, 2])
    model = g.model(g.node("Relu", y))
    oracle.agrees(model)
    nodes = oracle.graph(model, format=UNIFORM)
    assert Counter(n.op for n in nodes).keys() == {
        "input",
        "linear",
        "truncate+relu",
        "move",
        "max",
    }
    height, width = (13 - kernel[0]) // 3 + 1, (12 - kernel[1]) // 2 + 1
    rows_first = (kernel[0] - 1) * height * 12 + (kernel[1] - 1) * height * width
    columns_first = (kernel[1] - 1) * 13 * width + (kernel[0] - 1) * height * width
    assert sum(n.count for n in nodes if n.op == "max") == min(rows_first, columns_first)
    for at, node in enumerate(nodes):
        moves = [i for i in node.inputs if nodes[i].op == "move"]
        assert moves == list(range(at - len(moves), at))


@pytest.mark.parametrize("terms", [2, 3, 4, 8])
@pytest.mark.parametrize("into_layer", [False, True])
def test_sums_cannot_wrap_back_into_range(oracle, terms, into_layer):
    g = Graph([1])
    y = g.x
    for _ in range(terms - 1):
        y = g.node("Add", y, g.x)
    model = g.model(g.node("MatMul", y, [[1.0]]) if into_layer else y)
    assert oracle.run(model, [[100]], format=UNIFORM).tolist() == [100 * terms]
    assert "sample 1 takes a value inside" in oracle.refusal(model, [[1], [1000]], format=UNIFORM)


def test_offer_shows_only_the_size_of_weights_and_holds_no_inner_name(oracle):
    model = random_graph(4)
    offer = oracle.offer(model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[::-1], tensor.name))
    assert oracle.offer(model) == offer
    assert b"constant" not in offer
    assert not any(node.name.encode() in offer for node in model.graph.node[:-1])


def test_shape_subgraphs_fold(oracle):
    g = Graph([2, 3, 4])
    shape = g.node("Shape", g.x)
    batch = g.node("Unsqueeze", g.node("Gather", shape, 0), [0])
    reverse = g.node("Slice", shape, [-1], [-(2**63)], [0], [-1])
    width = g.node("Mul", g.node("Slice", reverse, [0], [1]), g.node("Shape", g.x, start=1, end=2))
    half = g.node("Div", g.node("Sub", g.node("Add", width, [2]), [1]), [2])
    rest = g.node("Cast", g.node("Constant", value_floats=[-1.5]), to=onnx.TensorProto.INT64)
    y = g.node("Reshape", g.x, g.node("Concat", batch, rest, half, axis=0), allowzero=1)
    y = g.node("Reshape", g.node("Softmax", y), [0, -1])
    oracle.agrees(g.model(y))


def test_weight_subgraphs_fold(oracle):
    g = Graph([6])
    weights = g.node("Transpose", g.node("Identity", g.random(2, 1, 4, 3)), perm=[3, 1, 0, 2])
    weights = g.node("Flatten", g.node("Squeeze", weights, [1]), axis=2)
    weights = g.node(
        "Gather", g.node("Concat", weights, g.random(6, 1), axis=1), [4, -3, 0], axis=1
    )
    ones = g.node("ConstantOfShape", [3], value=numpy_helper.from_array(np.ones(1, "f4")))
    twos = g.node("Expand", g.node("CastLike", g.node("Constant", value_int=2), ones), [1, 3])
    y = g.node("Gemm", g.node("Dropout", g.x), weights, g.node("Div", ones, twos))
    oracle.agrees(g.model(g.node("Identity", y)))


def test_dead_nodes_are_dropped_even_if_unsupported(oracle):
    g = Graph([4])
    g.node("Sin", g.dense(g.x, 4, 4))
    model = g.model(g.node("Reshape", g.x, g.node("Shape", g.dense(g.x, 4, 4))))
    assert oracle.operators(model) == ["input"]
    oracle.agrees(model)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_element_types_and_initializers_listed_as_inputs(oracle, dtype, raw):
    g = Graph([2], dtype=dtype)
    weights = np.array([[0.5, -3], [2**-10, 100]], dtype)
    values = weights.tobytes() if raw else weights
    g.initializers.append(helper.make_tensor("w", g.element_type, [2, 2], values, raw))
    g.inputs.insert(0, helper.make_tensor_value_info("w", g.element_type, [2, 2]))
    assert oracle.run(g.model(g.node("MatMul", g.x, "w")), [[2, 1]]).tolist() == [1 + 2**-10, 94]


@pytest.mark.parametrize("batch", [1, 4])
def test_fixed_batch_takes_any_batch(oracle, batch):
    g = Graph([2, 3], batch=batch)
    model = g.model(g.dense(g.node("Reshape", g.x, [batch, 6]), 6, 2))
    x = random_inputs(model, 3 * batch)
    expected = [run_onnxruntime(model, part) for part in np.split(x, 3)]
    assert oracle.run(model, x) == pytest.approx(np.ravel(expected), abs=2e-3)


@pytest.mark.parametrize(
    ("ring", "weight_bits", "activation_bits"),
    [(32, 12, 8), (32, 1, 0), (40, 16, 12), (53, 20, 20), (64, 26, 30)],
)
def test_negative_values_at_each_precision(oracle, ring, weight_bits, activation_bits):
    g = Graph([3])
    model = g.model(g.node("Gemm", g.x, np.eye(3)))
    number_format = {"ring": ring, "weight_bits": weight_bits, "activation_bits": activation_bits}
    assert oracle.run(model, [7, -4, -19], format=number_format).tolist() == [7, -4, -19]


def test_rounding_and_the_edges_of_the_range(oracle):
    g = Graph([1])
    half, double = (g.model(g.node("MatMul", g.x, [[weight]])) for weight in (0.5, 2.0))
    unit = 2**-12
    halves = oracle.run(half, np.arange(-3, 4) * unit, format=UNIFORM) / unit
    assert halves.tolist() == [-1, -1, 0, 0, 1, 1, 2]
    edges = oracle.run(double, [-512, 512 - unit], format=UNIFORM)
    assert edges.tolist() == [-1024, 1024 - 2 * unit]
    for x in (512, -512 - unit, 1e30, np.inf):
        assert "-1024 to 1024" in oracle.refusal(double, [x], format=UNIFORM)
    assert "NaN" in oracle.refusal(double, [np.nan])


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(oracle, seed):
    oracle.agrees(random_graph(seed), tolerance=5e-3)


@pytest.mark.parametrize(
    "name", ["iris_mlp", "mnist_cntk", pytest.param("resnet20_cifar10", marks=pytest.mark.native)]
)
def test_sample_network(oracle, samples, name):
    expected = np.load(samples / f"{name}.expected.npy")
    y = oracle.run(samples / f"{name}.onnx", np.load(samples / f"{name}.input.npy"))
    y = y.reshape(expected.shape)
    assert np.array_equal(y.argmax(1), expected.argmax(1))
    assert np.abs(y - expected).max() <= 0.005 * np.abs(expected).max()


@pytest.mark.native
def test_squeezenet_needs_fitted_ranges(oracle, samples):
    model, x = samples / "squeezenet_fp16.onnx", np.load(samples / "squeezenet_fp16.input.npy")
    assert "check --write" in oracle.refusal(model, x)
    y = oracle.run(model, x, format=oracle.fit(model, x)).reshape(2, -1)
    assert y.argmax(1).tolist() == [281, 0]
    assert y == pytest.approx(
        np.load(samples / "squeezenet_fp16.expected.npy").reshape(2, -1), abs=0.01
    )


def test_a_modest_network_takes_raw_pixels(oracle, samples):
    model, x = samples / "mnist_cntk.onnx", np.load(samples / "mnist_cntk.input.npy")[:20] * 255
    assert "-1024 to 1024" in oracle.refusal(model, x, format=UNIFORM)
    expected = np.ravel([run_onnxruntime(model, row[None]) for row in x])
    y = oracle.run(model, x)
    assert np.abs(y - expected).max() <= 1e-3 * np.abs(expected).max()


def test_shipped_model_knows_its_pictures(oracle):
    labels = json.loads((ZOO / "fashion.json").read_text())["labels"]
    pictures = sorted((ZOO / "fashion-pictures").glob("*.png"))
    x = np.array([np.asarray(Image.open(path))[None] for path in pictures], "f4") / 255
    y = oracle.run(ZOO / "fashion.json", x).reshape(6, 10)
    assert [labels[i] for i in y.argmax(1)] == [path.stem for path in pictures]
    assert y == pytest.approx(run_onnxruntime(ZOO / "fashion.onnx", x), abs=2e-3)
