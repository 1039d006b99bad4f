"""Every command means the same run by "the latest", and by the end of an id."""

import json

import pytest

from bpfkit.records import record
from bpfkit.records.run import Run
from tests.traces.synthetic import gpu_events, write_job

EARLIER, LATER = "20260101-100000-118d", "20260102-100000-22ab"


def store(project, folder, **changes):
    hosts = [{"name": "localhost", "connection": {"local": True}}]
    code = {"folder": ".", "digest": None, "commit": None, "dirty": None}
    contents = record.new_record(folder.rpartition("/")[2], {}, hosts, [], code) | changes
    Run(project.folder / "runs" / folder, contents).save()
    line = {"step": 1, "ms": 10, "end": 1, "phase": "measured"}
    project.write(f"runs/{folder}/hosts/localhost/rank0.steps.jsonl", json.dumps(line) + "\n")


@pytest.mark.parametrize("command", ["status", "logs", "report"])
def test_commands_agree_on_the_run(here, command):
    store(here, EARLIER)
    store(here, f"a-sweep/{LATER}")
    assert here.in_process(command, "--json").json["run"] == LATER
    assert here.in_process(command, "118d", "--json").json["run"] == EARLIER


@pytest.mark.parametrize("command", ["status", "logs", "report"])
def test_commands_refuse_a_newer_record(here, command):
    store(here, EARLIER, format=2)
    refused = here.in_process(command)
    assert refused.returncode == 2
    assert "run.json was written by a newer bpfkit; upgrade to open it" in refused.stderr


@pytest.mark.parametrize("command", ["status", "logs", "report"])
def test_a_name_means_the_latest_run_that_has_it(here, command):
    store(here, "20251231-100000-0000", job={"name": "base"})
    store(here, EARLIER, job={"name": "base"})
    store(here, LATER, job={"name": "2026"})
    here.write("runs/20260103-100000-3333/run.json", "{")
    assert here.in_process(command, "base", "--json").json["run"] == EARLIER
    assert here.in_process(command, "2026", "--json").json["run"] == LATER


@pytest.mark.parametrize("name", ["base", "118d"])
def test_merge_finds_a_run_as_the_others_do(here, name):
    store(here, EARLIER, job={"name": "base"})
    store(here, LATER)
    write_job(here.folder / "runs" / EARLIER / "hosts/localhost", gpu_events())
    assert len(here.in_process("merge", name, "--json").json["ranks"]) == 2
