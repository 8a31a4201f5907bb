"""What was released keeps working: the commit below is built from history and put to use."""

import json
import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from inference import FASHION_PICTURES
from operating import save_scaler
from programs import ROOT, Daemon, Pair, Tandem, free_ports, run_program

pytestmark = pytest.mark.native

# Of configurations, keys, model descriptions and libtandem.so.1.
RELEASE = "dc35c2f"


@pytest.fixture(scope="module")
def release(build):
    """Its source tree, built. Only its interfaces matter, so it is not optimised."""
    folder = build / "released" / RELEASE
    if not (folder / "Makefile").exists():
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=False
        )
        if archive.returncode:
            pytest.skip("the released commit is not in the history")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    (compiler := folder / "cc").write_text('#!/bin/sh\nexec cc "$@" -O0 -g0\n')
    compiler.chmod(0o755)
    settings = [f"CC={compiler}", "BUILD=build", "NVCC=", "WERROR="]
    targets = ["programs", "build/tests/library_example"]
    run_program("make", "-C", folder, *settings, *targets, env=environment)
    return folder


@pytest.fixture(scope="module")
def trial(build, release, tmp_path_factory):
    """Today's daemons, on the keys and configurations that the release's `tandem init` wrote."""
    folder = tmp_path_factory.mktemp("released") / "trial"
    port, api_port = free_ports(2)
    model = release / "models" / "zoo" / "fashion.json"
    old = Tandem(release / "build")
    old("init", folder, "--model", model, "--port", port, "--api-port", api_port)
    daemons = [Daemon(build, folder / f"{party}-owner.json") for party in ("model", "data")]
    try:
        for daemon in daemons:
            daemon.start()
        old("status", "--api", api := f"127.0.0.1:{api_port}", "--wait", 120)
        yield api
        for daemon in daemons:
            daemon.stop()
    finally:
        for daemon in daemons:
            daemon.kill()


def test_its_infer_and_status_work_with_todays_daemons(tandem, release, trial):
    old = Tandem(release / "build")
    arguments = ["infer", "--api", trial, "fashion", *FASHION_PICTURES]
    printed = old(*arguments, "--top", 1).stdout
    assert all(f"{picture}: {picture.stem} (" in printed for picture in FASHION_PICTURES)
    assert old.json(*arguments)["outputs"] == tandem.json(*arguments)["outputs"]
    status = old.json("status", "--api", trial)
    assert status["ready"] and status["peers"][0]["models"][0]["name"] == "fashion"
    assert status.keys() <= tandem.json("status", "--api", trial).keys()


@pytest.mark.parametrize("library", ["its own", "today's"])
def test_a_program_built_against_its_library_works(build, release, make_pair, tmp_path, library):
    pair = make_pair(save_scaler(tmp_path)).start()
    folder = (release / "build" if library == "its own" else build) / "lib"
    program = release / "build" / "tests" / "library_example"
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder), "LD_BIND_NOW": "1"}
    assert f"{folder}/libtandem.so.1" in run_program("ldd", program, env=environment).stdout
    printed = run_program(program, pair.api, "scaler", 1, -2, 3, env=environment).stdout
    assert printed.endswith(": 2 0 6\n")


def test_todays_library_has_all_its_functions(build, release):
    def exported(folder):
        symbols = run_program("nm", "-D", "--defined-only", folder / "lib" / "libtandem.so.1")
        return {line.split()[-1] for line in symbols.stdout.splitlines()}

    assert "tandem_infer" in exported(release / "build") <= exported(build)


