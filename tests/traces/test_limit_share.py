"""A limit is on what leaves a host, however many ranks it has."""

import json

import pytest

from bpfkit import analyze, predict
from tests.harness.shapes import recorded_condition, recorded_host, run_record, run_result
from tests.traces.synthetic import cpu_events, document, gpu_events, write


def report_on(folder, events, per_host, limit_bps):
    firsts = range(0, len(events), per_host)
    hosts = [recorded_host(f"node{first}", ranks=list(range(first, first + per_host))) for first in firsts]
    for host in hosts:
        for rank in host["ranks"]:
            write(
                folder / "hosts" / host["name"] / f"rank{rank}.json",
                document(events[rank], rank, len(events)),
            )
    limits = [recorded_condition("tc", host["name"], limit_bps) for host in hosts]
    write(
        folder / "run.json", run_record("r", hosts, result=run_result(step_ms=10.0)) | {"conditions": limits}
    )
    return analyze(folder)


def restated(events, changes):
    """Give each rank's collective, of 3 MB in 3 ms, the arguments that `changes` has for that rank."""
    events = json.loads(json.dumps(events))
    for rank, own in enumerate(events):
        for event in own:
            if "Collective name" in event.get("args", {}):
                event["args"] |= changes(rank)
    return events


def test_a_tree_between_two_hosts_sends_the_message_once(tmp_path):
    report = report_on(tmp_path, gpu_events(16), per_host=8, limit_bps=8e9)
    assert (report.bus_bps, report.link_bps, report.collectives[0].limit_pct) == (15e9, 8e9, 100)
    assert "Collectives leave a host at 8 Gbit/s, 100% of the 8 Gbit/s limit, so" in " ".join(report.verdict)


def test_a_ring_and_a_tree_that_both_fit_under_the_limit_give_a_range(tmp_path):
    """A tree sends the 3 MB out of a host once, and a ring of 16 sends 30/16 of them."""
    report = report_on(tmp_path, gpu_events(16), per_host=8, limit_bps=16e9)
    (row,) = report.collectives
    assert (report.link_bps, report.link_bps_range) == (None, (8e9, 15e9))
    assert (row.limit_pct, row.limit_pct_range) == (None, (50, 93.8))
    assert report.bytes_per_step_range == predict(tmp_path).bytes_per_step_range == (3e6, 5.625e6)
    assert "at 8 Gbit/s to 15 Gbit/s, 50% to 94% of the 16 Gbit/s limit." in " ".join(report.verdict)
    assert "50.0; 93.8" in report.to_csv("collectives")


def test_gloos_ring_leaves_each_host_once(tmp_path):
    """Of 1 MB among 4 ranks, each link carries 1.5 MB, in 4 ms."""
    assert report_on(tmp_path, cpu_events(4), per_host=2, limit_bps=4e9).collectives[0].limit_pct == 75


def test_a_group_within_a_host_is_not_compared_with_the_limit(tmp_path):
    events = restated(gpu_events(4), lambda rank: {"Group size": 2, "Process Group Name": str(rank // 2)})
    report = report_on(tmp_path, events, per_host=2, limit_bps=1e9)
    (row,) = report.collectives
    assert (row.bus_bps, row.limit_pct, report.link_bps) == (8e9, None, None)
    assert "share a host" in row.unavailable["limit_pct"]
    assert "limit" not in " ".join(report.verdict)


@pytest.mark.parametrize(
    ("changes", "link_bps"),
    [
        (lambda rank: {"Group size": 2, "Process Group Name": str(rank % 4)}, 4 * 8e9),
        (lambda rank: {"Collective name": "all_to_allv"}, 4 * 8e9 / 2),
    ],
    ids=["four groups cross at once", "half of each rank's all-to-all crosses"],
)
def test_the_ranks_of_a_host_share_its_link(tmp_path, changes, link_bps):
    assert (
        report_on(tmp_path, restated(gpu_events(8), changes), per_host=4, limit_bps=40e9).link_bps == link_bps
    )
