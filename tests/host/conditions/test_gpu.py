"""Changes to many GPUs, against the stand-in and a ledger of their own."""

import json
import os
import time

import pytest

from bpfkit.errors import BadInput, Problem
from bpfkit.host.conditions import changes, ledger
from bpfkit.host.jobs import check
from tests.harness import STANDINS
from tests.harness.shapes import probe

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the stand-in, like the tool, obeys only root")

HOST = {"name": "gpu1"}
CLOCK = {"kind": "gpu_clock", "value": 705}


class Cards:
    def __init__(self, folder):
        self.file, self.log = folder / "state.json", folder / "calls"

    def give(self, *gpus):
        self.file.write_text(json.dumps({"gpus": gpus, "log": str(self.log)}))

    def now(self):
        return json.loads(self.file.read_text())["gpus"]


@pytest.fixture
def cards(tmp_path, monkeypatch):
    cards = Cards(tmp_path)
    monkeypatch.setenv("PATH", str(STANDINS), prepend=":")
    monkeypatch.setenv("NVIDIA_SMI_STATE", str(cards.file))
    monkeypatch.setattr(ledger, "FOLDER", str(tmp_path / "ledger"))
    monkeypatch.setattr(ledger, "_FILE", str(tmp_path / "ledger/ledger.json"))
    monkeypatch.setattr(changes.watcher, "start", lambda host, change: None)
    return cards


def apply(*peers):
    changes.apply_conditions(HOST, {"conditions": [CLOCK], "peers": [probe(1), *peers], "sent": time.time()})


def undo():
    changes.undo_conditions(HOST, {"peers": [probe(1)]})


def checked(gpus=None, conditions=()):
    job = {"runtime": "process", "gpus": gpus}
    asked = {"run": "r", "job": job, "conditions": conditions, "peers": [], "install": True, "force": False}
    return check.check_job(HOST, asked)


def test_eight_gpus_are_set_and_restored_in_16_calls_at_most(cards):
    cards.give(*[{}] * 8)
    apply()
    assert cards.now() == [{"persistence": True, "lock": 705}] * 8
    undo()
    assert cards.now() == [{"persistence": False}] * 8
    calls = cards.log.read_text().splitlines()
    assert len(calls) <= 16
    assert any(call.endswith("-pm 1") for call in calls[:3])  # all calls up to that one are slow


def test_a_card_that_takes_no_lock_does_not_hide_behind_one_that_does(cards):
    cards.give({}, {"model": "K80"})
    apply()
    assert [(gpu.get("lock"), gpu.get("application")) for gpu in cards.now()] == [
        (705, None),
        (None, [2505, 705]),
    ]
    undo()
    assert cards.now() == [{"persistence": False}, {"model": "K80", "persistence": False}]


def test_a_lost_card_does_not_keep_the_others_set(cards):
    cards.give({}, {})
    apply()
    healthy, lost = cards.now()
    cards.give(healthy, lost | {"lost": True})
    with pytest.raises(Problem, match=r"will retry: GPU 0000:3C:00\.0 is lost"):
        undo()
    assert cards.now()[0] == {"persistence": False}
    assert {entry["setting"]["gpu"] for entry in ledger.Ledger().entries} == {1}


def test_a_quick_host_waits_for_one_whose_gpus_are_cold(cards):
    cards.give({})
    apply(probe(2, job={"gpus": [0], "nccl_variables": {}, "gpu_query_s": 25}))
    assert all(entry["ends"] > time.time() + 4 * 25 for entry in ledger.Ledger().entries)


def test_a_job_is_refused_a_partitioned_gpu_but_not_its_neighbour(cards):
    cards.give({}, {"mig": True})
    with pytest.raises(BadInput, match="MIG mode is on for GPU 1,"):
        checked()
    assert checked([0])["job"]["gpus"] == [0]


def test_the_highest_clock_gets_a_note_before_the_run(cards):
    cards.give({}, {})
    [note] = checked(conditions=[CLOCK | {"value": 1410}])["notes"]
    assert note.startswith("1410 MHz is the highest clock of the NVIDIA A100")
    assert checked(conditions=[CLOCK])["notes"] == []
