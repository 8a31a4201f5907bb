"""Runs the built programs: the `tandem` command, and pairs of daemons on loopback."""

import collections
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ZOO = ROOT / "models" / "zoo"
# `make soak` sets this, for the long tests and the long forms of others.
SOAK = "TANDEM_SOAK" in os.environ

# Only a hang takes this long, even under the sanitizers on a busy machine.
PATIENCE_S = 300
SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


held_ports = collections.deque()


def free_ports(count):
    """Each stays bound, so that the system gives it to no other test or outgoing connection. A
    server that sets SO_REUSEADDR can still take it, since nothing listens there."""
    while len(held_ports) > 100:
        held_ports.popleft().close()
    holders = [socket.socket() for _ in range(count)]
    for holder in holders:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
    held_ports.extend(holders)
    return [holder.getsockname()[1] for holder in holders]


def wait_for(condition, what):
    """Polls until condition() is true, and returns that value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def run_program(program, *arguments, code=0, **options):
    """Runs to the end and checks the exit code, unless `code` is None."""
    done = subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        **options,
    )
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    assert code in (None, done.returncode), f"exit code {done.returncode}: {done.stderr}"
    return done


class Tandem:
    """tandem("run", model, file) returns the finished process, which must have succeeded."""

    def __init__(self, build):
        self.program = build / "bin" / "tandem"

    def __call__(self, *arguments, **options):
        return run_program(self.program, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def error(self, *arguments, **options):
        """The message of a command that must fail."""
        return self(*arguments, code=1, **options).stderr


class Daemon:
    """One tandemd, whose log lies beside its configuration."""

    def __init__(self, build, config):
        self.program = build / "bin" / "tandemd"
        self.config = config
        self.log_path = config.with_suffix(".log")
        self.process = None
        self.environment = {}
        self.prefix = []  # a command that runs it

    def settings(self):
        return json.loads(self.config.read_text()) if self.config.exists() else {}

    def configure(self, **settings):
        """Sets top-level keys for the next start or reload."""
        self.config.write_text(json.dumps(self.settings() | settings))

    def configure_peer(self, **keys):
        """Sets keys of the first peer, and removes those that are None."""
        first, *others = self.settings()["peers"]
        first = {key: value for key, value in (first | keys).items() if value is not None}
        self.configure(peers=[first, *others])

    def command(self):
        return [*self.prefix, self.program, "--config", self.config]

    def signal(self, number):
        self.process.send_signal(number)

    def start(self):
        assert self.process is None
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
            )

    def reload(self):
        """Sends SIGHUP, and returns the line of the log that tells how it went."""
        before = len(self.log())
        self.signal(signal.SIGHUP)
        return self.wait_for_log(r"reloaded |the reload failed", before)

    def wait_for_log(self, pattern, start=0):
        """The first line that matches, from this place in the log."""
        line = re.compile(f".*(?:{pattern}).*")
        return wait_for(lambda: line.search(self.log(), start), f"{pattern} in {self.log_path}")[0]

    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def assert_running(self):
        assert self.process.poll() is None, self.log()

    def wait_exit(self):
        code = self.process.wait(PATIENCE_S)
        self.process = None
        return code

    def stop(self):
        """Fails unless the daemon exits cleanly, with no sanitizer report in any of its runs."""
        if self.process:
            self.signal(signal.SIGTERM)
            code = self.wait_exit()
            assert code == 0, f"exit code {code}: {self.log()}"
        assert not SANITIZER_REPORT.search(self.log()), self.log()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


def model_entry(model):
    """An entry of "models", from an ONNX file, a description file or a dict."""
    if isinstance(model, dict):
        return {"name": Path(model["file"]).stem} | model | {"file": str(model["file"])}
    if model.suffix != ".json":
        return model_entry({"file": model})
    entry = json.loads(model.read_text())
    return model_entry(entry | {"file": model.parent / entry["file"]})


class Pair:
    """A model owner that serves `models` to a data owner, whose API is at `api`.

    `settings` are configuration keys for both. As a context manager it starts and stops them.
    """

    def __init__(self, build, folder, *models, **settings):
        self.tandem = Tandem(build)
        self.folder = folder
        listen, self.api = (f"127.0.0.1:{port}" for port in free_ports(2))
        entries = [model_entry(model) for model in models]
        names = [entry["name"] for entry in entries]
        common = {"device": "cpu", "threads": 1, "prepare_ahead": 0} | settings

        self.model_owner = self._party(build, "vendor", common)
        self.model_owner.configure(
            listen=listen,
            models=entries,
            peers=[{"name": "clinic", "certificate": "clinic.crt", "models": names}],
        )
        self.data_owner = self._party(build, "clinic", common)
        self.data_owner.configure(
            api=self.api, peers=[{"name": "vendor", "address": listen, "certificate": "vendor.crt"}]
        )

    def _party(self, build, name, settings):
        self.tandem("keygen", self.folder / name)
        daemon = Daemon(build, self.folder / f"{name}.json")
        daemon.configure(identity={"certificate": f"{name}.crt", "key": f"{name}.key"}, **settings)
        return daemon

    def status(self):
        """The data owner's `tandem status --json`, or None while its API does not answer."""
        for daemon in (self.model_owner, self.data_owner):
            if daemon.process:
                daemon.assert_running()
        done = self.tandem("status", "--api", self.api, "--json", code=None)
        return json.loads(done.stdout) if done.stdout else None

    def wait_until(self, condition, what):
        """Returns the first status that meets the condition."""
        return wait_for(lambda: (s := self.status()) and condition(s) and s, what)

    def wait_ready(self):
        return self.wait_until(lambda status: status["ready"], "a session")

    def start(self):
        self.model_owner.start()
        self.data_owner.start()
        self.wait_ready()
        return self

    def start_in_order(self):
        """Returns when both sides have their session, which the first connection made."""
        self.model_owner.start()
        self.model_owner.wait_for_log("offering")
        self.data_owner.start()
        self.wait_ready()
        self.model_owner.wait_for_log("session ready")
        return self

    def stop(self):
        self.data_owner.stop()
        self.model_owner.stop()

    def kill(self):
        self.data_owner.kill()
        self.model_owner.kill()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.kill()


class Trial(Pair):
    """The two daemons as `tandem init` sets them up."""

    def __init__(self, build, folder, model, *arguments):
        self.tandem = Tandem(build)
        port, api_port = free_ports(2)
        self.api = f"127.0.0.1:{api_port}"
        options = "--port", port, "--api-port", api_port, "--device", "cpu", "--threads", 1
        self.said = self.tandem("init", folder, "--model", model, *options, *arguments).stderr
        self.model_owner = Daemon(build, folder / "model-owner.json")
        self.data_owner = Daemon(build, folder / "data-owner.json")
