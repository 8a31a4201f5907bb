"""Real daemons that compete for room, hold both roles, mix formats, or fall silent."""

import json
import math
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from graphs import Graph
from inference import FASHION, infer, narrow, random_pictures, reference, refusal, save_doubler
from programs import Pair, free_ports

pytestmark = pytest.mark.threads

X, Y = np.float32([[1, -2, 3]]), [[2, 0, 6]]


def save_adder(folder):
    """y = relu(x + x), which needs no encryption, for tests that take many runs."""
    graph = Graph([3])
    y = graph.node("Relu", graph.node("Add", graph.x, graph.x))
    onnx.save(graph.model(y), path := folder / "adder.onnx")
    return path


def settings(daemon):
    return json.loads(daemon.config.read_text())


def prepared_jobs(status):
    return sum(model["prepared_jobs"] for peer in status["peers"] for model in peer["models"])


def assert_correct(build, pair, count=1, seed=0):
    x = random_pictures(count, seed)
    reply = infer(pair, "fashion", x)
    assert_array_equal(reply.rows, reference(build, FASHION, x))
    return reply


def assert_all_correct_at_once(build, pairs, count):
    with ThreadPoolExecutor(len(pairs)) as callers:
        calls = [callers.submit(assert_correct, build, p, count, i) for i, p in enumerate(pairs)]
        for call in calls:
            call.result()


@pytest.fixture(scope="module")
def one_run_mb(build, tmp_path_factory):
    """A budget that holds one run of one picture, and not two."""
    with Pair(build, tmp_path_factory.mktemp("probe"), FASHION, prepare_ahead=1, link="lan") as p:
        run_mb = p.wait_until(prepared_jobs, "a prepared job")["material_bytes"] / 2**20
    assert math.ceil(run_mb) < 2 * run_mb
    return math.ceil(run_mb)


def test_a_job_evicts_what_another_data_owner_prepared_ahead(build, make_pair, one_run_mb):
    first = make_pair(FASHION, prepare_ahead=1, link="lan")
    second = make_pair(FASHION, link="lan")
    vendor = settings(first.model_owner)
    guest = {"name": "lab", "certificate": str(second.folder / "clinic.crt"), "models": ["fashion"]}
    first.model_owner.configure(memory_mb=one_run_mb, peers=[*vendor["peers"], guest])
    host = {"address": vendor["listen"], "certificate": str(first.folder / "vendor.crt")}
    second.data_owner.configure(peers=[{"name": "vendor"} | host])
    first.start().wait_until(prepared_jobs, "a prepared job")
    second.data_owner.start()
    second.wait_ready()

    assert_correct(build, second)  # there is no room for it beside the prepared run
    assert_all_correct_at_once(build, [first, second], count=3)
    first.wait_until(prepared_jobs, "preparation to resume")
    assert "session ended" not in first.model_owner.log()


class Caller:
    """Stands in for a Pair where only the API's address matters."""

    def __init__(self, api):
        self.api = api


def test_two_daemons_in_both_roles_serve_each_other_at_once(build, tandem, make_pair, one_run_mb):
    pair = make_pair(FASHION, memory_mb=2 * one_run_mb, prepare_ahead=2, link="lan")
    listen, api = (f"127.0.0.1:{port}" for port in free_ports(2))
    vendor, clinic = settings(pair.model_owner), settings(pair.data_owner)
    pair.model_owner.configure(api=api, peers=[vendor["peers"][0] | {"address": listen}])
    pair.data_owner.configure(
        listen=listen, models=vendor["models"], peers=[clinic["peers"][0] | {"models": ["fashion"]}]
    )
    pair.start()
    tandem("status", "--api", api, "--wait", 120)
    assert_correct(build, pair)
    assert_all_correct_at_once(build, [pair, Caller(api)], count=5)
    status = pair.wait_until(prepared_jobs, "a prepared job")
    assert status["material_bytes"] <= status["budget_bytes"] == 2 * one_run_mb * 2**20


def test_a_job_gets_a_place_in_a_session_full_of_prepared_runs(make_pair, tmp_path):
    file = save_adder(tmp_path)
    pair = make_pair(file, {"name": "other", "file": file}, prepare_ahead=64).start()
    pair.wait_until(lambda status: prepared_jobs(status) == 64, "every place to be taken")
    assert_array_equal(infer(pair, "other", X).rows, Y)


def test_one_session_serves_models_with_different_rings(build, make_pair, tmp_path):
    file = save_doubler(tmp_path)
    rings = [32, 64]
    models = [{"name": f"ring{ring}", "file": file, "format": {"ring": ring}} for ring in rings]
    pair = make_pair(FASHION, *models).start()
    with ThreadPoolExecutor(3) as callers:
        calls = [callers.submit(infer, pair, f"ring{ring}", X / 2) for ring in rings]
        assert_correct(build, pair)
        for call in calls:
            assert_array_equal(2 * call.result().rows, Y)
    assert_array_equal(infer(pair, "ring64", 2**20 * X).rows / 2**20, Y)
    refusal("OUT_OF_RANGE", infer, pair, "ring32", 2**20 * X)
    assert pair.model_owner.log().count("session ready") == 1


def test_the_wide_area_shape_gives_the_same_result_in_fewer_rounds(build, make_pair):
    rounds = {}
    for link in ("lan", "wan"):
        with make_pair(FASHION, link=link) as pair:
            rounds[link] = assert_correct(build, pair, count=2).cost["rounds"]
    assert rounds["wan"] < 0.75 * rounds["lan"]


def test_the_model_owner_cannot_tell_that_a_sample_was_out_of_range(make_pair, tmp_path):
    """The job takes more runs than a session holds, so its end is far from its first results."""
    x = np.repeat(X, 80, axis=0)
    x[[1, 70], 0] = 700
    trace = tmp_path / "trace.json"
    pair = make_pair(narrow(save_adder(tmp_path)))
    pair.model_owner.configure(limits={"batch": 1}, trace=str(trace))
    with pair:
        assert "sample 1" in refusal("OUT_OF_RANGE", infer, pair, "adder", x)
    spans = [(e.get("cat"), e["name"]) for e in json.loads(trace.read_text())["traceEvents"]]
    assert spans.count(("evaluate", "reveal")) == len(x)


def test_a_paused_peer_fails_the_job_and_is_used_again_when_it_wakes(build, make_pair):
    pair = make_pair(FASHION)
    pair.data_owner.configure(limits={"peer_timeout_seconds": 3})
    pair.start()
    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(refusal, "UNAVAILABLE", infer, pair, "fashion", random_pictures(200))
        pair.wait_until(lambda status: status["running_jobs"], "the job to start")
        pair.model_owner.process.send_signal(signal.SIGSTOP)
        try:
            message = call.result()
            pair.wait_until(lambda status: not status["material_bytes"], "the room to be freed")
        finally:
            pair.model_owner.process.send_signal(signal.SIGCONT)
    assert "vendor" in message and "peer_timeout_seconds" in message
    pair.wait_ready()
    assert_correct(build, pair)
