import time

import pytest

from bpfkit.host import queue_ops
from bpfkit.host.jobs.folders import RunFolder


def test_a_renewal_that_was_held_up_on_its_way_renews_nothing(tmp_path, monkeypatch):
    host = {"name": "gpu0", "dir": str(tmp_path)}
    request = {"run": "r", "wait_s": 0, "preempt": False, "fresh_s": 100}
    lease = tmp_path / RunFolder(host, "r").control / "lease"
    monkeypatch.setattr(RunFolder, "running", lambda self: True)
    monkeypatch.setattr(queue_ops, "follow_job", lambda host, request: {})
    lease.parent.mkdir(parents=True)
    clock = queue_ops.tend_job(host, {**request, "clock": None})["clock"]
    assert clock == pytest.approx(time.clock_gettime(time.CLOCK_MONOTONIC), abs=60)
    queue_ops.tend_job(host, {**request, "clock": clock - 101})
    assert not lease.exists()
    queue_ops.tend_job(host, {**request, "clock": clock})
    assert lease.exists()
