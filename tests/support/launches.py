"""A model owner and its workers under mpirun, on this host or in network namespaces."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from programs import Daemon, run_program, wait_for

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
ON_LOOPBACK = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]


class Network:
    """Namespaces on one switch, which is in the first. They have no way out."""

    def __init__(self, folder, count):
        self.agent = folder / "enter.sh"
        self.addresses = [f"192.0.2.{number}" for number in range(1, count + 1)]
        self.holders = []

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for holder in self.holders:
            holder.communicate()

    def _build(self):
        for index, address in enumerate(self.addresses):
            script = f"hostname host{index + 1}; ip link set lo up; echo; read -r _"
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            holder = subprocess.Popen(["unshare", "--net", "--uts", "sh", "-ec", script], **pipes)
            self.holders.append(holder)
            if not holder.stdout.readline():
                pytest.skip(f"cannot join two network namespaces: {holder.stderr.read()}")
            if index:
                cable = f"name port{index} type veth peer name eth0 netns {holder.pid}"
                self._run(0, f"ip link add {cable}; ip link set port{index} master eth0 up")
            else:
                self._run(0, "ip link add name eth0 type bridge")
            self._run(index, f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        # In the place of ssh.
        cases = "".join(
            f'{address}) exec {" ".join(self.enter(index))} sh -c "$*" ;;\n'
            for index, address in enumerate(self.addresses)
        )
        self.agent.write_text(f"#!/bin/sh\nhost=$1\nshift\ncase $host in\n{cases}esac\nexit 1\n")
        self.agent.chmod(0o755)

    def _run(self, index, script):
        done = run_program(*self.enter(index), "sh", "-ec", script, code=None)
        if done.returncode:
            pytest.skip(f"cannot join two network namespaces: {done.stderr}")

    def enter(self, index):
        return ["nsenter", "--target", str(self.holders[index].pid), "--net", "--uts"]

    def slow_down(self, index, megabits):
        bucket = f"root tbf rate {megabits}mbit burst 128k latency 200ms"
        self._run(0, f"tc qdisc replace dev port{index} {bucket}")
        self._run(index, f"tc qdisc replace dev eth0 {bucket}")


class Launch(Daemon):
    """Takes the place of a pair's model owner. Each worker is a list of tandem-worker's options.

    With a network, each rank has a namespace, and the data owner joins the first."""

    def __init__(self, pair, *workers, network=None):
        super().__init__(pair.model_owner.program.parents[1], pair.model_owner.config)
        self.workers, self.network = workers, network
        self.api = f"unix:{self.config.with_suffix('.sock')}"
        self.configure(api=self.api)
        self.tandem, pair.model_owner = pair.tandem, self
        if network:
            pair.api = f"unix:{pair.data_owner.config.with_suffix('.sock')}"
            pair.data_owner.configure(api=pair.api)
            pair.data_owner.prefix = network.enter(0)

    def command(self):
        worker = self.program.with_name("tandem-worker")
        ranks = [super().command(), *([worker, *options] for options in self.workers)]
        if self.network:
            words = [*self.network.enter(0), *MPIRUN, "--mca", "plm_rsh_agent", self.network.agent]
            words += ["--mca", "btl", "self,tcp", "--mca", "rtc", "^hwloc"]
        else:
            words = [*MPIRUN, *ON_LOOPBACK]
        for index, rank in enumerate(ranks):
            host = ["--host", self.network.addresses[index]] if self.network else []
            words += [*([":"] if index else []), "-n", 1, *host, *rank]
        return [str(word) for word in words]

    def ranks(self):
        return self.tandem.json("status", "--api", self.api)["ranks"]

    def descendants(self, name):
        found, parents = [], [self.process.pid]
        while parents:
            listed = run_program("pgrep", "-l", "-P", parents.pop(), code=None).stdout
            for pid, program in (line.split(maxsplit=1) for line in listed.splitlines()):
                parents.append(pid)
                found += [int(pid)] if program == name else []
        return found

    def signal(self, number):
        """To tandemd, since mpirun would end all ranks at once."""
        os.kill(*self.descendants("tandemd"), number)

    def kill(self):
        if self.process:
            for pid in self.descendants("tandemd") + self.descendants("tandem-worker"):
                os.kill(pid, signal.SIGKILL)
            self.wait_exit()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def wait_ended(pids):
    wait_for(lambda: all(map(has_ended, pids)), "the ranks to end")
