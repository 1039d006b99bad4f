"""The axes of failures, traces and restarts: how they are read, resumed and carried to other hosts."""

import msgspec
import pytest

from bpfkit.artifacts.replay import _on_hosts
from bpfkit.config.job import Job
from bpfkit.config.project import load_for_reports, load_project
from bpfkit.config.sweep import as_overrides
from bpfkit.errors import InputError
from bpfkit.host.timeline.parsing import parse_event
from bpfkit.sweeps import grid
from bpfkit.sweeps.identity import Identity

TRACE = {"file": "/a/wan.csv", "parts": [[0, 1e8], [2, 5e7]], "period_s": None}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "wan.csv").write_text("time,rate\n0,100mbit\n2,50mbit\n")
    return tmp_path


def test_a_point_gets_its_failures_its_trace_and_its_policy(folder):
    axes = "{fail_every: [2m, never], bandwidth_trace: [none, wan.csv], restart: host, checkpoint_every: 9}"
    (folder / "a/bpfkit.yml").write_text(f"sweep: {axes}")
    sweep = load_project(folder / "a/bpfkit.yml").sweep.with_traces()
    jobs = [grid.vary(Job(), point, {}, sweep.traces).job for point in grid.points_of(sweep.axes)]
    found = [(job.bandwidth_trace and job.bandwidth_trace["parts"], job.fail_every_s) for job in jobs]
    assert found == [(None, 120), (None, None), (TRACE["parts"], 120), (TRACE["parts"], None)]
    assert {(job.restart, job.checkpoint_every) for job in jobs} == {("host", 9)}
    (folder / "a/wan.csv").unlink()
    assert load_for_reports(folder / "a/bpfkit.yml").sweep.axes == sweep.axes


def test_none_from_python_is_no_failure_and_no_trace(folder):
    overrides = as_overrides({"fail_every": [30, None], "bandwidth_trace": [folder / "a/wan.csv", None]})
    assert load_project(None, overrides).sweep.axes == {
        "bandwidth_trace": ("wan.csv", None),
        "fail_every_s": (30, None),
    }


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ({"bandwidth_trace": "a/wan.csv,b/wan.csv"}, "--bandwidth-trace: .* Give each trace its own name"),
        ({"bandwidth_trace": "a/lan.csv"}, "--bandwidth-trace: .*lan.csv"),
        ({"fail_every": "60s,1m"}, "--fail-every: '1m' repeats '60s'"),
        ({"restart": "job,always"}, "--restart: .*'always'"),
    ],
)
def test_a_wrong_level_is_refused(folder, flags, error):
    with pytest.raises(InputError, match=error):
        load_project(None, as_overrides(flags)).sweep.with_traces()


def identity_of(job, without=(), **more):
    stored = msgspec.json.decode(msgspec.json.encode(job.as_stored()))
    settings = {key: value for key, value in stored.items() if key not in without}
    return Identity(axes=[], job=settings, hosts={}, images={}, code={}, **more)


def test_a_sweep_from_before_events_resumes_but_not_with_one():
    old = identity_of(Job(), without=("events", "bandwidth_trace", "fail_every_s", "fail_seed", "restart"))
    assert identity_of(Job()).changes_since(old) == []
    struck = Job(events=(parse_event("1s kill a"),), restart="job")
    assert identity_of(struck).changes_since(old) == [
        "`events` has changed",
        "`restart` has changed (it was never)",
    ]


def test_a_trace_may_move_but_not_change():
    moved, edited = TRACE | {"file": "/b/wan.csv"}, TRACE | {"parts": [[0, 1e8]]}
    of_job = [identity_of(Job(bandwidth_trace=trace)) for trace in (TRACE, moved, edited)]
    of_axis = [identity_of(Job(), traces={"wan.csv": trace}) for trace in (TRACE, moved, edited)]
    for before, *later in (of_job, of_axis):
        assert [len(now.changes_since(before)) for now in later] == [0, 1]


def test_an_artifacts_events_strike_the_reviewers_hosts():
    job = _on_hosts(Job(events=(parse_event("1s slow node2 2x"),)), {"node1": "a", "node2": "b"})
    assert job.events == (parse_event("1s slow b 2x"),)
