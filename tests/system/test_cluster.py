"""A model owner with workers, under the real mpirun."""

import itertools
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from graphs import Graph, random_inputs
from inference import FASHION, infer, random_pictures, reference, refusal
from launches import MPIRUN, ON_LOOPBACK, Launch, Network, wait_ended
from operating import assert_scales, save_scaler, wait_running, with_metrics
from programs import Trial, run_program, wait_for
from squares import HE, square

# MPI itself is not clean under the sanitizers; test_ranks.c and test_network.c run under them.
pytestmark = pytest.mark.native

ONE_THREAD = ["--threads", 1]


def save(folder, model):
    onnx.save(model, folder / "squares.onnx")
    (folder / "squares.json").write_text(json.dumps({"file": "squares.onnx"} | HE))
    return folder / "squares.json"


def save_squares(folder, rows):
    g = Graph([1, rows, 1])
    y = square(g, g.conv(g.x, 1, 2, (2, 1)))
    y = square(g, g.conv(y, 2, 1, (2, 1), strides=[rows // 4, 1]))
    return save(folder, g.model(g.node("Flatten", y)))


def inputs_of(model, samples):
    return random_inputs(onnx.load(model.with_suffix(".onnx")), samples)


def assert_exact(build, pair, model, x):
    """One host's results are those of the reference."""
    assert_array_equal(infer(pair, model.stem, x).rows, reference(build, model, x))


def calls(launch):
    return np.array([rank["calls"] for rank in launch.ranks()])


def assert_workers_share(build, pair, launch, model, x):
    """They get work when they would finish it first, which need not be in the first job."""
    before = calls(launch)
    for tries in itertools.count():
        assert_exact(build, pair, model, x)
        if (calls(launch) > before)[1:].all():
            return
        assert tries < 20, launch.ranks()


def test_a_trial_with_a_worker_runs_and_shows_it(build, tandem, tmp_path):
    trial = Trial(build, tmp_path / "trial", FASHION)
    launch = Launch(trial, ONE_THREAD)
    metric = with_metrics(launch)
    with trial:
        assert_workers_share(build, trial, launch, FASHION, random_pictures(24))
        own, worker = launch.ranks()
        assert (own["rank"], worker["rank"]) == (0, 1) and own["calls"]
        assert metric("tandem_rank_calls_total", 'rank="1"') >= worker["calls"] > 0
        assert metric("tandem_rank_bytes_total", "sent") >= worker["sent_bytes"] > 0
        assert "rank      1 on " in tandem("status", "--api", launch.api).stdout
        assert "reloaded" in launch.reload()
        assert_exact(build, trial, FASHION, random_pictures(1))


def test_three_namespaces_of_unequal_speed_give_one_hosts_bits(build, tmp_path, make_pair):
    squares = save_squares(tmp_path, 120)
    with Network(tmp_path, 3) as network:
        pair = make_pair(FASHION, squares)
        launch = Launch(pair, ONE_THREAD, ["--threads", 2], network=network)
        with pair:
            assert [rank["host"] for rank in launch.ranks()] == ["host1", "host2", "host3"]
            assert_workers_share(build, pair, launch, FASHION, random_pictures(48))
            assert_workers_share(build, pair, launch, squares, inputs_of(squares, 5))


def test_three_namespaces_hold_what_none_of_them_can(build, tmp_path, make_pair):
    """Nearly all of the need is one layer's input, so it takes the split by limb."""
    g = Graph([100])
    model = save(tmp_path, g.model(g.dense(square(g, g.dense(square(g, g.x), 100, 2)), 2, 1)))

    def need_alone(memory_mb):
        alone = make_pair(model, memory_mb=memory_mb).model_owner
        said = run_program(alone.program, "--config", alone.config, code=1).stderr
        return float(re.search(r"need ([\d.]+) MiB even in the smallest tiles", said)[1])

    each_mb = int(0.6 * need_alone(16))
    assert need_alone(each_mb) > each_mb
    with Network(tmp_path, 3) as network:
        pair = make_pair(model)
        launch = Launch(pair, *[[*ONE_THREAD, "--memory-mb", each_mb]] * 2, network=network)
        launch.configure(memory_mb=each_mb)
        with pair:
            assert_exact(build, pair, model, inputs_of(model, 3))
            assert calls(launch)[1]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_a_lost_rank_ends_jobs_and_the_launch_and_the_peer_comes_back(tmp_path, make_pair, fate):
    endless = save_squares(tmp_path, 100_000)
    pair = make_pair(endless, save_scaler(tmp_path), limits={"peer_timeout_seconds": 4})
    launch = Launch(pair, ONE_THREAD)
    pair.start()
    ranks = launch.descendants("tandem-worker") + launch.descendants("tandemd")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(refusal, "UNAVAILABLE", infer, pair, "squares", inputs_of(endless, 1))
        wait_running(pair)
        wait_for(lambda: calls(launch)[1], "the worker to take part")
        os.kill(ranks[0], fate)
        message = job.result()
    assert launch.wait_exit() != 0
    wait_ended(ranks)
    assert "rank 1 has died or stalled" in message

    launch.start()
    pair.wait_ready()
    assert_scales(pair)


def test_a_worker_says_what_it_lacks(build):
    worker = build / "bin" / "tandem-worker"
    assert "start it beside tandemd" in run_program(worker, code=1).stderr
    assert "1 to 64, not '0'" in run_program(worker, "--threads", 0, code=2).stderr
    done = run_program(*MPIRUN, *ON_LOOPBACK, "-n", 2, worker, code=1)
    assert "this launch has 0" in done.stderr


def test_the_daemon_is_not_linked_to_mpi(build):
    libraries = run_program("ldd", build / "bin" / "tandemd").stdout
    assert "libuv" in libraries and "mpi" not in libraries
