"""Who is admitted, how much each peer gets, and what strangers cost."""

import contextlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as triton
from cryptography.x509 import ExtendedKeyUsageOID

from inference import infer, narrow, refusal
from operating import (
    Certificate,
    Link,
    X,
    add_data_owner,
    assert_scales,
    rows,
    save_scaler,
    sessions,
    wait_running,
    with_faults,
    with_metrics,
)
from programs import PATIENCE_S, free_ports, run_program, wait_for

pytestmark = pytest.mark.threads


def by_authority(pair):
    """Gives both parties certificates from an intermediate authority, and returns that."""
    root = Certificate(pair.folder / "root", "root", authority=True)
    issuer = Certificate(pair.folder / "issuer", "issuer", root, authority=True)
    for daemon, peer in ((pair.model_owner, "clinic"), (pair.data_owner, "vendor")):
        Certificate(pair.folder / peer, f"{peer}.example", issuer)
        daemon.configure_peer(certificate=None, ca="root.crt", certificate_name=f"{peer}.example")
    return issuer


@pytest.mark.parametrize("name", ["clinic", "vendor"])
def test_an_authority_admits_only_the_right_certificate(make_pair, tmp_path, name):
    pair = make_pair(save_scaler(tmp_path))
    issuer = by_authority(pair)
    holder, judge = (pair.data_owner, pair.model_owner)[:: 1 if name == "clinic" else -1]
    foreign = Certificate(pair.folder / "foreign", "foreign", authority=True)
    leaf = Certificate(pair.folder / "leaf", "leaf.example", issuer)
    host = f"{name}.example"
    signing = {"usage": ExtendedKeyUsageOID.CODE_SIGNING}
    judge.start()
    judge.wait_for_log("offering|serving")  # before that, a SIGHUP may end it
    for arguments, options, judged, told in [
        ((host, issuer), {"seconds": (-100, -10)}, "expired on", "as expired"),
        ((host, issuer), {"seconds": (10**5, 10**6)}, "not valid until", "not valid yet"),
        ((host, foreign), {}, "does not vouch", "as unknown"),
        ((host, leaf), {}, "does not vouch.*invalid CA", "as unknown"),
        ((host, issuer), signing, "does not vouch.*purpose", "key usage"),
        (("other.example", issuer), {}, "wrong name", "wrong name"),
        (("*.example", issuer), {}, "wrong name", "wrong name"),
        (("other.example", foreign), {}, "unknown certificate", "as unknown"),
    ]:
        Certificate(pair.folder / name, *arguments, **options)
        marks = len(judge.log()), len(holder.log())
        holder.start()
        if judge is pair.data_owner:
            holder.wait_for_log("offering", marks[1])
            judge.reload()  # which starts its back-off afresh
        judge.wait_for_log(judged, marks[0])
        holder.wait_for_log(f"refused our certificate.*{told}", marks[1])
        holder.stop()
    assert not sessions(judge)

    Certificate(pair.folder / name, host.upper(), issuer)
    holder.start()
    pair.wait_ready()
    assert_scales(pair)


