"""Whole graphs in the forms that exporters emit, and label-only output."""

import json
import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphs import Graph, random_inputs, run_onnxruntime, varied_graph
from inference import infer
from oracle import Oracle


@pytest.fixture
def oracle(build, tmp_path):
    return Oracle(build, tmp_path)


def one_at_a_time(model, x):
    return np.ravel([run_onnxruntime(model, row[None]) for row in x])


def test_torchscript_padding_and_interpolation(oracle):
    """F.pad reorders its list in the graph, and F.interpolate computes its sizes there."""
    g = Graph([2, 5, 7], opset=13)
    zero = numpy_helper.from_array(np.zeros(1, "i8"))
    given = g.constant([1, 2, 0, 1])
    missing = g.node("Sub", [8], g.node("Shape", given))
    pads = g.node("Concat", given, g.node("ConstantOfShape", missing, value=zero), axis=0)
    pads = g.node("Slice", g.node("Reshape", pads, [-1, 2]), [-1], [-(2**63) + 1], [0], [-1])
    y = g.node("Pad", g.x, g.node("Reshape", g.node("Transpose", pads), [-1]), mode="reflect")
    shape = g.node("Shape", y)
    image = g.node("Cast", g.node("Slice", shape, [2], [4]), to=TensorProto.FLOAT)
    image = g.node("Cast", g.node("Floor", g.node("Mul", image, 0.7)), to=TensorProto.INT64)
    sizes = g.node("Concat", g.node("Slice", shape, [0], [2]), image, axis=0)
    oracle.agrees(g.model(g.node("Resize", y, "", "", sizes, mode="linear")))


def test_torchscript_expand_of_a_learned_token(oracle):
    g = Graph([3, 4], opset=13)
    batch = g.node("Slice", g.node("Shape", g.x), [0], [1])
    wanted = g.node("Concat", batch, [-1, -1], axis=0)
    ones = g.node("ConstantOfShape", [3], value=numpy_helper.from_array(np.ones(1, "i8")))
    shape = g.node("Where", g.node("Equal", wanted, g.node("Mul", ones, -1)), ones, wanted)
    y = g.node("Concat", g.node("Expand", g.random(1, 1, 4), shape), g.x, axis=1)
    places = g.node("Gather", g.random(9, 4), g.node("Range", 0, g.node("Size", g.random(4)), 1))
    oracle.agrees(g.model(g.node("Add", y, places)))


def test_constant_weights_of_a_low_rank_update_and_a_weight_norm(oracle):
    g = Graph([6])
    weights = g.node("Add", g.random(6, 4), g.node("MatMul", g.random(6, 2), g.random(2, 4)))
    weights = g.node("Div", weights, g.node("ReduceL2", weights, [0]))
    oracle.agrees(g.model(g.node("MatMul", g.x, g.node("Mul", weights, g.node("Sqrt", 2.0)))))


@pytest.mark.parametrize("batch", [None, 1, 2])
def test_rows_of_a_sequence_share_the_batch_axis(oracle, batch):
    g = Graph([3, 4], batch=batch)
    y = g.node("Relu", g.dense(g.node("Reshape", g.x, [-1, 4]), 4, 5))
    model = g.model(g.node("Softmax", g.node("Reshape", y, [-1, 15])))
    oracle.agrees(model, random_inputs(model, batch or 3))


def test_a_file_for_one_sample_may_use_its_first_axis(oracle):
    g = Graph([6, 1, 1], batch=1)
    y = g.node("MatMul", g.random(4, 6), g.node("Squeeze", g.x))
    y = g.node("Transpose", g.node("Concat", *[g.node("Unsqueeze", y, [0])] * 2, axis=0))
    model = g.model(g.node("Softmax", g.node("ReduceSum", y, [1], keepdims=0), axis=0))
    x = random_inputs(model)
    assert oracle.run(model, x) == pytest.approx(one_at_a_time(model, x), abs=2e-3)


