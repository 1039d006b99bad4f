"""The timing of a change, which a lab cannot be made to show. Nothing here touches the host."""

import time
from contextlib import nullcontext

import pytest

from bpfkit.errors import Problem
from bpfkit.host.conditions import changes, ledger
from bpfkit.host.conditions.kinds import tc
from bpfkit.host.jobs import check
from tests.harness import GBIT
from tests.harness.shapes import probe

HOST = {"name": "gpu1", "interface": "ens1"}


@pytest.fixture(autouse=True)
def _own_ledger_and_no_qdisc(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_FILE", str(tmp_path / "ledger.json"))
    monkeypatch.setattr(tc, "read_queues", lambda interface: tc.parse_queues(""))


def request(**fields):
    return {
        "conditions": [{"kind": "tc", "value": GBIT}],
        "peers": [probe(1), probe(2)],
        "sent": time.time(),
        **fields,
    }


def somebody_holds_the_link(ends_in_s):
    held = ledger.Ledger()
    held.entries.append(
        {
            "change": "earlier",
            "owner": "other",
            "run": None,
            "kind": "tc",
            "resource": "ens1",
            "setting": {"value": 1},
            "original": {"mq": None},
            "confirmed": True,
            "ends": time.time() + ends_in_s,
            "ends_monotonic": time.monotonic() + ends_in_s,
            "follows": None,
        }
    )
    held.save()


def kinds_that_a_job_would_meet():
    job = {"runtime": "process", "gpus": []}
    asked = {"run": "r", "job": job, "conditions": [], "peers": [], "install": True, "force": False}
    return check.check_job(HOST, asked)["kinds_in_force"]


def test_an_overdue_entry_is_in_nobodys_way():
    somebody_holds_the_link(ends_in_s=-1)
    assert changes.apply_conditions(HOST, request(dry_run=True))["changed"]
    assert kinds_that_a_job_would_meet() == []


def test_an_entry_that_still_lasts_is():
    somebody_holds_the_link(ends_in_s=1000)
    with pytest.raises(Problem, match="other has set tc on ens1"):
        changes.apply_conditions(HOST, request(dry_run=True))
    assert kinds_that_a_job_would_meet() == ["tc"]


def test_the_lapse_starts_again_once_a_change_is_enforced(monkeypatch):
    def enforce_until_it_is_overdue(ledger, batch, states):
        batch[0]["ends_monotonic"] = 0
        return []

    held = ledger.Ledger()
    monkeypatch.setattr(changes, "locked", lambda: nullcontext(held))
    monkeypatch.setattr(changes.watcher, "start", lambda host, change: None)
    monkeypatch.setattr(changes, "enforce", enforce_until_it_is_overdue)
    changes.apply_conditions(HOST, request())
    [entry] = held.entries
    assert entry["ends_monotonic"] > time.monotonic()
