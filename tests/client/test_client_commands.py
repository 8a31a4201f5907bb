"""`tandem` as its users meet it."""

import contextlib
import json
import os
import pty
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from inference import (
    FASHION,
    FASHION_PICTURES,
    narrow,
    random_pictures,
    save_doubler,
    save_perceptron,
)
from programs import PATIENCE_S, ZOO, Daemon, Pair, free_ports, run_program, wait_for

COMMANDS = ["run", "init", "keygen", "infer", "status", "check", "bench"]


def save(path, values, dtype=np.float32):
    np.save(path, np.array(values, dtype))
    return path


def top_classes(printed):
    return [line.split(": ")[1].split(" (")[0] for line in printed.splitlines()]


# ---- Usage ----


def test_help_and_version(tandem):
    assert tandem("--version").stdout.startswith("tandem 0.")
    overview = tandem("--help").stdout
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert tandem(command, "--help").stdout.startswith(f"usage: tandem {command}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "usage: tandem COMMAND"),
        ("fly", "unknown command 'fly'"),
        ("run m", "MODEL INPUT..."),
        ("run m x --batch 2", "unknown option '--batch'"),
        ("run m x -j", "unknown option '-j'"),
        ("run m x --device=tpu", "auto|cpu|cuda, not 'tpu'"),
        ("run m x --threads 0", "from 1 to 1024, not '0'"),
        ("run m x --threads -1", "not '-1'"),
        ("run m x --output --json", "--output needs a value"),
        ("run m x --json=no", "takes no value"),
        ("infer m x", "--api is required"),
        ("init d --model m --port 65536", "not '65536'"),
        ("keygen a b", "unexpected argument 'b'"),
        ("status --api a --wait nan", "not 'nan'"),
        ("bench m --only cold,", "some of cold,ready,sustained"),
        ("bench m --only ready --trace t", "must include cold"),
    ],
)
def test_wrong_usage_exits_with_2(tandem, tmp_path, line, words):
    done = tandem(*line.split(), code=2, cwd=tmp_path)
    assert words in done.stderr and not done.stdout


# ---- keygen, init, status, infer ----


def test_keygen_keeps_the_key_private_and_never_overwrites(tandem, tmp_path):
    tandem("keygen", tmp_path / "clinic")
    key = tmp_path / "clinic.key"
    first = key.read_text()
    assert "PRIVATE KEY" in first and stat.S_IMODE(key.stat().st_mode) == 0o600
    assert "BEGIN CERTIFICATE" in (tmp_path / "clinic.crt").read_text()
    assert "clinic" in tandem.error("keygen", tmp_path / "clinic")
    assert key.read_text() == first


def test_a_trial_from_init_classifies_the_pictures(build, tandem, tmp_path):
    port, api_port = free_ports(2)
    folder, api = tmp_path / "new" / "trial", f"127.0.0.1:{api_port}"
    init = ["init", folder, "--model", FASHION, "--port", port, "--api-port", api_port]
    tandem(*init, "--device", "cpu")
    assert "already exists" in tandem.error(*init)
    assert "fashion" not in (folder / "data-owner.json").read_text()
    assert api in tandem.error("status", "--api", api)

    with contextlib.ExitStack() as stack:
        for party in ["model-owner", "data-owner"]:
            daemon = Daemon(build, folder / f"{party}.json")
            daemon.start()
            stack.callback(daemon.kill)
            stack.callback(daemon.stop)
        assert "model   fashion" in tandem("status", "--api", api, "--wait", 120).stdout
        printed = tandem("infer", "--api", api, "fashion", *FASHION_PICTURES).stdout
    assert printed and top_classes(printed) == [picture.stem for picture in FASHION_PICTURES]


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    doubler = save_doubler(folder)
    labelled = {"name": "odd", "file": doubler, "labels": ["a\x1b[2Jb", "c\x9b2Jd", "é %s"]}
    wide = save_perceptron(folder / "wide.onnx", np.eye(100_000, 1))
    limits = {"batch": 4, "message_mb": 1}
    with Pair(build, folder, narrow(doubler), labelled, wide, limits=limits) as running:
        yield running


@pytest.fixture
def infer(tandem, pair):
    return lambda *arguments, **options: tandem("infer", "--api", pair.api, *arguments, **options)