def test_fixed_batch_takes_equal_copies_of_a_constant_only(oracle):
    g = Graph([3], batch=2)
    same, different = (g.model(g.node("Add", g.x, [[1.0, 2, 3], [1, 2, last]])) for last in (3, 4))
    assert oracle.run(same, np.zeros((3, 3))).tolist() == [1, 2, 3] * 3
    assert "batch" in oracle.refusal(different)


def test_dynamo_squeeze_and_excite_in_float16(oracle):
    g = Graph([4, 5, 5], opset=20, dtype=np.float16)
    six = g.node("CastLike", g.node("Constant", value_float=6.0), g.x)
    y = g.node("Clip", g.conv(g.x, 4, 4, group=4), 0.0, six)
    gate = g.node("HardSwish", g.conv(g.node("ReduceMean", y, [-1, -2]), 4, 4, (1, 1)))
    y = g.node("Mul", g.node("HardSigmoid", gate, alpha=1 / 6), y)
    shape = g.node("Concat", g.node("Shape", g.x, start=0, end=1), [36], axis=0)
    model = g.model(g.dense(g.node("Reshape", y, shape, allowzero=1), 36, 3))
    oracle.agrees(model, random_inputs(model).astype("f2"), tolerance=5e-3)


def test_tf2onnx_channels_last_from_bytes(oracle):
    g = Graph([7, 6, 3], opset=15)
    g.inputs[0].type.tensor_type.elem_type = TensorProto.UINT8
    y = g.node("Add", g.node("Mul", g.node("Cast", g.x, to=TensorProto.FLOAT), 1 / 127.5), -1.0)
    y = g.node("Transpose", g.node("Pad", y, [0, 0, 0, 0, 0, 1, 1, 0]), perm=[0, 3, 1, 2])
    y = g.node("Relu", g.conv(y, 3, 4, strides=[2, 2], pads=[0, 0, 1, 1]))
    y = g.node("Add", g.node("Mul", y, g.random(1, 4, 1, 1)), g.random(1, 4, 1, 1))
    y = g.node("Reshape", g.node("Transpose", y, perm=[0, 2, 3, 1]), [-1, 48])
    y = g.node("Add", g.node("MatMul", y, g.random(48, 5, fan_in=48)), g.random(5))
    x = np.random.default_rng(0).integers(0, 256, (3, 7, 6, 3), np.uint8)
    oracle.agrees(g.model(g.node("Softmax", y)), x)


def test_softmax_between_transposes_and_its_logarithm(oracle):
    g = Graph([3, 4, 2], opset=11)
    y = g.node("Softmax", g.node("Transpose", g.x, perm=[0, 3, 2, 1]), axis=3)
    oracle.agrees(g.model(g.node("Log", g.node("Transpose", y, perm=[0, 3, 2, 1]))))


def test_identity_split_expand_and_a_global_pool(oracle):
    g = Graph([2, 3, 3])
    y = g.node("Conv", g.x, g.node("Identity", g.random(5, 2, 1, 1)))
    g.nodes.append(helper.make_node("Split", [y], ["three", "two"], axis=1, num_outputs=2))
    mean = g.node("Expand", g.node("GlobalAveragePool", "two"), g.node("Shape", g.x))
    oracle.agrees(g.model(g.node("Identity", g.node("Concat", mean, "three", axis=1))))


def test_opset_6_broadcasts_along_an_axis(oracle):
    g = Graph([2, 3, 2], opset=6)
    y = g.node("PRelu", g.node("Add", g.x, [1.0, 2], broadcast=1, axis=1), [0.5, 0.25])
    assert oracle.run(g.model(y), np.full((2, 3, 2), -4)).tolist() == [-1.5] * 6 + [-0.5] * 6


