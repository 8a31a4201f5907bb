"""Bounds on work that is held up: queued bytes, retiring sessions, quotas and stalls."""

import os
import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton

from graphs import Graph
from inference import infer, refusal
from operating import Link, X, assert_scales, rows, save_scaler, sessions, wait_running, with_faults
from programs import PATIENCE_S, model_entry, wait_for
from squares import HE, square

pytestmark = pytest.mark.threads


def submit(client, model, x):
    """Returns the call, and a queue that gets its error or None."""
    ended = queue.Queue()
    tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    return client.async_infer(model, [tensor], lambda result, error: ended.put(error)), ended


def wait_jobs(pair, count):
    pair.wait_until(lambda s: s["running_jobs"] + s["queued_jobs"] == count, f"{count} jobs")


def test_the_queue_holds_only_so_many_bytes(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path), limits={"queue_mb": 1, "batch": 30_000})
    large = rows(12_000)  # 0.55 MiB, at 48 bytes a sample
    with Link(pair) as link, triton.InferenceServerClient(pair.api) as client:
        pair.start_in_order()
        link.hold()
        first, _ = submit(client, "scaler", large)
        wait_jobs(pair, 1)
        assert "limits.queue_mb" in refusal("RESOURCE_EXHAUSTED", infer, pair, "scaler", large)
        _, small = submit(client, "scaler", X)
        wait_jobs(pair, 2)
        first.cancel()
        wait_jobs(pair, 1)
        second, _ = submit(client, "scaler", large)
        wait_jobs(pair, 2)
        second.cancel()
        link.release()
        assert small.get(timeout=PATIENCE_S) is None


def test_adding_a_model_gives_a_running_job_no_deadline(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path), limits={"drain_seconds": 0})
    vendor = pair.model_owner
    with Link(pair) as link, ThreadPoolExecutor(1) as caller:
        pair.start_in_order()
        link.hold()
        job = caller.submit(assert_scales, pair)
        try:
            wait_running(pair)
            added = model_entry(save_scaler(tmp_path, 3, "tripler"))
            vendor.configure(models=[*vendor.settings()["models"], added])
            vendor.configure_peer(models=["scaler", "tripler"])
            vendor.reload()
            wait_for(lambda: sessions(pair.data_owner) == 2, "the next session")
            assert_scales(pair, factor=3, model="tripler")
        finally:
            link.release()
        job.result()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_session_that_only_one_side_has_set_up_keeps_its_job(build, make_pair, tmp_path, number):
    model = save_scaler(tmp_path)
    pair = make_pair(model, threads=2)
    hang = with_faults(build, pair.model_owner) / "keys-hang"
    hang.touch()
    with ThreadPoolExecutor(1) as caller:
        try:
            job = caller.submit(assert_scales, pair.start())
            wait_running(pair)
            os.utime(model)
            pair.model_owner.process.send_signal(number)
            pair.data_owner.wait_for_log("models have changed|is stopping")
        finally:
            hang.unlink()
        job.result()
    if number == signal.SIGTERM:
        assert pair.model_owner.wait_exit() == 0


@pytest.mark.native
def test_a_data_owner_keeps_only_so_many_retiring_sessions(make_pair, tmp_path):
    model = save_scaler(tmp_path)
    pair = make_pair(model, limits={"drain_seconds": 3600})
    pair.data_owner.configure(link="lan")
    with Link(pair) as link, triton.InferenceServerClient(pair.api) as client:
        pair.start_in_order()
        jobs, lanes = [], len(link.connections)
        for count in range(1, 17):
            wait_for(lambda n=count: sessions(pair.data_owner) == n, "the next session")
            for *_, flowing in link.connections[1 - lanes :]:
                flowing.clear()
            jobs.append(submit(client, "scaler", X)[1])
            wait_jobs(pair, count)
            os.utime(model)
            pair.model_owner.reload()
        pair.data_owner.wait_for_log("16 sessions with it have yet to retire")
        assert len(link.connections) == 16 * lanes
        link.release()
        assert [ended.get(timeout=PATIENCE_S) for ended in jobs] == [None] * 16
        wait_for(lambda: sessions(pair.data_owner) == 17, "the last session")


def save_squarer(folder):
    graph = Graph([3])
    onnx.save(graph.model(graph.dense(square(graph, graph.x), 3, 2)), path := folder / "m.onnx")
    return {"file": path} | HE


def test_a_quota_binds_under_he_too(build, make_pair, tmp_path):
    pair = make_pair(save_squarer(tmp_path), prepare_ahead=1)
    pair.model_owner.configure(limits={"stall_seconds": 3})
    pair.model_owner.configure_peer(quota={"samples": 10})
    faults = with_faults(build, pair.data_owner)

    def assert_left(count):
        message = refusal("RESOURCE_EXHAUSTED", infer, pair, "m", rows(count + 1))
        assert f"has {count} left" in message

    with Link(pair) as link, triton.InferenceServerClient(pair.api) as client:
        pair.start_in_order()
        assert np.isfinite(infer(pair, "m", rows(2)).rows).all()
        assert_left(8)
        link.hold()
        call, _ = submit(client, "m", rows(3))
        wait_running(pair)
        call.cancel()
        wait_jobs(pair, 0)
        link.release()
        assert_left(5)
        (faults / "never-pays").touch()
        assert "stall_seconds" in refusal("UNAVAILABLE", infer, pair, "m", X)
        pair.wait_ready()
        assert_left(4)


def test_a_stalled_lane_fails_a_job_under_he_and_a_slow_one_does_not(make_pair, tmp_path):
    pair = make_pair(save_squarer(tmp_path))
    pair.data_owner.configure(limits={"stall_seconds": 3})
    with Link(pair) as link:
        pair.start_in_order()
        link.bytes_per_second = 1e12  # so that from now on it carries small pieces
        link.bytes_per_second = infer(pair, "m", X).cost["bytes"] / 6
        assert infer(pair, "m", X).cost["seconds"] > 3
        link.bytes_per_second = None
        link.hold()
        assert "stall_seconds" in refusal("UNAVAILABLE", infer, pair, "m", X, timeout=60)
        pair.wait_ready()
        infer(pair, "m", X)
