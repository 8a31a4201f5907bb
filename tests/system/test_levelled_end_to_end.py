""" "protocol": "he" between two daemons."""

import json
import sys
import threading

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton

from graphs import Graph, random_inputs
from inference import infer, reference, refusal, save_doubler
from operating import sessions, with_faults
from programs import ROOT, ZOO, Pair, run_program, wait_for
from squares import HE, random_network, square


def save(folder, name, model, **keys):
    onnx.save(model, folder / f"{name}.onnx")
    (folder / f"{name}.json").write_text(json.dumps({"file": f"{name}.onnx"} | keys))
    return folder / f"{name}.json"


def small_network():
    g = Graph([2, 4, 2])
    y = square(g, g.conv(g.x, 2, 2, (2, 1), pads=[1, 0, 0, 0]))
    y = g.node("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2])
    return g.model(g.node("Softmax", g.dense(g.node("Flatten", y), 4, 3)))


def long_network(rows):
    """Its time grows with the rows, and its memory does not."""
    g = Graph([1, rows, 1])
    y = square(g, g.conv(g.x, 1, 2, (2, 1)))
    y = g.conv(y, 2, 1, (2, 1), strides=[rows // 4, 1])
    return g.model(g.node("Flatten", y))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levelled")
    save(folder, "small", small_network(), **HE)
    save(folder, "long", long_network(400), **HE)
    save(folder, "endless", long_network(130_000), **HE)
    return folder


@pytest.fixture(scope="module")
def pair(build, folder):
    models = [folder / f"{name}.json" for name in ("small", "long", "endless")]
    with Pair(build, folder, *models, save_doubler(folder), limits={"batch": 40_000}) as made:
        yield made


def inputs_of(model, samples):
    return random_inputs(onnx.load(model.with_suffix(".onnx")), samples)


def assert_exact(build, pair, model, samples):
    x = inputs_of(model, samples)
    reply = infer(pair, model.stem, x)
    np.testing.assert_array_equal(reply.rows, reference(build, model, x))
    return reply


def test_a_job_is_exact_in_two_flights_whose_size_is_fixed(build, tandem, folder, pair):
    model = folder / "small.json"
    one, many = (assert_exact(build, pair, model, samples).cost for samples in (1, 777))
    assert one["rounds"] == many["rounds"] == 2
    assert one["bytes"] == many["bytes"] == tandem.json("check", model)["bytes"]


def test_a_job_beyond_the_slots_takes_as_few_runs_as_it_can(build, tandem, folder, pair):
    model = folder / "small.json"
    cost = assert_exact(build, pair, model, 16_385).cost
    planned = tandem.json("check", model, "--batch", 16_385)
    assert 2 < cost["rounds"] == planned["rounds"] and cost["bytes"] == planned["bytes"]


def test_both_protocols_share_a_session(build, folder, pair):
    x = np.array([[1, -2, 3]], np.float32)
    other = threading.Thread(
        target=infer, args=(pair, "small", inputs_of(folder / "small.json", 2))
    )
    other.start()
    np.testing.assert_array_equal(infer(pair, "doubler", x).rows, [[2, 0, 6]])
    assert_exact(build, pair, folder / "small.json", 3)
    other.join()


def test_an_input_outside_the_range_is_refused(folder, pair):
    x = inputs_of(folder / "small.json", 3)
    x[2, 1, 0, 0] = 3.001
    message = refusal("OUT_OF_RANGE", infer, pair, "small", x)
    assert "sample 2" in message and "-3 to 3" in message


def start_endless_job(pair, client, folder):
    x = inputs_of(folder / "endless.json", 1)
    tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    call = client.async_infer("endless", [tensor], lambda result, error: None)
    pair.wait_until(lambda status: status["running_jobs"], "the job to start")
    return call


def test_a_cancelled_job_frees_its_room_and_keeps_the_session(build, folder, pair):
    with triton.InferenceServerClient(pair.api) as client:
        start_endless_job(pair, client, folder).cancel()
        pair.wait_until(lambda status: not status["material_bytes"], "the run to be released")
    assert_exact(build, pair, folder / "small.json", 2)
    assert "session ended" not in pair.model_owner.log()


def test_the_model_owner_stops_in_mid_evaluation(folder, make_pair):
    pair = make_pair(folder / "endless.json", limits={"drain_seconds": 0}).start()
    with triton.InferenceServerClient(pair.api) as client:
        start_endless_job(pair, client, folder)
        pair.model_owner.stop()
        wait_for(lambda: not pair.status()["running_jobs"], "the job to fail")


def test_the_cpu_stands_in_for_a_card_that_fails(build, folder, make_pair):
    model = folder / "small.json"
    pair = make_pair(model)
    pair.model_owner.configure(device="auto")
    faults = with_faults(build, pair.model_owner)
    assert_exact(build, pair.start(), model, 2)
    (faults / "gpu-fails").touch()
    refusal("UNAVAILABLE", infer, pair, "small", inputs_of(model, 2))
    wait_for(lambda: sessions(pair.data_owner) == 2, "a new session")
    assert_exact(build, pair, model, 2)


def test_layers_stream_through_a_small_budget(build, tandem, folder, make_pair):
    model = folder / "long.json"
    planned = tandem.json("check", model)
    budget_mb = (planned["memory_bytes"] >> 20) + 1
    assert planned["bytes"] > 4 * (budget_mb << 20)
    assert_exact(build, make_pair(model, memory_mb=budget_mb).start(), model, 2)

    vendor = make_pair(model, memory_mb=budget_mb - 1).model_owner
    message = run_program(vendor.program, "--config", vendor.config, code=1).stderr
    assert "even in the smallest tiles" in message and "memory_mb" in message


def test_a_budget_that_holds_only_a_thin_flood_gets_one_with_a_warning(
    build, tandem, make_pair, tmp_path
):
    model = save(tmp_path, "small", small_network(), **HE, format={"weight_bits": 10})
    planned = tandem.json("check", model)
    budget_mb = (planned["memory_bytes"] >> 20) + 1
    pair = make_pair(model, memory_mb=budget_mb).start()
    assert assert_exact(build, pair, model, 2).cost["bytes"] == planned["bytes"]
    assert planned["he"]["distance_log2"] <= -60 and "distance" not in pair.model_owner.log()

    pair = make_pair(model, memory_mb=budget_mb - 1).start()
    assert assert_exact(build, pair, model, 2).cost["bytes"] < planned["bytes"]
    warning = pair.model_owner.wait_for_log(r"statistical distance of 2\^-[45]\d, not 2\^-60")
    assert "warning" in warning and "memory_mb" in warning


@pytest.mark.native
def test_bench_and_its_script_measure_a_network(build, tandem, folder):
    model = folder / "small.json"
    figures = tandem.json("bench", model, "--device", "cpu", "--repeat", 1, "--only", "cold,ready")
    assert figures["rounds"] == 2 and figures["cold_s"] > 0 and figures["ready_s"] > 0

    x = inputs_of(model, 50)
    np.save(folder / "small-inputs.npy", x)
    np.save(folder / "small-classes.npy", reference(build, model, x).argmax(1))
    script, report = ROOT / "scripts" / "bench_levelled.py", folder / "figures.json"
    run_program(
        sys.executable, script, model, "--build", build, "--device", "cpu", "--json", report
    )
    (record,) = json.loads(report.read_text())
    assert record["exact"] == record["slots"] and record["accuracy"] == 1 and record["error"] < 0.05


def deep_network(folder, layers):
    g = Graph([4])
    y = g.x
    for _ in range(layers):
        y = g.dense(y, 4, 4)
    return save(folder, "deep", g.model(y), **HE, format={"weight_bits": 11})


def test_too_many_layers_are_refused_at_load(tandem, tmp_path):
    assert "too deep" in tandem.error("check", deep_network(tmp_path, 60))


def test_a_network_too_deep_for_the_usual_flood_loads_with_a_warning(tandem, make_pair, tmp_path):
    model = deep_network(tmp_path, 55)
    assert -60 < tandem.json("check", model)["he"]["distance_log2"] <= -40
    assert "Warning: each run hides the weights only" in tandem("check", model).stdout
    vendor = make_pair(model).model_owner
    checked = run_program(vendor.program, "--config", vendor.config, "--check")
    assert "statistical distance of 2^-" in checked.stderr and "fewer layers" in checked.stderr


@pytest.mark.native
@pytest.mark.parametrize("seed", range(1, 4))
def test_random_networks_are_exact(build, tmp_path, make_pair, seed):
    model = save(tmp_path, "random", random_network(seed, size=4, most_squares=1), **HE)
    assert_exact(build, make_pair(model).start(), model, 3)


@pytest.mark.native
@pytest.mark.soak
def test_the_shipped_network_is_exact(build, tandem, tmp_path):
    model = ZOO / "mnist-squares.json"
    x = np.random.default_rng(0).integers(256, size=(20, 1, 28, 28)).astype(np.float32) / 255
    np.save(tmp_path / "x.npy", x)
    tandem("run", model, tmp_path / "x.npy", "--device", "cpu", "--output", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), reference(build, model, x))