def all_outputs(oracle, model, x, **keys):
    """Every output in turn, with an index in place of a text."""
    folder = oracle.folder
    onnx.save(model, folder / "model.onnx")
    (folder / "model.json").write_text(json.dumps({"file": "model.onnx", **keys}))
    x.astype("<f8").tofile(folder / "x.bin")
    command = [oracle.program, "--doubles", folder / "model.json", folder / "x.bin", oracle.output]
    subprocess.run(command, check=True)
    return np.fromfile(oracle.output, "<f8")


def test_several_outputs(oracle):
    g = Graph([4])
    y = g.dense(g.x, 4, 3)
    model = g.model(g.node("Sigmoid", y), g.node("Mul", y, 2.0), y)
    x = random_inputs(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = np.ravel(session.run(None, {"x": x}))
    assert all_outputs(oracle, model, x) == pytest.approx(expected, abs=2e-3)


def table_of_three_clusters():
    """Features of very different sizes, as in a raw table."""
    rng = np.random.default_rng(0)
    kind = np.arange(60) % 3
    x = (rng.normal(size=(60, 3)) + 4 * np.eye(3)[kind]) * [1, 0.5, 30] + [0, 900, -200]
    return x.astype("f4"), kind


@pytest.mark.native
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("name", "classes"),
    [
        *((name, [3, 20, 7]) for name in ("MLPClassifier", "LogisticRegression")),
        *((name, ["no", "yes", "no"]) for name in ("MLPClassifier", "LogisticRegression")),
        ("Perceptron", [0, 1, 1]),
        *((name, None) for name in ("MLPRegressor", "Ridge", "PoissonRegressor")),
    ],
    ids=str,
)
def test_skl2onnx(oracle, name, classes, dtype):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn import linear_model, neural_network, pipeline, preprocessing

    x, kind = table_of_three_clusters()
    if name.startswith("MLP"):
        maker = getattr(neural_network, name)
        estimator = maker(hidden_layer_sizes=[8], learning_rate_init=0.02, random_state=0)
    else:
        estimator = getattr(linear_model, name)()
    fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator)
    fitted.fit(x, np.array(classes)[kind] if classes else kind + 0.5)
    model = skl2onnx.to_onnx(fitted, x[:1].astype(dtype))
    found = all_outputs(oracle, model, x)
    if not classes:
        assert found == pytest.approx(fitted.predict(x), abs=0.01)
        return
    scores = (fitted.decision_function if name == "Perceptron" else fitted.predict_proba)(x)
    scores = np.stack([-scores, scores], 1) if scores.ndim == 1 else scores
    labels = scores.argmax(1) if isinstance(classes[0], str) else fitted.predict(x)
    assert found == pytest.approx(np.concatenate([labels, scores.ravel()]), abs=0.01)
    assert all_outputs(oracle, model, x, reveal="label").tolist() == labels.tolist()
    assert all(str(label).encode() in oracle.offer(model) for label in classes)


def test_binarizer_of_a_classifier_with_several_labels(oracle):
    g = Graph([4])
    y = g.node("Binarizer", g.node("Sigmoid", g.x), threshold=0.5, domain="ai.onnx.ml")
    y = g.node("Cast", y, to=TensorProto.INT64)
    assert oracle.run(g.model(y), [-9, 0, 0.01, 700]).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("shape", "ending", "keys", "axis"),
    [
        ([7], None, {}, 1),
        ([1000, 1, 1], "Softmax", {}, 1),
        ([1, 6], None, {}, 2),
        ([3, 4, 5], None, {}, 1),
        ([3, 4, 5], None, {"labels": list("abcde")}, 3),
        ([3, 4, 5], "LogSoftmax", {}, 2),
    ],
    ids=str,
)
def test_label_is_the_argmax_along_the_classes(oracle, shape, ending, keys, axis):
    g = Graph(shape)
    model = g.model(g.node(ending, g.x, axis=axis) if ending else g.node("Identity", g.x))
    x = np.round(random_inputs(model, 4) * 8) / 8
    assert oracle.run(model, x, reveal="label", **keys).tolist() == x.argmax(axis).ravel().tolist()


