"""Throwaway hosts, each with a root, a network and a systemd of its own: see host.sh."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from programs import PATIENCE_S, ROOT, run_program, wait_for

NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
CLEAN_ENVIRONMENT = ["env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]


def make_cgroup(name):
    """A child of this process's own control group, to which a host's systemd is confined."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if os.geteuid() != 0 or not roots or not Path("/lib/systemd/systemd").exists():
        pytest.skip("hosts in namespaces need root, cgroup2 and systemd")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = Path(roots[0], own, f"tandem-test-{os.getpid()}-{name}")
    try:
        cgroup.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")
    return cgroup


class Host:
    """`home` is its /root, as seen from outside. Skips the test where it cannot be made."""

    def __init__(self, folder, name):
        self.name = name
        self.home, self.mounts = folder / name, folder / f"{name}.mounts"
        self.process = self.pid = None

    def __enter__(self):
        self.cgroup = make_cgroup(self.name)
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _boot(self):
        self.home.mkdir()
        self.mounts.mkdir()
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup]
        unshare = ["unshare", "--kill-child", *NAMESPACES]
        self.process = subprocess.Popen(
            [
                *join,
                *unshare,
                ROOT / "tests" / "support" / "host.sh",
                self.mounts,
                self.home,
                self.name,
            ],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.pid = wait_for(self._find_systemd, "the host's systemd")
        wait_for(lambda: self._is_up() or self._skip_if_gone(), "the host to boot")

    def _skip_if_gone(self):
        if self.process.poll() is not None:
            pytest.skip(f"cannot make a host in namespaces: {self.process.stderr.read()}")

    def _find_systemd(self):
        self._skip_if_gone()
        children = run_program("pgrep", "-x", "-P", self.process.pid, "systemd", code=None).stdout
        return int(children) if children else None

    def _is_up(self):
        return self.run("systemctl is-active multi-user.target", code=None) == "active"

    def run(self, script, code=0):
        """Runs shell commands as root, stopping at the first failure, and returns their output."""
        enter = ["nsenter", "--target", self.pid, *NAMESPACES, *CLEAN_ENVIRONMENT]
        done = run_program(*enter, "bash", "-ec", f"cd\n{script}", code=None, input="")
        if code not in (None, done.returncode):
            journal = self.run("journalctl --no-pager -n 50", code=None)
            pytest.fail(f"{self.name}: {script}\n{done.stdout}{done.stderr}\n{journal}")
        return done.stdout.strip()

    def connect(self, other):
        """A cable between the two, which then know each other as NAME.example."""
        cable = ["link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", other.pid]
        done = run_program("nsenter", "--target", self.pid, "--net", "ip", *cable, code=None)
        if done.returncode:
            pytest.skip(f"cannot join two network namespaces: {done.stderr}")
        for number, host in enumerate((self, other), 1):
            host.run(f"ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up")
            for each in (self, other):
                each.run(f"echo 192.0.2.{number} {host.name}.example >>/etc/hosts")

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            os.kill(self.pid or self.process.pid, signal.SIGKILL)
        if self.process:
            self.process.communicate(timeout=PATIENCE_S)
        wait_for(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(), "its end")
        for folder, _folders, _files in os.walk(self.cgroup, topdown=False):
            os.rmdir(folder)
