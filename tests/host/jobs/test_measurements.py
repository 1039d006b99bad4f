import json
import os

import pytest

from bpfkit.host.jobs import measurements
from bpfkit.host.jobs.folders import RunFolder
from tests.harness.judging import objections
from tests.harness.shapes import job_state, sample

MB = 10**6


@pytest.mark.parametrize(
    ("state", "writes_last", "count"), [("running", 0, 0), ("exited", 1, 0), ("exited", 0, 1)]
)
def test_a_result_waits_for_the_last_sample(tmp_path, monkeypatch, state, writes_last, count):
    host = {"name": "n", "dir": str(tmp_path)}
    os.mkdir(tmp_path / f"bpfkit-{os.getuid()}", 0o700)
    out, control = tmp_path / RunFolder(host, "r").out, tmp_path / RunFolder(host, "r").control
    out.mkdir(parents=True)
    control.mkdir()
    (control / "launch.json").write_text('{"hosts": [1, 2]}')
    written = [[sample(0)], [sample(0), sample(1, MB, last=bool(writes_last))]]

    def is_settled(folder):
        (out / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in written.pop(0)))
        return not written

    monkeypatch.setattr(RunFolder, "is_settled", is_settled)
    monkeypatch.setattr(measurements, "state_of", lambda folder: job_state(state=state))
    assert len(objections(measurements.job_result(host, {"run": "r"})["checks"])) == count


def test_an_empty_info_file_of_the_jobs_own_costs_no_result(tmp_path):
    host = {"name": "n", "dir": str(tmp_path)}
    os.mkdir(tmp_path / f"bpfkit-{os.getuid()}", 0o700)
    out = tmp_path / RunFolder(host, "r").out
    out.mkdir(parents=True)
    (out / "dataset.info.json").touch()
    (out / "rank0.steps.jsonl").write_text('{"step": 1, "phase": "measured", "ms": 7, "end": 0}\n')
    assert measurements.job_result(host, {"run": "r"})["ranks"][0]["step_ms"] == 7
