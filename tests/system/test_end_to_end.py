"""Two real daemons give the plain reference's results, bit for bit."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from numpy.testing import assert_array_equal

from graphs import random_graph, random_inputs
from inference import (
    FASHION,
    infer,
    narrow,
    random_pictures,
    reference,
    refusal,
    save_doubler,
    save_perceptron,
)
from programs import PATIENCE_S, Pair

GRAPH_SEEDS = range(12)


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory):
    """One session for many tests, so each also shows that the others left it in good order."""
    folder = tmp_path_factory.mktemp("session")
    with Pair(build, folder, FASHION, narrow(save_doubler(folder))) as running:
        yield running


def assert_correct(build, pair, count=1, seed=0):
    x = random_pictures(count, seed)
    reply = infer(pair, "fashion", x)
    assert_array_equal(reply.rows, reference(build, FASHION, x))
    return reply


def test_one_session_serves_batches_of_any_size(build, pair):
    costs = [assert_correct(build, pair, n, seed).cost for seed, n in enumerate([1, 2, 7, 1])]
    assert len({cost["rounds"] for cost in costs}) == 1
    assert all(0 < cost["online_bytes"] < cost["bytes"] for cost in costs)


def test_the_stock_triton_client_makes_all_six_calls(pair):
    with triton.InferenceServerClient(pair.api) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("doubler")
        assert "tandem" in client.get_server_metadata().name
        model = client.get_model_metadata("doubler")
        ports = [(p.name, p.datatype, list(p.shape)) for p in [*model.inputs, *model.outputs]]
        assert ports == [("x", "FP32", [-1, 3]), ("y", "FP32", [-1, 3])]

        x = triton.InferInput("x", [1, 3], "FP32").set_data_from_numpy(np.float32([[7, -4, 0.5]]))
        wanted = [triton.InferRequestedOutput("y")]
        result = client.infer(
            "doubler", [x], outputs=wanted, request_id="seven", client_timeout=PATIENCE_S
        )
        assert result.get_response().id == "seven"
        assert_array_equal(result.as_numpy("y"), [[14, 0, 1]])
        assert "absent" in refusal("NOT_FOUND", client.get_model_metadata, "absent")


def test_concurrent_callers_each_get_their_own_answer(build, pair):
    with ThreadPoolExecutor(8) as callers:
        replies = list(callers.map(lambda seed: assert_correct(build, pair, 1, seed), range(8)))
    assert len({reply.rows.tobytes() for reply in replies}) == 8


def test_a_missed_deadline_leaves_the_session_in_order(build, pair):
    refusal("DEADLINE_EXCEEDED", infer, pair, "fashion", random_pictures(40), timeout=0.1)
    assert_correct(build, pair)


@pytest.mark.parametrize(
    ("code", "value", "words"),
    [
        ("OUT_OF_RANGE", 1024, "input 'x'"),
        ("OUT_OF_RANGE", np.inf, "input 'x'"),
        ("OUT_OF_RANGE", 700, "inside the model"),
        ("OUT_OF_RANGE", -700, "inside the model"),
        ("INVALID_ARGUMENT", np.nan, "NaN"),
    ],
)
def test_a_bad_value_fails_its_job_and_names_the_sample(pair, code, value, words):
    x = np.float32([[1, 2, 3], [511, -511, 0], [4, value, 6]])
    message = refusal(code, infer, pair, "doubler", x)
    assert "sample 2" in message and words in message
    assert_array_equal(infer(pair, "doubler", x[:2]).rows, [[2, 4, 6], [1022, 0, 0]])


def test_a_wrong_shape_is_refused(pair):
    message = refusal("INVALID_ARGUMENT", infer, pair, "doubler", np.zeros((2, 5), np.float32))
    assert "5" in message and "3" in message


@pytest.fixture(scope="module")
def graph_pair(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    paths = [folder / f"graph{seed}.onnx" for seed in GRAPH_SEEDS]
    for seed, path in zip(GRAPH_SEEDS, paths, strict=True):
        onnx.save(random_graph(seed), path)
    with Pair(build, folder, *paths, threads=2) as running:
        yield running


@pytest.mark.parametrize("seed", GRAPH_SEEDS)
def test_random_graphs(build, graph_pair, seed):
    model = random_graph(seed)
    x = random_inputs(model, samples=1 + seed % 3, seed=seed)
    assert_array_equal(infer(graph_pair, f"graph{seed}", x).rows, reference(build, model, x))


def wait_prepared(pair):
    def has_job(status):
        return any(m["prepared_jobs"] for peer in status["peers"] for m in peer["models"])

    return pair.wait_until(has_job, "a prepared job")


def test_a_prepared_job_equals_a_cold_one(build, pair, make_pair):
    cold = assert_correct(build, pair)
    assert not cold.cost["prepared"]
    ahead = make_pair(FASHION, prepare_ahead=1).start()
    for _ in range(2):
        wait_prepared(ahead)
        ready = assert_correct(build, ahead)
        assert ready.cost["prepared"]
        assert ready.cost["online_bytes"] == cold.cost["online_bytes"]
    wait_prepared(ahead)
    assert_correct(build, ahead, count=2)


def test_a_batch_may_need_more_than_the_memory_budget(build, make_pair):
    with make_pair(FASHION, prepare_ahead=1) as roomy:
        sample_bytes = wait_prepared(roomy)["material_bytes"]
    memory_mb = math.ceil(2 * sample_bytes / 2**20)
    tight = make_pair(FASHION, memory_mb=memory_mb).start()
    assert_correct(build, tight, count=2 * memory_mb * 2**20 // sample_bytes + 1)


def test_fast_rounding_is_off_by_at_most_a_unit_and_sends_less(build, make_pair, tmp_path):
    random = np.random.default_rng(0)
    file = save_perceptron(tmp_path / "exact.onnx", random.standard_normal((8, 100)), np.eye(100))
    fast_model = {"name": "fast", "file": file, "format": {"ring": 40, "rounding": "fast"}}
    both = make_pair(narrow(file), fast_model).start()
    x = random.standard_normal((20, 8), np.float32)
    exact, fast = infer(both, "exact", x), infer(both, "fast", x)
    assert_array_equal(exact.rows, reference(build, file, x, format={"ring": 40}))

    # The identity layer passes the first layer's error on, and adds none.
    units = (fast.rows - exact.rows)[exact.rows > 0] * 2**12
    assert np.abs(units).max() == 1
    assert abs(units.mean()) < 0.1
    assert fast.cost["online_bytes"] < exact.cost["online_bytes"]


@pytest.mark.parametrize(("ring", "link"), [(32, "lan"), (53, "wan"), (64, "lan")])
def test_other_rings_and_links(build, make_pair, tmp_path, ring, link):
    random = np.random.default_rng(ring)
    weights = [random.standard_normal(shape) / 8 for shape in [(20, 30), (30, 5)]]
    entry = {"file": str(save_perceptron(tmp_path / "m.onnx", *weights)), "format": {"ring": ring}}
    (description := tmp_path / "m.json").write_text(json.dumps(entry))
    x = random.uniform(-1, 1, (3, 20)).astype(np.float32)
    reply = infer(make_pair(description, link=link).start(), "m", x)
    assert_array_equal(reply.rows, reference(build, description, x))


def test_traffic_depends_on_neither_inputs_nor_weights(make_pair, tmp_path):
    random = np.random.default_rng(0)
    shapes = [(20, 30), (30, 5)]
    dense, x = [random.standard_normal(s) for s in shapes], random.random((2, 20), np.float32)
    sparse = [np.eye(*shape) / 100 for shape in shapes]
    sizes = set()
    for weights, inputs in [(dense, x), (dense, 0 * x), (sparse, x)]:
        with make_pair(save_perceptron(tmp_path / "m.onnx", *weights)) as fresh:
            cost = infer(fresh, "m", inputs).cost
        sizes.add((cost["bytes"], cost["online_bytes"], cost["rounds"]))
    assert len(sizes) == 1