def test_a_session_ends_with_its_certificate_and_a_reload_brings_it_back(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    issuer = by_authority(pair)
    pair.model_owner.start()
    Certificate(pair.folder / "clinic", "clinic.example", issuer, seconds=(-60, 3))
    pair.data_owner.start()
    pair.data_owner.wait_for_log("error: not ready.*clinic.crt expired")
    pair.model_owner.wait_for_log("expired on")
    pair.wait_until(lambda status: "expired" in status["peers"][0]["problem"], "the reason")
    check = run_program(
        pair.data_owner.program, "--config", pair.data_owner.config, "--check", code=1
    )
    assert "clinic.crt expired" in check.stderr

    Certificate(pair.folder / "clinic", "clinic.example", issuer)
    pair.data_owner.reload()
    pair.wait_ready()
    for name, daemon in (("clinic", pair.data_owner), ("vendor", pair.model_owner)):
        Certificate(pair.folder / name, f"{name}.example", issuer)
        before = sessions(pair.data_owner)
        daemon.reload()
        assert_scales(pair)  # renewing in good time leaves no gap
        wait_for(lambda before=before: sessions(pair.data_owner) > before, "the next session")


@pytest.mark.parametrize(("listen", "dial"), [("[::1]", "[::1]"), ("127.0.0.1", "localhost")])
def test_ipv6_and_host_names(make_pair, tmp_path, listen, dial):
    if listen == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    pair = make_pair(save_scaler(tmp_path))
    port = free_ports(1)[0]
    pair.model_owner.configure(listen=f"{listen}:{port}")
    pair.data_owner.configure_peer(address=f"{dial}:{port}")
    assert_scales(pair.start())


def prepared(status):
    return status["ready"] and status["peers"][0]["models"][0]["prepared_jobs"]


def test_a_quota_counts_every_admitted_sample_and_outlasts_sessions(make_pair, tmp_path):
    pair = make_pair(narrow(save_scaler(tmp_path)), prepare_ahead=2)
    vendor = pair.model_owner
    lab = add_data_owner(make_pair, pair)
    vendor.configure(limits={"batch": 2})
    vendor.configure_peer(quota={"samples": 12, "seconds": 3600})
    metric = with_metrics(vendor)

    def assert_left(count):
        message = refusal("RESOURCE_EXHAUSTED", infer, pair, "scaler", rows(count + 1))
        assert f"quota of 12 samples in 3600 s has {count} left" in message and "vendor" in message

    with Link(pair) as link:
        pair.start_in_order().wait_until(prepared, "a prepared job")
        assert_left(12)  # neither preparing nor a refusal costs any
        assert infer(pair, "scaler", X).cost["prepared"]
        assert_scales(pair, rows(3))
        refusal("OUT_OF_RANGE", infer, pair, "scaler", 700 * X / 3)
        assert_left(7)
        link.hold()
        with triton.InferenceServerClient(pair.api) as client:
            tensor = triton.InferInput("x", [3, 3], "FP32").set_data_from_numpy(rows(3))
            call = client.async_infer("scaler", [tensor], lambda result, error: None)
            wait_running(pair)
            call.cancel()
            pair.wait_until(lambda status: not status["running_jobs"], "the cancellation")
        link.release()
        assert_left(4)

        pair.data_owner.kill()
        vendor.configure(peers=vendor.settings()["peers"][::-1])
        vendor.reload()
        pair.data_owner.start()
        pair.wait_ready()
        assert_left(4)
        assert_scales(pair, rows(4))
        assert_left(0)
        assert metric("quota_left", '"clinic"') == 0 and metric("refusals", '"quota"') == 5

        lab.data_owner.start()
        lab.wait_ready()
        assert_scales(lab, rows(13))
        vendor.configure_peer(quota={"samples": 1, "seconds": 0.5})  # the lab's, now
        vendor.reload()
        wait_for(lambda: sessions(lab.data_owner) == 2, "a metered session")
        assert "quota" in refusal("RESOURCE_EXHAUSTED", infer, lab, "scaler", rows(2))
        for _ in range(2):
            wait_for(lambda: metric("quota_left", '"lab"'), "the period to pass")
            assert_scales(lab)


def test_prepared_material_is_of_no_use_without_paying(build, make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path), prepare_ahead=1)
    pair.model_owner.configure(limits={"stall_seconds": 3})
    pair.model_owner.configure_peer(quota={"samples": 5})
    (with_faults(build, pair.data_owner) / "never-pays").touch()
    pair.start().wait_until(prepared, "a prepared job")
    assert "stall_seconds" in refusal("UNAVAILABLE", infer, pair, "scaler", X)