def test_a_large_input_is_split_and_rows_keep_their_order(infer, tmp_path):
    x = np.arange(30).reshape(10, 3) - 4
    files = save(tmp_path / "a.npy", x[0], np.int8), save(tmp_path / "b.npy", x[1:], np.float64)
    result = json.loads(infer("doubler", *files, "--json", "--output", tmp_path / "y.npy").stdout)
    assert result["outputs"] == {"y": np.maximum(2 * x, 0).tolist()}
    assert result["jobs"] == 3
    assert min(result["seconds"], result["bytes"], result["rounds"]) > 0
    saved = np.load(tmp_path / "y.npy")
    assert saved.dtype == np.float32
    assert_array_equal(saved, result["outputs"]["y"])


def test_jobs_fit_the_message_limit(infer, tmp_path):
    x = save(tmp_path / "x.npy", np.arange(3).repeat(100_000).reshape(3, -1))
    result = json.loads(infer("wide", x, "--json").stdout)
    assert result["outputs"] == {"y": [[0], [1], [2]]} and result["jobs"] == 2


def test_values_and_labels_are_printed_as_text(infer, tmp_path):
    save(tmp_path / "x.npy", [[3, 2, 1], [0.25, -1, 4]])
    assert infer("doubler", "x.npy", cwd=tmp_path).stdout == "x.npy[0]: 6 4 2\nx.npy[1]: 0.5 0 8\n"
    assert infer("odd", "x.npy", "--top", 2, cwd=tmp_path).stdout.splitlines() == [
        r"x.npy[0]: a\x1b[2Jb (6), c\x9b2Jd (4)",
        r"x.npy[1]: é %s (8), a\x1b[2Jb (0.5)",
    ]


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (1e30, "range"), (700, "range")])
def test_an_error_in_a_later_job_names_the_users_file_and_sample(infer, tmp_path, value, words):
    x = np.ones((7, 3))
    x[5, 1] = value
    files = save(tmp_path / "good.npy", np.ones((2, 3))), save(tmp_path / "bad.npy", x)
    done = infer("doubler", *files, "--output", tmp_path / "y.npy", code=1)
    assert f"{files[1]}: " in done.stderr and "sample 5" in done.stderr and words in done.stderr
    assert not done.stdout and not (tmp_path / "y.npy").exists()


def test_no_value_steers_the_jobs_that_the_model_owner_sees(tandem, make_pair, tmp_path):
    def evaluations(sample, value, code):
        pair = make_pair(narrow(save_doubler(tmp_path)), limits={"batch": 2})
        pair.model_owner.configure(trace="seen.json")
        x = np.ones((6, 3))
        x[sample, 0] = value
        with pair:
            tandem("infer", "--api", pair.api, "doubler", save(tmp_path / "x.npy", x), code=code)
        events = json.loads((pair.folder / "seen.json").read_text())["traceEvents"]
        return sum(event.get("cat") == "evaluate" for event in events)

    assert evaluations(0, 700, code=1) == evaluations(0, 1, code=0) > 0
    # The data owner's daemon would refuse this job by itself, after the others had run.
    assert evaluations(5, 5000, code=1) == 0


def test_an_input_beyond_the_quota_spends_none_of_it(tandem, make_pair, tmp_path):
    pair = make_pair(save_doubler(tmp_path))
    pair.model_owner.configure_peer(quota={"samples": 3})
    infer = "infer", "--api", pair.start().api, "doubler"
    assert "quota" in tandem.error(*infer, save(tmp_path / "x.npy", np.ones((4, 3))))
    tandem(*infer, save(tmp_path / "x.npy", np.ones((3, 3))))


def test_infer_names_what_is_missing(infer, tmp_path):
    x = save(tmp_path / "x.npy", [1, 2, 3])
    assert "tripler" in infer("tripler", x, code=1).stderr
    assert "absent.npy" in infer("doubler", tmp_path / "absent.npy", code=1).stderr
    assert (
        "absent/y.npy" in infer("doubler", x, "--output", tmp_path / "absent/y.npy", code=1).stderr
    )


# ---- run ----


