"""docs/deployment.md's own commands, on two hosts that run the package under systemd."""

import re
import shutil

import pytest

from hosts import Host
from programs import ROOT, run_program, wait_for

pytestmark = pytest.mark.native
BLOCKS = re.findall(r"```sh\n# (\w+)\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
API = "--api unix:/run/tandem/clinic/api"
INFER = f"tandem infer {API} fashion /usr/share/tandem/models/fashion-pictures/bag.png"


def follow_the_guide(hosts):
    """Returns the last block's output. Certificates travel between blocks, as by mail."""
    for name, commands in BLOCKS:
        output = hosts[name].run(commands)
        for other in hosts.keys() - {name}:
            shutil.copy(hosts[name].home / f"{name}.crt", hosts[other].home)
    return output


@pytest.fixture(scope="module")
def deployment(build, tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is absent")
    folder = tmp_path_factory.mktemp("hosts")
    with Host(folder, "vendor") as vendor, Host(folder, "clinic") as clinic:
        vendor.connect(clinic)
        run_program(ROOT / "scripts" / "deb.sh", build, vendor.home)
        shutil.copy(next(vendor.home.glob("*.deb")), clinic.home)
        yield vendor, clinic, follow_the_guide({"vendor": vendor, "clinic": clinic})


def unit(host, key):
    return host.run(f"systemctl show --value -p {key} tandemd@{host.name}")


def assert_it_infers(clinic):
    assert "bag.png: bag (" in clinic.run(f"tandem status {API} --wait 120; {INFER}")


def test_the_guide_ends_in_a_result(deployment):
    assert "sandal.png: sandal (" in deployment[2]


def test_the_daemons_are_confined(deployment):
    for host in deployment[:2]:
        process = f"/proc/{unit(host, 'MainPID')}"
        status = host.run(f"cat {process}/status")
        assert re.search(rf"Uid:\s+{host.run('id -u tandem')}\s", status)
        for line in (r"CapBnd:\s+0+\n", r"NoNewPrivs:\s+1", r"Seccomp:\s+2"):
            assert re.search(line, status)
        assert re.search(r"core file size\s+0\s+0", host.run(f"cat {process}/limits"))
        host.run(f"runuser -u tandem -- cat /etc/tandem/{host.name}.key", code=1)


def test_a_reload_takes_a_new_model_in_the_same_process(deployment):
    vendor, clinic, _ = deployment
    before = unit(vendor, "MainPID")
    vendor.run(
        """sed -i -e 's/"models": \\[{/&"name": "second", "file": "fashion.onnx" }, {/' \
            -e 's/\\["fashion"/&, "second"/' /etc/tandem/vendor.json
        systemctl reload tandemd@vendor"""
    )
    wait_for(lambda: "second" in clinic.run(f"tandem status {API}", code=None), "the new model")
    wait_for(lambda: unit(vendor, "ActiveState") == "active", "the reload's end")
    assert unit(vendor, "MainPID") == before
    assert_it_infers(clinic)


def test_the_watchdog_replaces_a_stuck_daemon(deployment):
    vendor, clinic, _ = deployment
    vendor.run(
        """mkdir /etc/systemd/system/tandemd@.service.d
        cd /etc/systemd/system/tandemd@.service.d
        printf '[Service]\nWatchdogSec=6\nRestartSec=0\n' >sooner.conf
        systemctl daemon-reload
        systemctl restart tandemd@vendor"""
    )
    first = unit(vendor, "WatchdogTimestampMonotonic")
    wait_for(lambda: unit(vendor, "WatchdogTimestampMonotonic") != first, "a sign of life")
    vendor.run(f"kill -STOP {unit(vendor, 'MainPID')}")
    wait_for(lambda: unit(vendor, "NRestarts") != "0", "a restart")
    assert "Watchdog timeout" in vendor.run("journalctl --sync; journalctl -u tandemd@vendor")
    assert_it_infers(clinic)


def test_removal_stops_the_daemon_cleanly_and_keeps_the_key(deployment):
    clinic = deployment[1]
    clinic.run("dpkg --purge tandem")
    assert "Deactivated successfully" in clinic.run("journalctl --sync; journalctl -u tandemd@*")
    clinic.run("pgrep tandemd", code=1)
    clinic.run("test ! -e /usr/bin/tandemd; test -s /etc/tandem/clinic.key")