def test_both_sides_count_the_same_jobs_and_bytes(make_pair, tmp_path):
    pair = make_pair(narrow(save_scaler(tmp_path)))
    vendor, clinic = with_metrics(pair.model_owner), with_metrics(pair.data_owner)
    pair.start()
    assert_scales(pair, rows(3))
    refusal("OUT_OF_RANGE", infer, pair, "scaler", 700 * X / 3)
    for read in (vendor, clinic):
        wait_for(lambda read=read: read("samples_total", '"scaler"', '"ok"') == 4, "the counts")
        assert read("jobs_total") == 2
    wait_for(lambda: vendor("peer_bytes", "sent") == clinic("peer_bytes", "received") > 0, "bytes")


def test_a_slow_data_owner_holds_up_no_other(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    lab = add_data_owner(make_pair, pair, share=3)
    pair.model_owner.configure(memory_mb=1)
    lab.data_owner.start()
    with ThreadPoolExecutor(1) as caller, Link(pair) as link:
        pair.model_owner.start()
        lab.wait_ready()
        pair.data_owner.start()
        pair.wait_ready()
        link.hold()
        slow = caller.submit(refusal, "UNAVAILABLE", infer, pair, "scaler", rows(4096))
        wait_running(pair)
        assert_scales(lab, rows(500))
        assert not slow.done()
    slow.result()


def test_a_slow_model_owner_holds_up_no_other(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    other = make_pair(save_scaler(tmp_path, 3, "triple"))
    other.model_owner.configure_peer(certificate=str(pair.folder / "clinic.crt"))
    second = other.data_owner.settings()["peers"][0]
    second |= {"name": "other", "certificate": str(other.folder / "vendor.crt")}
    peers = [*pair.data_owner.settings()["peers"], second]
    pair.data_owner.configure(peers=peers, memory_mb=1, limits={"queue": 1})
    with ThreadPoolExecutor(1) as caller, Link(pair) as link:
        other.model_owner.start()
        pair.start_in_order()
        link.hold()
        slow = caller.submit(refusal, "UNAVAILABLE", infer, pair, "scaler", rows(4096))
        wait_running(pair)
        assert "limits.queue" in refusal("RESOURCE_EXHAUSTED", infer, pair, "scaler", X)
        assert_scales(pair, rows(500), factor=3, model="triple")
        assert not slow.done()
    slow.result()


def test_sessions_beyond_the_limit_on_connections_are_refused(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    lab = add_data_owner(make_pair, pair)
    pair.model_owner.configure(limits={"connections": 20})
    pair.start()
    lab.data_owner.start()
    lab.wait_until(lambda status: "limits.connections" in status["peers"][0]["problem"], "why")
    pair.model_owner.wait_for_log("16 connections.* 4 of 20 left")
    assert_scales(pair)
    pair.data_owner.stop()
    lab.wait_ready()


def test_a_graph_beyond_the_limit_is_refused(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    pair.data_owner.configure(limits={"graph_nodes": 2})
    pair.model_owner.start()
    pair.data_owner.start()
    for daemon in (pair.model_owner, pair.data_owner):
        daemon.wait_for_log('"scaler" has .*limits.graph_nodes')
    refusal("UNAVAILABLE", infer, pair, "scaler", X)


def test_strangers_cost_little_and_disturb_no_session(make_pair, tmp_path):
    pair = make_pair(save_scaler(tmp_path))
    vendor = pair.model_owner
    vendor.configure(limits={"handshake_seconds": 3})
    metric = with_metrics(vendor)
    pair.start()
    listen, api = (tuple(a.split(":")) for a in (vendor.settings()["listen"], pair.api))
    noise = random.Random(1)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(listen)) for _ in range(300)]
        for address in 100 * [listen, api]:
            with socket.create_connection(address) as stray, contextlib.suppress(ConnectionError):
                stray.sendall(noise.choice([b"", b"\x16\x03\x01"]) + noise.randbytes(2000))
        assert_scales(pair)
        for connection in idle:
            connection.settimeout(PATIENCE_S)
            assert connection.recv(1) == b""
    wait_for(lambda: metric("refusals", '"handshake"') == 400, "each to be counted")
    assert 0 < vendor.log().count("refused a connection") < 200
    assert_scales(pair)
    assert sessions(vendor) == 1
