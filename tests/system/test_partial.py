"""With `partial`, a sample that is out of range costs only its own result."""

import csv

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

from graphs import Graph
from inference import Reply, narrow, refusal, save_doubler
from programs import PATIENCE_S, Pair
from squares import HE

# The second leaves the range inside the doubler, and the fourth and fifth as they come in.
X = np.float32([[1, 2, 3], [4, 700, 6], [9, -8, 7], [5000, 0, 0], [0, -np.inf, 0], [0, 5, 1]])
GOOD = np.array([True, False, True, False, False, True])


def save_labeller(folder):
    """The name and the index of the largest of 2x."""
    g = Graph([3])
    index = g.node("ArgMax", g.node("MatMul", g.x, 2 * np.eye(3)), axis=1, keepdims=0)
    g.nodes.append(
        helper.make_node("ArrayFeatureExtractor", ["names", index], ["name"], domain="ai.onnx.ml")
    )
    g.initializers.append(helper.make_tensor("names", onnx.TensorProto.STRING, [3], list("abc")))
    model = g.model("name", index)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.STRING
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, folder / "labeller.onnx")
    return folder / "labeller.onnx"


def save_layer(folder, name, output):
    g = Graph([3])
    g.node("MatMul", g.x, np.ones((3, 1)))
    g.nodes[-1].output[0] = output
    onnx.save(g.model(output), folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partial")
    summer = {"file": save_layer(folder, "summer", "y"), **HE}
    models = save_doubler(folder), save_labeller(folder), save_layer(folder, "clash", "in_range")
    with Pair(build, folder, *map(narrow, models), summer, limits={"batch": 6}) as running:
        yield running


def call(pair, model, x, outputs=None, partial=True):
    tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    options = {"outputs": outputs, "parameters": {"partial": partial}}
    with triton.InferenceServerClient(pair.api) as client:
        return client.infer(model, [tensor], client_timeout=PATIENCE_S, **options)


def test_good_rows_are_answered_and_the_others_marked(pair):
    result = call(pair, "doubler", X)
    assert result.as_numpy("in_range").dtype == bool
    assert_array_equal(result.as_numpy("in_range"), GOOD)
    assert_array_equal(result.as_numpy("y"), np.where(GOOD[:, None], np.maximum(2 * X, 0), np.nan))
    refusal("OUT_OF_RANGE", call, pair, "doubler", X, partial=False)


def test_the_parties_exchange_the_same_as_for_good_rows(pair):
    costs = [Reply(call(pair, "doubler", x)).cost for x in (X, np.ones_like(X))]
    assert len({(cost["online_bytes"], cost["rounds"]) for cost in costs}) == 1
    assert "range" not in pair.model_owner.log()


def test_a_row_without_an_answer_names_no_class(pair):
    result = call(pair, "labeller", X)
    assert result.as_numpy("name").ravel().tolist() == [b"c", b"", b"a", b"", b"", b"b"]
    asked = [triton.InferRequestedOutput("in_range"), triton.InferRequestedOutput("y", 1)]
    result = call(pair, "doubler", X, asked)
    assert result.as_numpy("y").ravel().tolist() == [b"6:2", b"", b"18:0", b"", b"", b"10:1"]
    assert_array_equal(result.as_numpy("in_range"), GOOD)


def test_under_he_the_input_range_decides(pair):
    result = call(pair, "summer", np.float32([[1, 1, 3], [1, 3.5, 0], [-3, 0, 0]]))
    assert_array_equal(result.as_numpy("in_range"), [True, False, True])
    assert_allclose(result.as_numpy("y").ravel(), [5, np.nan, -3], atol=0.05)


def test_what_partial_does_not_cover_is_refused(pair):
    with_nan = np.float32([[5000, 0, 0], [0, np.nan, 0]])
    assert "sample 1" in refusal("INVALID_ARGUMENT", call, pair, "doubler", with_nan)
    assert "is a bool" in refusal("INVALID_ARGUMENT", call, pair, "doubler", X, partial="yes")
    assert "has its own" in refusal("INVALID_ARGUMENT", call, pair, "clash", X)


def test_infer_shows_the_gaps_in_every_form(pair, tandem, tmp_path):
    np.save(tmp_path / "x.npy", np.concatenate([X, X[:3]]))  # two jobs
    good = [*GOOD.tolist(), *GOOD[:3].tolist()]

    def infer(model, *options, **more):
        words = "infer", "--api", pair.api, model, "x.npy", "--partial", *options
        return tandem(*words, cwd=tmp_path, **more)

    done = infer("doubler", "--output", "y.npy")
    assert "x.npy[0]: 2 4 6\nx.npy[1]: out of range\n" in done.stdout
    assert "warning: 4 of 9 samples" in done.stderr
    assert_array_equal(np.isfinite(np.load(tmp_path / "y.npy")).any(1), good)

    printed = pair.tandem.json(
        "infer", "--api", pair.api, "labeller", tmp_path / "x.npy", "--partial"
    )
    names, indices, in_range = (np.ravel(v).tolist() for v in printed["outputs"].values())
    assert printed["jobs"] == 2 and in_range == good
    assert names[:3] == ["c", None, "a"] and indices[:3] == [2, None, 0]

    infer("labeller", "--output", "y.csv")
    heading, *rows = csv.reader((tmp_path / "y.csv").read_text().splitlines())
    assert heading[-1] == "in_range"
    assert [row[2:] for row in rows[:2]] == [["c", "2", "1"], ["", "", "0"]]

    assert "write a .csv" in infer("labeller", "--output", "labels.npy", code=1).stderr
    assert not (tmp_path / "labels.npy").exists()
