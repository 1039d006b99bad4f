"""run.json, as a user's edit leaves it."""

import copy
import json
import re

import pytest

from bpfkit import analyze
from bpfkit.cli.summary import print_failure, print_outcome
from bpfkit.errors import InputError
from bpfkit.records.record import new_run_id
from bpfkit.records.run import Run
from tests.harness import shapes
from tests.traces.synthetic import gpu_events, write_run

GONE = object()


@pytest.fixture
def record(tmp_path):
    failure = shapes.failure(host="node0")
    result = shapes.run_result(
        failure=failure, valid=False, reasons=["why"], step_ms=9, step_ms_p10=8, step_ms_p90=10
    )
    write_run(
        tmp_path, gpu_events(steps=1), result=result, conditions=[shapes.recorded_condition(measured=1e9)]
    )
    return json.loads((tmp_path / "run.json").read_text())


def save_edited(folder, record, path, value):
    edited = part = copy.deepcopy(record)
    for key in path[:-1]:
        part = part[key]
    if value is GONE:
        del part[path[-1]]
    else:
        part[path[-1]] = value
    (folder / "run.json").write_text(json.dumps(edited))


def paths_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *below) for below in paths_in(value[key]))


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        (["result", "step_ms"], "9 ms", "result.step_ms is a text, and should be a number or null"),
        (["result", "reasons"], GONE, "result.reasons is missing"),
        (["hosts", 1, "ranks"], 1, "hosts[1].ranks is a number, and should be a list"),
        (
            ["hosts", 0, "clock_offset_s"],
            "0",
            "hosts[0].clock_offset_s is a text, and should be a number or null",
        ),
        (["hosts"], [], "hosts is empty"),
        (["conditions", 0, "asked"], None, "conditions[0].asked is null, and should be a number"),
        (["job", "command"], "python x", "job.command is a text, and should be a list"),
        (["created"], GONE, "created is missing"),
    ],
)
def test_a_slip_is_named_and_costs_a_report_only_the_record(tmp_path, record, path, value, says):
    save_edited(tmp_path, record, path, value)
    with pytest.raises(InputError, match=f"run.json is damaged.*{re.escape(says)}"):
        Run.open(tmp_path)
    report = analyze(tmp_path)
    [note] = report.notes
    assert note.startswith("run.json was not used") and says in note
    assert [rank.compute_ms for rank in report.ranks] == [5, 5]


def test_a_key_that_the_user_added_is_kept(tmp_path, record):
    save_edited(tmp_path, record, ["result", "remark"], {"by": ["me"]})
    assert Run.open(tmp_path).result["remark"] == {"by": ["me"]}


@pytest.mark.parametrize("value", ["x", 1.5, [1], {"a": 1}, True])
def test_a_value_of_another_type_is_refused_or_does_no_harm(tmp_path, record, value):
    refused = 0
    for path in paths_in(record):
        save_edited(tmp_path, record, path, value)
        try:
            run = Run.open(tmp_path)
        except InputError as error:
            assert "run.json" in str(error)
            refused += 1
            continue
        assert run.row()["run"] == run.id
        if run.result:
            print_outcome(run, as_json=False)
            print_failure(run)
    assert refused > 50


def test_a_number_in_a_playbooks_command_is_a_word(tmp_path, record):
    save_edited(tmp_path, record, ["job", "command"], ["train.py", "--epochs", 3, "--lr", 0.1])
    assert Run.open(tmp_path).row()["command"] == "train.py --epochs 3 --lr 0.1"


def test_runs_of_one_instant_get_different_ids_that_still_sort_by_time(monkeypatch):
    def ids_at(instant):
        monkeypatch.setattr("time.time", lambda: instant)
        return {new_run_id() for _ in range(10)}

    earlier, later = ids_at(86400.5), ids_at(86400.501)
    assert len(earlier) > 5
    assert min(earlier).startswith("19700102-000000-8000") and max(earlier) < min(later)
