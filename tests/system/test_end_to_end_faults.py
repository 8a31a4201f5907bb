"""Two real daemons, one of which is absent, unknown or killed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from numpy.testing import assert_array_equal

from inference import FASHION, infer, random_pictures, reference, refusal, save_doubler
from programs import run_program, wait_for

X, Y = np.float32([[1, -2, 3]]), [[2, 0, 6]]


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_model_owner_with_a_bad_model_does_not_start(make_pair, tmp_path, fault):
    model = save_doubler(tmp_path)
    daemon = make_pair(model).model_owner
    if fault == "missing":
        model.unlink()
    else:
        model.write_bytes(model.read_bytes()[:100])
    assert str(model) in run_program(daemon.program, "--config", daemon.config, code=1).stderr


def test_the_data_owner_may_start_first(tandem, make_pair, tmp_path):
    pair = make_pair(save_doubler(tmp_path))
    pair.data_owner.start()
    pair.wait_until(lambda status: status["peers"][0]["problem"], "the reason")
    with triton.InferenceServerClient(pair.api) as client:
        assert client.is_server_live() and not client.is_server_ready()
    assert "vendor" in refusal("UNAVAILABLE", infer, pair, "doubler", X)
    assert "not ready: peer vendor" in tandem.error("status", "--api", pair.api, "--wait", 0.1)

    pair.model_owner.start()
    tandem("status", "--api", pair.api, "--wait", 120)
    assert_array_equal(infer(pair, "doubler", X).rows, Y)


@pytest.mark.parametrize(
    ("stranger", "judge"), [("data_owner", "model_owner"), ("model_owner", "data_owner")]
)
def test_an_unknown_certificate_is_turned_away(tandem, make_pair, tmp_path, stranger, judge):
    pair = make_pair(save_doubler(tmp_path))
    stranger, judge = getattr(pair, stranger), getattr(pair, judge)
    honest_config = stranger.config.read_text()
    tandem("keygen", pair.folder / "other")
    stranger.configure(identity={"certificate": "other.crt", "key": "other.key"})
    pair.model_owner.start()
    pair.data_owner.start()
    wait_for(lambda: "certificate" in judge.log(), "the reason in the log")
    pair.wait_until(lambda status: "certificate" in status["peers"][0]["problem"], "the reason")
    refusal("UNAVAILABLE", infer, pair, "doubler", X)

    stranger.stop()
    stranger.config.write_text(honest_config)
    stranger.start()
    pair.wait_ready()
    assert_array_equal(infer(pair, "doubler", X).rows, Y)


@pytest.mark.parametrize("victim", ["model_owner", "data_owner"])
def test_a_party_killed_in_mid_job_can_come_back(build, make_pair, victim):
    pair = make_pair(FASHION).start()
    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(refusal, "UNAVAILABLE", infer, pair, "fashion", random_pictures(200))
        pair.wait_until(lambda status: status["running_jobs"], "the job to start")
        getattr(pair, victim).kill()
        message = call.result()
    assert victim == "data_owner" or "vendor" in message

    getattr(pair, victim).start()
    pair.wait_ready()
    x = random_pictures(1)
    assert_array_equal(infer(pair, "fashion", x).rows, reference(build, FASHION, x))