@pytest.fixture
def scratch():
    """For TMPDIR. pytest's own folders have names too long for a socket inside them."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_run_classifies_pictures_and_leaves_nothing_behind(tandem, scratch):
    done = tandem("run", FASHION, *FASHION_PICTURES, env=os.environ | {"TMPDIR": str(scratch)})
    assert top_classes(done.stdout) == [picture.stem for picture in FASHION_PICTURES]
    assert "preprocess" not in done.stderr and "\x1b" not in done.stderr
    assert not list(scratch.iterdir())


def test_run_says_how_it_treats_a_picture_for_a_bare_model(tandem):
    picture = FASHION_PICTURES[0]
    done = tandem("run", ZOO / "fashion.onnx", picture, "--rounding", "fast")
    assert "resized to [1, 28, 28] and scaled to 0..1" in done.stderr
    labels = json.loads(FASHION.read_text())["labels"]
    assert top_classes(done.stdout) == [f"class {labels.index(picture.stem)}"]


def test_run_fits_the_formats_unless_the_description_sets_a_ring(tandem, tmp_path):
    model, x = save_doubler(tmp_path), save(tmp_path / "x.npy", [700, 50000, -1])
    done = tandem("run", model, x, "--json")
    assert json.loads(done.stdout)["outputs"] == {"y": [[1400, 100000, 0]]}
    assert not done.stderr

    (loose := tmp_path / "loose.json").write_text(
        '{"file": "doubler.onnx", "format": {"weight_bits": 14}}'
    )
    done = tandem("run", loose, x, "--json")
    assert json.loads(done.stdout)["outputs"] == {"y": [[1400, 100000, 0]]}
    assert "does not suit these inputs" in done.stderr

    (fixed := tmp_path / "fixed.json").write_text(
        '{"file": "doubler.onnx", "format": {"ring": 40}}'
    )
    message = tandem.error("run", fixed, x)
    assert f"{x}: " in message and "1024" in message


def test_run_names_a_bad_model_or_input(tandem, tmp_path):
    model, x = save_doubler(tmp_path), save(tmp_path / "x.npy", [1, np.nan, 3])
    (cut := tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:100])
    assert "absent.onnx" in tandem.error("run", tmp_path / "absent.onnx", x)
    assert "cut.onnx" in tandem.error("run", cut, x)
    assert "cut.onnx" in tandem.error("init", tmp_path / "trial", "--model", cut)
    assert not (tmp_path / "trial").exists()
    assert "cut.onnx" in tandem.error("bench", cut)
    assert "x.npy: the array has shape [3]" in tandem.error("run", FASHION, x)
    message = tandem.error("run", model, x)
    assert "x.npy: " in message and "NaN" in message


def test_run_passes_on_why_a_daemon_cannot_start(tandem, scratch):
    environment = os.environ | {"TMPDIR": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
    arguments = "run", FASHION, FASHION_PICTURES[0], "--model-owner-device", "cpu"
    message = tandem.error(*arguments, "--data-owner-device", "cuda", env=environment)
    assert "the data owner's daemon exited with code 1:" in message and "cuda" in message.lower()
    assert not list(scratch.iterdir())


def test_run_looks_for_tandemd_on_path(build, tandem, tmp_path):
    alone = shutil.copy(tandem.program, tmp_path)
    arguments = "run", save_doubler(tmp_path), save(tmp_path / "x.npy", [1, 2, 3])
    assert "nor on PATH" in run_program(alone, *arguments, code=1, env={"PATH": "/absent"}).stderr
    found = run_program(alone, *arguments, env={"PATH": f"/absent:{build / 'bin'}"})
    assert found.stdout.endswith(": 2 4 6\n")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def long_run(tandem, scratch, tmp_path):
    """A `tandem run` on a terminal, its daemons' pids, and a test for words on the screen."""
    x = save(tmp_path / "x.npy", random_pictures(500))
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(words):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(screen, 4096))
        return words.encode() in shown

    # A set ring spares the run its search for one.
    description = tmp_path / "fashion.json"
    description.write_text(json.dumps({"file": str(ZOO / "fashion.onnx"), "format": {"ring": 40}}))
    process = subprocess.Popen(
        [tandem.program, "run", description, x, "--device=cpu", "--threads=1"],
        stderr=terminal,
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    try:
        wait_for(lambda: shows("samples 1 to 500 of 500") or process.poll() is not None, "progress")
        assert process.poll() is None, shown
        daemons = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        assert len(daemons) == 2 and list(scratch.iterdir())
        yield process, [int(pid) for pid in daemons], shows
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_daemons_too(long_run, scratch, number):
    process, daemons, _ = long_run
    process.send_signal(number)
    assert process.wait(PATIENCE_S) == -number
    wait_for(lambda: not any(map(is_running, daemons)), "the daemons to end")
    assert number == signal.SIGKILL or not list(scratch.iterdir())


def test_run_reports_a_daemon_that_dies(long_run, scratch):
    process, daemons, shows = long_run
    os.kill(daemons[0], signal.SIGKILL)
    assert process.wait(PATIENCE_S) == 1
    wait_for(lambda: shows("daemon was ended by signal 9"), "the reason")
    assert not is_running(daemons[1]) and not list(scratch.iterdir())