def test_its_descriptions_load_and_give_its_results(tandem, release, tmp_path):
    old, zoo = Tandem(release / "build"), release / "models" / "zoo"
    for name in ("fashion", "mnist-squares"):
        then, now = (program.json("check", zoo / f"{name}.json") for program in (old, tandem))
        assert all(now[key] == then[key] for key in ("runs", "protocol", "inputs", "outputs"))

    entry = {
        "file": str(save_scaler(tmp_path, factor=0.7)),
        "name": "every key",
        "labels": ["a", "b", "c"],
        "columns": ["p", "q", "r"],
        "format": {"ring": 44, "weight_bits": 9, "activation_bits": 7, "rounding": "exact"},
        "reveal": "scores",
        "protocol": "cheetah",
    }
    (description := tmp_path / "description.json").write_text(json.dumps(entry))
    (rows := tmp_path / "rows.csv").write_text("r,q,p\n0.3,-2,1000.1\n5,6.25,7\n")
    for program, name in ((old, "then.npy"), (tandem, "now.npy")):
        program("run", description, rows, "--threads", 1, "--output", tmp_path / name)
    assert_array_equal(np.load(tmp_path / "now.npy"), np.load(tmp_path / "then.npy"))


def test_a_configuration_with_every_released_key_loads(build, release, tmp_path):
    pair = Pair(release / "build", tmp_path, save_scaler(tmp_path))
    pair.tandem("keygen", tmp_path / "lab")
    seconds = ["handshake", "idle", "peer_timeout", "stall", "drain"]
    counts = ["queue", "queue_mb", "batch", "message_mb", "connections", "api_connections"]
    counts += ["api_streams", "graph_nodes", "graph_mb"]
    pair.model_owner.configure(
        api="127.0.0.1:8001",
        api_tls={"certificate": "vendor.crt", "key": "vendor.key", "client_ca": "clinic.crt"},
        metrics="127.0.0.1:9400",
        device="auto",
        devices=[0, 2],
        memory_mb=100,
        link="wan",
        trace="trace.json",
        log_level="warning",
        log_format="json",
        limits={f"{key}_seconds": 30 for key in seconds} | dict.fromkeys(counts, 16),
        peers=[
            {"name": "clinic", "certificate": "clinic.crt", "address": "127.0.0.1:7400"},
            {"name": "lab", "ca": "lab.crt", "certificate_name": "lab", "models": ["scaler"]}
            | {"quota": {"samples": 10, "seconds": 60}, "share": 3},
        ],
    )
    for daemon in (pair.model_owner, pair.data_owner):
        for folder in (release / "build", build):
            run_program(folder / "bin" / "tandemd", "--config", daemon.config, "--check")


@pytest.mark.parametrize("old_party", ["model owner", "data owner"])
def test_its_peer_protocol_is_refused_and_the_log_says_who_must_upgrade(
    release, make_pair, tmp_path, old_party
):
    pair = make_pair(save_scaler(tmp_path))
    old, new = (pair.model_owner, pair.data_owner)[:: 1 if old_party == "model owner" else -1]
    old.program = release / "build" / "bin" / "tandemd"
    old.start()
    new.start()
    advice = f"the {old_party} must upgrade Tandem"
    new.wait_for_log(advice)
    pair.wait_until(lambda status: advice in status["peers"][0]["problem"], "the reason")
    assert "session ready" not in old.log() + new.log()


def test_a_partner_upgrades_beside_an_old_model_owner(build, release, make_pair, tmp_path):
    """The steps of "Upgrading" in docs/deployment.md."""
    pair = make_pair(save_scaler(tmp_path))
    old_vendor, clinic = pair.model_owner, pair.data_owner
    old_vendor.program = clinic.program = release / "build" / "bin" / "tandemd"
    new_vendor = Daemon(build, pair.folder / "vendor-new.json")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    new_vendor.configure(**old_vendor.settings() | {"listen": address})
    (rows := tmp_path / "rows.csv").write_text("1,-2,3\n")

    def assert_answers():
        (output,) = pair.tandem.json("infer", "--api", pair.api, "scaler", rows)["outputs"].values()
        assert output == [[2, 0, 6]]

    try:
        new_vendor.start()
        pair.start()
        assert_answers()
        clinic.stop()
        clinic.program = build / "bin" / "tandemd"
        clinic.configure_peer(address=address)
        clinic.start()
        old_vendor.stop()
        pair.wait_ready()
        assert_answers()
        new_vendor.stop()
    finally:
        new_vendor.kill()
