"""The verdict on made-up samples, and other parts that need no host."""

import json
import os
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from bpfkit.host import network
from bpfkit.host.conditions import changes
from bpfkit.host.jobs import check, data_path, measurements, proof
from bpfkit.host.jobs.folders import RunFolder

MB, GB = 10**6, 10**9


def sample(at, through=0, elsewhere=0, kind="tc", rate=400 * GB, took=0, **more):
    seen = {"kind": kind, "resource": "eth0", "owner": "me", "run": "r", "value": rate, "read_back": rate}
    seen |= {
        "drift": None,
        "bytes": through,
        "dropped_bytes": through if kind == "ip" else None,
        "adapters": ["a"],
    }
    on_sockets, on_rdma = (0, 1) if kind == "mlnx" else (through + elsewhere, 0)
    return {
        "time": at,
        "sent_bytes": on_sockets,
        "received_bytes": on_sockets,
        "rdma_bytes": {"a": through * on_rdma, "b": elsewhere * on_rdma},
        "conditions": [seen | {"observed_from": at, "observed": at + took}],
        **({} if at else {"run": "r", "user": "me", "shapers": []}),
        **more,
    }


def reasons(*samples):
    return "; ".join(proof.judge(list(samples), None, 10, 2)["reasons"])


def test_missing_samples_are_a_reason_only_under_a_condition():
    first, middle, last = sample(0), sample(1, MB), sample(2, 2 * MB, last=True)
    asked = first["conditions"]
    assert proof.gaps([first, middle, last], asked, 2) == []
    assert "were removed" in proof.gaps([], asked, 2)[0]
    assert "were removed" in proof.gaps([middle, last], [], 2)[0]
    assert "stop early" in proof.gaps([first, middle], asked, 2)[0]
    assert proof.gaps([], [], 2) == proof.gaps([], asked, 1) == []
    assert reasons(middle, last) == ""


@pytest.mark.parametrize(
    ("state", "writes_last", "count"), [("running", 0, 0), ("exited", 1, 0), ("exited", 0, 1)]
)
def test_a_result_waits_for_the_last_sample(tmp_path, monkeypatch, state, writes_last, count):
    request = {"host": {"name": "n", "dir": str(tmp_path)}, "run": "r"}
    os.mkdir(tmp_path / f"bpfkit-{os.getuid()}", 0o700)
    out, control = tmp_path / RunFolder(request).out, tmp_path / RunFolder(request).control
    out.mkdir(parents=True)
    control.mkdir()
    (control / "launch.json").write_text('{"hosts": [1, 2]}')
    written = [[sample(0)], [sample(0), sample(1, MB, last=bool(writes_last))]]

    def is_settled(folder):
        (out / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in written.pop(0)))
        return not written

    monkeypatch.setattr(measurements, "is_settled", is_settled)
    monkeypatch.setattr(measurements, "state_of", lambda folder: {"state": state})
    assert len(measurements.job_result(request)["reasons"]) == count


@pytest.mark.parametrize(
    ("kind", "through", "elsewhere", "more", "bypassed"),
    [
        ("mlnx", 29 * GB, 1160 * GB, {}, True),
        ("mlnx", 29 * GB, 10 * GB, {}, True),
        ("mlnx", 29 * GB, GB, {}, False),
        ("tc", 1_450_000, 87 * GB, {}, True),
        ("ip", 1_450_000, 87 * GB, {}, True),
        ("tc", GB, 5 * GB, {}, False),
        ("ip", 2 * MB, 87 * GB, {"nfs": {"received_bytes": 83 * GB}}, False),
        ("tc", 2 * MB, 87 * GB, {"nfs": {"received_bytes": 83 * GB}}, True),
        ("tc", 2 * MB, GB, {"data_interface": {"sent_bytes": GB + 2 * MB}}, False),
        ("tc", MB // 2, GB, {"data_interface": {"sent_bytes": GB + MB // 2}}, True),
    ],
)
def test_a_bypass_is_judged_by_its_share(kind, through, elsewhere, more, bypassed):
    said = reasons(sample(0, kind=kind), sample(60, through, elsewhere, kind, **more))
    assert "went another way" in said if bypassed else not said


def test_nfs_is_counted_once_for_each_export():
    mount = "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\tbytes:\t1 2 3 4 50 60 7 8 \n"
    assert network.parse_mountstats(mount * 2) == {"sent_bytes": 60, "received_bytes": 50}


def test_a_slow_reading_is_no_overshoot():
    def saturated(bytes_per_s):
        return [sample(at, at * bytes_per_s, rate=8 * MB, took=0.4 * (at == 1)) for at in range(4)]

    assert reasons(*saturated(MB)) == ""
    assert "it reached" in reasons(*saturated(2 * MB))


@pytest.mark.parametrize(
    ("kind", "sent", "found"), [("mlnx", GB, "rdma"), ("tc", GB, "socket"), ("tc", 9, None)]
)
def test_counters_show_the_transport(kind, sent, found):
    assert proof.transport_by_counters([sample(0, kind=kind), sample(1, sent, kind=kind)]) == found


def test_an_overdue_entry_is_in_nobodys_way(monkeypatch):
    held = {"kind": "tc", "resource": "eth0", "owner": "other", "run": "x", "confirmed": True, "original": {}}
    held |= {"setting": {"value": 1}, "ends_monotonic": time.monotonic() - 1}
    ledger = SimpleNamespace(entries=[held], stack=lambda *place: [held])
    control = SimpleNamespace(exclusive=True, read=lambda *_: "state", way_back=lambda *_: {})
    monkeypatch.setattr(changes, "control_for", lambda kind: control)
    monkeypatch.setattr(check, "Ledger", lambda: ledger)
    assert changes._prepare(ledger, held | {"owner": "me"}, {"host": {}}) == "state"
    assert check._lasting_conditions() == []
    held["ends_monotonic"] += 1000
    assert len(check._lasting_conditions()) == 1


def test_the_lapse_starts_again_once_a_change_is_enforced(monkeypatch):
    entry = {"change": "c", "ends_monotonic": 0}
    ledger = SimpleNamespace(entries=[], save=lambda: None)
    monkeypatch.setattr(changes, "_entries_for", lambda request: [entry])
    monkeypatch.setattr(changes, "locked", lambda: nullcontext(ledger))
    monkeypatch.setattr(changes.watcher, "start", lambda change: None)
    for step in ("_refuse_if_stale", "end_overdue", "_prepare", "_reply"):
        monkeypatch.setattr(changes, step, lambda *_: None)
    monkeypatch.setattr(changes, "enforce", lambda *_: entry.update(ends_monotonic=0) or [])
    changes.apply_conditions({"host": {}})
    assert entry["ends_monotonic"] > time.monotonic()


def test_the_images_traffic_class_counts_unless_the_job_names_one(monkeypatch):
    monkeypatch.setattr(check.containers, "docker", lambda *_: '["NCCL_IB_TC=106", "TOKEN=x"]')
    found = check._class_variables({"id": "i"}, {"conditions": [{"kind": "mlnx"}]})
    request = {"host": {"name": "n"}, "peers": [{"name": "n", "image_variables": found}]}
    assert data_path.nccl_variables(request | {"job": {"runtime": "docker"}}) == {"NCCL_IB_TC": "106"}
    assert data_path.nccl_variables(request | {"job": {"env": {"NCCL_IB_TC": 8}}}) == {"NCCL_IB_TC": "8"}