def test_label_of_one_logit_and_its_refusals(oracle):
    g = Graph([1])
    model = g.model(g.node("Sigmoid", g.x))
    assert oracle.run(model, [-1024, -0.001, 0, 0.001, 9], reveal="label").tolist() == [
        0,
        0,
        0,
        1,
        1,
    ]
    assert "3 names, but the model has 2" in oracle.refusal(model, reveal="label", labels=[*"abc"])
    g = Graph([4])
    assert "takes a value inside" in oracle.refusal(
        g.model(g.node("Mul", g.x, 2.0)), [0, 600, 1, 2], reveal="label", format={"ring": 40}
    )


@pytest.mark.parametrize("seed", range(40))
def test_varied_graph(oracle, seed):
    oracle.agrees(varied_graph(seed), tolerance=5e-3)


@pytest.mark.native
def test_secure_runs_of_varied_graphs_equal_the_reference(oracle, make_pair, tmp_path):
    paths = [tmp_path / f"varied{seed}.onnx" for seed in range(16)]
    for seed, path in enumerate(paths):
        onnx.save(varied_graph(seed), path)
    only_labels = [
        {"name": f"label-{path.stem}", "file": path, "reveal": "label"} for path in paths[:3]
    ]
    fast = [
        {"name": f"fast-{path.stem}", "file": path, "format": {"rounding": "fast"}}
        for path in paths[:6]
    ]
    pair = make_pair(*paths, *only_labels, *fast)
    pair.start()
    for seed, path in enumerate(paths):
        x = random_inputs(onnx.load(path), 2, seed)
        expected, rows = run_onnxruntime(path, x).ravel(), infer(pair, path.stem, x).rows.ravel()
        assert np.array_equal(rows, oracle.run(path, x)), seed
        assert np.abs(rows - expected).max() <= 0.01 * np.abs(expected).max(), seed
        if seed < len(only_labels):
            labels = infer(pair, f"label-{path.stem}", x).rows
            assert labels.dtype == np.int64
            assert np.array_equal(labels.ravel(), oracle.run(path, x, reveal="label")), seed
        if seed < len(fast):
            assert infer(pair, f"fast-{path.stem}", x).rows.ravel() == pytest.approx(rows, abs=0.01)


@pytest.mark.native
def test_no_outlier_among_many_truncations(make_pair, tmp_path):
    """TANDEM_SWEEP_VALUES=10000000 makes it a long sweep."""
    count, unit = int(os.environ.get("TANDEM_SWEEP_VALUES", "100000")), 2.0**-12
    g = Graph([50_000])
    onnx.save(g.model(g.node("Relu", g.node("Mul", g.x, -0.75))), tmp_path / "many.onnx")
    pair, rng = make_pair(tmp_path / "many.onnx").start(), np.random.default_rng(0)
    for _ in range(count // 100_000):
        x = rng.integers(-(2**22), 2**22, (2, 50_000)) >> rng.integers(0, 22, (2, 50_000))
        x[:, :5] = 0, 1, -1, -(2**22), 2**22 - 1
        y = infer(pair, "many", (x * unit).astype("f4")).rows
        assert np.abs(y / unit - np.maximum(-0.75 * x, 0)).max() <= 0.5


def test_label_only_model_has_one_output(tandem, tmp_path):
    g = Graph([4])
    scores = g.dense(g.x, 4, 3)
    model = g.model(g.node("Softmax", scores), scores)
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "model.json").write_text(json.dumps({"file": "model.onnx", "reveal": "label"}))
    x = random_inputs(model, 5)
    np.save(tmp_path / "x.npy", x)
    reply = tandem.json("run", tmp_path / "model.json", tmp_path / "x.npy", "--threads", 1)
    assert reply["outputs"] == {"label": run_onnxruntime(model, x).argmax(1).tolist()}
