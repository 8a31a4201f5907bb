"""configs/nginx/tandem.conf, with real nginx in front of two replicas of a model owner."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from inference import infer, save_doubler
from programs import PATIENCE_S, ROOT, free_ports, wait_for

pytestmark = pytest.mark.native


@contextmanager
def nginx(folder, front, replicas):
    program = shutil.which("nginx")
    module = (
        program and Path(program).resolve().parents[1] / "lib/nginx/modules/ngx_stream_module.so"
    )
    if not module or not module.exists():
        pytest.skip("nginx or its stream module is absent")
    text = (ROOT / "configs/nginx/tandem.conf").read_text()
    text = text.replace("listen 7400", f"listen {front}")
    for number, address in enumerate(replicas, 1):
        text = text.replace(f"replica-{number}.example:7400", address)
    assert ".example" not in text
    (folder / "nginx.conf").write_text(
        f"load_module {module}; daemon off; pid nginx.pid; worker_processes 2; events {{}}\n{text}"
    )
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: (folder / "nginx.pid").exists() or process.poll() is not None, "nginx")
        assert process.poll() is None
        yield
    finally:
        process.terminate()
        process.wait(PATIENCE_S)


def assert_it_infers(pair):
    assert infer(pair, "doubler", np.float32([[1, -2, 3]])).rows.tolist() == [[2, 0, 6]]


def sessions(daemon):
    return daemon.log().count("session ready")


@pytest.fixture
def pairs(make_pair, tmp_path):
    """Two data owners of one identity, and two replicas, with nginx between them."""
    model = save_doubler(tmp_path)
    first, second = make_pair(model), make_pair(model)
    for file in [*first.folder.glob("*.key"), *first.folder.glob("*.crt")]:
        shutil.copy(file, second.folder)
    front = f"127.0.0.1:{free_ports(1)[0]}"
    for pair in (first, second):
        peer = {"name": "vendor", "address": front, "certificate": "vendor.crt"}
        pair.data_owner.configure(peers=[peer])
        pair.model_owner.start()
    replicas = [json.loads(p.model_owner.config.read_text())["listen"] for p in (first, second)]
    for pair in (first, second):
        wait_for(lambda p=pair: "offering" in p.model_owner.log(), "a replica")
    with nginx(tmp_path, front, replicas):
        yield first, second


def connect(pair, replicas):
    """Starts the data owner afresh, and returns the replica that its session reached."""
    pair.data_owner.stop()
    before = [sessions(replica) for replica in replicas]
    pair.data_owner.start()
    pair.wait_ready()
    assert_it_infers(pair)
    (reached,) = (r for r, count in zip(replicas, before, strict=True) if sessions(r) > count)
    return reached


def test_sessions_spread_and_outlive_a_replica(pairs):
    first, second = pairs
    replicas = [pair.model_owner for pair in pairs]
    doomed = connect(first, replicas)
    # Each try has an even chance.
    survivor = next(r for _ in range(40) if (r := connect(second, replicas)) is not doomed)
    undisturbed, before = sessions(second.data_owner), sessions(survivor)

    doomed.kill()
    assert_it_infers(second)
    wait_for(lambda: sessions(survivor) > before, "the first data owner to move")
    first.wait_ready()
    assert_it_infers(first)
    assert sessions(second.data_owner) == undisturbed
    for daemon in (survivor, first.data_owner, second.data_owner):
        daemon.stop()
