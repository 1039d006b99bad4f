"""`report --until`: a stored sweep, timed to another target."""

import json
import math

import pytest

import bpfkit
from tests.report.made import UNTIL, made_sweep

METHOD = "arg:method"
STEP_MS = {"fast": 100, "slow": 1000}
LOSSES = {"fast": [4, 3, 2.5, 2, 1], "slow": [3.5, 1.5, 1]}


def sweep(folder, job=(), losses=LOSSES, **more):
    made_sweep(
        folder,
        {METHOD: list(STEP_MS)},
        3,
        lambda point, repeat: STEP_MS[point[METHOD]] + repeat,
        losses=lambda point, _: losses[point[METHOD]],
        job=job,
        **more,
    )
    return folder


def firsts(folder, until):
    return [row for row in bpfkit.load(folder, until=until).rows if row["repeat"] == 1]


def outcome(row):
    return row["target"], row["steps_to_target"], row["time_to_target_s"]


@pytest.mark.parametrize("job", [{}, UNTIL])
def test_the_time_is_that_of_the_first_value_to_meet_it(tmp_path, job):
    folder = sweep(tmp_path / "s", job)
    assert list(map(outcome, firsts(folder, "loss<=3"))) == [("reached", 2, 0.202), ("reached", 2, 2.002)]
    assert outcome(firsts(folder, "loss<3")[0]) == ("reached", 3, 0.303)
    (race,) = bpfkit.load(folder, until="loss<=3").first_to_target
    assert (race["leader"], race["standing"]) == ("fast", "clear")


def test_a_run_that_had_all_its_steps_can_miss_it(tmp_path):
    folder = sweep(tmp_path / "s", losses={"fast": [4, 3], "slow": [4, -math.inf]})
    assert [row["target"] for row in firsts(folder, "loss<=2")] == ["not reached", "diverged"]


def test_a_run_that_ended_at_its_own_target_has_not_missed_a_harder_one(tmp_path):
    report = bpfkit.load(sweep(tmp_path / "s", UNTIL), until="loss<=2")
    fast, slow = report.rows[0], report.rows[-1]
    assert outcome(fast) == (None, None, None) and "ended at its own target, loss <= 2.5" in fast["withheld"]
    assert slow["target"] == "reached"
    assert [race["standing"] for race in report.first_to_target] == ["undecided"]


def change_runs(folder, change):
    for file in folder.glob("*/run.json"):
        record = json.loads(file.read_text())
        change(record["result"], file.parent / "hosts/gpu0")
        file.write_text(json.dumps(record))


def lose_a_value(result, _):
    result["metrics"], result["withheld"] = {}, {"metric:loss": "the disk was full"}


def freeze_the_warm_up(result, files):
    result["checks"] = [{"name": "never_frozen", "state": "held", "detail": ""}]
    spell = {"began": 0.01, "ended": 0.09, "frozen": True, "waited_ms": None}
    line = {"time": 0.1, "rdma_bytes": {}, "conditions": [], "core_spells": [spell]}
    (files / "samples.jsonl").write_text(json.dumps(line))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lose_a_value, "the disk was full"),
        (freeze_the_warm_up, "before the target, a signal"),
        (lambda result, _: result["metrics"]["loss"].update(profiled_from=0.1), "a profiler slowed"),
        (lambda result, _: result["metrics"]["loss"].update(is_undated=True), "no step or time"),
        (lambda result, _: result.update(withheld={"energy_j": "RDMA was missed"}), "RDMA was missed"),
        (lambda _, files: (files / "rank0.steps.jsonl").unlink(), "did not see the first step"),
        (lambda _, files: (files / "rank0.metrics.jsonl").write_text(""), "bpfkit collect"),
    ],
)
def test_what_withholds_a_runs_own_target_withholds_this_one(tmp_path, change, words):
    folder = sweep(tmp_path / "s")
    change_runs(folder, change)
    for row in firsts(folder, "loss<=3"):
        assert row["time_to_target_s"] is None and words in row["withheld"].split("time_to_target_s")[1]


def test_its_files_stand_apart_and_nothing_stored_changes(here):
    folder = sweep(here.folder / "runs/s", UNTIL)
    for name in ("results.csv", "report.html"):
        (folder / name).write_text("the sweep's own")
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    here.in_process("report", "s", "--until", "loss<=3")
    refused = here.in_process("report", "s", "--until", "loss<=3", "--csv", folder / "results.csv")

    assert "the sweep's own" in refused.stderr
    assert {file: file.read_bytes() for file in before} == before
    added = {
        file.relative_to(folder).parts[0]
        for file in folder.rglob("*")
        if file.is_file() and file not in before
    }
    assert added == {"until-loss-at-most-3"}
    assert "set afterwards" in (folder / "until-loss-at-most-3/report.html").read_text()
    assert ",0.202," in (folder / "until-loss-at-most-3/results.csv").read_text()


def test_sweeps_with_different_targets_can_be_compared_at_one(tmp_path):
    report = bpfkit.compare(sweep(tmp_path / "a"), sweep(tmp_path / "b", UNTIL), until="loss<=3")
    assert {row["steps_to_target"] for row in report.rows} == {2}


def test_bad_targets_are_refused(tmp_path):
    folder = sweep(tmp_path / "s")
    for name, until, words in [
        (folder, "accuracy>0.9", "has no metric accuracy; its metrics are loss"),
        (folder, "loss", "is not a target"),
        (folder / "s-0", "loss<1", "name a sweep"),
    ]:
        with pytest.raises(bpfkit.InputError, match=words):
            bpfkit.load(name, until=until)
